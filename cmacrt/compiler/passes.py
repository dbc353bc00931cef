"""Numba's passes for code that does not allocate, without those that such code cannot need."""

from functools import cache
from typing import Any

from numba import types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass

from cmacrt.compiler.lowering import EXTREMA, KernelLower, are_scalars

# They handle `with`, closures, comprehensions and array expressions, or insert the releases of references.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)


class _MemoizedTypingContext:
    """Numba tries every registered overload of an operator for each use of it, in each round of type inference."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve_positional_call = cache(self._resolve_positional_call)  # type: ignore[method-assign]
        self.resolve_setitem = cache(context.resolve_setitem)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if kws:
            return self._context.resolve_function_type(function, args, kws)
        return self._resolve_positional_call(function, *args)

    def _resolve_positional_call(self, function: Any, *args: Any) -> Any:
        if getattr(function, "typing_key", None) in EXTREMA and len(args) > 1 and are_scalars(*args):
            # Numba would compile a function for each combination of types.
            return self._context.unify_types(*map(types.unliteral, args))(*args)
        return self._context.resolve_function_type(function, args, {})


_get_memoized_context = cache(_MemoizedTypingContext)


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelTypeInference(typed_passes.BaseTypeInference):
    _name = "cmacrt_type_inference"

    def run_pass(self, state: Any) -> bool:
        context, state.typingctx = state.typingctx, _get_memoized_context(state.typingctx)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.BaseNativeLowering):
    _name: Any = "cmacrt_lowering"
    lowering_class = KernelLower


def define_passes(state: Any) -> PassManager:
    replacements = {
        typed_passes.NopythonTypeInference: _KernelTypeInference,
        typed_passes.NativeLowering: _KernelLowering,
    }
    passes = PassManager("cmacrt")
    for standard, description in compiler.DefaultPassBuilder.define_nopython_pipeline(state).passes:
        if standard not in _UNUSED_PASSES:
            passes.add_pass(replacements.get(standard, standard), description)
    passes.finalize()
    return passes
