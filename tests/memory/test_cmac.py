import copy
import itertools
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt import CMAC
from cmacrt.memory import samples


def make_samples(count, inputs, outputs, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, inputs))
    return x, np.sin(x @ rng.normal(size=(inputs, outputs)))


def make_unit_cmac(inputs, outputs=1, **options):
    return CMAC([-1] * inputs, [1] * inputs, outputs, **{"rows": 2**16} | options)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 70), st.integers(1, 40_000))
def test_it_learns_as_numpy_does_and_a_batch_equals_the_loop(inputs, outputs, tilings, rows):
    x, y = make_samples(30, inputs, outputs)
    batch, loop = (make_unit_cmac(inputs, outputs, tilings=tilings, rows=rows, learning_rate=0.4) for _ in range(2))
    weights, expected = np.zeros((rows, outputs)), []
    for active, target in zip(batch.addresses(x), y, strict=True):
        expected.append(weights[active].sum(axis=0))
        weights[active] += 0.4 / tilings * (target - expected[-1])
    before = batch.learn(x, y)
    assert before == pytest.approx(np.array(expected), abs=1e-4)
    assert np.array_equal(before, list(map(loop.learn, x, y, strict=True)))
    assert np.array_equal(batch.predict(x), list(map(loop.predict, x)))
    assert np.array_equal(batch.addresses(x), list(map(loop.addresses, x)))
    assert batch.stats() == loop.stats()


def test_it_generalises():
    x, y = make_samples(22_000, 2, 3)
    cmac = make_unit_cmac(2, 3)
    cmac.learn(x[2000:], y[2000:])
    assert np.std(cmac.predict(x[:2000]) - y[:2000]) < 0.01


@pytest.mark.parametrize(("rows", "tilings"), [(1, 32), (2, 3), (7, 32), (40, 32), (100, 128)])
def test_a_tiny_table_stays_stable_at_the_highest_rate(rows, tilings):
    x, y = make_samples(20_000, 3, 1)
    assert np.abs(make_unit_cmac(3, rows=rows, tilings=tilings, learning_rate=1).learn(x, y)).max() < 10


def test_a_seed_fixes_the_addresses_for_good():
    assert make_unit_cmac(3, tilings=4, seed=7).addresses([0.1, -0.4, 0.9]).tolist() == [22746, 10935, 53462, 6442]
    assert make_unit_cmac(3, tilings=4, seed=8).addresses([0.1, -0.4, 0.9]).tolist() != [22746, 10935, 53462, 6442]


@pytest.mark.parametrize(("inputs", "tilings"), [(2, 4), (21, 32), (70, 8), (300, 2)])
def test_every_input_counts_and_has_offsets_of_its_own(inputs, tilings):
    cmac, steps = make_unit_cmac(inputs, tilings=tilings, rows=2**20), 2 * inputs * tilings
    edges = set()
    for index in range(0, inputs, 1 + inputs // 30):
        x = np.zeros((steps + 1, inputs))
        x[:, index] = (np.arange(steps + 1) + 0.5) / steps * 0.25  # across one tile
        changes = np.diff(cmac.addresses(x), axis=0) != 0
        assert (changes.sum(axis=0) == 1).all()
        where = changes.argmax(axis=0)
        assert set(np.diff(np.sort(where))) == {steps // tilings}
        assert edges.isdisjoint(enumerate(where))
        edges |= set(enumerate(where))


def test_no_distance_between_cells_aliases():
    tiles, rows = 2**21, 2**10
    cmac = CMAC([-tiles / 2] * 2, [tiles / 2] * 2, 1, tilings=1, tiles=tiles, rows=rows)
    x = np.random.default_rng(0).integers(-(2**19), 2**19, (4000, 2)) + 0.5
    home = cmac.addresses(x)
    moved = [x + np.multiply(way, 2**k) for k in range(20) for way in [(1, 0), (0, 1), (1, 1), (1, -1)]]
    for other in [*moved, -x, x[:, ::-1], x * [1, -1], x + rows - 1, x + 2053]:
        steps = (cmac.addresses(other) - home) % rows
        assert np.bincount(steps.ravel()).max() < 30  # 4 expected


def test_wrapping_joins_the_ends_and_other_inputs_stop_at_theirs():
    cmac = CMAC([-np.pi, 0], [np.pi, 1], 1, tilings=16, tiles=[6, 3], wrap=[True, False])
    at = cmac.addresses
    for turns in (-1000, -1, 1, 10**6):
        assert np.array_equal(at([0.3 + 2 * np.pi * turns, 0.5]), at([0.3, 0.5]))
    assert np.array_equal(at([np.pi, 0.5]), at([-np.pi, 0.5]))
    assert (at([np.pi - 0.01, 0.5]) != at([-np.pi + 0.01, 0.5])).sum() == 1
    assert np.array_equal(at([[0, 1e308], [0, -1e308]]), at([[0, 1], [0, 0]]))


def test_tiles_count_for_each_input_even_far_from_zero():
    cmac = CMAC([1e12, -1e-9], [1e12 + 1, 1e-9], 1, tilings=1, tiles=[5, 3])
    x = list(itertools.product(np.linspace(1e12, 1e12 + 1, 50), np.linspace(-1e-9, 1e-9, 50)))
    assert len(np.unique(cmac.addresses(x))) == 15


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda a: a.astype(int),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a[..., ::-1].copy()[..., ::-1],
        lambda a: pickle.loads(pickle.dumps(a)),
        np.asfortranarray,
        read_only,
    ],
)
def test_any_form_of_array_gives_the_same_and_compiles_nothing(form):
    x, y = (np.round(part * 3) for part in make_samples(6, 3, 2))
    one, other = (CMAC([-3] * 3, [3] * 3, 2, rows=999) for _ in range(2))
    for part in (slice(None), 0, 1):
        assert np.array_equal(one.learn(x[part], y[part]), other.learn(form(x[part]), form(y[part])))
        assert np.array_equal(one.predict(x[part]), other.predict(form(x[part])))
    assert len(samples._process_arguments.signatures) == 1


