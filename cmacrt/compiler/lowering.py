"""Shorter LLVM code for the commonest operations of kernels: indexing, `range` loops, arithmetic and calls.

Numba passes each array and iterator through the stack, and resolves each operator's type again. Generating that code,
and then optimising it away, was half of the compile time. The results here are those of numba's own lowering.
"""

import operator
from contextlib import suppress
from typing import Any

from numba import types
from numba.core import cgutils, lowering
from numba.cpython.builtins import do_minmax

from cmacrt.compiler.arrays import get_array_member, make_array_view

EXTREMA = {min: operator.lt, max: operator.gt}
_INDEX = cgutils.intp_t


def are_scalars(*kinds: Any) -> bool:
    return all(isinstance(kind, types.Integer | types.Float | types.Boolean) for kind in kinds)


def _list_index_types(index_type: Any) -> Any:
    return index_type if isinstance(index_type, types.BaseTuple) else [index_type]


def _count_integer_indices(array_type: Any, index_type: Any) -> int:
    """The number of axes that the index selects, or 0 unless it is integers only, into an array of numbers."""
    index_types = _list_index_types(index_type)
    is_numeric = isinstance(array_type, types.Array) and isinstance(array_type.dtype, types.Number)
    return len(index_types) if is_numeric and all(isinstance(kind, types.Integer) for kind in index_types) else 0


class KernelLower(lowering.Lower):
    """For code without reference counts."""

    def _load_as(self, variable: Any, kind: Any) -> Any:
        return self.context.cast(self.builder, self.loadvar(variable.name), self.typeof(variable.name), kind)

    def _get_array_member(self, array: Any, name: str, *axis: int) -> Any:
        return get_array_member(
            self.context, self.builder, self.typeof(array.name), self.loadvar(array.name), name, *axis
        )

    def _get_element_pointer(self, array: Any, index: Any) -> Any:
        builder, array_type, index_type = self.builder, self.typeof(array.name), self.typeof(index.name)
        values = [self.loadvar(index.name)]
        if isinstance(index_type, types.BaseTuple):
            values = cgutils.unpack_tuple(builder, values[0])
        pointer = self._get_array_member(array, "data")
        for axis, (value, kind) in enumerate(zip(values, _list_index_types(index_type), strict=True)):
            value = self.context.cast(builder, value, kind, types.intp)
            if getattr(kind, "literal_value", -kind.signed) < 0:  # A negative index counts from the end.
                from_end = builder.add(value, self._get_array_member(array, "shape", axis))
                value = builder.select(builder.icmp_signed("<", value, _INDEX(0)), from_end, value)
            if array_type.layout == "C":
                for inner_axis in range(axis + 1, array_type.ndim):
                    value = builder.mul(value, self._get_array_member(array, "shape", inner_axis))
                pointer = builder.gep(pointer, [value])
            else:
                byte_offset = builder.mul(value, self._get_array_member(array, "strides", axis))
                address = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [byte_offset])
                pointer = builder.bitcast(address, pointer.type)
        return pointer

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        array_type = self.typeof(value.name)
        index_count = _count_integer_indices(array_type, self.typeof(index.name))
        if index_count and index_count == array_type.ndim:
            result = self.builder.load(self._get_element_pointer(value, index), align=None if array_type.aligned else 1)
        elif index_count and array_type.layout == "C":
            shape = [self._get_array_member(value, "shape", axis) for axis in range(index_count, array_type.ndim)]
            data = self._get_element_pointer(value, index)
            result = make_array_view(self.context, self.builder, signature.return_type, data, shape)
        else:
            return super().lower_getitem(resty, expr, value, index, signature)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        array_type = self.typeof(target_var.name)
        index_count = _count_integer_indices(array_type, self.typeof(index_var.name))
        if not index_count or index_count != array_type.ndim:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        value, pointer = self._load_as(value_var, array_type.dtype), self._get_element_pointer(target_var, index_var)
        return self.builder.store(value, pointer, align=None if array_type.aligned else 1)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        signature = self.fndesc.calltypes[expr]
        if op is not operator.pow and are_scalars(*signature.args):  # Numba specialises a power for its exponent.
            with suppress(NotImplementedError):
                emit = self.context.get_function(op, signature)
                operands = self._load_as(expr.lhs, signature.args[0]), self._load_as(expr.rhs, signature.args[1])
                result = emit(self.builder, operands)
                return self.context.cast(self.builder, result, signature.return_type, resty)
        return super().lower_binop(resty, expr, op)

    def _lower_call_normal(self, fnty: Any, expr: Any, signature: Any) -> Any:
        function = getattr(fnty, "typing_key", None)
        kinds = [self.typeof(argument.name) for argument in expr.args]
        if function is len and kinds and isinstance(kinds[0], types.Array):
            return self._get_array_member(expr.args[0], "shape", 0)
        if function in EXTREMA and len(kinds) > 1 and are_scalars(*kinds):
            values = [self.loadvar(argument.name) for argument in expr.args]
            return do_minmax(self.context, self.builder, list(map(types.unliteral, kinds)), values, EXTREMA[function])
        if function is range and kinds and signature.return_type == types.range_state64_type:
            bounds = [self._load_as(argument, types.int64) for argument in expr.args]
            bounds = [_INDEX(0), *bounds] if len(bounds) == 1 else bounds
            return cgutils.make_anonymous_struct(self.builder, [*bounds, _INDEX(1)][:3])
        return super()._lower_call_normal(fnty, expr, signature)

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        if expr.op not in ("getiter", "iternext", "pair_first", "pair_second", "getattr"):
            return super().lower_expr(resty, expr)
        operand, kind = expr.value, self.typeof(expr.value.name)
        if expr.op == "getiter" and kind == types.range_state64_type:
            start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(operand.name))
            counter = cgutils.alloca_once(self.builder, _INDEX)
            self.builder.store(start, counter)
            return cgutils.make_anonymous_struct(self.builder, [counter, stop, step, counter.type(None)])
        if expr.op == "iternext" and kind == types.range_iter64_type:
            return self._advance_range(self.loadvar(operand.name))
        if expr.op in ("pair_first", "pair_second"):
            return self.builder.extract_value(self.loadvar(operand.name), int(expr.op == "pair_second"))
        if expr.op == "getattr" and expr.attr == "shape" and isinstance(kind, types.Array):
            return self._get_array_member(operand, "shape")
        return super().lower_expr(resty, expr)

    def _advance_range(self, iterator: Any) -> Any:
        """The next value, and whether it is in the range. A step of 0 gives an empty range: kernels never raise."""
        builder = self.builder
        counter, stop, step = cgutils.unpack_tuple(builder, iterator, 3)
        value = builder.load(counter)
        builder.store(builder.add(value, step, flags=["nsw"]), counter)
        ascending = builder.and_(builder.icmp_signed(">", step, _INDEX(0)), builder.icmp_signed("<", value, stop))
        descending = builder.and_(builder.icmp_signed("<", step, _INDEX(0)), builder.icmp_signed(">", value, stop))
        return cgutils.make_anonymous_struct(builder, [value, builder.or_(ascending, descending)])
