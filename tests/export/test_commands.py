"""Targets, gains, payloads and contact estimates in C, against Python bit for bit."""

import sys

import numpy as np
import pytest

from cmacrt import Controller, InputError
from cmacrt.config import load_config
from cmacrt.control.commands import GainFrame, Rejection
from cmacrt.export.library import export_library
from cmacrt.sim.arm import Arm
from tests.export.binding import Library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="export needs Linux")
CONFIG = {"memory.rows": 2048, "memory.samples": 256, "controller.budget_us": None}
HOME, TIMES = np.array([0.5, -0.8]), np.array([0.2, 0.5])
POSITIONS = np.array([[0.46, 0, 0.2], [0.47, 0, 0.17]])
QUATERNIONS = np.array([[0, 0.15, 0, 0.99], [0, 0.2, 0, 0.98]])
STIFFNESS, DAMPING = np.array([200.0, 100, 50, 1, 2, 3]), np.array([6.0, 5, 4, 0.1, 0.2, 0.3])


def call_python(controller, name, *arguments):
    if name == "set_gains":
        *gains, frame = arguments
        names = "kp", "kd", "cartesian_stiffness", "cartesian_damping"
        controller.set_gains(**dict(zip(names, gains, strict=True)), cartesian_frame=[None, "base", "tool"][frame])
    else:
        getattr(controller, name)(*arguments)


def call_c(library, name, *arguments):
    point_count = [len(arguments[0])] if name.endswith("trajectory") else []
    return getattr(library, name)(*point_count, *arguments)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lib")
    export_library(Controller.from_config(load_config("two_link.yaml", CONFIG)), directory)
    return directory


def test_every_command_gives_pythons_torques_reference_and_estimates(directory):
    commands = {
        200: ("set_target", HOME + 0.1),
        400: ("set_trajectory", TIMES, HOME + np.array([[0.05, 0.1], [-0.1, 0.05]])),
        550: ("stop_reference",),
        600: ("set_payload", 0.3, np.array([0.25, 0, 0])),
        700: ("set_pose_target", POSITIONS[0], QUATERNIONS[0]),
        800: ("set_gains", np.array([50.0, 20]), None, None, None, GainFrame.UNCHANGED),
        900: ("set_pose_trajectory", TIMES, POSITIONS, QUATERNIONS),
        1000: ("set_gains", None, np.array([3.0, 0.7]), STIFFNESS, DAMPING, GainFrame.TOOL),
        1200: ("set_pose_target", POSITIONS[0], None),
        1300: ("set_payload", 0.25, None),
        1400: ("set_pose_trajectory", TIMES, POSITIONS, None),
        1500: ("set_gains", None, None, STIFFNESS / 2, None, GainFrame.BASE),
    }
    library, controller, tau = Library(directory), Controller.load(directory / "state.bin"), np.empty(2)
    contact_ticks, references = 0, []
    with Arm(load_config("two_link.yaml")) as arm:
        arm.place(HOME)
        for tick in range(2000):
            if tick in commands:
                call_python(controller, *commands[tick])
                assert call_c(library, *commands[tick]) == Rejection.NONE
            if tick == 1800:
                arm.push([-5, 2.5])
            q, qd = map(np.array, arm.read())
            assert library.step(q, qd, None, None, None, tau) == 0
            assert tau.tolist() == controller.step(q, qd).tolist(), tick
            arm.write(tau)
            contact, reference, status = library.get_contact(), library.get_reference(), controller.status
            assert [*contact.external_torque, *contact.external_wrench] == [
                *status.external_torque,
                *status.external_wrench,
            ]
            assert (contact.payload_mass, contact.in_contact) == (status.payload_mass, status.in_contact)
            assert np.array_equal([reference.q, reference.qd, reference.qdd], controller.reference)
            contact_ticks += contact.in_contact
            references.append(reference.q[:])
    assert contact_ticks > 0 and np.ptp(references, axis=0).min() > 0.05


@pytest.mark.parametrize(
    ("command", "rejection"),
    [
        (("set_target", np.array([0, np.nan])), Rejection.BAD_POSITION),
        (("set_trajectory", TIMES[::-1].copy(), np.zeros((2, 2))), Rejection.BAD_TIME),
        (("set_trajectory", np.arange(1001.0), np.zeros((1001, 2))), Rejection.TOO_MANY_POINTS),
        (("set_trajectory", np.zeros(0), np.zeros((0, 2))), Rejection.WRONG_LENGTH),
        (("set_pose_target", POSITIONS[0], np.zeros(4)), Rejection.BAD_POSE),
        (("set_pose_trajectory", TIMES, POSITIONS * np.nan, None), Rejection.BAD_POSE),
        (("set_gains", np.array([1.0, -1]), None, None, None, 0), Rejection.BAD_GAIN),
        (("set_payload", -1.0, None), Rejection.BAD_PAYLOAD),
        (("set_target", None), Rejection.WRONG_LENGTH),
    ],
)
def test_what_python_rejects_is_rejected_and_changes_nothing(directory, command, rejection):
    library, controller, tau, rest = Library(directory), Controller.load(directory / "state.bin"), np.empty(2), HOME * 0
    with pytest.raises(InputError):
        call_python(controller, *command)
    assert call_c(library, *command) == rejection and library.so.cmacrt_status_text(rejection) != b"not a status"
    untouched = Controller.load(directory / "state.bin")
    for _ in range(5):
        assert library.step(HOME, rest, None, None, None, tau) == 0
        assert tau.tolist() == untouched.step(HOME, rest).tolist()


def test_a_state_with_a_robot_model_passes_from_c_to_python_and_back(directory, tmp_path):
    assert Library(directory).save(bytes(tmp_path / "from_c")) == 0
    Controller.load(tmp_path / "from_c").save(tmp_path / "from_python")
    assert Library(directory, tmp_path / "from_python").c
