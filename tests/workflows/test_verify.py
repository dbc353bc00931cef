from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cmacrt import Controller, Fault, InputError, Recorder
from cmacrt.logs.recording import McapWriter, Recording
from cmacrt.report.verify import format_verdict
from cmacrt.workflows.verify import verify_recording
from tests.logs.recorded import PERIOD, make_small_controller, run_closed_loop

TICK_COUNT = 3000


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    controller, path = make_small_controller(), tmp_path_factory.mktemp("verify") / "run.mcap"
    with Recorder(controller, path, simulated=True):
        run_closed_loop(controller, TICK_COUNT)
    return path


def rewrite_recording(run, path, edit=lambda ticks: ticks, start=None, **header):
    old = Recording(run)
    with path.open("wb") as file:
        writer = McapWriter(file, replace(old.header, **header), start or old.start)
        for ticks in old.read_ticks():
            writer.write(edit(ticks))
        writer.finish(old.tick_count, 0)
    return path


def flip_last_bit(ticks):
    ticks["command"][1234, 1] = np.nextafter(ticks["command"][1234, 1], np.inf)
    return ticks


def test_every_command_is_confirmed(run):
    result = verify_recording(run)
    assert (result.outcome, result.ticks, result.cut) == ("verified", TICK_COUNT, False)


def test_all_that_a_real_loop_does_is_repeated(tmp_path):
    """A start in mid-run, optional inputs, a fault, resets, freezing, and replay updates skipped by the clock."""
    controller, rng = make_small_controller(**{"controller.budget_us": 4}), np.random.default_rng(0)
    controller.shedding = True
    held = run_closed_loop(controller, 700)[-1, 2]

    def make_arguments(tick):
        controller.learning = not 300 < tick < 400
        options = {"feedforward": rng.normal(0, 0.1, 2), "applied": held, "dt": PERIOD * rng.uniform(0.9, 1.1)}
        return {name: value for name, value in options.items() if rng.random() < 0.1}

    with Recorder(controller, tmp_path / "run.mcap") as recorder:
        run_closed_loop(controller, 1000, 700, make_arguments)
        for _ in range(20):
            with suppress(Fault):
                controller.step([np.nan, 0], *np.zeros((4, 2)))
        controller.reset(tau=[1.0, 2.0])
        controller.save(tmp_path / "meanwhile.cmac")
        run_closed_loop(controller, 1000)
    result = verify_recording(tmp_path / "run.mcap")
    assert result.verified and result.ticks == recorder.ticks == 2020


def test_payloads_are_repeated(tmp_path):
    """It starts with a payload pending. The commands must differ from those of a run without payloads."""
    controller = make_small_controller()
    controller.set_payload(0.2)
    with Recorder(controller, tmp_path / "run.mcap", simulated=True):
        ticks = run_closed_loop(controller, 200)
        for index, payload in enumerate([(0.3, [0.02, 0, 0.01]), (0,)], 1):
            controller.set_payload(*payload)
            run_closed_loop(controller, 200, 200 * index)
    assert np.abs(ticks - run_closed_loop(make_small_controller(), 200))[:, 2].max() > 0.1
    result = verify_recording(tmp_path / "run.mcap")
    assert result.verified and result.ticks == 600


