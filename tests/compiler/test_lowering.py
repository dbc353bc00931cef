"""Kernels give the results of numba's own lowering."""

import itertools

import numba
import numpy as np
import pytest

from cmacrt.compiler.jit import kernel


def index_arrays(cube, row, column, out):
    out[0] = cube[row, column, 1]
    out[1] = cube[row][column][-1]
    out[2] = cube[row, column][np.uint8(2)]
    out[-1] = len(cube[row]) + 10 * cube[row].shape[1]
    cube[column, row, -2] = 7


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
def test_indexing_matches_numpy(layout):
    compiled = kernel(index_arrays)
    for row, column in itertools.product(range(-3, 3), repeat=2):
        expected_cube, expected, actual = np.arange(60.0).reshape(3, 4, 5), np.zeros(4), np.zeros(4)
        cube = expected_cube.copy() if layout == "contiguous" else expected_cube.repeat(2, axis=1)[:, ::2]
        index_arrays(expected_cube, row, column, expected)
        compiled(cube, row, column, actual)
        assert np.array_equal(actual, expected)
        assert np.array_equal(cube, expected_cube)


def hash_ranges(start, stop, step):
    digest = len(range(start, stop, step))
    for value in range(start, stop, step):
        digest = (31 * digest + value) % 1009
    for index, value in enumerate(range(start, stop)):
        digest = (31 * digest + index * value) % 1009
    for value in range(stop):
        digest = (31 * digest + value) % 1009
    return digest


def test_ranges_match_python():
    compiled = kernel(hash_ranges)
    for bounds in itertools.product(range(-4, 5), range(-4, 5), (-3, -1, 1, 2)):
        assert compiled(*bounds) == hash_ranges(*bounds)


def combine_scalars(real, single, integer, unsigned):
    flag = real > 0
    extrema = min(real, single), max(single, real, integer), min(integer, 2), max(flag, integer), min(unsigned, integer)
    return extrema, (real**2, single * 2, integer // 3, integer % -3, unsigned >> 1, flag & (integer != 0), flag + flag)


def test_scalar_operations_match_numba_in_type_and_value():
    compiled, reference = kernel(combine_scalars), numba.njit(combine_scalars)
    for real, single, integer in itertools.product((-1.5, 0.0, np.nan), (0.1, np.nan), (-7, 5)):
        arguments = real, np.float32(single), integer, np.uint32(3)
        assert repr(compiled(*arguments)) == repr(reference(*arguments))
    assert compiled.nopython_signatures == reference.nopython_signatures
