"""Vectors of numbers as values in kernels, for the loops that LLVM does not vectorise well by itself.

A vector has the width that the code asks for, whatever the CPU's, and every operation has one defined order and
rounding, so all machines agree bit for bit. Operators work lane by lane, a scalar beside a vector takes its type,
a comparison gives a mask, and `v[k]` reads a lane. Offsets count elements of a C-contiguous array, as if it were flat.
A `width` is a constant, or another vector whose width to take.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global

from cmacrt.compiler.arrays import get_array_member

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _VectorType(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{dtype}x{width}")


@extending.register_model(_VectorType)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vec: _VectorType) -> None:
        super().__init__(manager, vec, ir.VectorType(manager.lookup(vec.dtype).get_value_type(), vec.width))


class _Emitter:
    """What an operation needs in order to emit its code: the builder, and its arguments with their types."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, signature.args, values
        self.result = signature.return_type

    def get_scalar(self, index: int, dtype: Any = types.int64) -> Any:
        return self.context.cast(self.builder, self.values[index], self.kinds[index], dtype)

    def get_vector(self, index: int, vec: _VectorType | None = None) -> Any:
        vec = vec or self.result
        return (
            self.values[index] if self.kinds[index] == vec else self.splat(self.get_scalar(index, vec.dtype), vec.width)
        )

    def splat(self, value: Any, width: int) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, width)(ir.Undefined), value, _I32(0))
        return self.shuffle(first, [0] * width)

    def shuffle(self, value: Any, indices: Any) -> Any:
        return self.builder.shuffle_vector(value, value, ir.VectorType(_I32, len(indices))(list(indices)))

    def get_address(self, pointee: Any) -> Any:
        """Of the first argument, an array, at the second, an offset."""
        data = get_array_member(self.context, self.builder, self.kinds[0], self.values[0], "data")
        return self.builder.bitcast(self.builder.gep(data, [self.get_scalar(1)]), pointee.as_pointer())

    def mask_first_lanes(self, index: int, width: int) -> Any:
        lanes = ir.VectorType(_I32, width)(list(range(width)))
        return self.builder.icmp_signed("<", lanes, self.splat(self.get_scalar(index, types.int32), width))

    def call_intrinsic(self, name: str, returns: Any, *args: Any) -> Any:
        kind = ir.FunctionType(returns, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), args)

    def call_elementwise(self, name: str) -> Any:
        args = [self.get_vector(index) for index in range(len(self.values))]
        return self.call_intrinsic(f"{name}.{_get_type_suffix(self.result)}", args[0].type, *args)

    def compare(self, opcode: str, vec: _VectorType) -> Any:
        left, right = self.get_vector(0, vec), self.get_vector(1, vec)
        if _is_float(vec):
            return (self.builder.fcmp_unordered if opcode == "!=" else self.builder.fcmp_ordered)(opcode, left, right)
        return (self.builder.icmp_signed if _is_signed(vec) else self.builder.icmp_unsigned)(opcode, left, right)

    @property
    def returns(self) -> Any:
        return self.context.get_value_type(self.result)


def _is_float(vec: _VectorType) -> bool:
    return isinstance(vec.dtype, types.Float)


def _is_signed(vec: _VectorType) -> bool:
    return getattr(vec.dtype, "signed", False)


def _get_type_suffix(vec: _VectorType) -> str:
    return f"v{vec.width}{'f' if _is_float(vec) else 'i'}{vec.dtype.bitwidth}"


def _make_vector_type(dtype: Any, width: Any) -> _VectorType | None:
    count = width.width if isinstance(width, _VectorType) else getattr(width, "literal_value", None)
    return _VectorType(types.unliteral(dtype), count) if count else None


