"""The properties that bound a tick's time, tested without a clock."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cmacrt.compiler.object_code import _link_entries
from cmacrt.export.entries import prepare_entries
from tests.control.pendulums import make_small_controller, run_closed_loop

FRESH_PROCESS_SCRIPT = """
import array, gc, json, resource, sys, tracemalloc
import numpy as np
from numba.core import event
from cmacrt import Controller
from cmacrt.runtime.budget import disable_contact_detection, make_synthetic_inputs

controller = Controller.from_config("arm.yaml")
disable_contact_detection(controller.state)
forms = {
    "plain": lambda a: a,
    "strided": lambda a: np.repeat(a, 2)[::2],
    "read-only": lambda a: np.frombuffer(a.tobytes()),
    "float32": lambda a: a.astype("f4"),
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "subclass": lambda a: a.view(np.recarray),
    "list": lambda a: a.tolist(),
    "tuple": lambda a: tuple(a.tolist()),
    "array": lambda a: array.array("d", a),
}
ticks, out, result = iter(make_synthetic_inputs(controller.config, 6000)), np.ones(7), {}
arguments_by_form = {name: [[form(a) for a in next(ticks)] for _ in range(300)] for name, form in forms.items()}
remaining = [tuple(tick) for tick in ticks]
later, last = remaining[:2000], remaining[2000:]
count_page_faults = lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
gc.collect()
gc.disable()
modules = set(sys.modules)
with event.install_recorder("numba:compiler_lock") as compiles:
    for name, calls in arguments_by_form.items():
        before = count_page_faults()
        for arguments in calls:
            controller.step(*arguments)
        result[name] = count_page_faults() - before
    garbage, before = gc.collect(), count_page_faults()
    for arguments in later:
        controller.step(*arguments, out=out)
    pages = count_page_faults() - before
    tracemalloc.start()
    for arguments in last:
        controller.step(*arguments, feedforward=arguments[4], dt=0.001)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
print(json.dumps({
    "compiles": len(compiles.buffer), "imports": list(set(sys.modules) - modules), "garbage": garbage,
    "pages": result, "later pages": pages, "allocated_bytes": allocated_bytes, "rows": controller.stats().rows_used,
}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's page faults")
def test_after_construction_nothing_compiles_or_grows_whatever_the_arrays():
    result = json.loads(subprocess.check_output([sys.executable, "-c", FRESH_PROCESS_SCRIPT]))
    assert result["rows"] > 300  # Untouched, those rows would each cost a page.
    assert (result["compiles"], result["imports"], result["garbage"], result["later pages"]) == (0, [], 0, 0)
    assert result["allocated_bytes"] < 4000  # bytes, after 1,000 ticks
    assert max(result["pages"].values()) <= 16, result["pages"]  # Python's own heap and code, for a first conversion.


def test_byte_order_and_alignment_do_not_change_the_command():
    code = (
        "import numpy as np; from tests.control.pendulums import make_small_controller as make;"
        "z = np.zeros(2); q = z + 0.1;"
        "packed = np.zeros(17, np.uint8)[1:].view(float); packed[:] = q;"
        "assert len({make().step(a, z, z, z, z).tobytes() for a in (q, packed, q.astype('>f8'), packed)}) == 1"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2]).returncode == 0


def test_the_tick_calls_nothing_that_could_allocate_raise_or_wait():
    assembly = _link_entries(prepare_entries())
    external_symbols = set(re.findall(r"^declare [^@]*@\"?(?!llvm\.)([\w.]+)", assembly, re.MULTILINE))
    math_functions = {"log2", "log", "exp", "pow", "sqrt", "sin", "cos", "tanh", "floor", "fmod", "round", "rint"}
    assert "clock_gettime" in external_symbols and external_symbols <= {
        "clock_gettime",
        "memcpy",
        "memset",
        *math_functions,
    }


def count_replay_updates(controller, tick_count=600):
    """Return the number of replay updates in each tick, and the loop's arguments and commands."""
    counts = []
    arguments, commands = run_closed_loop(
        controller, tick_count, lambda _: counts.append(controller.state.frame.replay_count) or {}
    )
    return np.array([*counts[1:], controller.state.frame.replay_count]), arguments, commands


def test_with_no_budget_a_run_repeats_bit_for_bit():
    first, second, not_shedding = (
        make_small_controller(),
        make_small_controller(),
        make_small_controller(**{"controller.budget_us": 0.001}),
    )
    not_shedding.shedding = False
    counts, _, commands = count_replay_updates(first)
    assert counts.sum() > 0
    assert np.array_equal(commands, count_replay_updates(second)[2]) and np.array_equal(
        commands, count_replay_updates(not_shedding)[2]
    )
    assert [(c.stats().overruns, c.stats().shed) for c in (first, not_shedding)] == [(0, 0), (600, 0)]


def test_a_spent_budget_sheds_replay_and_nothing_else():
    over_budget, without_replay = make_small_controller(**{"controller.budget_us": 0.001}), make_small_controller()
    counts, _, commands = count_replay_updates(over_budget)
    assert not counts.any() and over_budget.stats().shed > 0

    def request_no_replay(tick):
        without_replay.state.frame.has_replay_count, without_replay.state.frame.replay_count = 1, 0
        return {}

    assert np.array_equal(commands, run_closed_loop(without_replay, 600, request_no_replay)[1])
