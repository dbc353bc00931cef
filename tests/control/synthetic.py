"""Controllers for an arm that has no URDF, and synthetic readings for them with no dynamics."""

import numpy as np

from cmacrt import Controller

Q, QD, Q_REF, QD_REF, QDD_REF = range(5)
NAMES = ["base", "slide", "wrist"]
KP, KD, MAX_EFFORT = np.array([100.0, 400, 20]), np.array([10.0, 40, 1]), np.array([50.0, 200, 10])
LIMITS = np.array([2.9, 0.4, np.pi])
ZERO = np.zeros(3)


def make_config(rate=1000, controller=(), **robot):
    """Return the config of a revolute, a prismatic and a continuous joint."""
    return {
        "robot": {
            "joints": NAMES,
            "joint_types": ["revolute", "prismatic", "continuous"],
            "min_position": -LIMITS,
            "max_position": LIMITS,
            "max_velocity": [3, 1, 6],
            "max_effort": MAX_EFFORT,
        }
        | robot,
        "controller": {"rate_hz": rate, "kp": KP, "kd": KD, "budget_us": None} | dict(controller),
        "memory": {"rows": 1024, "samples": 128, "terms": 64},
    }


def make_controller(*args, **kwargs):
    return Controller.from_config(make_config(*args, **kwargs))


def make_ticks(seconds, rate=1000):
    """Return step's arguments (ticks, 5, joints): sinusoids that the arm follows with a small, constant error."""
    frequencies, amplitudes = np.array([1.0, 1.3, 1.7]), np.array([1, 0.2, 1])
    phase = np.arange(round(seconds * rate))[:, None] / rate * frequencies
    q, qd = amplitudes * np.sin(phase), amplitudes * frequencies * np.cos(phase)
    return np.stack([q - 0.002 * amplitudes, qd, q, qd, -(frequencies**2) * q], axis=1)


def run_ticks(controller, arguments, **options):
    return np.array([controller.step(*tick, **options) for tick in arguments])


def make_running_controller(rate=1000, **robot):
    """Return a controller that has run for 0.25 s, and the arguments of the next ticks."""
    controller, arguments = make_controller(rate, **robot), make_ticks(0.8, rate)
    run_ticks(controller, arguments[: rate // 4])
    return controller, arguments[rate // 4 :]
