"""A change of the arm first looks like a contact. In free space it must not stop learning for good."""

import numpy as np
import pytest

from tests.control.trials import BOTH_LEARNERS, open_trained

RECOVERY_S = 18


def triple_friction(arm):
    arm.plant.drives.dry_friction[:] *= 3


def add_cable_spring(arm):
    arm.plant.drives.cable_torque[:] += 10 * arm.plant.drives.dry_friction


def remove_tool(arm):
    arm.carry(0)


def add_payload(arm):
    arm.carry(3 * arm.config.sim.payload_kg)


def add_torque_offset(arm):
    arm.push(5 * arm.plant.drives.dry_friction)


def assert_learning_resumes(trial, change_arm):
    trial.run(0.5)
    change_arm(trial.arm)
    trial.run(RECOVERY_S)
    trace = trial.run(trial.period)
    assert trace.get_series("in_contact").mean() < 0.1
    assert trace.rms_error < max(5 * trial.trained_error, 2e-3)


@BOTH_LEARNERS
@pytest.mark.parametrize("change_arm", [triple_friction, add_cable_spring, remove_tool, add_payload, add_torque_offset])
def test_learning_resumes_after_a_change_of_the_arm(change_arm, rigid_body):
    with open_trained("planar", rigid_body) as trial:
        assert_learning_resumes(trial, change_arm)


@BOTH_LEARNERS
def test_learning_resumes_with_a_payload_on_a_level_path(rigid_body):
    """Only the vertical first axis moves, so the weight does no work."""
    with open_trained("late", rigid_body, **{"motion.home": (0, 0.9, 0), "motion.reach": (0.6, 0, 0)}) as trial:
        assert_learning_resumes(trial, add_payload)


@BOTH_LEARNERS
def test_a_new_motion_in_free_space_is_learned(rigid_body):
    with open_trained("planar", rigid_body, **{"motion.reach": 0.2}) as trial:
        trial.cycle = trial.cycle * 2.5 + np.array([[0.8, -0.8], [0, 0], [0, 0]])
        trial.arm.place(*trial.cycle[0, :2])
        trial.controller.reset()
        assert_learning_resumes(trial, lambda arm: None)
