"""The clock, raw memory and memory ordering, for kernels; and the host's processor."""

import time
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba import extending, types
from numba.core import cgutils

from cmacrt.compiler.arrays import make_array_view

__all__ = [
    "acquire_fence",
    "allocate_on_stack",
    "copy_bytes",
    "get_host_cpu_name",
    "now_ns",
    "release_fence",
    "view_pointer",
]

_intrinsic: Any = extending.intrinsic
_I32, _I64 = ir.IntType(32), ir.IntType(64)


@_intrinsic
def now_ns(typing_context: Any) -> Any:
    """`now_ns()`: the monotonic clock, as `time.monotonic_ns` on Linux."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        timespec = cgutils.alloca_once(builder, ir.ArrayType(_I64, 2))
        function_type = ir.FunctionType(_I32, [_I32, timespec.type])
        function = cgutils.get_or_insert_function(builder.module, function_type, "clock_gettime")
        builder.call(function, [_I32(time.CLOCK_MONOTONIC), timespec])
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(timespec))
        return builder.add(builder.mul(seconds, _I64(10**9)), nanoseconds)

    return types.int64(), emit


def _make_fence(ordering: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.fence(ordering)
        return context.get_dummy_value()

    return _intrinsic(lambda typing_context: (types.none(), emit))


release_fence = _make_fence("release")  # Earlier loads and stores are ordered before later stores.
acquire_fence = _make_fence("acquire")  # Earlier loads are ordered before later loads and stores.


@_intrinsic
def copy_bytes(typing_context: Any, source: Any, destination: Any, byte_count: Any) -> Any:
    """`copy_bytes(source, destination, byte_count)`: memcpy. Each side is a block or a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def get_pointer(kind: Any, value: Any) -> Any:
            return context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value

        count = context.cast(builder, args[2], byte_count, types.int64)
        cgutils.raw_memcpy(builder, get_pointer(destination, args[1]), get_pointer(source, args[0]), count, _I64(1))
        return context.get_dummy_value()

    return types.none(source, destination, byte_count), emit


@_intrinsic(prefer_literal=True)
def allocate_on_stack(typing_context: Any, dtype: Any, length: Any) -> Any:
    """`allocate_on_stack(np.float32, length)`: an uninitialized vector of constant length, until the kernel returns."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(array_type.dtype), length.literal_value)
        return make_array_view(context, builder, array_type, data, [_I64(length.literal_value)])

    return array_type(dtype, length), emit


@_intrinsic
def view_pointer(typing_context: Any, pointer: Any, shape: Any) -> Any:
    """`view_pointer(pointer, shape)`: numba's `carray`, without its run-time library."""
    is_vector = isinstance(shape, types.Integer)
    array_type = types.Array(pointer.dtype, 1 if is_vector else len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sizes = [args[1]] if is_vector else cgutils.unpack_tuple(builder, args[1])
        return make_array_view(context, builder, array_type, args[0], sizes)

    return array_type(pointer, types.int64 if is_vector else types.UniTuple(types.int64, len(shape))), emit
