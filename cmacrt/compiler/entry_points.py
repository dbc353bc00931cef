"""Calling a large kernel through its address, so that no caller compiles it again or caches a stale copy of it."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numba import extending, types
from numba.core import cgutils, event

from cmacrt.compiler.signatures import BYTES


@dataclass(eq=False)
class _CompileLogger(event.Listener):
    """Numba signals a compilation only after a miss of the disk cache."""

    kernel: Any
    message: str

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] is self.kernel:
            logging.getLogger("cmacrt").info(self.message)

    def on_end(self, compilation: Any) -> None:
        pass


class EntryPoint:
    """A kernel that is compiled on first use for one signature, and never for another.

    `compile_message` is logged at the level INFO if the kernel is not in the disk cache.

    Attributes:
        call: in a kernel, `call(address, (arguments, ...))`. Bind it to a global name first. A `BYTES` parameter takes
            the address of an arena. The callee must not raise.
    """

    def __init__(self, kernel: Any, *parameter_types: Any, compile_message: str = "Compiling.") -> None:
        self._kernel, self._parameter_types = kernel, parameter_types
        self._logger = _CompileLogger(kernel, compile_message)
        self.call: Any = extending.intrinsic(lambda context, address, values: self._type_call(context, address, values))

    def compile(self) -> Any:
        """The kernel, compiled or loaded from the disk cache."""
        if not self._kernel.overloads:
            with event.install_listener("numba:compile", self._logger):
                self._kernel.compile(self._parameter_types)
            self._kernel.disable_compile()
        return self._kernel

    @cached_property
    def address(self) -> int:
        """Of its machine code, in this process."""
        (compiled,) = self.compile().overloads.values()
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def _type_call(self, context: Any, address_type: Any, argument_types: Any) -> Any:
        (signature,) = self.compile().nopython_signatures
        result_type, parameter_types = signature.return_type, list(signature.args)
        for index, (actual, expected) in enumerate(zip(argument_types, parameter_types, strict=True)):
            if not (isinstance(actual, types.Integer) if expected == BYTES else context.can_convert(actual, expected)):
                name = self._kernel.py_func.__code__.co_varnames[index]
                raise TypeError(f"{self._kernel.__name__}: {name} must be {expected}, not {actual}")

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def convert(value: Any, actual: Any, expected: Any) -> Any:
                if expected != BYTES:
                    return context.cast(builder, value, actual, expected)
                arena = context.make_array(BYTES)(context, builder)
                arena.data = builder.inttoptr(value, cgutils.voidptr_t)
                return arena._getvalue()

            arguments = cgutils.unpack_tuple(builder, args[1])
            values = list(map(convert, arguments, argument_types, parameter_types, strict=True))
            function_type = context.call_conv.get_function_type(result_type, parameter_types)
            function = builder.inttoptr(args[0], function_type.as_pointer())
            return context.call_conv.call_function(builder, function, result_type, parameter_types, values)[1]

        return result_type(address_type, argument_types), emit