def _get_common_type(*kinds: Any) -> _VectorType | None:
    """The type of the vectors among the operands, if they agree and the rest are scalars."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    vec = vectors.pop() if len(vectors) == 1 else None
    return vec if isinstance(vec, _VectorType) else None


def _register_intrinsic(key: Any, result: Callable[..., Any], emit: Callable[[_Emitter], Any], *patterns: Any) -> None:
    # Typed and lowered in place: `overload` would compile a function of its own for each use.
    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            returns = result(*args)
            return None if returns is None else returns(*args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(_Emitter(context, builder, signature, values))
        return context.get_dummy_value() if signature.return_type == types.none else value

    Template.key = key  # type: ignore[attr-defined]
    infer_global(key, types.Function(Template))
    for pattern in patterns:
        extending.lower_builtin(key, *pattern)(lower)


def _define_operation(result: Callable[..., Any]) -> Callable[[Callable[[_Emitter], Any]], Any]:
    """Make a function for kernels. `result` names its parameters and maps their types to the type returned."""

    def define(emit: Callable[[_Emitter], Any]) -> Any:
        _register_intrinsic(emit, result, emit, [types.VarArg(types.Any)])
        return emit

    return define


@_define_operation(lambda array, offset, width: _make_vector_type(array.dtype, width))
def load(e: _Emitter) -> Any:
    return e.builder.load(e.get_address(e.returns), align=1)


@_define_operation(lambda array, offset, vec: types.none if vec.dtype == array.dtype else None)
def store(e: _Emitter) -> None:
    e.builder.store(e.values[2], e.get_address(e.values[2].type), align=1)


@_define_operation(lambda array, offset, width, count: _make_vector_type(array.dtype, width))
def load_first(e: _Emitter) -> Any:
    """Only `count` elements are read; the other lanes are 0."""
    mask = e.mask_first_lanes(3, e.result.width)
    return e.call_intrinsic(
        f"masked.load.{_get_type_suffix(e.result)}.p0",
        e.returns,
        e.get_address(e.returns),
        _I32(1),
        mask,
        e.returns(None),
    )


@_define_operation(lambda array, offset: types.none)
def prefetch(e: _Emitter) -> None:
    e.call_intrinsic("prefetch.p0", ir.VoidType(), e.get_address(ir.IntType(8)), _I32(0), _I32(3), _I32(1))


@_define_operation(lambda value, width: _make_vector_type(value, width))
def splat(e: _Emitter) -> Any:
    return e.get_vector(0)


@_define_operation(lambda *lanes: _VectorType(lanes[0], len(lanes)))
def pack(e: _Emitter) -> Any:
    """A vector of the scalar arguments, with the type of the first."""
    vector = e.returns(ir.Undefined)
    for lane in range(e.result.width):
        vector = e.builder.insert_element(vector, e.get_scalar(lane, e.result.dtype), _I32(lane))
    return vector


@_define_operation(lambda a, b, c: _get_common_type(a, b, c))
def fma(e: _Emitter) -> Any:
    """a * b + c, rounded once."""
    return e.call_elementwise("fma")


@_define_operation(lambda vec: vec)
def floor(e: _Emitter) -> Any:
    return e.call_elementwise("floor")


@_define_operation(lambda vec: vec)
def sqrt(e: _Emitter) -> Any:
    return e.call_elementwise("sqrt")


@_define_operation(lambda vec: vec)
def absolute(e: _Emitter) -> Any:
    return e.call_elementwise("fabs")


@_define_operation(lambda a, b: _get_common_type(a, b))
def minimum(e: _Emitter) -> Any:
    """Gives b where either is NaN."""
    return e.builder.select(e.compare("<", e.result), e.get_vector(0), e.get_vector(1))


@_define_operation(lambda a, b: _get_common_type(a, b))
def maximum(e: _Emitter) -> Any:
    """Gives b where either is NaN."""
    return e.builder.select(e.compare(">", e.result), e.get_vector(0), e.get_vector(1))


@_define_operation(lambda mask, if_true, if_false: _get_common_type(if_true, if_false))
def select(e: _Emitter) -> Any:
    return e.builder.select(e.values[0], e.get_vector(1), e.get_vector(2))


@_define_operation(lambda mask: types.int64)
def bits(e: _Emitter) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""
    return e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(e.kinds[0].width)), _I64)


@_define_operation(lambda vec: vec.dtype)
def total(e: _Emitter) -> Any:
    """The sum of the lanes, by halves. The width is a power of two."""
    value, add = e.values[0], e.builder.fadd if _is_float(e.kinds[0]) else e.builder.add
    while half := value.type.count // 2:
        value = add(e.shuffle(value, range(half)), e.shuffle(value, range(half, 2 * half)))
    return e.builder.extract_element(value, _I32(0))


@_define_operation(lambda vec, indices: _VectorType(vec.dtype, indices.width))
def permute(e: _Emitter) -> Any:
    """Lane k is vec[indices[k]]."""
    source, indices, builder = e.values[0], e.values[1], e.builder

    def pick_lanes(source: Any, indices: Any) -> Any:
        picked = ir.VectorType(source.type.element, indices.type.count)(ir.Undefined)
        for lane in map(_I32, range(indices.type.count)):
            element = builder.extract_element(source, builder.extract_element(indices, lane))
            picked = builder.insert_element(picked, element, lane)
        return picked

    if (source.type.count, indices.type.count) != (16, 16):
        return pick_lanes(source, indices)
    # AVX2 permutes 8 lanes in one instruction, but LLVM would take 16 through the stack one by one.
    halves, results = (range(8), range(8, 16)), []
    for half in (e.shuffle(indices, lanes) for lanes in halves):
        within = builder.and_(half, half.type([7] * 8))
        low, high = (pick_lanes(e.shuffle(source, lanes), within) for lanes in halves)
        results.append(builder.select(builder.icmp_signed(">", half, half.type([7] * 8)), high, low))
    return builder.shuffle_vector(*results, ir.VectorType(_I32, 16)(list(range(16))))


@_define_operation(lambda vec, dtype: _VectorType(dtype.instance_type, vec.width))
def convert(e: _Emitter) -> Any:
    """To `np.float32`, say. A float is truncated, and must fit the signed integer."""
    old, new = e.kinds[0], e.result
    is_widening = new.dtype.bitwidth > getattr(old.dtype, "bitwidth", 1)
    if _is_float(old):
        opcode = ("fpext" if is_widening else "fptrunc") if _is_float(new) else "fptosi"
    elif _is_float(new):
        opcode = "sitofp" if _is_signed(old) else "uitofp"
    else:
        opcode = ("sext" if _is_signed(old) else "zext") if is_widening else "trunc"
    return getattr(e.builder, opcode)(e.values[0], e.returns)


@_define_operation(lambda word: types.int64)
def lowest_bit(e: _Emitter) -> Any:
    """The position of an integer's lowest set bit, or 64."""
    return e.builder.cttz(e.get_scalar(0), cgutils.false_bit)


