"""Random hostile ticks in a compiled loop. Exits with an error at the first tick that violates an invariant.

Every command must be finite and within the limits of effort and effort rate, and every estimate must be finite.
After each batch the controller is saved and loaded, and the loaded one continues. Between hostile episodes the
controller drives a simple plant, so that it learns and reaches its contact and payload states too.
"""

import argparse
import math
import time
from collections import Counter
from enum import IntEnum
from typing import Any

import numpy as np

from benchmarks.contact import open_arm_config
from cmacrt import Controller
from cmacrt.compiler.jit import kernel
from cmacrt.config import load_config
from cmacrt.control import compiled
from cmacrt.control.codes import Code, Pause
from cmacrt.learning.inputs import Array

# The probability of each arm. Few joints and a high rate make the cheapest ticks.
ARMS = {"pendulum": 0.3, "turntable": 0.3, "two_link.yaml": 0.15, "scara": 0.15, "gantry": 0.05, "planar": 0.05}
BATCH_TICKS = 250_000
BATCHES_PER_CONTROLLER = 8
EXTREME_VALUES = np.array([np.nan, np.inf, -np.inf, 1.7e308, -1e300, 1e39, -1e19, 1e6, 40, -4, 0.3, 0, 1e-9, 5e-324])

# Rows of the arrays that the loop receives. They index arrays in kernels, so they are plain integers.
Q, QD, Q_REF, QD_REF, QDD_REF, FEEDFORWARD, APPLIED, DT, INPUT_COUNT = range(9)
MAX_EFFORT, MAX_STEP, CENTER, AMPLITUDE, INERTIA, KP, KD = range(7)
POSITION, VELOCITY, HELD, COMMAND, OFFSET, FIRST_ARGUMENT, SECOND_ARGUMENT, SCRATCH_COUNT = range(8)


class Episode(IntEnum):
    EXTREME_VALUES = 0
    STALE_READINGS = 1
    STALE_JOINT = 2
    READING_JUMP = 3
    REFERENCE_JUMP = 4
    RANDOM_INPUTS = 5
    EXTERNAL_TORQUE = 6
    TIMING_JITTER = 7
    SETTERS = 8
    INTERNAL_REFERENCE = 9
    RESETS = 10
    CLEAN = 11


class Violation(IntEnum):
    NONE = 0
    EFFORT_LIMIT = 1  # or a command that is not finite
    EFFORT_RATE_LIMIT = 2
    NON_FINITE_ESTIMATE = 3


