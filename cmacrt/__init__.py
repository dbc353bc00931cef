"""A real-time learning controller for robot arms."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that a control loop pays for no log reader and `cmacrt --help` for no compiler.
_MODULES = {
    "CMAC": "cmacrt.memory.cmac",
    "CmacrtError": "cmacrt.errors",
    "ControlProcess": "cmacrt.runtime.process",
    "Controller": "cmacrt.control.controller",
    "Fault": "cmacrt.errors",
    "InputError": "cmacrt.errors",
    "Log": "cmacrt.logs.log",
    "Recorder": "cmacrt.logs.recorder",
    "RobotError": "cmacrt.errors",
    "plan_excitation": "cmacrt.workflows.excitation",
    "read_log": "cmacrt.logs.read",
    "replay": "cmacrt.workflows.replay",
    "run": "cmacrt.runtime.loop",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'cmacrt' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
