"""How a busy Python policy disturbs the paced loop: in a thread beside it, and with a `ControlProcess`.

Usage: python scripts/bench_process.py [SECONDS [PRIORITY]]

The robot is a no-op, so the figures are the loop's own. The policy computes in pure Python without pause, and sends a
target every 20 ms.
"""

import sys
import threading
import time
from pathlib import Path
from timeit import repeat

import numpy as np

import cmacrt
from cmacrt.config import load_config
from cmacrt.sim.curves import get_home_pose

CONFIG = "arm.yaml"
POLICY_PERIOD_S = 0.02


class StillRobot:
    """It stays at home, where the targets are too."""

    def __init__(self, config):
        self.reading = get_home_pose(config), np.zeros(len(config.robot.joints))

    def read(self):
        return self.reading

    def write(self, tau):
        pass

    def stop(self):
        pass


def run_policy(handle, target, duration_s, busy):
    end = time.monotonic() + duration_s
    while (now := time.monotonic()) < end:
        handle.set_target(target)
        while time.monotonic() < now + POLICY_PERIOD_S:
            sum(range(100)) if busy else time.sleep(POLICY_PERIOD_S)


def print_pacing(label, pacing):
    lateness, work = pacing.lateness_us, pacing.work_us
    print(
        f"{label:28} missed {pacing.missed:5,} of {pacing.ticks + pacing.missed:6,}; lateness median "
        f"{lateness.median:.1f}, 99% {lateness.p99:.1f}, worst {lateness.worst:.0f} µs; work {work.median:.1f} µs"
    )


def main(duration_s=10.0, priority=None):
    config, priority = load_config(CONFIG), priority and int(priority)
    home, driver = get_home_pose(config), f"{Path(__file__).stem}:StillRobot"
    controller = cmacrt.Controller.from_config(config)
    policy = threading.Thread(target=run_policy, args=(controller, home, duration_s, True))
    policy.start()
    pacing = cmacrt.run(StillRobot(config), controller, duration_s=duration_s, priority=priority)
    print_pacing("one process, busy thread", pacing)
    policy.join()
    for label, busy in ("ControlProcess, idle parent", False), ("ControlProcess, busy parent", True):
        with cmacrt.ControlProcess(config, driver, priority=priority) as arm:
            run_policy(arm, home, duration_s, busy)
        print_pacing(label, arm.pacing)
    start = time.monotonic()
    with cmacrt.ControlProcess(config, driver) as arm:
        print(f"start-up {time.monotonic() - start:.2f} s")
        times, positions = np.linspace(0.02, 1, 50), np.tile(home, (50, 1))
        for label, call, pause_s in (
            ("set_target", lambda: arm.set_target(home), 0.0),
            ("set_trajectory, 50 points", lambda: arm.set_trajectory(times, positions), 0.002),
            ("state, when it is new", lambda: arm.state, 0.002),
        ):
            durations = repeat(call, lambda pause_s=pause_s: time.sleep(pause_s), number=1, repeat=200)
            print(f"{label:28} {1e6 * np.median(durations):.1f} µs")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
