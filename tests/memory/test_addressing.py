import numpy as np
import pytest

from cmacrt import CMAC, InputError

INPUTS, TILINGS = 3, 8


def make_cmac(addressing, rows, **options):
    return CMAC([0] * INPUTS, [1] * INPUTS, 2, TILINGS, 20, rows, addressing=addressing, **options)


def make_samples(count, seed=0):
    x = np.random.default_rng(seed).random((count, INPUTS))
    return x, np.column_stack([np.sin(4 * x[:, 0]) + x[:, 1], x[:, 2]])


def find_cells(x):
    """A number for each active cell, with no hashing."""
    return make_cmac("direct", 10**5).addresses(x)


@pytest.mark.parametrize("addressing", ["universal", "coalesced"])
@pytest.mark.parametrize("rows", [1, 9, 100, 5000, 2**18])
def test_the_collision_rate_equals_an_independent_count(addressing, rows):
    x, y = make_samples(1500)
    cmac = make_cmac(addressing, rows)
    cmac.learn(x, y)
    owners = {}
    pairs = zip(cmac.addresses(x).ravel().tolist(), find_cells(x).ravel().tolist(), strict=True)
    collisions = [owners.setdefault(row, cell) != cell for row, cell in pairs]
    assert cmac.stats().collision_rate == np.mean(collisions)
    assert cmac.stats().rows_used == len(owners)


@pytest.mark.parametrize("rows", [3001, 2**14, 2**17])
def test_universal_hashing_collides_as_a_random_hash_would(rows):
    x, y = make_samples(3000)
    _, first, visits = np.unique(find_cells(x), return_index=True, return_counts=True)
    # The kth new cell finds its row taken unless all k before it missed that row.
    expected = np.average(1 - (1 - 1 / rows) ** first.argsort().argsort(), weights=visits)
    rates = []
    for seed in range(8):
        cmac = make_cmac("universal", rows, seed=seed)
        cmac.learn(x, y)
        rates.append(cmac.stats().collision_rate)
    assert np.mean(rates) == pytest.approx(expected, rel=0.03)


def test_direct_and_roomy_coalesced_tables_learn_alike_without_collisions():
    x, y = make_samples(2000)
    direct, coalesced = make_cmac("direct", 10**5), make_cmac("coalesced", 2 * len(np.unique(find_cells(x))))
    assert np.array_equal(direct.learn(x, y), coalesced.learn(x, y))
    assert direct.stats().collision_rate == coalesced.stats().collision_rate == 0


def test_direct_addressing_has_exactly_a_row_for_every_cell():
    cmac = CMAC([0, 0], [1, 1], 1, 4, [3, 5], wrap=[True, False], addressing="direct")
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 150)] * 2), axis=-1).reshape(-1, 2)
    assert np.unique(cmac.addresses(grid)).tolist() == list(range(cmac.stats().rows)) == list(range(4 * 3 * 6))
    with pytest.raises(InputError, match="needs 72 rows"):
        CMAC(**cmac.config | {"rows": 71})
    with pytest.raises(InputError, match=r"needs about 10\^22 rows"):
        CMAC([0] * 21, [1] * 21, addressing="direct")


def test_a_full_coalesced_table_keeps_what_it_knew_and_still_learns():
    x, y = make_samples(5000)
    x[:20, 0], x[20:, 0] = x[:20, 0] * 0.3, 0.5 + x[20:, 0] / 2
    cmac = make_cmac("coalesced", 2000)
    assert (cmac.addresses(x[0]) == -1).all()
    cmac.learn(x[:20], y[:20])
    early = cmac.predict(x[:20])
    cmac.learn(x[20:], y[20:])
    assert cmac.stats().rows_used == 2000
    assert np.array_equal(cmac.predict(x[:20]), early)
    assert np.mean((cmac.predict(x[20:]) - y[20:]) ** 2) < 0.5 * np.mean(y[20:] ** 2)


@pytest.mark.parametrize(
    ("addressing", "rows"),
    [
        ("direct", 10**5),
        ("universal", 1),
        ("universal", 9000),
        ("coalesced", 5),
        ("coalesced", 999),
        ("coalesced", 10**5),
    ],
)
def test_compacting_keeps_every_learned_prediction_in_the_fewest_rows(addressing, rows):
    x, y = make_samples(1000)
    cmac = make_cmac(addressing, rows)
    cmac.learn(x, y)
    for small in (cmac.compact(), CMAC.load(cmac.compact().compact().to_bytes())):
        assert np.array_equal(small.predict(x), cmac.predict(x))
        assert small.stats().rows == small.stats().rows_used == cmac.stats().rows_used
        assert np.unique(small.addresses(x)).tolist() == list(range(small.stats().rows))
        with pytest.raises(InputError, match="frozen"):
            small.learn(x, y)
    if cmac.stats().collisions == 0:
        unseen = make_samples(500, seed=1)[0]
        assert np.array_equal(small.predict(unseen), cmac.predict(unseen))


def test_an_empty_memory_cannot_be_compacted():
    with pytest.raises(InputError, match="learned nothing"):
        make_cmac("universal", 10).compact()


def test_the_best_of_several_hashes_is_kept():
    x, y = make_samples(200)
    errors = []
    for seed in range(6):
        cmac = make_cmac("universal", 500, seed=seed)
        cmac.learn(x, y)
        errors.append(np.sum((cmac.predict(x) - y) ** 2))
    best = make_cmac("universal", 500).best_hash(x, y, hashes=6)
    assert np.sum((best.predict(x) - y) ** 2) == min(errors) < max(errors)


@pytest.mark.parametrize("rows", [9, 300, 5000])
def test_a_coalesced_lookup_does_not_depend_on_earlier_lookups(rows):
    x = 0.5 + 0.4 * np.sin(np.arange(600)[:, None] * [0.011, 0.017, 0.005])
    cmac = CMAC([0] * INPUTS, [1] * INPUTS, 1, 19, 20, rows, addressing="coalesced")
    for index, sample in enumerate(x):
        addresses = cmac.addresses(sample)
        if index % 7 == 0:
            assert np.array_equal(addresses, CMAC.load(cmac.to_bytes()).addresses(sample))
        if index % 3 == 0:
            cmac.learn(sample, [1.0])
