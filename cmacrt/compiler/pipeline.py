"""Numba's compiler, changed to compile large call trees quickly and into compact code."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler, registry
from numba.core.types import unliteral

from cmacrt.compiler.passes import define_passes


def _forbid_runtime_unrolling(module: Any) -> None:
    """Loops over a few joints would be unrolled eight times, for code that compiles slowly and misses the cache."""
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    for function in module.functions:
        visited = set()
        for block in function.blocks:
            visited.add(block)
            branch = block.terminator
            if branch.opname == "br" and any(isinstance(to, ir.Block) and to in visited for to in branch.operands):
                loop = ir.MDValue(module, [], name=str(len(module.metadata)))
                loop.operands = loop, hint  # A loop's identifier refers to itself.
                branch.set_metadata("llvm.loop", loop)


class _Library(codegen.JITCodeLibrary):
    """For code without reference counts, which needs only one of numba's two optimisation pipelines."""

    def add_ir_module(self, ir_module: Any) -> None:
        _forbid_runtime_unrolling(ir_module)
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()  # The final pipeline does the rest, after inlining.
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(ll_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        # Hot loops use `vectors` explicitly. Higher levels compile a third longer, for a tick that is no faster.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.loop_interleaving = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _InnerLibrary(_Library):
    """LLVM code that only its callers emit. Numba would link, optimise and emit it again at each level of calls."""

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            callees = dict.fromkeys(self._linking_libraries)
            pending, module = list(callees), self._final_module.clone()
            for library in pending:
                if isinstance(library, _InnerLibrary):
                    module.link_in(library._final_module, preserve=True)
                    new_callees = dict.fromkeys(each for each in library._linking_libraries if each not in callees)
                    callees |= new_callees
                    pending += new_callees
            for library in callees:  # Last, since the linker takes from these only what is referred to already.
                if not isinstance(library, _InnerLibrary):
                    module.link_in(library._get_module_for_linking(), preserve=True)
            for function in module.functions:
                if not function.is_declaration and function.linkage == llvm.Linkage.external:
                    function.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        return super().define_pipelines() if self.state.flags.nrt else [define_passes(self.state)]

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()  # Nearly all that the compiler allocates stays in use, so collections would only cost time.
        try:
            return super().compile_extra(func)
        finally:
            if was_enabled:
                gc.enable()


class NonAllocatingCompiler(_Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class InnerCompiler(_Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _InnerLibrary(context.codegen(), func.__qualname__)
        # With no machine code to point at, any unique object serves as the key by which callers find it.
        result = super().compile_extra(func)._replace(entry_point=partial(func))
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class InnerDispatcher(registry.CPUDispatcher):
    def add_overload(self, cres: Any) -> None:
        self.overloads[tuple(cres.signature.args)] = cres

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile once for each constant that a caller passes, and once more for a loop's first index.
        return super().get_call_template([unliteral(arg) for arg in args], kws)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} is an inner kernel: only compiled code can call it")
