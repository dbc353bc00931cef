"""Every memory by name, for `compare` and `replay --memory`."""

from difflib import get_close_matches
from importlib import import_module
from typing import Any, Protocol

from numpy.typing import NDArray

from cmacrt.errors import InputError

LAYERED = "layered"
_OFFLINE = "cmacrt.memory.offline"
# Modules are imported on use, so that an offline memory does not load the controller.
_CLASSES = {
    LAYERED: ("cmacrt.workflows.layered", "Layered"),
    "cmac": (_OFFLINE, "TextbookCMAC"),
    "multires": (_OFFLINE, "Multires"),
    "cover": (_OFFLINE, "Cover"),
    "medians": (_OFFLINE, "Medians"),
    "tree": (_OFFLINE, "Tree"),
    "knn": (_OFFLINE, "KNN"),
    "lwa": (_OFFLINE, "LWA"),
    "lwr": (_OFFLINE, "LWR"),
    "rbf": (_OFFLINE, "RBF"),
}
NAMES = tuple(_CLASSES)


class Learner(Protocol):
    """What the workflows need of a memory. x is q, qd and qdd side by side, in time order, and y is the torque."""

    @property
    def nbytes(self) -> int: ...

    def fit(self, x: NDArray[Any], y: NDArray[Any]) -> Any: ...

    def predict(self, x: NDArray[Any]) -> NDArray[Any]: ...


def make_memory(name: str, **settings: Any) -> Learner:
    """Return an unfitted memory."""
    if name not in NAMES:
        suggestion = "".join(f" (did you mean {close}?)" for close in get_close_matches(name.lower(), NAMES, 1))
        raise InputError(f"there is no memory {name!r}{suggestion}: choose from {', '.join(NAMES)}")
    module, class_name = _CLASSES[name]
    return getattr(import_module(module), class_name)(**settings)
