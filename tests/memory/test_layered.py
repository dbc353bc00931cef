import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt.compiler.jit import kernel
from cmacrt.errors import InputError
from cmacrt.memory.layered import Memory, plan_memory, recall_rows, update_rows
from cmacrt.memory.layers import Axis, Layer
from cmacrt.memory.table import claim_rows, find_rows
from cmacrt.memory.tiling import encode_input


@kernel
def _process_sample(arena, x, y, rate, keys, coefs, rows, out, error):
    memory = Memory(arena)
    encode_input(memory.tiling, x, keys, coefs)
    known = claim_rows(memory.table, keys, rows) if rate else find_rows(memory.table, keys, rows)
    recall_rows(memory, rows, coefs, out)
    if rate:
        for k in range(len(y)):
            error[k] = y[k] - out[k]
        update_rows(memory, rows, coefs, error, rate)
    return known


class Probe:
    def __init__(self, axes, layers, outputs=1, rows=2**14, **options):
        self.memory = m = plan_memory(axes, layers, outputs, rows, **options).build()
        self.keys, self.coefs, self.rows = (np.zeros(m.padded, kind) for kind in ("u8", "f4", "u4"))

    def __call__(self, x, y=(), rate=0.0):
        out, error = np.zeros((2, self.memory.width), "f4")
        x, y = np.array(x, float), np.array(y, float)
        self.known = _process_sample(self.memory.arena, x, y, rate, self.keys, self.coefs, self.rows, out, error)
        return out[: self.memory.outputs]


def encode_by_definition(axes, layers, x):
    """Each lane's cell and coefficient, and how near x comes to the edge of a tile."""
    cells, coefs, margin = [], [], 1.0
    for layer in layers:
        fields = []
        for offsets in layer.compute_offsets():
            cell, field = [], 1.0
            for index, width, offset in zip(layer.inputs, layer.widths, offsets, strict=True):
                axis = axes[index]
                around = max(1, round((axis.high - axis.low) / width))
                place = (x[index] - axis.low) / ((axis.high - axis.low) / around if axis.wrap else width) + offset
                cell.append(math.floor(place) % around if axis.wrap else math.floor(place))
                field *= 1 - abs(2 * (place % 1) - 1) * (1 if layer.on_corners else 0.999)
                margin = min(margin, abs(place - round(place)))
            cells.append((len(cells), *cell))
            fields.append(field)
        fields = np.ones(layer.tilings) if layer.field == "box" else np.divide(fields, sum(fields))
        coefs += list(fields * (1 if layer.multiplier is None else x[layer.multiplier]))
    return cells, np.array(coefs), margin


def draw_layers(rng, inputs, outputs):
    axes = [Axis(rng.uniform(-2, 0), rng.uniform(0.5, 2), rng.random() < 0.2) for _ in range(inputs)]
    layers = []
    for _ in range(rng.integers(1, 12)):
        chosen = rng.permutation(inputs)[: rng.integers(0, 5)].tolist()
        layers.append(
            Layer(
                chosen,
                rng.uniform(0.5, 3, len(chosen)).tolist(),
                tilings=int(rng.integers(1, 20)),
                multiplier=int(rng.integers(inputs)) if rng.random() < 0.4 else None,
                outputs=[int(rng.integers(outputs))] if rng.random() < 0.4 else None,
                share=rng.uniform(0.1, 2),
                field=rng.choice(["box", "linear"]),
            )
        )
    return axes, [*layers, Layer((), ())]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 18))