def test_targets_chunks_poses_and_gains_are_repeated(tmp_path):
    """It starts in the middle of a chunk, with gains pending, and the small buffer makes both rings wrap."""
    controller, rng, q = make_small_controller(), np.random.default_rng(0), np.zeros(2)
    times = np.linspace(0.002, 2, 1000)
    senders = [
        lambda: controller.set_target(rng.uniform(-1, 1, 2)),
        lambda: controller.set_trajectory(times, np.outer(times, rng.uniform(-0.5, 0.5, 2))),
        lambda: controller.set_trajectory([0.1, 0.2], rng.uniform(-0.1, 0.1, (2, 2))),
        lambda: controller.set_pose_target(rng.uniform(-0.3, 0.3, 3), [0, 0, 0, 1]),
        lambda: controller.set_pose_trajectory(times[::10], 0.2 + np.outer(times[::10], rng.uniform(-0.1, 0.1, 3))),
        lambda: controller.set_gains(kp=rng.uniform(0, 40), cartesian_stiffness=100, cartesian_frame="tool"),
        lambda: controller.set_gains(kd=1, cartesian_damping=rng.uniform(0, 2, 6)),
        lambda: controller.step(q, 0 * q, q, 0 * q, 0 * q),
        controller.stop_reference,
        controller.reset,
    ]

    def run_ticks(count, send_probability):
        for _ in range(count):
            if rng.random() < send_probability:
                rng.choice(senders)()
            controller.step(q, controller.reference[1])
            q[:] = controller.reference[0]

    senders[1]()
    run_ticks(100, 0)
    senders[5]()
    with Recorder(controller, tmp_path / "run.mcap", simulated=True, buffer=512) as recorder:
        run_ticks(50, 0)
        run_ticks(2000, 0.05)
    result = verify_recording(tmp_path / "run.mcap")
    assert result.verified and result.ticks == recorder.ticks > 2050


def test_a_version_1_recording_is_from_another_build():
    result = verify_recording(Path(__file__).parents[1] / "data/recording-v1.mcap")
    assert result.outcome in ("verified", "other-build") and result.recorded_by != result.repeated_by


def test_a_loaded_controller_that_starts_elsewhere_is_repeated(tmp_path):
    run_closed_loop(trained := make_small_controller(), 1000)
    controller = Controller.load(trained.to_bytes())
    with Recorder(controller, tmp_path / "run.mcap"):
        run_closed_loop(controller, 300, start=2000)
    assert verify_recording(tmp_path / "run.mcap").verified


def test_one_changed_bit_is_found_and_named(run, tmp_path):
    result = verify_recording(rewrite_recording(run, tmp_path / "a.mcap", flip_last_bit))
    assert (result.outcome, result.difference.tick, result.difference.joint) == ("differs", 1234, "joint2")
    assert "Tick 1234 differs, at 2.4680 s" in format_verdict(result)


def test_another_release_is_told_apart_from_a_mismatch(run, tmp_path):
    assert verify_recording(rewrite_recording(run, tmp_path / "a.mcap", made_by="0.0.1")).verified
    for change in {"edit": flip_last_bit}, {"start": b"laid out in another way"}:
        result = verify_recording(rewrite_recording(run, tmp_path / "a.mcap", made_by="0.0.1", **change))
        assert result.outcome == "other-build" and "recorded by cmacrt 0.0.1" in format_verdict(result)
    with pytest.raises(InputError, match="cannot run"):
        verify_recording(rewrite_recording(run, tmp_path / "a.mcap", start=b"not a controller"))


def test_a_dropped_tick_ends_the_check(run, tmp_path):
    def drop_tick(ticks):
        return {name: np.delete(values, 77, axis=0) for name, values in ticks.items()}

    result = verify_recording(rewrite_recording(run, tmp_path / "a.mcap", drop_tick))
    assert (result.outcome, result.ticks, result.dropped_at) == ("incomplete", 77, 77)


def test_a_cut_file_is_confirmed_as_far_as_it_goes_and_a_damaged_one_never(run, tmp_path):
    data, path = rewrite_recording(run, tmp_path / "a.mcap").read_bytes(), tmp_path / "b.mcap"
    path.write_bytes(data[: len(data) * 3 // 4])
    result = verify_recording(path)
    assert result.verified and result.cut and TICK_COUNT / 2 < result.ticks < TICK_COUNT
    path.write_bytes(data[:60_000] + bytes(20) + data[60_020:])
    assert verify_recording(path).outcome == "corrupted"


@pytest.mark.parametrize(("keep", "cause"), [(0, "not an .mcap"), (300, "cut short")])
def test_what_holds_no_controller_is_refused(run, tmp_path, keep, cause):
    (tmp_path / "a.mcap").write_bytes(run.read_bytes()[:keep])
    with pytest.raises(InputError, match=cause):
        verify_recording(tmp_path / "a.mcap")
