"""`kernel`, the one way in which cmacrt compiles code."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba.core import compiler, registry

from cmacrt.compiler.cache import KernelCache, hash_sources
from cmacrt.compiler.pipeline import InnerCompiler, InnerDispatcher, NonAllocatingCompiler

__all__ = ["hash_sources", "kernel"]


def kernel(
    function: Callable[..., Any] | None = None,
    *,
    inner: bool = False,
    inline: bool = False,
    allocates: bool = False,
    nogil: bool = False,
    builtin: bool = False,
) -> Any:
    """Compile a function: IEEE arithmetic, no bounds checks, and no exception on a division by zero.

    By default Python and compiled code can both call it, and it is cached on disk.

    Args:
        inner: only compiled code calls it. It becomes machine code as part of its caller, which is faster to compile.
        inline: an inner kernel that is always inlined.
        allocates: it creates arrays, so it needs numba's run-time library.
        nogil: other Python threads continue while it runs.
        builtin: it is for `objects.make_builtin`.
    """
    if function is None:
        return partial(kernel, inner=inner, inline=inline, allocates=allocates, nogil=nogil, builtin=builtin)
    options = {
        "nopython": True,
        "error_model": "numpy",
        "fastmath": False,
        "_nrt": allocates,
        "nogil": nogil,
        "forceinline": inline,
        "no_cfunc_wrapper": not builtin,
        "no_cpython_wrapper": inner or inline,
    }
    if inner or inline:
        return InnerDispatcher(function, targetoptions=options, pipeline_class=InnerCompiler)
    pipeline = compiler.Compiler if allocates else NonAllocatingCompiler
    dispatcher: Any = registry.CPUDispatcher(function, targetoptions=options, pipeline_class=pipeline)
    with suppress(RuntimeError, OSError):  # With no writable directory, each process compiles for itself.
        dispatcher._cache = KernelCache(function)
    return dispatcher