def test_any_layers_give_the_cells_and_fields_of_their_definition(seed, inputs, outputs):
    rng = np.random.default_rng(seed)
    axes, layers = draw_layers(rng, inputs, outputs)
    probe, pairs = Probe(axes, layers, outputs), set()
    for x in rng.uniform(-3, 3, (12, inputs)):
        cells, coefs, margin = encode_by_definition(axes, layers, x)
        y = rng.normal(size=outputs)
        before = probe(x, y, rate=0.5)
        assert probe(x) == pytest.approx(before + 0.5 * (y - before), abs=1e-4)
        assert probe.known == len(cells)
        if margin > 1e-4:
            assert probe.coefs[: len(coefs)] == pytest.approx(coefs, abs=2e-3)
            pairs |= set(zip(cells, probe.rows.tolist(), strict=False))
    assert len(pairs) == len({cell for cell, _ in pairs}) == len({row for _, row in pairs})


def test_linear_fields_learn_a_plane_exactly():
    probe = Probe([Axis(0, 1)] * 2, [Layer((0, 1), (1, 1), tilings=4, field="linear")])
    points = np.random.default_rng(0).random((3000, 2))
    errors = [probe(x, [2 * x[0] - x[1]], rate=1.0)[0] - (2 * x[0] - x[1]) for x in points]
    assert np.abs(errors[-500:]).max() < 1e-4


def test_layers_take_their_share_of_their_own_outputs():
    layers = [Layer((0,), (1,), 4, share=3), Layer((1,), (1,), 2, outputs=(0,))]
    probe = Probe([Axis(0, 1)] * 2, layers, outputs=3)
    probe([0, 0], [1, 1, 1], rate=1.0)
    assert probe([0, 50]) == pytest.approx([0.75, 1, 1])
    assert probe.known == 4


@pytest.mark.parametrize("addressing", ["direct", "universal", "coalesced"])
def test_no_input_leads_outside_the_table(addressing):
    layers = [Layer((0, 1), (0.3, 0.2), 3, multiplier=0, field="linear"), Layer((1,), (0.01,), 2)]
    probe = Probe([Axis(0, 1), Axis(0, 1, wrap=True)], layers, rows=300, addressing=addressing)
    for value in (np.nan, np.inf, -np.inf, 1e308, -1e308, 1e20, -1e-320):
        probe([value, value], [1], rate=0.5)
        assert probe.rows[:5].max() < probe.memory.table.rows
        assert np.isfinite(probe.memory.table.weights).all()


def test_a_tiny_shared_table_stays_stable():
    probe = Probe([Axis(0, 1)], [Layer((0,), (0.1,), 40), Layer((0,), (0.3,), 40)], rows=3, addressing="universal")
    for x in np.random.default_rng(0).random((500, 1)):
        probe(x, [1], rate=1.0)
    assert probe([0.5]) == pytest.approx([1], abs=0.01)


@pytest.mark.parametrize("addressing", ["universal", "coalesced"])
@pytest.mark.parametrize("rows", [4, 16, 64])
def test_unlike_layers_that_share_rows_do_not_run_away(addressing, rows):
    layers = [Layer((j,), (0.05,), 2, outputs=(j,), field="linear") for j in range(3)]
    layers.append(Layer((0, 1, 2), (0.3,) * 3, 16, share=0.3))
    probe = Probe([Axis(0, 1)] * 3, layers, outputs=3, rows=rows, addressing=addressing)
    points = np.random.default_rng(0).random((40, 3))
    errors = [probe(x, np.sin(9 * x), rate=0.2) - np.sin(9 * x) for x in np.tile(points, (150, 1))]
    assert np.sqrt(np.mean(np.square(errors[-40:]))) < 1


@pytest.mark.parametrize(
    "layer",
    [
        Layer((1,), (1,)),
        Layer((-1,), (1,)),
        Layer((0,), (0,)),
        Layer((0,), (1e-320,)),
        Layer((0,), ()),
        Layer((0,), (1,), tilings=0),
        Layer((0,), (1,), tilings=10**9),
        Layer((0,), (1,), multiplier=1),
        Layer((0,), (1,), outputs=(1,)),
        Layer((0,), (1,), share=math.nan),
    ],
)
def test_bad_layers_are_refused(layer):
    with pytest.raises(InputError):
        plan_memory([Axis(0, 1)], [layer], 1, 64)
