"""The disk cache of compiled code, keyed by every source file that the code depends on."""

import hashlib
import inspect
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from cmacrt.files import replace_atomically

_PACKAGE = Path(__file__).parents[1]
# Parsing every module would slow each command's start. A false match can only add a file to the hash.
_IMPORT_STATEMENT = re.compile(r"^ *(?:from (\.*)([\w.]*) )?import (\((?:#.*|[^)])*\)|.*)", re.MULTILINE)


@cache
def _scan_source(source: Path) -> tuple[bytes, frozenset[Path]]:
    """A source file's digest, and the files of this package that it imports."""
    text = source.read_bytes()
    names: list[str] = []
    for dots, origin, imported in _IMPORT_STATEMENT.findall(text.decode()):
        parents = source.parents[len(dots) - 1].parts[len(_PACKAGE.parent.parts) :] if dots else ()
        module = [*parents, origin] if origin else parents
        names += [".".join(module), *(".".join([*module, name]) for name in re.findall(r"\w[\w.]*", imported))]
    stems = [_PACKAGE.parent.joinpath(*name.split(".")) for name in names if name.startswith(f"{_PACKAGE.name}.")]
    files = (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py"))
    return hashlib.sha256(text).digest(), frozenset(file for file in files if file.is_file())


def hash_sources(source: Path) -> str:
    """A hash of a source file and of every module of this package that it imports, directly or not."""
    visited: set[Path] = set()
    pending = {source}
    while pending:
        visited |= pending
        pending = {file for importer in pending for file in _scan_source(importer)[1]} - visited
    return hashlib.sha256(b"".join(sorted(_scan_source(file)[0] for file in visited))).hexdigest()[:16]


class CacheFiles:
    """Data derived from `function`: one file for each key, named by all that it depends on.

    Numba's own cache watches only the defining file, so it misses an edit to a callee. It also numbers its files in
    an index, which concurrent processes, or a kill, can leave pointing at the code for other types.

    Raises:
        RuntimeError: there is no writable cache directory.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        naming = caching.CompileResultCacheImpl(function)
        name, _, line_and_python = naming.filename_base.rpartition("-")
        self._directory = Path(naming.locator.get_cache_path())
        self._source_hash = hash_sources(Path(inspect.getfile(function)))
        self._stem = f"{name}-{self._source_hash}-{line_and_python}"
        self._all_versions = f"{name}-*.{line_and_python.partition('.')[2]}.*nb[ic]"

    def _get_path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()[:16]
        return self._directory / f"{self._stem}.{digest}.nbc"

    def load(self, key: Any) -> Any:
        """None if the file is missing, unreadable or corrupted (zlib has a checksum)."""
        with suppress(Exception):
            stored_key, data = pickle.loads(zlib.decompress(self._get_path(key).read_bytes()))
            return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next run a compilation.
            for file in self._directory.glob(self._all_versions):
                if self._source_hash not in file.name:
                    file.unlink(missing_ok=True)
            with replace_atomically(self._get_path(key)) as temporary:
                temporary.write_bytes(zlib.compress(serialize.dumps((key, data)), 0))


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = CacheFiles(function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it can compile, scipy.linalg included, which takes longer than the load.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # The directory may have become unwritable.
            super().save_overload(sig, data)
