"""Time one step of predicting and learning, beside plain numpy and river.

    python -m pip install river
    python scripts/bench_memory.py [--addressing coalesced] [--smooth]

Each row changes one size from the default shape. Numpy is given the active rows, and only gathers and scatters: no tile
coder that returns indices can be faster. River has no tile coder, and runs a linear regression for each output.
"""

import argparse
from collections.abc import Callable
from time import thread_time_ns

import numpy as np
from river.linear_model import LinearRegression

from cmacrt import CMAC

DEFAULT_SHAPE = {"inputs": 21, "outputs": 7, "tilings": 32, "rows": 2**18}
SHAPES = [
    DEFAULT_SHAPE,
    *(DEFAULT_SHAPE | {"inputs": inputs} for inputs in (1, 4, 40)),
    *(DEFAULT_SHAPE | {"outputs": outputs} for outputs in (1, 12)),
    *(DEFAULT_SHAPE | {"tilings": tilings} for tilings in (8, 128)),
    *(DEFAULT_SHAPE | {"rows": rows} for rows in (2**10, 2**24)),
    {"inputs": 1, "outputs": 1, "tilings": 8, "rows": 2**10},
    {"inputs": 40, "outputs": 12, "tilings": 128, "rows": 2**24},
]
ROUNDS, SAMPLES, PEER_SAMPLES = 5, 10_000, 1000


def make_numpy_learner(outputs: int, tilings: int, rows: int) -> Callable:
    weights = np.full((rows, outputs), 0, np.float32)

    def learn(active: np.ndarray, y: np.ndarray) -> None:
        cells = weights[active]
        weights[active] = cells + (y - cells.sum(axis=0)) * (0.25 / tilings)

    return learn


def make_river_learner(outputs: int) -> Callable:
    models = [LinearRegression() for _ in range(outputs)]

    def learn(x: dict, y: list) -> None:
        for model, target in zip(models, y, strict=True):
            model.predict_one(x)
            model.learn_one(x, target)

    return learn


def time_samples_us(learn: Callable, calls: list, samples: int) -> float:
    start_ns = thread_time_ns()
    for x, y in calls:
        learn(x, y)
    return (thread_time_ns() - start_ns) / samples / 1000


def measure_shape(inputs: int, outputs: int, tilings: int, rows: int, addressing: str, smooth: bool) -> np.ndarray:
    """Median µs of CPU time per sample: CMAC by the call and in a batch, numpy, river. Samples never repeat."""
    rng = np.random.default_rng(0)
    cmac = CMAC([-1] * inputs, [1] * inputs, outputs, tilings, rows=rows, addressing=addressing)
    tiled, linear = make_numpy_learner(outputs, tilings, rows), make_river_learner(outputs)

    def draw_samples(count: int) -> tuple[np.ndarray, np.ndarray]:
        path = np.sin(np.arange(count)[:, None] * rng.uniform(5e-4, 3e-3, inputs) + rng.uniform(0, 6, inputs))
        x = path if smooth else rng.uniform(-1, 1, (count, inputs))
        return x, np.sin(x @ rng.normal(size=(inputs, outputs)))

    rounds = []
    for _ in range(ROUNDS):
        pairs = list(zip(*draw_samples(PEER_SAMPLES), strict=True))
        rounds.append(
            [
                time_samples_us(cmac.learn, list(zip(*draw_samples(SAMPLES), strict=True)), SAMPLES),
                time_samples_us(cmac.learn, [draw_samples(SAMPLES)], SAMPLES),
                time_samples_us(tiled, [(cmac.addresses(x), y) for x, y in pairs], PEER_SAMPLES),
                time_samples_us(linear, [(dict(enumerate(x.tolist())), y.tolist()) for x, y in pairs], PEER_SAMPLES),
            ]
        )
    return np.median(rounds, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--addressing", choices=["universal", "coalesced"], default="universal")
    parser.add_argument("--smooth", action="store_true", help="inputs that move as an arm does, not at random")
    options = parser.parse_args()
    print("| inputs | outputs | tilings | rows | a call | in a batch | numpy | river | best peer / a call |")
    print("| --- " * 9 + "|")
    for shape in SHAPES:
        call, batch, tiled, linear = measure_shape(**shape, addressing=options.addressing, smooth=options.smooth)
        sizes = f"{shape['inputs']} | {shape['outputs']} | {shape['tilings']} | 2^{shape['rows'].bit_length() - 1}"
        times = f"{call:.2f} | {batch:.3f} | {tiled:.1f} | {linear:.1f}"
        print(f"| {sizes} | {times} | {min(tiled, linear) / call:.1f} |", flush=True)


if __name__ == "__main__":
    main()