@kernel(inner=True)
def draw_uniform(rng: Any) -> float:
    """Return a value in [0, 1) from the linear congruential generator whose state is `rng[0]`."""
    rng[0] = rng[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (rng[0] >> np.uint64(11)) * 2.0**-53


@kernel(inner=True)
def draw_index(rng: Any, count: int) -> int:
    return int(draw_uniform(rng) * count)


@kernel(inner=True)
def draw_argument(rng: Any, center: float, scale: float) -> float:
    """Return a value within `scale` of `center` or, one time in ten, an extreme one."""
    if draw_uniform(rng) < 0.1:
        return EXTREME_VALUES[draw_index(rng, len(EXTREME_VALUES))]
    return center + scale * (2 * draw_uniform(rng) - 1)


@kernel(inner=True)
def call_random_setter(controller: Any, rng: Any, arm: Array, scratch: Array, points: Array, vectors: Array) -> None:
    first, second, choice = scratch[FIRST_ARGUMENT], scratch[SECOND_ARGUMENT], draw_index(rng, 8)
    for joint in range(len(first)):
        first[joint] = draw_argument(rng, arm[KP, joint], arm[KP, joint])
        second[joint] = draw_argument(rng, arm[KD, joint], arm[KD, joint])
        for point in range(len(points)):
            points[point, joint] = draw_argument(rng, arm[CENTER, joint], arm[AMPLITUDE, joint])
    for index in range(vectors.shape[1]):
        vectors[0, index] = draw_argument(rng, 0.0, 0.5)
        vectors[1, index] = draw_argument(rng, 0.1 * (index + 1), 0.05)
        vectors[2, index] = draw_argument(rng, 20.0, 20.0)
    if choice == 0:
        compiled.set_target(controller, points[0])
    elif choice == 1:
        compiled.set_trajectory(controller, vectors[1, : len(points)], points)
    elif choice == 2:
        compiled.set_pose_target(controller, vectors[0, :3], vectors[1, : 4 * draw_index(rng, 2)])
    elif choice == 3:
        compiled.stop_reference(controller)
    elif choice == 4:
        compiled.set_gains(controller, first, second, vectors[2, : 6 * draw_index(rng, 2)], vectors[2, :0])
    elif choice == 5:
        mass = draw_argument(rng, 1.0, 1.0) * draw_index(rng, 2)
        compiled.set_payload(controller, mass, vectors[0, : 3 * draw_index(rng, 2)])
    else:
        compiled.freeze(controller, choice == 6)


@kernel(inner=True)
def corrupt_inputs(rng: Any, episode: int, intensity: float, arm: Array, scratch: Array, inputs: Array) -> None:
    joint_count = inputs.shape[1]
    if episode == Episode.EXTREME_VALUES.value and draw_uniform(rng) < intensity:
        value = EXTREME_VALUES[draw_index(rng, len(EXTREME_VALUES))]
        inputs[draw_index(rng, INPUT_COUNT), draw_index(rng, joint_count)] = value
    elif episode == Episode.TIMING_JITTER.value:
        inputs[DT, 0] *= 10 ** (4 * intensity * (2 * draw_uniform(rng) - 1))
    elif episode == Episode.READING_JUMP.value or episode == Episode.REFERENCE_JUMP.value:
        for joint in range(joint_count):
            inputs[Q if episode == Episode.READING_JUMP.value else Q_REF, joint] += scratch[OFFSET, joint]
    elif episode == Episode.RANDOM_INPUTS.value:
        for row in range(DT):
            for joint in range(joint_count):
                scale = arm[MAX_EFFORT if row >= FEEDFORWARD else AMPLITUDE, joint]
                inputs[row, joint] += intensity * scale * (2 * draw_uniform(rng) - 1)


@kernel(inner=True)
def check_tick(controller: Any, arm: Array, scratch: Array, is_held_known: bool, wrench: Array) -> int:
    compiled.get_external_torque(controller, scratch[FIRST_ARGUMENT])
    compiled.get_external_wrench(controller, wrench)
    estimates = compiled.get_payload_mass(controller)
    for axis in range(len(wrench)):
        estimates += wrench[axis]
    for joint in range(arm.shape[1]):
        estimates += scratch[FIRST_ARGUMENT, joint]
        if not abs(scratch[COMMAND, joint]) <= arm[MAX_EFFORT, joint]:
            return Violation.EFFORT_LIMIT.value
        if is_held_known and not abs(scratch[COMMAND, joint] - scratch[HELD, joint]) <= arm[MAX_STEP, joint]:
            return Violation.EFFORT_RATE_LIMIT.value
    return Violation.NONE.value if math.isfinite(estimates) else Violation.NON_FINITE_ESTIMATE.value


@kernel(inner=True)
def advance_plant(arm: Array, scratch: Array, external_factor: float, period: float) -> None:
    """Each joint is an independent pendulum with viscous friction and hard stops."""
    for joint in range(arm.shape[1]):
        offset, velocity = scratch[POSITION, joint] - arm[CENTER, joint], scratch[VELOCITY, joint]
        torque = scratch[COMMAND, joint] + arm[KP, joint] * (external_factor * scratch[OFFSET, joint] - 0.05 * offset)
        velocity += period * (torque - 0.1 * arm[KD, joint] * velocity) / arm[INERTIA, joint]
        offset += period * velocity
        if abs(offset) > 2 * arm[AMPLITUDE, joint]:
            offset, velocity = math.copysign(2 * arm[AMPLITUDE, joint], offset), 0.0
        scratch[POSITION, joint], scratch[VELOCITY, joint] = arm[CENTER, joint] + offset, velocity
        scratch[HELD, joint] = scratch[COMMAND, joint]


@kernel
def run_batch(
    controller: Any,
    tick_count: int,
    period: float,
    rng: Any,
    arm: Array,
    buffers: tuple[Array, Array, Array, Array],
    code_counts: Any,
) -> tuple[int, int]:
    """Return the Violation and its tick."""
    inputs, scratch, points, vectors = buffers
    joint_count, episode, intensity, episode_end, code = arm.shape[1], Episode.CLEAN.value, 0.0, 0, 1
    has_options, speed, phase = False, 1.0, 0.0
    for tick in range(tick_count):
        if tick >= episode_end:
            episode = min(draw_index(rng, Episode.CLEAN.value + 4), Episode.CLEAN.value)
            is_long = episode == Episode.CLEAN.value or episode == Episode.EXTERNAL_TORQUE.value
            episode_end = tick + int((3000 if is_long else 600) * draw_uniform(rng) ** 2) + 1
            intensity, has_options = draw_uniform(rng) ** 3, draw_uniform(rng) < 0.5
            has_options |= episode == Episode.EXTREME_VALUES.value or episode == Episode.TIMING_JITTER.value
            speed = speed if draw_uniform(rng) < 0.8 else 1.0 * draw_index(rng, 4)
            for joint in range(joint_count):
                scratch[OFFSET, joint] = intensity * arm[AMPLITUDE, joint] * (2 * draw_uniform(rng) - 1)
            if episode == Episode.CLEAN.value:
                vectors[2] = 0.0
                compiled.set_gains(controller, arm[KP], arm[KD], vectors[2], vectors[2, :0])
                compiled.freeze(controller, draw_uniform(rng) < 0.1)
        phase += speed * period
        sine, cosine = math.sin(phase), math.cos(phase)
        is_reset = (code != 0 and (tick == 0 or draw_uniform(rng) < 0.05)) or (
            episode == Episode.RESETS.value and draw_uniform(rng) < intensity
        )
        for joint in range(joint_count):
            amplitude = arm[AMPLITUDE, joint]
            inputs[Q_REF, joint] = arm[CENTER, joint] + amplitude * (cosine if joint % 2 else sine)
            inputs[QD_REF, joint] = amplitude * speed * (-sine if joint % 2 else cosine)
            inputs[QDD_REF, joint] = speed**2 * (arm[CENTER, joint] - inputs[Q_REF, joint])
            if is_reset and code:
                scratch[POSITION, joint], scratch[VELOCITY, joint] = inputs[Q_REF, joint], inputs[QD_REF, joint]
            if not (episode == Episode.STALE_READINGS.value or (episode == Episode.STALE_JOINT.value and joint == 0)):
                inputs[Q, joint], inputs[QD, joint] = scratch[POSITION, joint], scratch[VELOCITY, joint]
            inputs[FEEDFORWARD, joint], inputs[APPLIED, joint], inputs[DT, joint] = 0.0, scratch[HELD, joint], period
        is_held_known = True
        if is_reset:
            is_held_known = draw_uniform(rng) < 0.8
            if is_held_known:
                compiled.reset(controller, scratch[HELD])
            else:
                compiled.reset(controller)
        corrupt_inputs(rng, episode, intensity, arm, scratch, inputs)
        is_internal = episode == Episode.INTERNAL_REFERENCE.value
        if (is_internal or episode == Episode.SETTERS.value) and draw_uniform(rng) < 0.2 * intensity + 0.01:
            call_random_setter(controller, rng, arm, scratch, points, vectors)
        q, qd, tau = inputs[Q], inputs[QD], scratch[COMMAND]
        q_ref, qd_ref, qdd_ref, applied = inputs[Q_REF], inputs[QD_REF], inputs[QDD_REF], inputs[APPLIED]
        if is_internal:
            code = compiled.step_without_reference(controller, q, qd, tau)
        elif has_options:
            feedforward, dt = inputs[FEEDFORWARD], inputs[DT, 0]
            code = compiled.step(controller, q, qd, q_ref, qd_ref, qdd_ref, tau, feedforward, applied, dt)
            for joint in range(joint_count):  # The rate limit counts from a possible applied torque.
                if abs(applied[joint]) <= 5 * arm[MAX_EFFORT, joint]:
                    scratch[HELD, joint] = min(max(applied[joint], -arm[MAX_EFFORT, joint]), arm[MAX_EFFORT, joint])
        else:
            code = compiled.step(controller, q, qd, q_ref, qd_ref, qdd_ref, tau)
        code_counts[code] += 1
        violation = check_tick(controller, arm, scratch, is_held_known, vectors[0])
        if violation:
            return violation, tick
        advance_plant(arm, scratch, 1.0 * (episode == Episode.EXTERNAL_TORQUE.value), period)
    return Violation.NONE.value, tick_count


def make_random_controller(rng: np.random.Generator, rigid_body: bool) -> Controller:
    memory = {"memory.rigid_body": rigid_body, "memory.rows": 512, "memory.samples": 128}
    name = str(rng.choice(list(ARMS), p=list(ARMS.values())))
    with open_arm_config(name, memory | ({} if rigid_body else {"memory.terms": 64})) as config:
        effort = np.array(config.robot.max_effort)
        overrides = {
            "robot.max_effort_rate": rng.choice([10, 100]) * effort if rng.random() < 0.8 else None,
            "robot.gravity_compensated": bool(rng.integers(2)),
            "controller.max_external_torque": 0.2 * effort if rng.random() < 0.3 else None,
        }
        return Controller.from_config(load_config(config, overrides))


def tabulate_arm(controller: Controller) -> Array:
    """Return the rows MAX_EFFORT to KD, (7, joints). The inertia gives the gains a damping ratio of 0.7."""
    robot, gains = controller.config.robot, controller.config.controller
    kp, kd, low, high = map(np.array, (gains.kp, gains.kd, robot.min_position, robot.max_position))
    max_steps = np.divide(robot.max_effort_rate or np.full(len(kp), np.inf), gains.rate_hz)
    amplitude = np.minimum(0.2 * (high - low), 0.25 * np.array(robot.max_velocity))
    return np.array([robot.max_effort, max_steps, (low + high) / 2, amplitude, kd**2 / (2 * kp), kp, kd])


def run_fuzzer(tick_count: int, seed: int, batch_ticks: int = BATCH_TICKS) -> tuple[Counter[Code], Counter[Pause]]:
    """Return the number of ticks with each Code and each Pause. Raises AssertionError or InputError on a violation."""
    rng, code_counts, pause_counts = np.random.default_rng(seed), *(np.zeros(len(e), np.int64) for e in (Code, Pause))
    for batch, start in enumerate(range(0, tick_count, batch_ticks)):
        if batch % BATCHES_PER_CONTROLLER == 0:
            controller = make_random_controller(rng, rigid_body=batch // BATCHES_PER_CONTROLLER % 2 == 0)
        arm, period = tabulate_arm(controller), 1 / controller.config.controller.rate_hz
        buffers = (*(np.zeros((rows, arm.shape[1])) for rows in (INPUT_COUNT, SCRATCH_COUNT, 3)), np.zeros((3, 6)))
        count, state = min(batch_ticks, tick_count - start), rng.integers(2**63, size=1, dtype=np.uint64)
        pause_counts -= controller.state.pause_counts
        violation, tick = run_batch(controller, count, period, state, arm, buffers, code_counts)
        pause_counts += controller.state.pause_counts
        if violation:
            raise AssertionError(f"{Violation(violation).name} at tick {start + tick} of seed {seed}: {buffers[:2]}")
        controller = Controller.load(controller.to_bytes())  # which refuses a state that is not finite
    return Counter(dict(zip(Code, code_counts.tolist(), strict=True))), Counter(
        dict(zip(Pause, pause_counts.tolist(), strict=True))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticks", type=float, nargs="?", default=1e7, help="default: 1e7")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tick_count, start = int(arguments.ticks), time.process_time()
    for heading, counts in zip(("codes", "pauses"), run_fuzzer(tick_count, arguments.seed), strict=True):
        print(f"{heading}:", ", ".join(f"{key.name} {count:,}" for key, count in (+counts).most_common()))
    print(f"{tick_count:,} ticks with no violation, in {time.process_time() - start:.0f} s of CPU time")


if __name__ == "__main__":
    main()
