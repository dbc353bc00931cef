"""The exported library against Python's own controller: from C and C++ hosts, and through ctypes."""

import ctypes
import json
import re
import resource
import subprocess
import sys
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt import CmacrtError, Controller, InputError
from cmacrt.cli.main import app
from cmacrt.compiler.arena import copy_block, list_fields
from cmacrt.compiler.object_code import get_native_target
from cmacrt.config import load_config
from cmacrt.control.codes import Code
from cmacrt.control.tick import State
from cmacrt.export.library import export_library
from cmacrt.files import replace_atomically
from cmacrt.storage.checks import list_range_checks
from cmacrt.workflows.compact import compact_file
from tests.control.pendulums import SMALL_OVERRIDES, make_small_controller, recall_torques, run_closed_loop
from tests.export.binding import Library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="export needs Linux")
NAMES = ['a"*/\n#error ??/', "épaule\\"]
CONFIG = {
    "robot": {"joints": NAMES, "min_position": -2.6, "max_position": 2.6, "max_velocity": 4, "max_effort": [20, 10]},
    "controller": {"rate_hz": 500, "kp": [40, 15], "kd": [3.5, 0.8], "budget_us": None},
    "memory": {"rows": 128, "samples": 256, "terms": 32},  # So few rows that cells collide.
}
HERE = Path(__file__).parent


