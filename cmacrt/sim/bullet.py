"""A pybullet client, with its console output suppressed."""

import ctypes
import ctypes.util
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from cmacrt.errors import InputError
from cmacrt.files import replace_atomically
from cmacrt.sim.curves import Array

_libc = ctypes.CDLL(None)


@contextmanager
def suppress_native_output() -> Iterator[None]:
    """Discard what C code prints to stdout and stderr."""
    sys.stdout.flush()
    _libc.fflush(None)
    duplicates = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as null_device:
            for descriptor in duplicates:
                os.dup2(null_device.fileno(), descriptor)
        yield
    finally:
        _libc.fflush(None)
        for descriptor, duplicate in duplicates.items():
            os.dup2(duplicate, descriptor)
            os.close(duplicate)


with suppress_native_output():
    import pybullet as pb


def _has_display() -> bool:
    if sys.platform != "linux":
        return True
    library = ctypes.util.find_library("X11")
    if library is None:
        return False
    x11 = ctypes.CDLL(library)
    x11.XOpenDisplay.restype = ctypes.c_void_p
    display = x11.XOpenDisplay(None)
    if display:
        x11.XCloseDisplay(ctypes.c_void_p(display))
    return bool(display)


class World:
    """One pybullet client with one fixed-base body. Worlds do not affect each other."""

    def __init__(self, gui: bool = False) -> None:
        if gui and not _has_display():  # pybullet would end the process
            raise InputError("--gui needs a display, and none can be opened; leave it out, or use --report")
        with suppress_native_output():
            self.client = pb.connect(pb.GUI if gui else pb.DIRECT)
        self.body = -1
        self.body_indices: list[int] = []  # the model's body for each of pybullet's joints

    def load_body(self, robot: ElementTree.Element, gravity: Array) -> None:
        """Replace the world's contents with `robot`, from `make_body_urdf`."""
        client = self.client
        ElementTree.indent(robot)  # pybullet reads lines of at most 8,191 bytes
        with suppress_native_output(), tempfile.TemporaryDirectory() as directory:
            if self.body >= 0:
                pb.resetSimulation(physicsClientId=client)  # also drops the masses that its dynamics have cached
            pb.setPhysicsEngineParameter(enableFileCaching=0, physicsClientId=client)
            pb.setGravity(*gravity, physicsClientId=client)
            path = Path(directory, "arm.urdf")
            with replace_atomically(path) as temporary_path:  # reports a full disk as such
                temporary_path.write_bytes(ElementTree.tostring(robot))
            try:
                flags = pb.URDF_USE_INERTIA_FROM_FILE
                self.body = pb.loadURDF(str(path), useFixedBase=True, flags=flags, physicsClientId=client)
            except pb.error:
                raise InputError("robot.urdf: pybullet cannot load this model") from None
            joint_indices = range(pb.getNumJoints(self.body, client))
            # The first call builds the dynamics, and warns on stdout of rounding errors in the joints' axes.
            pb.calculateMassMatrix(self.body, [0.0] * len(joint_indices), 0, client)
        self.body_indices = [int(pb.getJointInfo(self.body, index, client)[1]) for index in joint_indices]

    def close(self) -> None:
        # Client numbers are reused, so a second disconnect could close another world.
        client, self.client = self.client, -1
        if client >= 0 and pb.isConnected(client):
            with suppress_native_output():
                pb.disconnect(client)
