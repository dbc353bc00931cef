"""Commissioning: learn an excitation motion, then measure the frozen error on a held-out one."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.control.stats import Stats
from cmacrt.files import PathLike
from cmacrt.learning.posterior import ParameterEstimate, list_parameter_estimates
from cmacrt.learning.rigid_prior import make_prior
from cmacrt.progress import Progress, ignore_progress
from cmacrt.runtime.loop import LoopOptions, freeze_learning
from cmacrt.sim.curves import Array
from cmacrt.sim.loop import Diverged, follow_motion, make_computed_torque_law, make_pd_law
from cmacrt.sim.motions import Motion
from cmacrt.sim.traces import Errors
from cmacrt.trajectory.excitation import MotionBounds, make_excitation
from cmacrt.trajectory.transitions import plan_approach
from cmacrt.workflows.excitation import compute_motion_bounds
from cmacrt.workflows.session import Failure, open_session, to_motion

_HELD_OUT_FRACTION = 0.2  # of the excitation's duration
_MIN_HELD_OUT_S = 2.0
_FAMILIARITY_STRIDE = 20  # ticks between samples


@dataclass
class Calibration:
    """The errors are RMS over the held-out motion, with learning off. They have no cycle if it did not finish."""

    config: Config
    robot: str  # the driver's name
    bounds: MotionBounds
    duration_s: float
    held_out_s: float
    errors: Errors
    familiarity: float  # the mean fraction of the held-out motion's tiles that have been trained
    parameters: list[ParameterEstimate]  # of the rigid-body layer; empty for a model-free controller
    stats: Stats
    saved: PathLike | None
    failure: Failure | None
    baseline: str | None = None  # the control law to compare with, on the built-in simulator
    baseline_errors: Errors | None = None

    @property
    def poorly_known(self) -> list[str]:
        """The parameters whose standard deviation is still over half of the prior's."""
        return [each.name for each in self.parameters if each.deviation > each.prior_deviation / 2 > 0]


def _list_parameters(controller: Controller) -> list[ParameterEstimate]:
    basis, model = controller.origin.basis, controller.origin.model
    if not (model and basis.memory.rigid_body):
        return []
    prior = make_prior(basis, model, basis.robot.gravity_compensated)
    return list_parameter_estimates(controller.state.learner, model, prior)


def _simulate_baseline(result: Calibration, motion: Motion) -> None:
    from cmacrt.sim.arm import Arm  # A real robot needs no simulator.

    config = result.config
    law = make_computed_torque_law(config)
    errors = Errors(motion, len(config.robot.joints))
    with Arm(config) as arm, suppress(Diverged):
        for chunk in follow_motion(arm, law or make_pd_law(config), motion):
            errors.add(chunk)
        result.baseline, result.baseline_errors = "PD + URDF" if law else "PD", errors


def run_calibration(
    config: Config,
    options: LoopOptions,
    *,
    duration_s: float = 60.0,
    max_speed: float | None = None,
    seed: int = 0,
    on_start: Callable[[float, float], None] = lambda approach_s, motion_s: None,
    progress: Progress = ignore_progress,
) -> Calibration:
    """Run the motion of `plan_excitation`, then a shorter one from another seed with learning off.

    `on_start` and `progress` are as in `run_motion`.
    """
    bounds, held_out_s = compute_motion_bounds(config, max_speed), max(_HELD_OUT_FRACTION * duration_s, _MIN_HELD_OUT_S)
    excitation = to_motion(make_excitation(bounds, duration_s, seed), config)
    held_out = to_motion(make_excitation(bounds, held_out_s, seed + 1), config)
    errors, familiarities = Errors(held_out, len(config.robot.joints)), []
    with open_session(config, options, progress) as session:
        controller, approach = session.controller, plan_approach(config.robot, session.start_position, bounds.center)
        controller.learning = True

        def step_and_sample(*arguments: Any, **keywords: Any) -> Array:
            tau = controller.step(*arguments, **keywords)
            if session.loop.tick_count % _FAMILIARITY_STRIDE == 0:
                familiarities.append(controller.status.familiarity)
            return tau

        on_start(approach.duration_s, duration_s + held_out_s)
        with session.start_loop(approach.duration_s + duration_s + held_out_s):
            session.follow_motion(to_motion(approach, config))
            session.follow_motion(excitation)
            with freeze_learning(controller):
                session.follow_motion(held_out, errors.add, step_and_sample)
    result = Calibration(
        config,
        options.robot.driver,
        bounds,
        duration_s,
        held_out_s,
        errors,
        familiarity=float(np.mean(familiarities or math.nan)),
        parameters=_list_parameters(controller),
        stats=controller.stats(),
        saved=session.loop.saved,
        failure=session.failure,
    )
    if options.robot.driver == "sim" and not session.failure:
        _simulate_baseline(result, held_out)
    return result
