"""An exported library of a two-joint arm, through ctypes."""

import ctypes

import numpy as np


class Stats(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("ticks", "overruns", "shed")],
        *[(name, ctypes.c_double) for name in ("worst_us", "familiarity")],
        ("paused", ctypes.c_char_p),
        ("fault_joint", ctypes.c_int),
    )


class Contact(ctypes.Structure):
    _fields_ = (
        ("external_torque", ctypes.c_double * 2),
        ("external_wrench", ctypes.c_double * 6),
        ("payload_mass", ctypes.c_double),
        ("in_contact", ctypes.c_int),
    )


class Reference(ctypes.Structure):
    _fields_ = [(name, ctypes.c_double * 2) for name in ("q", "qd", "qdd")]


class Library:
    """`library.reset(None)` is `cmacrt_reset(c, NULL)`."""

    def __init__(self, directory, state=None):
        self.so = so = ctypes.CDLL(directory / "libcmacrt.so")
        so.cmacrt_open.restype, so.cmacrt_error.restype = ctypes.c_void_p, ctypes.c_char_p
        so.cmacrt_get_stats.restype, so.cmacrt_status_text.restype = Stats, ctypes.c_char_p
        so.cmacrt_get_contact.restype, so.cmacrt_get_reference.restype = Contact, Reference
        self.c = ctypes.c_void_p(so.cmacrt_open(bytes(state or directory / "state.bin")))

    def __getattr__(self, name):
        def to_c(value):
            if isinstance(value, np.ndarray):
                return ctypes.c_void_p(value.ctypes.data)
            return ctypes.c_double(value) if isinstance(value, float) else value

        return lambda *values: getattr(self.so, f"cmacrt_{name}")(self.c, *map(to_c, values))

    def __del__(self):
        self.close()

    def run(self, arguments):
        commands = np.empty((len(arguments), 2))
        assert not any(self.step(*tick, tau) for tick, tau in zip(arguments, commands, strict=True))
        return commands
