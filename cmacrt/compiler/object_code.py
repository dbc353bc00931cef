"""Kernels as object files for a C linker, for one or more kinds of CPU. They need only libc and libm."""

import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from cmacrt.compiler import emit
from cmacrt.compiler.cache import CacheFiles
from cmacrt.errors import CmacrtError

Entries = Mapping[str, tuple[Any, tuple[Any, ...]]]  # name -> an inner kernel and its parameter types
_ENTRY_PREFIX = "cmacrt_entry_"


@dataclass(frozen=True)
class Target:
    cpu: str  # as LLVM names it
    required_features: tuple[str, ...] = ()  # to check for before running this code, as GCC names them
    llvm_features: str = ""
    has_fma: bool = True

    @property
    def identifier(self) -> str:
        """The suffix of its symbols."""
        return re.sub(r"\W", "_", self.cpu)


_AVX2 = ("avx2", "fma", "bmi", "bmi2")
_X86 = (
    Target("x86-64-v4", (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")),
    Target("x86-64-v3", _AVX2),
    Target("x86-64-v2", ("sse4.2", "popcnt"), has_fma=False),  # Atoms and Celerons had no AVX until 2021.
)


def list_portable_targets() -> tuple[Target, ...]:
    """For the host's architecture, fastest first."""
    return _X86 if platform.machine() == "x86_64" else (Target("generic"),)


def get_native_target() -> Target:
    features, portable = llvm.get_host_cpu_features(), list_portable_targets()
    level = next((target for target in portable if all(map(features.get, target.required_features))), portable[-1])
    return Target(llvm.get_host_cpu_name(), level.required_features, features.flatten(), level.has_fma)


def emit_object_files(compile_entries: Callable[[], Entries], targets: Sequence[Target]) -> Iterator[bytes]:
    """An object file for each target, from the disk cache if possible. It defines `<entry>_<target.identifier>`.

    The entries have numba's calling convention: `int32 entry(result *, void **exception, parameters...)`.
    """
    cache = None
    with suppress(RuntimeError):
        cache = CacheFiles(compile_entries)
    host = get_native_target()  # The code is optimised for it before each target's instructions are selected.
    cached = {target: cache and cache.load((host, target)) for target in targets}
    missing = [target for target in targets if not cached[target]]
    with ThreadPoolExecutor() as pool:
        emitted = pool.map(partial(_emit_object_file, _link_entries(compile_entries()) if missing else ""), missing)
        for target in targets:
            code = cached[target] or next(emitted)
            if cache and target in missing:
                cache.save((host, target), code)
            yield code


@global_compiler_lock
def _link_entries(entries: Entries) -> str:
    """LLVM assembly of the entries, each named `<_ENTRY_PREFIX><name>`, and of all that they call."""
    modules = []
    for name, (function, parameter_types) in entries.items():
        function.compile(parameter_types)
        compiled = function.overloads[parameter_types]
        module = compiled.library._get_module_for_linking().clone()
        entry = module.get_function(compiled.fndesc.llvm_func_name)
        entry.name, entry.linkage = _ENTRY_PREFIX + name, "external"
        modules.append(module)
    linked = modules.pop()
    for module in modules:
        linked.link_in(module)
    for value in (*linked.functions, *linked.global_variables):
        if not (value.is_declaration or value.name.startswith((_ENTRY_PREFIX, "llvm."))):
            value.linkage = "internal"
    # Numba has optimised the callees already. This drops their wrappers for Python, which nothing here calls.
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(linked, llvm.create_pass_builder(emit.create_machine("", ""), llvm.create_pipeline_tuning_options()))
    return str(linked)


def _emit_object_file(assembly: str, target: Target) -> bytes:
    assembly = re.sub(rf"@{_ENTRY_PREFIX}(\w+)", rf"@\1_{target.identifier}", assembly)
    if not target.has_fma:  # Exact fused arithmetic in software would take many periods for each tick.
        assembly = assembly.replace("@llvm.fma.", "@llvm.fmuladd.")
    command = [sys.executable, "-P", emit.__file__, target.cpu, target.llvm_features]
    result = subprocess.run(command, input=assembly.encode(), capture_output=True)
    if result.returncode:
        raise CmacrtError(f"LLVM could not compile for {target.cpu}: {result.stderr[-2000:].decode(errors='replace')}")
    return result.stdout
