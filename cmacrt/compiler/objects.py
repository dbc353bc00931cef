"""Kernels that inspect and create Python objects themselves, in a fraction of the time that Python or numba takes.

The layout of numpy's PyArrayObject and the indices into its C API are part of numpy's stable binary interface.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from cmacrt.compiler.arrays import make_array_view


class _AnyObject(types.Opaque):
    pass


ANY_OBJECT = _AnyObject("any_object")  # for a signature: a borrowed reference
extending.register_model(_AnyObject)(extending.models.OpaqueModel)
extending.unbox(_AnyObject)(lambda kind, instance, c: extending.NativeValue(instance))
extending.box(_AnyObject)(lambda kind, instance, c: instance)

_intrinsic: Any = extending.intrinsic
_WORD, _POINTER = cgutils.intp_t, cgutils.voidptr_t
# Word indices in a PyArrayObject.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE = (object.__basicsize__ // 8 + index for index in (-1, 0, 1, 2, 3, 5))
_METH_FASTCALL = 0x80
_NEW_FROM_DESCR = 94  # index into numpy's C API


def _get_numpy_function(index: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[index]


llvm.add_symbol("cmacrt_PyArray_NewFromDescr", _get_numpy_function(_NEW_FROM_DESCR))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache  # CPython keeps a pointer to the result.
def _define_method(kernel: Any) -> _MethodDefinition:
    parameter_types = ANY_OBJECT, types.CPointer(ANY_OBJECT), types.intp
    kernel.compile(parameter_types)
    compiled = kernel.overloads[parameter_types]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
    return _MethodDefinition(kernel.__name__.encode(), address, _METH_FASTCALL, None)


def make_builtin(kernel: Any, *constants: int) -> Callable[..., Any]:
    """A built-in function with positional arguments, which bypasses numba's dispatcher and argument parsing.

    `kernel` is a `@kernel(builtin=True)` of `(context, arguments, argument_count)`. `arguments[i]` is a Python object,
    and `get_constant(context, i)` is `constants[i]`. `context` is also a `model` for `view_doubles` and `new_doubles`.
    It returns the result of `new_doubles` or of `box_integer`.
    """
    context = np.array([*constants, 0], np.int64).view(np.float64)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_define_method(kernel)), context, None)


def _read_word(builder: Any, instance: Any, index: int, as_type: Any = _WORD) -> Any:
    address = builder.gep(builder.bitcast(instance, _WORD.as_pointer()), [_WORD(index)])
    return builder.load(builder.bitcast(address, as_type.as_pointer()))


def _call_c(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


@_intrinsic
def get_constant(typing_context: Any, bound: Any, index: Any) -> Any:
    """`get_constant(context, index)`: see `make_builtin`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.gep(_read_word(builder, args[0], _DATA, _WORD.as_pointer()), [args[1]]))

    return types.int64(bound, types.int64), emit


@_intrinsic
def is_none(typing_context: Any, candidate: Any) -> Any:
    """`is_none(candidate)`, for an `ANY_OBJECT`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        none = context.get_python_api(builder).borrow_none()
        return builder.icmp_unsigned("==", builder.bitcast(args[0], none.type), none)

    return types.boolean(candidate), emit


@_intrinsic
def view_doubles(typing_context: Any, candidate: Any, model: Any) -> Any:
    """`view_doubles(candidate, model)`: a view of a contiguous 1-D array with the class and dtype of `model`.

    Any other object gives an empty view. `model` is a float64 array.
    """
    array_type = types.float64[::1]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def read(index: int, as_type: Any = _WORD) -> Any:
            return _read_word(builder, args[0], index, as_type)

        def is_equal(value: Any, expected: Any) -> Any:
            return builder.icmp_signed("==", value, value.type(expected) if isinstance(expected, int) else expected)

        pointer_type = ir.DoubleType().as_pointer()
        data, size = (cgutils.alloca_once_value(builder, empty) for empty in (pointer_type(None), _WORD(0)))
        with builder.if_then(is_equal(read(_TYPE), _read_word(builder, args[1], _TYPE)), likely=True):
            has_dtype = is_equal(read(_DTYPE), _read_word(builder, args[1], _DTYPE))
            with builder.if_then(builder.and_(has_dtype, is_equal(read(_NDIM, ir.IntType(32)), 1)), likely=True):
                length, stride = (builder.load(read(index, _WORD.as_pointer())) for index in (_SHAPE, _STRIDES))
                is_contiguous = builder.or_(is_equal(stride, 8), is_equal(length, 1))
                builder.store(read(_DATA, pointer_type), data)
                builder.store(builder.select(is_contiguous, length, _WORD(0)), size)
        return make_array_view(context, builder, array_type, builder.load(data), [builder.load(size)])

    return array_type(candidate, model), emit


@_intrinsic
def new_doubles(typing_context: Any, length: Any, model: Any) -> Any:
    """`new_doubles(length, model)`: a new reference to `np.empty(length)`, which the kernel must return.

    If memory has run out, the kernel returns at once, and Python raises MemoryError.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_class, dtype = (_read_word(builder, args[1], index, _POINTER) for index in (_TYPE, _DTYPE))
        _call_c(builder, "Py_IncRef", ir.VoidType(), dtype)  # The next call steals a reference.
        shape, null, int32 = cgutils.alloca_once_value(builder, args[0]), _POINTER(None), ir.IntType(32)
        arguments = array_class, dtype, int32(1), shape, null, null, int32(0), null
        array = _call_c(builder, "cmacrt_PyArray_NewFromDescr", _POINTER, *arguments)
        with builder.if_then(cgutils.is_null(builder, array), likely=False):
            context.call_conv.return_value(builder, array)
        return array

    return ANY_OBJECT(types.int64, model), emit


@_intrinsic
def unbox_float(typing_context: Any, value: Any) -> Any:
    """`unbox_float(value)`, for an `ANY_OBJECT` that is known to be a Python float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_c(builder, "PyFloat_AsDouble", ir.DoubleType(), args[0])

    return types.float64(value), emit


@_intrinsic
def box_integer(typing_context: Any, value: Any) -> Any:
    """`box_integer(value)`: a new reference to a Python int, for a built-in's kernel to return."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call_c(builder, "PyLong_FromLongLong", _POINTER, args[0])

    return ANY_OBJECT(types.int64), emit