def test_one_input_or_output_may_be_a_scalar_and_a_batch_may_be_empty():
    cmac = CMAC(0, 1, 1, learning_rate=1, rows=999)
    assert cmac.learn(0.5, 2).shape == (1,)
    assert cmac.learn([[0.5], [0.9]], [2, 3])[0] == pytest.approx(2)
    assert cmac.learn(np.empty((0, 1)), np.empty((0, 1))).shape == (0, 1)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (np.array([0, np.nan]), np.ones(2), r"x\[1\] is nan"),
        ([[0, 0], [0, 0], [np.inf, 0]], [[1, 1]] * 3, r"x\[2, 0\] is inf"),
        ([[0, 0], [0, 0]], [[1, 1], [1, 1e39]], r"y\[1, 1\] is 1e\+39"),
        ([0, 0], [np.nan, 1], "finite"),
        (np.zeros(3), np.ones(2), "shape"),
        (np.zeros(4), np.ones(4), "shape"),
        (np.zeros(2), np.ones(1), "shape"),
        (np.zeros((2, 2)), np.ones(2), "shape"),
        (np.zeros((1, 1, 2)), np.ones((1, 1, 2)), "shape"),
        ([[0, 0], [0]], [[1, 1]] * 2, "real numbers"),
        (["0", "0"], [1, 1], "real numbers"),
        (np.zeros(2, complex), [1, 1], "real numbers"),
        ([0, 0], None, "real numbers"),
    ],
)
def test_a_bad_sample_is_refused_and_changes_nothing(x, y, cause):
    cmac = make_unit_cmac(2, 2, rows=999)
    before = cmac.stats()
    with pytest.raises(ValueError, match=cause):
        cmac.learn(x, y)
    assert cmac.stats() == before
    assert not cmac.predict([0, 0]).any()


@pytest.mark.parametrize(
    "bad",
    [
        {"low": [0, 1]},
        {"low": [0, np.nan]},
        {"low": [], "high": []},
        {"high": [1, np.inf]},
        {"high": [1, 1, 1]},
        {"outputs": 0},
        {"tilings": 2.5},
        {"tiles": 0},
        {"tiles": 2**31},
        {"tiles": 2.5, "wrap": True},
        {"wrap": [0, 1]},
        {"rows": 10**400},
        {"rows": 2**30, "outputs": 4000},
        {"learning_rate": 2},
        {"seed": -1},
        {"addressing": "linear"},
        {"addressing": "perfect"},
    ],
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match="|".join([*bad, "input"])):
        CMAC(**{"low": [0, 0], "high": [1, 1]} | bad)


def test_copies_learn_apart():
    cmac = make_unit_cmac(1, rows=999)
    twin = copy.deepcopy(cmac)
    twin.learning_rate = 1
    twin.learn([0], [2])
    assert pickle.loads(pickle.dumps(twin)).predict([0]) == pytest.approx(2)
    assert cmac.predict([0]) == 0


def test_a_call_leaks_no_reference_and_returns_an_array_that_owns_its_data():
    cmac, x, y = CMAC([0, 0], [1, 1], 3, rows=64), np.zeros(2), np.ones(3)
    objects = x, y, x.dtype, cmac
    before = [sys.getrefcount(each) for each in objects]
    for _ in range(100):
        cmac.learn(x, y), cmac.learn(x[None], y[None]), cmac.addresses(x)
    assert [sys.getrefcount(each) for each in objects] == before
    prediction = cmac.predict(x)
    assert sys.getrefcount(prediction) == 1 and prediction.flags.owndata and prediction.flags.writeable
