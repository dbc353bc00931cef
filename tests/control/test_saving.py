"""Saving and loading a controller. The file format's own checks are in tests/storage."""

import copy
import os
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from cmacrt import CMAC, Controller, Fault, InputError
from cmacrt.runtime.scheduling import RealTime
from tests.control.pendulums import make_small_controller, recall_torques, run_closed_loop
from tests.control.synthetic import (
    KP,
    NAMES,
    ZERO,
    make_config,
    make_controller,
    make_running_controller,
    make_ticks,
    run_ticks,
)

FIXTURE = Path(__file__).parents[1] / "data/controller-v1.cmac"


@pytest.mark.parametrize("rate", [250, 1000, 4000])
def test_a_loaded_controller_continues_bit_for_bit_whenever_it_was_saved(rate, tmp_path):
    arguments, path = make_ticks(0.7, rate), tmp_path / "arm.cmac"
    middle = len(arguments) // 2
    arguments[middle + 8 : middle + 10, 0, 0] = np.nan

    def run_range(controller, start, stop):
        commands = []
        for tick in range(start, stop):
            controller.learning = not middle + 20 <= tick < middle + 25
            commands.append(controller.step(*arguments[tick], feedforward=arguments[tick, 4]))
        return commands

    controller = make_controller(rate, max_effort_rate=20)
    expected, next_tick = run_range(copy.deepcopy(controller), 0, len(arguments)), 0
    for tick in 0, 3, middle, middle + 1, middle + 2, middle + 9, middle + 22:
        run_range(controller, next_tick, next_tick := tick)
        controller.save(path)
        assert np.array_equal(run_range(Controller.load(path), tick, len(arguments)), expected[tick:])


@pytest.mark.parametrize("compensated", [False, True])
@pytest.mark.parametrize("learning", [False, True])
@pytest.mark.parametrize("displacement", [[1, 0, 0], [0, 0.02, 0]])
def test_at_another_pose_a_loaded_controller_resets_itself(compensated, learning, displacement):
    controller, arguments = make_running_controller(max_effort_rate=20, gravity_compensated=compensated)
    controller.learning = learning
    loaded = Controller.load(controller.to_bytes())
    arguments[:, [0, 2]] += displacement
    controller.reset()
    assert np.array_equal(run_ticks(loaded, arguments), run_ticks(controller, arguments))


def test_reset_keeps_what_was_learned_and_a_pickle_holds_it():
    controller = make_small_controller()
    run_closed_loop(controller, 1000)
    before = recall_torques(controller)
    controller.reset()
    assert np.abs(before).max() > 0.5 and np.array_equal(recall_torques(pickle.loads(pickle.dumps(controller))), before)


def test_a_fault_persists_through_a_save():
    controller = make_controller()
    with pytest.raises(Fault) as raised:
        controller.step(ZERO, ZERO, [0, 90, 0], ZERO, ZERO)
    with pytest.raises(Fault) as raised_after_load:
        Controller.load(controller.to_bytes()).step(ZERO, ZERO, ZERO, ZERO, ZERO)
    assert str(raised_after_load.value) == str(raised.value)


@pytest.mark.parametrize("learning", [False, True])
def test_under_another_config_the_memory_carries_over_and_a_frozen_one_stays_frozen(learning):
    controller, arguments = make_running_controller()
    controller.learning = learning
    loaded = Controller.load(controller.to_bytes(), make_config(500, {"kp": 2 * KP}, max_effort=0.3))
    controller.reset()
    controller.step(*arguments[200])
    assert np.abs(loaded.step(*arguments[200])).max() == 0.3 and loaded.learning == learning
    np.testing.assert_allclose(loaded.status.feedback, 2 * controller.status.feedback)
    np.testing.assert_allclose(loaded.status.learned, np.clip(controller.status.learned, -0.24, 0.24), atol=0.01)


