"""External torques, walls, payloads and saturation on simulated arms: what is learned, and what is not."""

import copy

import numpy as np
import pytest

from tests.control.trials import BOTH_LEARNERS, open_trained, open_untrained

SMALL_ARMS = pytest.mark.parametrize("name", ["two_link", "pendulum"])  # at 500 Hz and 1 kHz
ALL_ARMS = pytest.mark.parametrize("name", ["two_link", "pendulum", "panda"])


def select_loaded_joint(trial):
    """Return the index of a joint that carries weight, and the torque (joints,) that deflects it by 1 rad."""
    joint = min(1, len(trial.kp) - 1)
    return joint, np.eye(len(trial.kp))[joint] * trial.kp


def assert_memory_intact(trial):
    """Check the error with learning frozen, so that a corrupted memory cannot be relearned meanwhile."""
    trial.run(0.8)
    trial.controller.learning = False
    assert trial.run(trial.period).rms_error < 2.5 * trial.trained_error


def compute_max_learned_step(trial, *traces):
    """Return the largest change of the learned torque in one tick, as rad of deflection."""
    return np.abs(np.diff(np.concatenate([trace.get_series("learned") for trace in traces]), axis=0) / trial.kp).max()


@ALL_ARMS
@BOTH_LEARNERS
def test_a_resting_arm_has_the_stiffness_of_its_gains_under_a_lasting_push(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        reference, (joint, stiffness) = trial.hold_at_start(), select_loaded_joint(trial)
        trial.arm.push(0.1 * stiffness)
        pushed = trial.run(4, reference=reference)
        trial.arm.push(-0.1 * stiffness)
        after = trial.run(1, reference=reference)
        assert -pushed.error[-1, joint] == pytest.approx(0.1, rel=0.1)
        assert set(pushed.paused) == {"standing still"}
        # The model is evaluated at the measured position, so it follows the deflection, but not the time.
        settled = pushed.get_series("learned")[round(trial.rate) :]
        assert (np.ptp(settled, axis=0) / trial.kp).max() < 0.003
        # At rest the observer may supply up to the friction, in either direction.
        change = np.abs(after.statuses[-1].learned - pushed.statuses[0].learned)
        assert (change < 2 * np.array(trial.config.sim.dry_friction)).all()
        assert abs(after.error[-1, joint]) < 0.012  # Friction holds it there.


@SMALL_ARMS
@BOTH_LEARNERS
def test_a_moving_arm_yields_to_a_push_and_does_not_learn_it(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        joint, stiffness = select_loaded_joint(trial)
        trial.run(0.5)
        trial.arm.push(0.05 * stiffness)
        pushed = trial.run(1)
        trial.arm.push(-0.05 * stiffness)
        assert -pushed.error[len(pushed.error) // 2 :, joint].mean() == pytest.approx(0.05, rel=0.15)
        assert_memory_intact(trial)
        assert trial.controller.stats().loads == 1


@pytest.mark.parametrize(("name", "axis"), [("two_link", 0), ("two_link", 2), ("pendulum", 2), ("panda", 0)])
@BOTH_LEARNERS
def test_an_arm_does_not_wind_up_against_a_wall_or_overshoot_when_it_is_removed(name, axis, rigid_body):
    with open_trained(name, rigid_body) as trial:
        arm, positions, forces, normal = trial.arm, [], [], np.eye(3)[axis]

        def make_recording_step(record):
            return lambda *arguments: (record(), trial.controller.step(*arguments))[1]

        trial.run(step=make_recording_step(lambda: positions.append(arm.tool_position()[axis])))
        arm.raise_wall(normal * (min(positions) + min(0.25 * np.ptp(positions), 0.06)), normal)
        for _ in range(3):
            trial.run(step=make_recording_step(lambda: forces.append(arm.wall.force())))
        first, _, last = np.reshape(forces, (3, -1)).mean(axis=1)
        assert 0.2 < last < 1.1 * first
        arm.remove_wall()
        assert_memory_intact(trial)


def measure_windup_while_held(trial):
    """Return the largest change of learned torque, as rad of deflection, with the arm held and q_ref moving 0.1 rad."""
    reference, arm, kd, torques = trial.hold_at_start(), trial.arm, np.array(trial.config.controller.kd), []
    held_position, before = arm.state[0], trial.controller.status.learned
    for phase in np.arange(0, 8, 2 / trial.rate):
        holding_torque = 5 * trial.kp * (held_position - arm.state[0]) - 0.5 * kd * arm.state[1]
        arm.push(holding_torque)
        oscillation = np.array([[0.1 * np.sin(phase)], [0.2 * np.cos(phase)], [-0.4 * np.sin(phase)]])
        arm.write(trial.controller.step(*arm.read(), *reference + oscillation))
        arm.push(-holding_torque)
        torques.append(trial.controller.status.learned)
    return np.abs((torques - before) / trial.kp).max()


@SMALL_ARMS
@BOTH_LEARNERS
def test_an_arm_does_not_wind_up_against_a_hand_that_holds_it(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        assert measure_windup_while_held(trial) < 0.035  # Gravity and friction along the reference are 0.02.


@SMALL_ARMS
@BOTH_LEARNERS
def test_a_new_controller_does_not_wind_up_against_a_hand_that_holds_the_arm(name, rigid_body):
    with open_untrained(name, rigid_body) as trial:
        assert measure_windup_while_held(trial) < 0.3  # It may learn the arm's weight, which is up to 0.2.


@BOTH_LEARNERS
def test_an_arm_whose_reference_rests_inside_a_wall_presses_with_its_gains_alone(rigid_body):
    with open_trained("pendulum", rigid_body) as trial:
        reference, arm = trial.hold_at_start(), trial.arm
        arm.raise_wall(arm.tool_position() - [0, 0, 0.005], [0, 0, 1])
        for depth in np.linspace(0, 0.15, 500):  # downwards, over half a second
            trial.run(0.001, reference=reference + np.array([[depth], [0.3], [0]]))
        reference[0] += 0.15
        pressing, force = trial.run(1, reference=reference), arm.wall.force()
        trial.run(5, reference=reference)
        lever = np.hypot(*arm.tool_position()[:2])
        assert force * lever == pytest.approx(trial.kp[0] * pressing.error[-1, 0], rel=0.15)
        assert arm.wall.force() == pytest.approx(force, rel=0.05)
        arm.remove_wall()
        assert trial.run(1.5, reference=reference).error.min() > -0.02


@SMALL_ARMS
@BOTH_LEARNERS
def test_alternating_payloads_are_learned_with_no_torque_step(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        nominal_kg, baseline_step, errors = (
            trial.config.sim.payload_kg,
            compute_max_learned_step(trial, trial.run()),
            [],
        )
        for kg in 2 * nominal_kg, nominal_kg, 2 * nominal_kg, nominal_kg:
            trial.arm.carry(kg)
            traces = trial.run(1.2), trial.run(), *([] if errors else [trial.run(), trial.run()])
            errors.append(traces[-1].rms_error)
            assert compute_max_learned_step(trial, *traces) < 1.5 * baseline_step
        assert max(errors) < 4 * trial.trained_error
        assert rigid_body or trial.controller.stats().loads == 2  # The rigid-body layer holds only the present payload.


@BOTH_LEARNERS
def test_a_payload_that_is_released_at_rest_is_unlearned_at_rest(rigid_body):
    with open_trained("two_link", rigid_body) as trial:
        trial.arm.carry(0.6)
        trial.run(2 * trial.period)
        reference = trial.hold_at_start()
        trial.arm.carry(0.3)
        errors = np.abs(trial.run(1.5, reference=reference).error)
        assert errors[-1].max() < 0.007 < 0.5 * errors.max()


@SMALL_ARMS
@BOTH_LEARNERS
def test_saturation_is_not_learned(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        trial.reconfigure(**{"robot.max_effort": 0.9 * np.abs(trial.run().command).max(axis=0)})
        assert trial.run(2 * trial.period).paused.count("saturated") > 0.2 * trial.rate
        trial.reconfigure()
        trial.run(0.5)
        assert_memory_intact(trial)


@SMALL_ARMS
@BOTH_LEARNERS
def test_a_stop_that_the_config_does_not_know_is_not_learned(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        arm, (joint, _) = trial.arm, select_loaded_joint(trial)

        def set_upper_stop(angle):
            arm.set_stops(-9, np.where(np.arange(len(trial.kp)) == joint, angle, 9))

        set_upper_stop(max(trial.cycle[:, 0, joint].max() - 0.1, trial.cycle[0, 0, joint] + 0.01))
        assert trial.run(3 * trial.period).error[:, joint].max() > 0.04
        set_upper_stop(9)
        assert_memory_intact(trial)


@SMALL_ARMS
@BOTH_LEARNERS
def test_jumps_in_the_reference_are_not_learned(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        trial.run(0.5)
        for _ in range(3):
            offset = trial.run(0.4, step=lambda q, qd, q_ref, *rest: trial.controller.step(q, qd, q_ref + 0.1, *rest))
            assert offset.paused[0] == trial.run(0.4).paused[0] == "reference jump"
        assert_memory_intact(trial)


@pytest.mark.parametrize(("name", "factor"), [("two_link", 12), ("panda", 15)])
@BOTH_LEARNERS
def test_feedback_that_oscillates_is_not_learned(name, factor, rigid_body):
    with open_trained(name, rigid_body) as trial:
        trial.reconfigure(**{"controller.kd": factor * np.array(trial.config.controller.kd)})
        oscillation = trial.run()
        assert "oscillating" in oscillation.paused and oscillation.rms_error > 10 * trial.trained_error
        trial.reconfigure()
        assert_memory_intact(trial)


@ALL_ARMS
@BOTH_LEARNERS
def test_freezing_and_unfreezing_cause_no_torque_step(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        controller, differences = trial.controller, []

        def step(*arguments):
            command = controller.step(*arguments)
            differences.append((command - unswitched.step(*arguments)) / trial.kp)
            return command

        for seconds in 0.5, 0.3, 0.2, 0.01, 0.25, 0.4:
            trial.run(seconds)
            unswitched, controller.learning = copy.deepcopy(controller), not controller.learning
            differences[:] = [0 * trial.kp]
            trial.run(0.1, step)
            assert 0 < np.abs(np.diff(differences, axis=0)).max() < 0.002


@ALL_ARMS
@BOTH_LEARNERS
def test_frozen_is_a_fixed_function_of_the_arguments(name, rigid_body):
    with open_trained(name, rigid_body) as trial:
        rng, controller = np.random.default_rng(0), trial.controller
        trial.run(0.5)
        trial.reconfigure(**{"robot.max_effort_rate": None})
        controller = trial.controller
        controller.learning = False
        references = trial.cycle[[trial.tick, *rng.integers(len(trial.cycle), size=30)]]
        inputs = np.concatenate([references[:, :2] + rng.normal(0, 0.02, references[:, :2].shape), references], axis=1)

        def step_after_reset(arguments):
            controller.reset()  # Otherwise the reference filter smooths this sequence of unrelated references.
            return controller.step(*arguments)

        first = np.array([step_after_reset(arguments) for arguments in inputs])
        trial.arm.push(0.05 * select_loaded_joint(trial)[1])
        controller.reset()
        trial.run(2)
        for k in rng.permutation(len(inputs)):
            assert np.array_equal(step_after_reset(inputs[k]), first[k])
        resting = inputs[0] * np.array([[1], [0], [1], [0], [0]])
        controller.reset()
        assert len({controller.step(*resting).tobytes() for _ in range(500)}) == 1
