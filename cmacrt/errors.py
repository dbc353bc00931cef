"""The exceptions of cmacrt. Each message names the cause, and can be shown to a user unchanged."""


class CmacrtError(Exception):
    """The base class of every exception that cmacrt raises deliberately."""


class InputError(CmacrtError, ValueError):
    """A config, log, saved file or argument that cannot be used."""


class Fault(CmacrtError, RuntimeError):
    """The controller cannot continue safely: stop the robot. The fault is latched until `Controller.reset()`.

    Attributes:
        joint: the name of the joint at fault, or None if the cause is not one joint.
        code: the tick's status, a `cmacrt.control.codes.Code`.
        value: the offending value, in its own unit.
        bound: the limit that `value` violated, or None if there is none.
    """

    def __init__(
        self,
        message: str,
        joint: str | None = None,
        *,
        code: int | None = None,
        value: float | None = None,
        bound: float | None = None,
    ) -> None:
        super().__init__(message)
        self.joint, self.code, self.value, self.bound = joint, code, value, bound


class RobotError(CmacrtError, RuntimeError):
    """The robot or its driver failed: a connection was refused or lost, or the robot stopped itself."""