_PAIRS = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)


def _register_arithmetic(name: str, real: str | None, signed: str | None, unsigned: str | None) -> None:
    def emit(e: _Emitter) -> Any:
        opcode = real if _is_float(e.result) else signed if _is_signed(e.result) else unsigned
        return getattr(e.builder, str(opcode))(e.get_vector(0), e.get_vector(1))

    for key in (f"__{name}__", f"__i{name}__"):
        _register_intrinsic(getattr(operator, key), _get_common_type, emit, *_PAIRS)


def _register_comparison(key: Any, opcode: str) -> None:
    def get_mask_type(*kinds: Any) -> _VectorType | None:
        vec = _get_common_type(*kinds)
        return None if vec is None else _VectorType(types.boolean, vec.width)

    _register_intrinsic(
        key, get_mask_type, lambda e: e.compare(opcode, e.kinds[not isinstance(e.kinds[0], _VectorType)]), *_PAIRS
    )


_register_arithmetic("add", "fadd", "add", "add")
_register_arithmetic("sub", "fsub", "sub", "sub")
_register_arithmetic("mul", "fmul", "mul", "mul")
_register_arithmetic("truediv", "fdiv", None, None)
_register_arithmetic("and", None, "and_", "and_")
_register_arithmetic("or", None, "or_", "or_")
_register_arithmetic("xor", None, "xor", "xor")
_register_arithmetic("lshift", None, "shl", "shl")
_register_arithmetic("rshift", None, "ashr", "lshr")
for _name, _opcode in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _register_comparison(getattr(operator, _name), _opcode)
_register_intrinsic(
    operator.neg,
    _get_common_type,
    lambda e: (e.builder.fneg if _is_float(e.result) else e.builder.neg)(*e.values),
    [_VectorType],
)
_register_intrinsic(
    operator.getitem,
    lambda vec, lane: vec.dtype if isinstance(vec, _VectorType) else None,
    lambda e: e.builder.extract_element(*e.values),
    [_VectorType, types.Integer],
)
