"""Writing files so that nothing is lost."""

import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cmacrt.errors import InputError

PathLike = str | os.PathLike[str]


def _check_replaceable(path: PathLike) -> None:
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if Path(path).exists() and not os.access(path, os.W_OK):  # A rename ignores the file's permissions.
        raise InputError(f"cannot write {path}: it is write-protected")


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield the path of an empty temporary file, which replaces `path` once it has been written.

    A kill or a full disk leaves the old file intact. The next write to `path` removes what a kill left behind.
    """
    target = Path(path).resolve()
    _check_replaceable(path)
    try:
        _remove_stale_temporaries(target)
        with _create_temporary(target) as temporary:
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


@contextmanager
def _create_temporary(target: Path) -> Iterator[Path]:
    """Its writer holds a `flock` on it, which the kernel releases on a kill. export/files.c follows the same rules."""
    while True:
        temporary = target.with_name(f".{target.stem}.{secrets.token_hex(4)}.part{target.suffix}")
        with temporary.open("xb") as lock:
            try:
                with suppress(OSError):  # On a file system without locks, no temporary counts as stale.
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if temporary.exists():  # Another writer may have removed it before it was locked.
                    yield temporary
                    return
            finally:
                temporary.unlink(missing_ok=True)


def _remove_stale_temporaries(target: Path) -> None:
    pattern = f".{glob.escape(target.stem)}.{'[0-9a-f]' * 8}.part{glob.escape(target.suffix)}"
    for temporary in target.parent.glob(pattern):
        with suppress(OSError), temporary.open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            temporary.unlink()


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = ()) -> None:
    """Before long work, refuse an output that cannot be written or that would overwrite an input or another output."""
    in_use = [Path(path).resolve() for path in inputs if path is not None]
    for path in (Path(path) for path in outputs if path is not None):
        target = path.resolve()
        if any(target == other or (target.exists() and other.exists() and target.samefile(other)) for other in in_use):
            raise InputError(f"cannot write {path}: this command also reads or writes it; choose another name")
        _check_replaceable(path)
        if not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no directory {target.parent}")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"cannot write {path}: the directory {target.parent} is read-only")
        in_use.append(target)
