"""Running polars under a memory limit (`ulimit -v` or `-d`). It aborts the process when an allocation fails."""

import ctypes
import mmap
import os
import resource
import sys

_RESERVE_BYTES = 2**27  # several times what polars allocates for one block of rows
_IMPORT_BYTES = 2**28  # its library and threads
_M_ARENA_MAX = -8  # from glibc's malloc.h


def require_free_memory(byte_count: int = 0) -> None:
    """Raise MemoryError unless `byte_count` and a reserve can be mapped. No page is touched, so this is fast."""
    try:
        mmap.mmap(-1, byte_count + _RESERVE_BYTES, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError from None


def prepare_polars_import() -> None:
    """Under a limit, keep polars' threads from using it up: glibc reserves 64 MB of address space for each."""
    limits = {resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)}
    if limits == {resource.RLIM_INFINITY} or "polars" in sys.modules:
        return
    os.environ.setdefault("POLARS_MAX_THREADS", "2")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    require_free_memory(_IMPORT_BYTES)
