"""The cost of the internal reference, Cartesian impedance, the setters and recording, on a 7-joint arm.

Run: python scripts/bench_targets.py. Every figure is a median in µs, and includes the call from Python.
"""

import tempfile
import time
import timeit
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from cmacrt import Controller, Recorder
from cmacrt.config import load_config
from cmacrt.model.batch import BatchDynamics
from cmacrt.sim.arm import Arm

CONFIG = load_config("fr3.yaml", {"controller.budget_us": None})
HOME = np.array(CONFIG.motion.home)
STIFFNESS = [1500, 1500, 200, 40, 40, 40]
TICK_COUNT = 6000
OMEGA = np.linspace(1.0, 2.0, len(HOME))


def compute_reference(time_s):
    angle = np.multiply.outer(time_s, OMEGA)
    return HOME + 0.15 * (1 - np.cos(angle)), 0.15 * OMEGA * np.sin(angle), 0.15 * OMEGA**2 * np.cos(angle)


def compute_poses(time_s):
    return BatchDynamics(CONFIG.robot.load_model()).compute_tool_pose(compute_reference(time_s)[0])[1]


def make_chunk_sender(point_count, has_poses):
    times = np.linspace(0, 1, point_count + 1)[1:]

    def send_chunk(controller, now):
        if has_poses:
            controller.set_pose_trajectory(times, compute_poses(now + times))
        else:
            controller.set_trajectory(times, compute_reference(now + times)[0])

    return send_chunk


def send_target(controller, now):
    controller.set_target(compute_reference(now)[0])


def send_pose(controller, now):
    controller.set_pose_target(compute_poses(now))


def measure_ticks(send, interval, has_cartesian_gains, path=None):
    """The time of all ticks and of those that take over a command, on readings recorded from the simulator."""
    readings, durations = [], np.empty((3, TICK_COUNT))
    references = np.stack(compute_reference(np.arange(TICK_COUNT) / 1000), axis=1)
    with Arm(CONFIG) as arm:
        arm.place(HOME)
        for run in range(len(durations)):
            controller = Controller.from_config(CONFIG)
            if has_cartesian_gains:
                controller.set_gains(cartesian_stiffness=STIFFNESS)
            if path:
                path.unlink(missing_ok=True)
            with Recorder(controller, path) if path else nullcontext():
                for tick in range(TICK_COUNT):
                    if run == 0:
                        readings.append((*arm.read(), *(() if send else references[tick])))
                    if send and tick % interval == 0:
                        send(controller, tick / 1000)
                    start = time.perf_counter_ns()
                    tau = controller.step(*readings[tick])
                    durations[run, tick] = time.perf_counter_ns() - start
                    if run == 0:
                        arm.write(tau)
    durations = 1e-3 * durations[1:].min(axis=0)[1000:]
    return np.median(durations), np.median(durations[::interval])


def measure_call(function):
    return 1e6 * np.median(timeit.repeat(function, number=200, repeat=25)) / 200


def main():
    print(f"{'step with':<42}{'any tick':>10}{'on a command':>14}")
    for name, *arguments in [
        ("the caller's reference", None, 50, False),
        ("the same, and Cartesian gains", None, 50, True),
        ("targets at 20 Hz", send_target, 50, False),
        ("the same, and Cartesian gains", send_target, 50, True),
        ("pose targets at 20 Hz", send_pose, 50, False),
        ("chunks of 50 points", make_chunk_sender(50, False), 500, False),
        ("chunks of 1,000 points", make_chunk_sender(1000, False), 500, False),
        ("chunks of 50 poses", make_chunk_sender(50, True), 500, False),
    ]:
        print("{:<42}{:>10.2f}{:>14.2f}".format(name, *measure_ticks(*arguments)))
    with tempfile.TemporaryDirectory() as directory:
        for path in Path(directory, "run.mcap"), Path(directory, "run.csv"):
            name, (duration, _) = f"the caller's reference, to {path.suffix}", measure_ticks(None, 50, False, path)
            print(f"{name:<42}{duration:>10.2f}{path.stat().st_size / TICK_COUNT:>14.0f} bytes per tick")
    controller, times = Controller.from_config(CONFIG), np.arange(1, 51) / 50
    positions, position, quaternion = compute_reference(times)[0], compute_poses(0.0), np.array([1.0, 0, 0, 0])
    for name, function in [
        ("set_target", lambda: controller.set_target(HOME)),
        ("set_trajectory, 50 points", lambda: controller.set_trajectory(times, positions)),
        ("set_pose_target", lambda: controller.set_pose_target(position, quaternion)),
        ("set_gains", lambda: controller.set_gains(cartesian_stiffness=STIFFNESS)),
        ("set_payload", lambda: controller.set_payload(0.5)),
        ("stop_reference", controller.stop_reference),
        ("status.external_torque", lambda: controller.status.external_torque),
        ("reference", lambda: controller.reference),
        ("reset", controller.reset),
        ("stats", controller.stats),
    ]:
        print(f"{name:<42}{measure_call(function):>10.2f}")


if __name__ == "__main__":
    main()
