"""`inspect` and `compact`."""

from pathlib import Path

import numpy as np
import pytest

from cmacrt import CMAC, Controller, InputError
from cmacrt.workflows.compact import compact_file
from cmacrt.workflows.contents import inspect_file
from tests.logs.recorded import make_small_controller, run_closed_loop

DATA = Path(__file__).parents[1] / "data"


def run_frozen(path):
    controller = Controller.load(path)
    controller.learning = False
    controller.reset()
    return run_closed_loop(controller, 500, start=3500)


@pytest.mark.parametrize(("addressing", "rows"), [("coalesced", 4096), ("universal", 4096), ("direct", 2**20)])
def test_a_compacted_controller_gives_the_same_commands(tmp_path, addressing, rows):
    controller = make_small_controller(**{"memory.addressing": addressing, "memory.rows": rows})
    run_closed_loop(controller, 7000)
    controller.save(path := tmp_path / "arm.cmac")
    result = compact_file(path)
    assert result.out == tmp_path / "arm.compact.cmac" and result.bytes < result.bytes_before
    assert result.rows == controller.stats().rows_used
    np.testing.assert_array_equal(run_frozen(result.out), run_frozen(path))
    with pytest.raises(InputError, match="frozen for good"):
        Controller.load(result.out).learning = True


def test_a_compacted_cmac_predicts_the_same(tmp_path):
    x = np.random.default_rng(0).random((500, 2))
    cmac = CMAC([0, 0], [1, 1], outputs=2)
    cmac.learn(x, np.sin(5 * x))
    cmac.save(path := tmp_path / "a.cmac")
    result = compact_file(path, tmp_path / "b.cmac")
    np.testing.assert_array_equal(CMAC.load(result.out).predict(x), cmac.predict(x))
    facts = inspect_file(result.out)
    assert facts["frozen"] and facts["rows"] == facts["rows_used"] == cmac.stats().rows_used


def test_compact_refuses_an_empty_memory_and_its_own_input(tmp_path):
    make_small_controller().save(path := tmp_path / "arm.cmac")
    with pytest.raises(InputError, match="learned nothing"):
        compact_file(path)
    with pytest.raises(InputError, match="also reads"):
        compact_file(path, path)
    assert list(tmp_path.iterdir()) == [path]


def test_contents_of_a_controller_and_of_recordings(tmp_path):
    run_closed_loop(controller := make_small_controller(), 1000)
    controller.save(path := tmp_path / "arm.cmac")
    facts = inspect_file(path)
    assert (facts["kind"], facts["joints"], facts["rate_hz"]) == ("controller", ["joint1", "joint2"], 500)
    assert (facts["rows_used"], facts["cannot_start"]) == (controller.stats().rows_used, None)
    for facts in inspect_file(DATA / "recording-v1.mcap"), inspect_file(DATA / "recording-v1.csv"):
        assert (facts["kind"], facts["format_version"], facts["ticks"]) == ("recording", 1, 40)
        assert facts["duration_s"] == pytest.approx(0.078)


@pytest.mark.parametrize("command", [inspect_file, compact_file])
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, command):
    data, path = make_small_controller().to_bytes(), tmp_path / "arm.cmac"
    flipped = data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]
    for bad, cause in [
        (b"", "empty"),
        (data[:-10], "cut short"),
        (flipped, "checksum"),
        (b"robot: {}\n", "not a file"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(InputError, match=cause):
            command(path)
