"""Emitting and reading numba arrays as LLVM values, without a copy on the stack."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from numba.core import cgutils


def make_array_view(context: Any, builder: Any, array_type: Any, data: Any, shape: Sequence[Any]) -> Any:
    """A C-contiguous array value. Numba's `populate_array` emits three times the code, by way of the stack."""
    strides = [cgutils.intp_t(array_type.dtype.bitwidth // 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    model = context.data_model_manager[array_type]
    array = model.get_value_type()(None)
    for name, value in {"nitems": reduce(builder.mul, shape), "itemsize": strides[-1], "data": data}.items():
        array = builder.insert_value(array, value, model.get_field_position(name))
    for name, values in {"shape": shape, "strides": strides}.items():
        for axis, value in enumerate(values):
            array = builder.insert_value(array, value, [model.get_field_position(name), axis])
    return array


def get_array_member(context: Any, builder: Any, array_type: Any, array: Any, name: str, *axis: int) -> Any:
    """The "data", "shape" or "strides" of an array value; with `axis`, one element of the last two."""
    return builder.extract_value(array, [context.data_model_manager[array_type].get_field_position(name), *axis])
