"""Calls through an address, handles, and the system intrinsics."""

import time

import numba
import numpy as np
import pytest

from cmacrt.compiler.arena import Block, Vector
from cmacrt.compiler.entry_points import EntryPoint
from cmacrt.compiler.handles import register_handle
from cmacrt.compiler.jit import kernel
from cmacrt.compiler.signatures import BYTES, FLOAT, INPUT_VECTOR
from cmacrt.compiler.system import acquire_fence, copy_bytes, now_ns, release_fence


class Sums(Block):
    count: int
    values: Vector[np.float64]


class Accumulator:
    def __init__(self):
        self.sums = Sums.plan(values=2).build()


@kernel
def add_scaled(arena, values, factor):
    sums = Sums(arena)
    for index in range(len(values)):
        sums.values[index] += factor * values[index]
    sums.count += 1
    return sums.count


ADD = EntryPoint(add_scaled, BYTES, INPUT_VECTOR, FLOAT)
call_add = ADD.call


def get_addresses(accumulator):
    return accumulator.sums.arena.ctypes.data, ADD.address


register_handle(Accumulator, Sums, get_addresses, ["arena", "add"])


@numba.njit
def add_twice(accumulator, values):
    call_add(accumulator._add, (accumulator._arena, values, 1))
    return call_add(accumulator._add, (accumulator._arena, values[::-1], 0.5)), accumulator._state.values[0]


def test_a_handle_reaches_its_own_block_through_a_kernel_that_is_compiled_once():
    first, second = Accumulator(), Accumulator()
    assert [add_twice(each, np.array([2.0, 4])) for each in (first, second, first)] == [(2, 4), (2, 4), (4, 8)]
    assert second.sums.values.tolist() == [4, 5] and len(add_scaled.overloads) == 1


def test_a_compilation_is_logged_and_a_cache_hit_is_not(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with caplog.at_level("INFO", "cmacrt"):
        for message in "first", "second":
            EntryPoint(kernel(add_scaled.py_func), BYTES, INPUT_VECTOR, FLOAT, compile_message=message).compile()
    assert caplog.messages == ["first"]


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises((TypeError, numba.TypingError), match=r"values must be .*float64.*, not .*float32"):
        add_twice(Accumulator(), np.zeros(2, np.float32))


@kernel
def copy_and_read_clock(sums, destination):
    acquire_fence()
    copy_bytes(sums, destination, len(destination) - 1)
    release_fence()
    return now_ns()


def test_a_kernel_copies_a_block_and_reads_the_monotonic_clock():
    sums = Sums.plan(count=7, values=np.array([1.5, 2])).build()
    destination = np.full(sums.arena.size + 1, 255, np.uint8)
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    assert before <= copy_and_read_clock(sums, destination) <= time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    assert destination.tolist() == [*sums.arena, 255]
