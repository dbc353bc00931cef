"""Fourier features: global regressors, each a sinusoid of some angles times up to two other inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Fixed, Matrix, Plan, Vector, round_up
from cmacrt.compiler.jit import kernel

GROUP = 16  # terms in a vector


@dataclass(frozen=True)
class FourierFeature:
    """sin(harmonics · angles + phase) times some inputs. The angles are the first inputs.

    Attributes:
        harmonics: a whole number for each angle.
        phase: in turns. With no harmonics, a quarter turn makes the sinusoid a constant 1.
        factors: the indices of up to two inputs.
        variance: of its weight before any sample, over that of a sample's noise.
    """

    harmonics: tuple[int, ...]
    phase: float
    factors: tuple[int, ...]
    variance: float


class FeatureMap(Block):
    size: Fixed[int]  # terms, rounded up to whole vectors
    harmonics: Fixed[Matrix[np.float32]]  # [angle, term]
    phases: Fixed[Vector[np.float32]]
    variances: Fixed[Vector[np.float64]]
    pairs: Fixed[Matrix[np.uint32]]  # [product, 2]: indices into `inputs`
    product_of: Fixed[Vector[np.uint32]]  # [term]
    inputs: Fixed[Vector[np.float64]]  # scratch: x, and a 1
    turns: Fixed[Vector[np.float32]]  # scratch
    products: Fixed[Vector[np.float32]]  # scratch


def plan_feature_map(terms: Sequence[FourierFeature], angles: int, inputs: int) -> Plan[FeatureMap]:
    size = round_up(max(1, len(terms)), GROUP)
    padded = [*terms, *[FourierFeature((0,) * angles, 0.0, (), 0.0)] * (size - len(terms))]
    pairs, product_of = np.unique([(*term.factors, inputs, inputs)[:2] for term in padded], axis=0, return_inverse=True)
    return FeatureMap.plan(
        size=size,
        harmonics=np.transpose([term.harmonics for term in padded]),
        phases=np.array([term.phase for term in padded]),
        variances=np.array([term.variance for term in padded]),
        pairs=pairs,
        product_of=product_of.ravel(),
        inputs=np.ones(inputs + 1),
        turns=angles,
        products=len(pairs),
    )


@kernel(inline=True)
def _compute_sine(turns: Any) -> Any:
    """To about 2e-7, with the same bits on every machine."""
    halves = v.floor(v.fma(turns, 2, 0.5))
    s = v.fma(halves, -0.5, turns) * (2 * np.pi)
    s *= v.fma(v.fma(v.floor(halves * 0.5), -2, halves), -2, 1)  # Each half turn flips the sign.
    z = s * s
    series = v.fma(v.fma(z, -1 / 39916800, 1 / 362880), z, -1 / 5040)
    return v.fma(v.fma(v.fma(series, z, 1 / 120), z, -1 / 6) * z, s, s)


@kernel(inline=True)
def evaluate_features(features: FeatureMap, x: NDArray[np.float64], terms: NDArray[np.float32]) -> None:
    """terms[:size] = each term's value at x."""
    inputs, turns, products, pairs, size = (
        features.inputs,
        features.turns,
        features.products,
        features.pairs,
        features.size,
    )
    for i in range(len(inputs) - 1):
        inputs[i] = x[i]
    for i in range(len(turns)):
        turn = x[i] * (0.5 / np.pi)
        turns[i] = turn - np.floor(turn + 0.5)
    for k in range(len(products)):
        products[k] = inputs[pairs[k, 0]] * inputs[pairs[k, 1]]
    product_of = features.product_of
    for k in range(size):
        terms[k] = products[product_of[k]]
    for offset in range(0, size, GROUP):
        phase = v.load(features.phases, offset, GROUP)
        for i in range(len(turns)):
            phase = v.fma(v.load(features.harmonics, i * size + offset, GROUP), turns[i], phase)
        v.store(terms, offset, v.load(terms, offset, GROUP) * _compute_sine(phase))


@kernel(inline=True)
def multiply_weights(weights: NDArray[np.float32], terms: NDArray[np.float32], out: NDArray[np.float64]) -> None:
    """out = weights @ terms, with weights as [output, term]."""
    outputs, size = weights.shape
    last = outputs - 1
    for first in range(0, outputs, 4):  # Four accumulators hide the latency of an addition.
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a = b = c = d = v.splat(np.float32(0), GROUP)
        for offset in range(0, size, GROUP):
            values = v.load(terms, offset, GROUP)
            a = v.fma(v.load(weights, first * size + offset, GROUP), values, a)
            b = v.fma(v.load(weights, second * size + offset, GROUP), values, b)
            c = v.fma(v.load(weights, third * size + offset, GROUP), values, c)
            d = v.fma(v.load(weights, fourth * size + offset, GROUP), values, d)
        out[first], out[second], out[third], out[fourth] = v.total(a), v.total(b), v.total(c), v.total(d)
