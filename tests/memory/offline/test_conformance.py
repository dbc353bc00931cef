"""The contract of every offline memory."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from cmacrt import InputError
from cmacrt.memory.offline import KNN, LWA, LWR, RBF, Cover, Density, Medians, Memory, Multires, TextbookCMAC, Tree
from cmacrt.memory.offline.sklearn import Regressor
from cmacrt.storage import file_format

DEFAULTS = [kind() for kind in (TextbookCMAC, Multires, Cover, Medians, Tree, KNN, LWA, LWR, RBF)]
VARIANTS = {
    "direct cmac": TextbookCMAC(addressing="direct", tilings=8),
    "universal cmac": TextbookCMAC(addressing="universal"),
    **{method: Cover(method=method) for method in ("le", "lh1", "lh2")},
    "box": LWA(kernel="box"),
    "quadratic": LWR(degree=2),
    "tolerant": KNN(tolerance=0.5),
}
ALL_MEMORIES = {type(memory).__name__: memory for memory in DEFAULTS} | VARIANTS
for_each_default = pytest.mark.parametrize("unfitted", DEFAULTS, ids=lambda memory: type(memory).__name__)


def sample_surface(rows, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return x, np.column_stack([np.sin(2 * x[:, 0]) + x[:, 1] ** 2, 50 + x[:, 0] * x[:, 1]])


X, Y = sample_surface(600, 0)
TEST_X, TEST_Y = sample_surface(100, 1)


@pytest.fixture(scope="module", params=ALL_MEMORIES)
def memory(request):
    return replace(ALL_MEMORIES[request.param]).fit(X, Y)


def test_learns_a_smooth_function(memory):
    assert (np.sqrt(np.mean((memory.predict(TEST_X) - TEST_Y) ** 2, axis=0)) < 0.4 * TEST_Y.std(axis=0)).all()


def test_a_batch_gives_what_single_queries_give(memory):
    if memory.settings.get("tolerance"):
        memory = copy.deepcopy(memory)
        memory.tolerance = 0.0
    np.testing.assert_allclose([memory.predict(row) for row in TEST_X], memory.predict(TEST_X), rtol=1e-6, atol=1e-6)
    assert memory.predict(np.empty((0, 2))).shape == (0, 2)


def test_takes_lists_and_any_layout(memory):
    x = TEST_X.astype(np.float32).astype(np.float64)
    x.flags.writeable = False
    for form in (x.tolist(), x.astype(np.float32), np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(memory.predict(form), memory.predict(x))


def test_scales_its_own_inputs_and_is_deterministic(memory):
    units = np.array([2.0**20, 2.0**-10])
    np.testing.assert_allclose(replace(memory).fit(X * units, Y).predict(TEST_X * units), memory.predict(TEST_X))


def test_saves_loads_and_pickles(memory, tmp_path):
    memory.save(tmp_path / "memory")
    for other in (Memory.load(tmp_path / "memory"), pickle.loads(pickle.dumps(memory))):
        assert (type(other), other.settings, other.chosen) == (type(memory), memory.settings, memory.chosen)
        np.testing.assert_array_equal(other.predict(TEST_X), memory.predict(TEST_X))
    assert memory.nbytes <= (tmp_path / "memory").stat().st_size < memory.nbytes + 4096 * 11
    with pytest.raises(InputError, match="not a Density"):
        Density.load(tmp_path / "memory")


def test_refuses_a_file_whose_arrays_are_inconsistent(memory, tmp_path):
    memory.save(tmp_path / "memory")
    saved = file_format.load(tmp_path / "memory")
    for name, array in saved.arrays.items():
        for invalid in [array[:-1], *([array + 10**6, array - 10**6] if array.dtype == np.int32 else [])]:
            file_format.save(tmp_path / "wrong", saved.arrays | {name: invalid}, saved.kind, saved.config, saved.notes)
            with pytest.raises(InputError, match="corrupted"):
                Memory.load(tmp_path / "wrong")


def test_learns_incrementally_where_it_can(memory):
    memory, x, y = copy.deepcopy(memory), np.tile(TEST_X[:5], (60, 1)), np.tile(TEST_Y[:5] + 3, (60, 1))
    if not memory.INCREMENTAL:
        with pytest.raises(InputError, match="call fit"):
            memory.learn(x, y)
        return
    memory.learn(x[0], y[0]).learn(x[1:], y[1:])
    assert np.abs(memory.predict(x[:5]) - y[:5]).mean() < 2.5


@pytest.mark.parametrize("x", [[[0.0, np.nan]], [[np.inf, 0.0]], [[0.0, 0.0, 0.0]], [[[0.0, 0.0]]], "text"])
def test_bad_input_is_refused_and_changes_nothing(memory, x):
    before = memory.predict(TEST_X)
    for call in (lambda: memory.predict(x), lambda: memory.learn(x, Y[:1]), lambda: memory.fit(x, Y)):
        with pytest.raises(InputError):
            call()
    np.testing.assert_array_equal(memory.predict(TEST_X), before)


@for_each_default
def test_must_be_fitted_first_and_checks_its_settings(unfitted):
    with pytest.raises(InputError, match="call fit first"):
        unfitted.predict(X)
    with pytest.raises(InputError, match="scaling='minmax'"):
        replace(unfitted, scaling="minmax")


@for_each_default
def test_keeps_no_reference_to_the_callers_arrays(unfitted):
    x, y = X[:100].copy(), Y[:100, 0].copy()
    memory = replace(unfitted).fit(x, y)
    before = memory.predict(TEST_X)
    x[:], y[:] = 0, 0
    assert before.shape == (len(TEST_X),)
    np.testing.assert_array_equal(memory.predict(TEST_X), before)


@for_each_default
@settings(max_examples=12, derandomize=True, deadline=None)
@given(table=arrays(float, st.tuples(st.integers(1, 30), st.integers(2, 4)), elements=st.floats(-1e6, 1e6)))
def test_any_small_or_degenerate_sample_gives_finite_answers(unfitted, table):
    memory = replace(unfitted).fit(table[:, 1:], table[:, 0])
    assert np.isfinite(memory.predict(np.vstack([table[:, 1:], table[:, 1:] + 1e7]))).all()


@for_each_default
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_is_a_scikit_learn_regressor(unfitted):
    results = check_estimator(Regressor(unfitted), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_settings_can_be_searched_by_scikit_learn():
    assert GridSearchCV(Regressor(KNN()), {"memory__k": [300, 3]}, cv=2).fit(X, Y).best_params_ == {"memory__k": 3}


def test_smoothing_is_chosen_on_blocks_of_time():
    # The noise drifts, so the adjacent row predicts it, and another cycle does not.
    phase = np.linspace(0, 20 * np.pi, 5000) * 1.003
    x = np.column_stack([np.cos(phase), np.sin(phase)]) * (1 + phase[:, None] / 600)
    y = np.repeat(np.random.default_rng(0).normal(size=100), 50)
    assert KNN().fit(x, y).chosen["k"] > 30