@pytest.mark.parametrize(
    ("robot", "message"),
    [
        ({"joints": ["a", "b", "c"]}, "other joints: it has base, slide, wrist, and the config has a, b, c"),
        ({"joints": NAMES[::-1]}, "another order"),
        ({"joint_types": "revolute"}, "slide is prismatic in it, and revolute in the config"),
        ({"gravity_compensated": True}, "holds gravity"),
    ],
)
def test_a_file_for_another_robot_is_refused(robot, message):
    with pytest.raises(InputError, match=message):
        Controller.load(make_controller().to_bytes(), make_config(**robot))


def test_a_damaged_newer_or_foreign_file_is_refused_with_the_cause(tmp_path):
    data, path = FIXTURE.read_bytes(), tmp_path / "arm.cmac"
    CMAC([0], [1], outputs=1, rows=64).save(path)
    for content, message in [
        (path.read_bytes(), "not a controller"),
        (b"", "is empty"),
        (data[:-1], "cut short"),
        (data[:100], "cut short"),
        (data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "checksum"),
        (data.replace(b'"version":"1"', b'"version":"9"'), "newer cmacrt"),
        (pickle.dumps(list(range(20))), "not a file that cmacrt saved"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"arm.cmac .*{message}"):
            Controller.load(path)


def test_a_full_disk_leaves_the_old_file_and_is_reported(tmp_path, monkeypatch, caplog):
    def fail_with_full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (controller, arguments), path = make_running_controller(), tmp_path / "arm.cmac"
    controller.save(path)
    before = path.read_bytes()
    run_ticks(controller, arguments[:10])
    monkeypatch.setattr(os, "fsync", fail_with_full_disk)
    first, second = controller.save_in_background(path), controller.save_in_background(path)
    with pytest.raises(OSError, match="No space"):
        second.result()
    assert first.exception() and "was not saved" in caplog.text and "No space" in caplog.text
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before
    run_ticks(controller, arguments[10:20])
    assert controller.status.paused is None


def test_a_slow_save_never_replaces_a_later_one(tmp_path, monkeypatch):
    controller, path, is_writing, is_overtaken = (
        make_controller(),
        tmp_path / "arm.cmac",
        threading.Event(),
        threading.Event(),
    )

    def delay_first_fsync(descriptor):
        if not is_writing.is_set():
            is_writing.set()
            is_overtaken.wait(0.2)

    monkeypatch.setattr(os, "fsync", delay_first_fsync)
    earlier = controller.save_in_background(path)
    is_writing.wait()
    controller.learning = False
    controller.save(path)
    is_overtaken.set()
    earlier.result()
    assert not Controller.load(path).learning


def test_a_file_saved_during_the_loop_holds_the_state_between_two_ticks(tmp_path):
    controller, arguments, saves, commands = make_controller(), make_ticks(1.5), {}, []
    for tick, inputs in enumerate(arguments):
        commands.append(controller.step(*inputs))
        if tick % 300 == 150:
            saves[tick] = controller.save_in_background(tmp_path / f"{tick}.cmac")
        if not all(save.done() for save in saves.values()):
            threading.Event().wait(1e-4)
    for tick, save in saves.items():
        save.result()
        loaded = Controller.load(tmp_path / f"{tick}.cmac")
        (next_index,) = np.flatnonzero(arguments[:, 2, 0] == loaded.state.frame.q_ref[0]) + 1
        assert next_index > tick and np.array_equal(loaded.step(*arguments[next_index]), commands[next_index])


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="pins to one of two cores")
def test_a_background_save_avoids_the_core_of_a_pinned_loop(tmp_path, monkeypatch):
    controller, (core, *others), affinities = make_controller(), os.sched_getaffinity(0), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: affinities.append(os.sched_getaffinity(0)))
    with RealTime(cpu=core).apply():
        controller.save_in_background(tmp_path / "arm.cmac").result()
        assert os.sched_getaffinity(0) == {core}
    assert affinities[0] == set(others)