def run_cmacrt(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


def build_host(source, directory, *compiler):
    program = directory / f"{source.stem}-{compiler[0]}"
    links = [f"-I{directory}", f"-L{directory}", "-lcmacrt", "-lm", "-pthread", f"-Wl,-rpath,{directory}"]
    subprocess.run([*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", source, *links, "-o", program], check=True)
    return program


def run_host(host, state, arguments, work_directory, *mode, **options):
    arguments.tofile(work_directory / "in")
    command = [host, state, work_directory / "in", work_directory / "out", work_directory / "saved", *mode]
    result = subprocess.run(command, capture_output=True, text=True, env={}, timeout=60, **options)
    return result, np.fromfile(work_directory / "out").reshape(-1, 2) if result.returncode == 0 else None


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The default export of a controller that has learned for three seconds."""
    directory, controller = tmp_path_factory.mktemp("lib"), Controller.from_config(CONFIG)
    run_closed_loop(controller, 1500)
    assert controller.stats().collision_rate > 0
    controller.save(directory / "arm.cmac")
    assert json.loads(run_cmacrt("export", directory / "arm.cmac", "--out", directory, "--json"))["joints"] == NAMES
    return directory


@pytest.fixture(scope="module")
def host(directory):
    return build_host(HERE / "host.c", directory, "cc", "-std=c99")


@pytest.fixture(scope="module")
def python_run(directory):
    """Arguments, Python's commands for them, and its controller afterwards."""
    controller = Controller.load(directory / "arm.cmac")
    return *run_closed_loop(controller, 1500), controller


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11", "-xc++")], ids=["C", "C++"])
def test_a_host_gets_pythons_commands_and_python_loads_what_it_learned(directory, python_run, compiler, tmp_path):
    arguments, expected, after = python_run
    result, commands = run_host(
        build_host(HERE / "host.c", directory, *compiler), directory / "state.bin", arguments, tmp_path
    )
    assert np.array_equal(commands, expected)
    assert result.stdout.partition("\n")[2] == "\n".join(NAMES) + "\n"
    torques = recall_torques(Controller.load(tmp_path / "saved"))
    assert np.array_equal(torques, recall_torques(after))
    assert not np.array_equal(torques, recall_torques(Controller.load(directory / "arm.cmac")))


def test_no_tick_touches_a_fresh_page(directory, host, python_run, tmp_path):
    assert run_host(host, directory / "state.bin", python_run[0], tmp_path)[0].stdout.split()[0] == "0"


def test_the_library_needs_no_python_and_shows_only_its_header(directory):
    listing = subprocess.check_output(["readelf", "-dW", "--dyn-syms", directory / "libcmacrt.so"], text=True)
    assert {name.split(".")[0] for name in re.findall(r"Shared library: \[(?!ld-)(.*)\]", listing)} <= {"libc", "libm"}
    declared = re.findall(r"(cmacrt_\w+)\(", (directory / "cmacrt.h").read_text())
    assert set(re.findall(r"FUNC +GLOBAL +DEFAULT +\d+ (\w+)", listing)) == set(declared)


def test_the_example_learns(directory, tmp_path):
    example = build_host(HERE.parents[1] / "sims" / "05_c_host.c", directory, "cc", "-std=c99")
    text = subprocess.check_output([example, directory / "state.bin", tmp_path / "learned.cmac"], text=True)
    errors = [float(error) for error in re.findall(r"([\d.]+) mrad", text)]
    assert errors[-1] < errors[0] / 5 and Controller.load(tmp_path / "learned.cmac").learning


def test_optional_inputs_freezing_and_reset_act_as_in_python(directory, python_run):
    library, controller, tau = Library(directory), Controller.load(directory / "arm.cmac"), np.empty(2)
    held = np.array([0.5, -0.25])
    controller.reset(held)
    assert (library.reset(held), library.reset(held * np.nan)) == (Code.OK, Code.BAD_READING)
    for tick, arguments in enumerate(python_run[0][:600]):
        controller.learning = not 300 < tick < 400
        assert library.freeze(int(not controller.learning)) == 0
        feedforward, applied, dt = held if tick % 2 else None, 0.9 * held if tick % 3 else None, 0.0021 * (tick % 5 > 0)
        assert library.step_with(*arguments, tau, feedforward, applied, dt) == Code.OK
        assert np.array_equal(tau, controller.step(*arguments, feedforward=feedforward, applied=applied, dt=dt or None))
    stats = library.get_stats()
    assert (stats.ticks, stats.familiarity, stats.fault_joint) == (600, controller.status.familiarity, -1)


def test_a_fault_gives_a_safe_torque_and_stays_until_reset(directory, python_run):
    library, good, tau = Library(directory), python_run[0][0], np.full(2, np.nan)
    bad = good.copy()
    bad[:, 1] = np.nan
    assert library.step(*good[:4], None, tau) == Code.WRONG_LENGTH and np.isnan(tau).all()
    for arguments in bad, good, good + 1e300:
        assert library.step(*arguments, tau) == Code.BAD_REFERENCE and (abs(tau) <= [20, 10]).all()
    assert (library.get_stats().fault_joint, library.get_stats().paused) == (1, b"fault")
    assert (library.reset(None), library.step(*good, tau)) == (Code.OK, Code.OK)
    listed = re.findall(r"CMACRT_(\w+) = (\d+)", (directory / "cmacrt.h").read_text())
    assert {(code.name, str(code.value)) for code in Code} < set(listed)


def test_open_refuses_what_is_unreadable_damaged_or_not_its_own(directory, tmp_path):
    good = (directory / "state.bin").read_bytes()
    files = {
        "cut short": [b"", good[:100], good[:-1]],
        "checksum": [good + b"\0", good[:-999] + bytes([good[-999] ^ 1]) + good[-998:]],
        "not this library's": [b"time,q\n", make_small_controller().to_bytes()],
    }
    for cause, contents in files.items():
        for content in contents:
            (tmp_path / "state").write_bytes(content)
            library = Library(directory, tmp_path / "state")
            assert not library.c and cause in library.so.cmacrt_error().decode()
    assert not Library(directory, tmp_path).c and not Library(directory, tmp_path / "absent").c


def test_open_takes_what_python_has_saved_since(directory, python_run, tmp_path):
    python_run[2].save(tmp_path / "later.cmac")
    expected = run_closed_loop(Controller.load(tmp_path / "later.cmac"), 200)
    assert np.array_equal(Library(directory, tmp_path / "later.cmac").run(expected[0]), expected[1])


def rewrite_state(directory, path, change):
    """A copy of state.bin with a changed arena, and a checksum to match."""
    data = np.fromfile(directory / "state.bin", np.uint8)[:-4]
    change(data[8 + int(data[:8].view("<u8")[0]) :])
    path.write_bytes(data.tobytes() + zlib.crc32(data).to_bytes(4, "little"))
    return path


def test_open_takes_no_layout_gain_or_limit_from_a_file(directory, host, python_run, tmp_path):
    def corrupt_all_but_stored(arena):
        original, arena[:] = arena.copy(), 0x7F
        for field in list_fields(python_run[2].state):
            if not field.fixed:
                field.view(arena)[...] = field.view(original)

    state = rewrite_state(directory, tmp_path / "state", corrupt_all_but_stored)
    assert np.array_equal(run_host(host, state, python_run[0], tmp_path)[1], python_run[1])


def test_any_stored_value_is_refused_as_python_refuses_it_or_else_is_harmless(directory, python_run, tmp_path):
    arguments, state, tau = python_run[0][:60], python_run[2].state, np.empty(2)
    checks = list_range_checks(state)
    for field in (field for field in list_fields(state) if not field.fixed):
        for value in [np.nan] if field.dtype.kind == "f" else [-(2**40) - 1, 2**40 + 3]:
            corrupted, element = copy_block(State, state.arena), np.array(value).astype(field.dtype)
            field.view(corrupted.arena).fill(element)
            is_refused = any(check.describe_violation(corrupted) for check in checks if check.field == field)
            path = rewrite_state(directory, tmp_path / "state", partial(np.copyto, src=corrupted.arena))
            library = Library(directory, path)
            assert bool(library.c) != is_refused, field.name
            if is_refused:
                assert library.so.cmacrt_error().decode().endswith(field.name)
            for tick in [] if is_refused else arguments:
                library.step(*tick, tau)
                assert (abs(tau) <= [20, 10]).all(), field.name


@pytest.mark.parametrize("name", ["arm.v2.cmac", "state", ".state"])
def test_a_save_removes_stale_temporaries_and_not_that_of_a_live_writer(directory, tmp_path, name):
    with replace_atomically(tmp_path / name) as live:
        stale = live.with_name(re.sub(r"\w{8}\.part", "0123abcd.part", live.name))
        unrelated = stale.with_name(f"{stale.name}.bak")
        stale.touch(), unrelated.touch()
        assert Library(directory).save(bytes(tmp_path / name)) == 0
        assert set(tmp_path.iterdir()) == {tmp_path / name, live, unrelated}


def test_a_save_from_another_thread_is_whole_and_stops_no_tick(directory, host, python_run, tmp_path):
    assert run_host(host, directory / "state.bin", python_run[0], tmp_path, "saving")[0].returncode == 0
    saves = list(tmp_path.glob("saved.*"))
    assert len(saves) == 8
    for path in saves:
        table = Controller.load(path).state.learner.model.memory.table
        assert table.used == np.count_nonzero(table.keys) and Library(directory, path).c


def test_a_save_that_fails_leaves_the_old_file(directory, host, python_run, tmp_path):
    def limit_file_size():
        ctypes.CDLL(None).signal(25, 1)  # SIGXFSZ is ignored, so that the write itself fails.
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    (tmp_path / "saved").write_text("old")
    assert (
        run_host(host, directory / "state.bin", python_run[0][:10], tmp_path, preexec_fn=limit_file_size)[0].returncode
        == 4
    )
    assert (tmp_path / "saved").read_text() == "old" and not list(tmp_path.glob("*.part*"))
    assert Library(directory).save(bytes(tmp_path)) == -1


def test_a_compacted_memory_stays_frozen_under_another_config(tmp_path):
    run_closed_loop(controller := make_small_controller(), 500)
    controller.save(tmp_path / "a.cmac")
    compact_file(tmp_path / "a.cmac", tmp_path / "b.cmac")
    gains = {"controller": CONFIG["controller"] | {"kp": 30}, "robot": {"urdf": "two_link.urdf"}}
    (tmp_path / "c.yaml").write_text(json.dumps(gains))
    (tmp_path / "state.bin").write_text("learned in C")
    text = run_cmacrt(
        "export", tmp_path / "b.cmac", "--out", tmp_path, "--config", tmp_path / "c.yaml", "--cpu", "native"
    )
    assert "frozen" in text and (tmp_path / "state.1.bin").read_text() == "learned in C"
    library = Library(tmp_path)
    assert library.freeze(0) == -1
    arguments, expected = run_closed_loop(Controller.load(tmp_path / "b.cmac", tmp_path / "c.yaml"), 300)
    assert np.array_equal(library.run(arguments), expected)


@pytest.mark.skipif("avx2" not in get_native_target().required_features, reason="needs AVX2")
@pytest.mark.parametrize(("cpu", "absent", "tolerance"), [("x86-64-v3", "%zmm", 0), ("x86-64-v2", "%ymm", 1e-3)])
def test_the_code_for_older_cpus_keeps_to_their_instructions_and_agrees(cpu, absent, tolerance, tmp_path):
    controller = make_small_controller()
    export_library(controller, tmp_path, cpu)
    assert absent not in subprocess.check_output(["objdump", "-d", tmp_path / "libcmacrt.so"], text=True)
    arguments, expected = run_closed_loop(controller, 150)
    assert abs(Library(tmp_path).run(arguments) - expected).max() <= tolerance


def test_what_stops_an_export_is_named(tmp_path, monkeypatch):
    controller = Controller.from_config(load_config("two_link.yaml", SMALL_OVERRIDES))
    for prefix in "", "1st", "a-b", "../a", "Left", "a\n":
        with pytest.raises(InputError, match="--prefix"):
            export_library(controller, tmp_path, prefix=prefix)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="portable, native"):
        export_library(controller, tmp_path, "z80")
    with pytest.raises(InputError, match="not a directory"):
        export_library(controller, tmp_path / "file")
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    with pytest.raises(CmacrtError, match="needs a C compiler"):
        export_library(controller, tmp_path)
