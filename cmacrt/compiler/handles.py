"""Instances of a Python class as arguments of `@njit` functions."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import extending, types
from numba.core import cgutils

from cmacrt.compiler.arena import Block


class _HandleType(types.Type):
    pass


def register_handle(
    python_class: type, block: type[Block], get_addresses: Callable[[Any], tuple[int, ...]], names: Sequence[str]
) -> None:
    """Let compiled code take a `python_class`. It sees `handle._state`, a `block`, and `handle._<name>` for each name.

    Args:
        get_addresses: a module-level function that maps an instance to one integer for each of `names`, the first being
            the address of the block's arena. It runs each time that Python passes an instance in, so that the disk
            cache holds no address.
    """
    handle_class = type(f"{python_class.__name__}Handle", (_HandleType,), {"__module__": __name__})
    globals()[handle_class.__name__] = handle_class  # The disk cache pickles the type by name.
    # The name holds the block's layout and the handle's, and so keys the disk cache of the callers.
    handle_type = handle_class("_".join([python_class.__name__, str(block._numba_type_), *names]))
    members = [("state", block._numba_type_), *((name, types.uintp) for name in names)]
    extending.typeof_impl.register(python_class)(lambda instance, context: handle_type)
    extending.register_model(handle_class)(lambda manager, kind: extending.models.StructModel(manager, kind, members))
    for name, _ in members:
        extending.make_attribute_wrapper(handle_class, name, f"_{name}")

    @extending.unbox(handle_class)
    def unbox(kind: Any, instance: Any, c: Any) -> Any:
        module = c.pyapi.import_module(c.context.insert_const_string(c.builder.module, get_addresses.__module__))
        addresses = c.pyapi.call_method(module, get_addresses.__name__, [instance])
        handle = cgutils.create_struct_proxy(kind)(c.context, c.builder)
        with c.builder.if_then(cgutils.is_not_null(c.builder, addresses)):
            for index, name in enumerate(names):
                setattr(handle, name, c.pyapi.long_as_ulonglong(c.pyapi.tuple_getitem(addresses, index)))
            handle.state = c.builder.inttoptr(getattr(handle, names[0]), cgutils.voidptr_t)
        c.pyapi.decref(addresses)
        c.pyapi.decref(module)
        return extending.NativeValue(handle._getvalue(), is_error=c.pyapi.c_api_error())
