"""The Fourier features of the model-free learner.

A rigid arm's torque is gravity, plus inertia times accelerations, plus products of two velocities, and each of those
varies with the joint angles as a sum of low harmonics. All of them together are too many, so these are a fixed draw.
"""

from collections import Counter
from itertools import combinations_with_replacement

import numpy as np

from cmacrt.learning.inputs import ACCELERATION, SIGN, VELOCITY
from cmacrt.memory.features import FourierFeature
from cmacrt.memory.layers import generate_random_words

FIRST_SIGN = 1  # The first feature is 1. Then come the signs of the joints' velocities.
_COSINE = 0.25  # turns
_DRAWS = 2048
# Of each family: its share of the features, the probability that a joint enters a harmonic, and its standard deviation.
_GRAVITY = 0.36, 0.6, 1.0
_INERTIA = 0.38, 0.5, 0.1
_VELOCITY_PRODUCTS = 0.26, 0.4, 0.02


def make_arm_features(joints: int, count: int) -> list[FourierFeature]:
    """A constant, five features per joint, and more up to `count`. A variance of 1 is that of the torque of gravity."""
    still = (0,) * joints
    terms = [FourierFeature(still, _COSINE, (), 1.0)]
    for signal, size in (SIGN, 0.3), (ACCELERATION, 0.1), (VELOCITY, 0.05):
        terms += [FourierFeature(still, _COSINE, (signal * joints + joint,), size**2) for joint in range(joints)]
    for alone in np.eye(joints, dtype=int).tolist():
        terms += [FourierFeature(tuple(alone), phase, (), 0.2**2) for phase in (0.0, _COSINE)]
    velocities = range(VELOCITY * joints, (VELOCITY + 1) * joints)
    families: tuple[tuple[list, tuple[float, float, float]], ...] = (
        ([()], _GRAVITY),
        ([(ACCELERATION * joints + joint,) for joint in range(joints)], _INERTIA),
        (list(combinations_with_replacement(velocities, 2)), _VELOCITY_PRODUCTS),
    )
    spare = max(0, count - len(terms))
    for seed, (factors, (share, chance, size)) in enumerate(families):
        terms += _draw_family(joints, factors, int(share * spare), chance, size, seed)
    return terms


def _draw_family(joints: int, factors: list, count: int, chance: float, size: float, seed: int) -> list[FourierFeature]:
    chances = np.full(joints, chance)
    if joints >= 5:
        # A long arm mostly turns about the vertical first and about its tool last, and neither changes its load much.
        chances[[0, -1]] *= 0.1
    chances *= min(1.0, 7 / joints)
    draws = (generate_random_words(seed, _DRAWS * joints * 2) >> 11).reshape(_DRAWS, 2, joints) / 2.0**53
    # Gravity has no second harmonics, but on a short arm there are terms to spare for what does, such as cables.
    doubled = draws[:, 0] < chances * (0.15 if factors != [()] else 0.1 if joints < 4 else 0.0)
    waves = (draws[:, 0] < chances) * (1 + doubled) * np.where(draws[:, 1] < 0.5, 1, -1)
    leading = np.take_along_axis(waves, (waves != 0).argmax(axis=1)[:, None], axis=1)
    drawn: Counter = Counter()
    for index, wave in enumerate((waves * np.where(leading < 0, -1, 1)).tolist()):
        # Each product comes once with no wave at all, before any comes twice.
        harmonics = (0,) * joints if index < len(factors) and len(factors[0]) == 2 else tuple(wave)
        phases = (0.0, _COSINE) if any(harmonics) else (_COSINE,)
        keys = [(harmonics, phase, factors[index % len(factors)]) for phase in phases]
        if keys[0] not in drawn and len(drawn) + len(keys) > count:
            break
        drawn.update(keys)
    each = size**2 * 2 * len(factors) / max(1, drawn.total())
    return [FourierFeature(wave, phase, inputs, each * times) for (wave, phase, inputs), times in drawn.items()]
