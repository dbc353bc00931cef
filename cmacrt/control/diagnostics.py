"""Faults and warnings, in words."""

import math
from functools import cached_property

from cmacrt.config import Config
from cmacrt.control.codes import Code
from cmacrt.control.saving import Origin
from cmacrt.control.tick import State
from cmacrt.control.validator import BRIDGED_TICKS, IMPOSSIBLE_RATIO, Argument
from cmacrt.errors import Fault
from cmacrt.learning.posterior import FilterSnapshot
from cmacrt.learning.urdf_check import Explanation, describe_implausible_links, select_explanation
from cmacrt.model.robot_model import RobotModel

_MIN_RUN_S = 1.0
_MAX_CLOCK_ERROR = 0.15
_MODEL_ADVICE = {
    Explanation.MOUNTING: "check robot.gravity for the base's mounting, and the joints' zeros and signs",
    Explanation.LINKS: "check the links' masses and inertias, and that robot.tool_frame is where the tool is",
}
_PAUSE_ADVICE = {
    "settling": "check that dt is in seconds, and that the readings are continuous",
    "bad reading": "check the readings and their units",
    "reference jump": "send a continuous reference, or use set_target",
    "saturated": "the command reaches robot.max_effort",
    "oscillating": "lower controller.kd and controller.kp",
    "blocked": "the arm does not follow its reference",
    "contact": "an external torque acts on the arm",
}


def make_fault(state: State, config: Config) -> Fault:
    """Describe the fault that is latched."""
    robot, validator, code = config.robot, state.validator, Code(state.frame.code)
    value, argument = validator.fault_value, Argument(validator.fault_argument)
    if code == Code.BAD_DT:
        message = f"dt is {value:g}: it must be the seconds since the last tick. Call reset() to continue"
        return Fault(message, code=code, value=value)
    index = validator.fault_joint % len(robot.joints)
    unit, effort_unit = ("m", "N") if robot.joint_types[index] == "prismatic" else ("rad", "N m")
    assignment, bound = f"{argument.name.lower()} = {value:g}", None
    if code == Code.BAD_READING:
        cause = f"over {BRIDGED_TICKS} readings were not finite, not possible or too far from the one before"
        cause += f"; the last had {assignment}"
    elif code == Code.STALE_READING:
        cause = f"its reading has not changed for many ticks, though its velocity reads {value:g} {unit}/s"
    elif code == Code.FOLLOWING_ERROR:
        bound = config.controller.max_error[index]
        cause = f"it is {abs(value):.3g} {unit} from its reference, and controller.max_error is {bound:g}"
    elif code == Code.COLLISION:
        limits = config.controller.max_external_torque
        bound = limits[index] if limits else math.inf
        cause = f"its external torque is {value:.3g} {effort_unit}, and controller.max_external_torque is {bound:g}"
    elif code == Code.BAD_FEEDFORWARD:
        cause = f"its feedforward is {value:g}"
    elif not math.isfinite(value):
        cause = f"its reference has {assignment}, but must be finite"
    elif argument == Argument.Q_REF:
        lower, upper = robot.min_position[index], robot.max_position[index]
        bound = lower if value < lower else upper
        cause = f"its reference has {assignment}, but must be within its limits, {lower:g} to {upper:g} {unit}"
    else:
        bound = IMPOSSIBLE_RATIO * robot.max_velocity[index]
        limit = f"{IMPOSSIBLE_RATIO:g} times its max_velocity of {robot.max_velocity[index]:g} {unit}/s"
        cause = f"its reference has {assignment}, but must be no more than {limit}"
    name = robot.joints[index]
    return Fault(
        f"{name}: {cause}. Stop the robot; reset() clears the fault", name, code=code, value=value, bound=bound
    )


def _describe_pauses(fractions: dict[str, float]) -> str | None:
    causes = {cause: fraction for cause, fraction in fractions.items() if cause != "frozen"}
    if sum(causes.values()) <= 0.5 * (1 - fractions.get("frozen", 0)) + 1e-9:
        return None
    cause = max(causes, key=causes.__getitem__)
    advice = f": {_PAUSE_ADVICE[cause]}" if cause in _PAUSE_ADVICE else ""
    return f"Learning was paused for {sum(causes.values()):.0%} of the run, mostly as '{cause}'{advice}."


def _describe_clock(state: State) -> str | None:
    timing = state.adaptation.timing
    ratio = timing.velocity_product / timing.velocity_square if timing.motion_time > _MIN_RUN_S else 1.0
    if abs(ratio - 1) <= _MAX_CLOCK_ERROR:
        return None
    return (
        f"The positions change {ratio:.3g} times as fast as the velocities say: check controller.rate_hz, dt, "
        "and the velocities' unit and sign."
    )


def _describe_model(snapshot: FilterSnapshot, config: Config, basis: Config, model: RobotModel) -> str | None:
    explanation = select_explanation(config, model, snapshot.compute_prior(basis, model), snapshot.compute_posterior())
    if explanation == Explanation.AS_STATED:
        return None
    if explanation == Explanation.COMPENSATION:
        value, behavior = ("true", "not to add") if config.robot.gravity_compensated else ("false", "to add")
        return f"robot.gravity_compensated is {value}, but the robot appears {behavior} the gravity torque itself."
    return (
        f"The arm's torque contradicts robot.urdf: {_MODEL_ADVICE[explanation]}. "
        "The controller uses what it has measured instead."
    )


class Warnings:
    """The warnings about a state as it is at construction. The URDF's check takes milliseconds, so it is deferred."""

    def __init__(self, state: State, config: Config, origin: Origin, paused_fractions: dict[str, float]) -> None:
        self._config, self._origin, self._messages = config, origin, [_describe_clock(state)]
        if state.pause_counts.sum() > _MIN_RUN_S * config.controller.rate_hz:
            self._messages.append(_describe_pauses(paused_fractions))
        learner = state.learner
        self._snapshot = FilterSnapshot(learner) if learner.model.is_rigid and not learner.has_zero_prior else None

    @cached_property
    def messages(self) -> list[str]:
        messages = self._messages.copy()
        if self._snapshot and (model := self._origin.model):
            messages.append(describe_implausible_links(self._config, model))
            messages.append(_describe_model(self._snapshot, self._config, self._origin.basis, model))
        return [message for message in messages if message]
