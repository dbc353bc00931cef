"""How compiled code sees an `arena.Block`: as a bare pointer, with its members read from the block's header."""

import zlib
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from cmacrt.compiler.arrays import make_array_view

WORD = 8  # bytes
_MAX_ARENA_BYTES = 2**48


class BlockType(types.Type):
    """Its name holds a hash of the block's layout, and so keys the disk cache."""

    def __init__(self, block: Any) -> None:
        self.members = {}  # name -> index in the header, and type
        for name, member in block._members.items():
            kind = member.kind._numba_type_ if member.is_block else numba.from_dtype(member.kind)
            self.members[name] = member.word, types.Array(kind, member.ndim, "C") if member.ndim else kind
        super().__init__(f"{block.__name__}_{zlib.crc32(repr(self.members).encode()):08x}")


def register_block(block: Any) -> BlockType:
    """Make `block(arena)` callable in kernels."""
    block_type = BlockType(block)
    extending.type_callable(block)(lambda context: lambda source: block_type)
    extending.lower_builtin(block, types.Any)(_lower_view)
    return block_type


extending.register_model(BlockType)(extending.models.OpaqueModel)


@extending.infer_getattr
class _Attributes(AttributeTemplate):
    key = BlockType

    def generic_resolve(self, block: BlockType, name: str) -> Any:  # type: ignore[override]
        return block.members[name][1] if name in block.members else None


def _offset_pointer(builder: Any, base: Any, offset: Any, pointee: Any) -> Any:
    offset = cgutils.intp_t(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(base, [offset], inbounds=True), pointee.as_pointer())


def _lower_view(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, source = signature.args[0], args[0]
    if isinstance(kind, types.Integer):
        return builder.inttoptr(source, cgutils.voidptr_t)
    if isinstance(kind, types.Array):
        source = context.make_array(kind)(context, builder, source).data
    return builder.bitcast(source, cgutils.voidptr_t)


@extending.lower_getattr_generic(BlockType)
def _lower_get(context: Any, builder: Any, block: BlockType, base: Any, name: str) -> Any:
    word, kind = block.members[name]
    if isinstance(kind, types.Number):
        return builder.load(_offset_pointer(builder, base, word * WORD, context.get_value_type(kind)))

    def read_layout(index: int) -> Any:
        # The layout never changes, so LLVM may keep it in registers across stores.
        value = builder.load(_offset_pointer(builder, base, (word + index) * WORD, ir.IntType(64)))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        # An index that is computed from sizes then needs no test for being negative.
        value.set_metadata("range", builder.module.add_metadata([value.type(0), value.type(_MAX_ARENA_BYTES)]))
        return value

    if isinstance(kind, BlockType):
        return _offset_pointer(builder, base, read_layout(0), ir.IntType(8))
    data = _offset_pointer(builder, base, read_layout(0), context.get_data_type(kind.dtype))
    return make_array_view(context, builder, kind, data, [read_layout(1 + axis) for axis in range(kind.ndim)])


@extending.lower_setattr_generic(BlockType)
def _lower_set(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    word, kind = signature.args[0].members[name]
    if not isinstance(kind, types.Number):
        raise numba.TypingError(f"{name} is not a scalar: assign to its elements")
    value = context.cast(builder, args[1], signature.args[1], kind)
    builder.store(value, _offset_pointer(builder, args[0], word * WORD, value.type))


@extending.unbox(BlockType)
def _unbox_block(block: BlockType, instance: Any, c: Any) -> Any:
    arena = c.pyapi.object_getattr_string(instance, "arena")
    array = c.context.make_array(types.uint8[::1])(c.context, c.builder)
    failed = c.pyapi.numba_array_adaptor(arena, c.builder.bitcast(array._getpointer(), cgutils.voidptr_t))
    c.pyapi.decref(arena)
    return extending.NativeValue(array.data, is_error=cgutils.is_not_null(c.builder, failed))
