"""cmacrt beside common controllers with the same PD gains: RMS error in mrad, as a Markdown table.

A controller with a parameter runs with several values, and each cell shows its best. cmacrt runs on its defaults.
"""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.laws import make_true_model_law
from cmacrt import CMAC, Controller
from cmacrt.config import Config, load_config
from cmacrt.sim.arm import Arm
from cmacrt.sim.loop import Diverged, Law, follow_motion, make_computed_torque_law, make_pd_law
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import error_by_cycle

HEADINGS = ["controller", "cycle 2", "cycle 10", "new payload, cycle 3", "never repeating, cycle 20", "stiffness"]
PUSH_DEFLECTION = 0.05  # rad: how far the push would move the arm against kp alone
TRUE_MODEL = "the simulator's own equations"


class Figures(NamedTuple):
    cycle_2: float = math.nan
    cycle_10: float = math.nan
    new_payload: float = math.nan
    never_repeating: float = math.nan
    stiffness_ratio: float = math.nan


def add_integral(config: Config, law: Law, corner: float) -> Law:
    """`corner` is ki / kp, in 1/s."""
    gain = np.array(config.controller.kp) * corner / config.controller.rate_hz
    limit, integral = np.array(config.robot.max_effort), np.zeros(len(gain))

    def compute_torque(q, qd, q_ref, qd_ref, qdd_ref):
        np.clip(integral + gain * (q_ref - q), -limit, limit, out=integral)
        return law(q, qd, q_ref, qd_ref, qdd_ref) + integral

    return compute_torque


def make_textbook_cmac_law(config: Config, learning_rate: float) -> Law:
    """One layer of tilings over the whole reference, trained on the feedback torque."""
    robot, compute_feedback = config.robot, make_pd_law(config)
    speed = np.array(robot.max_velocity)
    low, high = np.r_[robot.min_position, -speed, -4 * speed], np.r_[robot.max_position, speed, 4 * speed]
    memory = CMAC(low, high, outputs=len(speed), learning_rate=learning_rate)

    def compute_torque(q, qd, q_ref, qd_ref, qdd_ref):
        x = np.concatenate([q_ref, qd_ref, qdd_ref])
        tau = memory.predict(x) + compute_feedback(q, qd, q_ref, qd_ref, qdd_ref)
        memory.learn(x, np.clip(tau, np.negative(robot.max_effort), robot.max_effort))
        return tau

    return compute_torque


def make_cmacrt_law(config: Config) -> Law:
    controller = Controller.from_config(config)
    controller.shedding = False
    return controller.step


def list_law_factories(config: Config) -> dict[str, list[Callable[[Arm], Law]]]:
    pd, computed_torque, corners = make_pd_law(config), make_computed_torque_law(config), (2, 6, 12, 24)
    return {
        "PD": [lambda arm: pd],
        "PID": [lambda arm, k=k: add_integral(config, pd, k) for k in corners],
        "PD + URDF": [lambda arm: computed_torque],
        "PID + URDF": [lambda arm, k=k: add_integral(config, computed_torque, k) for k in corners],
        "textbook CMAC": [lambda arm, k=k: make_textbook_cmac_law(config, k) for k in (0.003, 0.01, 0.03, 0.1)],
        "**cmacrt**": [lambda arm: make_cmacrt_law(config)],
        "cmacrt, model-free": [lambda arm: make_cmacrt_law(load_config(config, {"memory.rigid_body": False}))],
        TRUE_MODEL: [make_true_model_law],
    }


def measure_stiffness_ratio(arm: Arm, law: Law) -> float:
    """Return the stiffness in the second half of a 1 s push, over kp."""
    tick_count, motion = round(arm.config.controller.rate_hz), replace(make_motion(arm.config), cycles=1)
    before = np.concatenate([chunk.error for chunk in follow_motion(arm, law, motion, place=False)])
    arm.push(PUSH_DEFLECTION * np.array(arm.config.controller.kp))
    chunks = follow_motion(arm, law, replace(motion, cycle_ticks=tick_count), place=False)
    pushed = np.concatenate([chunk.error for chunk in chunks])
    return PUSH_DEFLECTION / abs((pushed - before[:tick_count])[tick_count // 2 :].mean())


def measure_figures(config: Config, make_law: Callable[[Arm], Law]) -> Figures:
    """A figure is NaN where its run diverged."""
    figures, motion = {}, replace(make_motion(config), cycles=10)
    with suppress(Diverged), Arm(config) as arm:
        errors = error_by_cycle(arm, law := make_law(arm), motion)
        figures["cycle_2"], figures["cycle_10"] = errors[1], errors[9]
        figures["stiffness_ratio"] = measure_stiffness_ratio(arm, law)
    with suppress(Diverged), Arm(config) as arm:
        error_by_cycle(arm, law := make_law(arm), motion)
        arm.carry(1.5 * config.sim.payload_kg)
        figures["new_payload"] = error_by_cycle(arm, law, replace(motion, cycles=3), place=False)[-1]
    wandering = load_config(config, {"motion.kind": "wander", "motion.cycles": 20})
    with suppress(Diverged), Arm(wandering) as arm:
        figures["never_repeating"] = error_by_cycle(arm, make_law(arm), make_motion(wandering))[-1]
    return Figures(**figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="arm.yaml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config = load_config(arguments.config, arguments.set)
    print("|", " | ".join(HEADINGS), "|\n| --- |" + " ---: |" * (len(HEADINGS) - 1))
    for name, factories in list_law_factories(config).items():
        results = [measure_figures(config, make_law) for make_law in factories]
        best_tracker = min(results, key=lambda figures: np.nan_to_num(figures.cycle_10, nan=np.inf))
        best = Figures(*np.fmin.reduce(results))._replace(stiffness_ratio=best_tracker.stiffness_ratio)
        if name == TRUE_MODEL:  # it keeps the old payload
            best = best._replace(new_payload=math.nan)
        print("|", " | ".join([name, *("–" if math.isnan(x) else f"{x:.3g}" for x in best)]), "|", flush=True)


if __name__ == "__main__":
    main()
