"""The external torque, the wrench and the collision fault, against the simulator's true values."""

import numpy as np
import pytest

from cmacrt import Fault
from cmacrt.control.codes import Code
from tests.control.synthetic import make_running_controller
from tests.control.trials import BOTH_LEARNERS, compute_rms, open_trained, open_untrained

LEARNING_AND_FROZEN = pytest.mark.parametrize("learning", [True, False], ids=["learning", "frozen"])


@BOTH_LEARNERS
@LEARNING_AND_FROZEN
def test_a_push_on_the_joints_is_reported_with_its_sign_and_size(learning, rigid_body):
    with open_trained("two_link", rigid_body) as trial:
        trial.controller.learning, torque = learning, np.array([-1.5, 0.8])
        free = trial.run()
        trial.arm.push(torque)
        trial.run(0.15)
        pushed = trial.run(1)
        trial.arm.push(-torque)
        trial.run(0.8)
        released = trial.run(1)
        assert pushed.get_series("in_contact").all()
        assert compute_rms(pushed.get_series("external_torque") - torque) < 0.15 * compute_rms(torque)
        for trace in free, released:
            assert trace.get_series("in_contact").mean() < 0.05
            assert compute_rms(trace.get_series("external_torque")) < 0.07 * compute_rms(torque)


@BOTH_LEARNERS
@LEARNING_AND_FROZEN
def test_a_force_at_the_tool_is_reported_in_the_base_frame(learning, rigid_body):
    with open_trained("panda", rigid_body) as trial:
        trial.controller.learning, force = learning, np.array([10.0, -6.0, 8.0])
        trial.run(0.5)
        trial.arm.push(force=force)
        trial.run(0.3)
        wrench = trial.run(0.7).get_series("external_wrench").mean(axis=0)
        assert np.linalg.norm(wrench[:3] - force) < 0.15 * np.linalg.norm(force)


def test_a_force_at_rest_is_reported_within_the_friction():
    with open_trained("two_link") as trial:
        reference = trial.hold_at_start()
        trial.arm.push(force=[4, 0, 6])
        status = trial.run(3, reference=reference).statuses[-1]
        error = status.external_torque - trial.arm.external_torque
        assert status.in_contact and (np.abs(error) < 2 * np.array(trial.config.sim.dry_friction)).all()


def test_without_a_urdf_there_is_a_torque_but_no_wrench():
    status = make_running_controller()[0].status
    assert status.external_torque.shape == (3,) and status.external_wrench is None and status.payload_mass == 0


@BOTH_LEARNERS
@LEARNING_AND_FROZEN
def test_max_external_torque_raises_a_fault_only_above_its_limit(learning, rigid_body):
    with open_trained("two_link", rigid_body) as trial:
        trial.reconfigure(**{"controller.max_external_torque": [3, 1]})
        trial.controller.learning = learning
        trial.run()
        trial.arm.push([1.5, -0.5])
        trial.run(0.5)
        trial.arm.push([0, -1.5])
        with pytest.raises(Fault, match=r"controller\.max_external_torque is 1") as raised:
            trial.run(0.06)
        fault = raised.value
        assert (fault.code, fault.joint, fault.bound) == (Code.COLLISION, trial.config.robot.joints[1], 1)
        assert -2.5 < fault.value < -1


@BOTH_LEARNERS
def test_a_new_controller_raises_no_collision_in_free_space(rigid_body):
    with open_untrained("two_link", rigid_body, **{"controller.max_external_torque": [3, 1]}) as trial:
        assert "fault" not in trial.run(2 * trial.period).paused
