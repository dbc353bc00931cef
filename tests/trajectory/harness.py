"""The reference generator and the feedback without the rest of the tick, on an arm that tracks perfectly."""

import numpy as np

from cmacrt.compiler.jit import kernel
from cmacrt.compiler.numerics import copy_vector
from cmacrt.config import load_config
from cmacrt.control.commands import plan_commands
from cmacrt.control.frame import clear_flags, plan_frame
from cmacrt.control.impedance import plan_impedance
from cmacrt.control.reference import advance_reference, finish_commands, plan_reference
from cmacrt.control.setters import CommandSetters


@kernel
def run_ticks(reference, commands, impedance, frame, is_blocked, out):
    for tick in range(len(out)):
        advance_reference(reference, commands, impedance, frame)
        finish_commands(reference, commands, frame)
        clear_flags(frame)
        copy_vector(frame.q_ref, out[tick, 0])
        copy_vector(frame.qd_ref, out[tick, 1])
        copy_vector(frame.qdd_ref, out[tick, 2])
        if not is_blocked:
            copy_vector(frame.q_ref, frame.q)
            copy_vector(frame.qd_ref, frame.qd)


class Harness(CommandSetters):
    def __init__(self, config, q=0.0):
        config = load_config(config)
        self.model = config.robot.load_model()
        super().__init__(config, plan_commands(config, self.model is not None, False).build())
        self.reference = plan_reference(config, self.model).build()
        self.impedance = plan_impedance(config, self.model).build()
        self.frame = plan_frame(len(config.robot.joints)).build()
        self.frame.q, self.frame.dt = q, 1 / config.controller.rate_hz

    def run(self, seconds, is_blocked=False):
        """The reference at each tick: (ticks, 3, joints)."""
        out = np.empty((round(seconds / self.frame.dt), 3, len(self.frame.q)))
        run_ticks(self.reference, self._commands, self.impedance, self.frame, is_blocked, out)
        return out


def make_config(joint_count=3, rate_hz=1000, **reference):
    robot = {"min_position": -2, "max_position": 2, "max_velocity": 1.5, "max_effort": 50}
    return {
        "robot": {"joints": [f"joint{index}" for index in range(joint_count)], **robot},
        "controller": {"rate_hz": rate_hz, "kp": 100, "kd": 10},
        "reference": reference,
    }


def assert_within_limits(trace, config):
    """Also checks that position, velocity and acceleration are derivatives of each other."""
    limits, dt = config.reference, 1 / config.controller.rate_hz
    q, qd, qdd = trace.transpose(1, 0, 2)
    max_jerk = np.array(limits.max_jerk)
    is_bounded = np.not_equal(config.robot.joint_types, "continuous")
    assert ((q >= config.robot.min_position) & (q <= config.robot.max_position))[:, is_bounded].all()
    assert (np.abs(qd) / limits.max_velocity).max() <= 1 + 1e-9
    assert (np.abs(qdd) / limits.max_acceleration).max() <= 1 + 1e-9
    assert (np.abs(np.diff(qdd, axis=0)) / dt / max_jerk).max() <= 1 + 1e-6
    assert (np.abs(np.diff(qd, axis=0) - dt * (qdd[1:] + qdd[:-1]) / 2) / (max_jerk * dt**2)).max() <= 0.26
    assert (np.abs(np.diff(q, axis=0) - dt * (qd[1:] + qd[:-1]) / 2) / (max_jerk * dt**3)).max() <= 0.12
