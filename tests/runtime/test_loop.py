"""The paced loop. Its timing is tested on a fake clock."""

import gc
import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import cmacrt
from cmacrt import Controller, Fault, InputError, RobotError
from cmacrt.runtime import loop, pacing, scheduling
from cmacrt.workflows.verify import verify_recording
from tests.control.pendulums import (
    PERIOD,
    Pendulums,
    make_references,
    make_small_controller,
    recall_torques,
    run_closed_loop,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


class FakeClock:
    """Each reading takes 10 µs, and each sleep overshoots by 70 µs."""

    now_ns = slept_ns = 10**9

    def read(self):
        self.now_ns += 10_000
        return self.now_ns

    def sleep(self, seconds):
        self.now_ns += (duration_ns := round(1e9 * seconds) + 70_000)
        self.slept_ns += duration_ns

    def get_idle_fraction(self):
        return (self.slept_ns - FakeClock.slept_ns) / (self.now_ns - FakeClock.now_ns)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = FakeClock()
    for module in pacing, loop:
        monkeypatch.setattr(module, "monotonic_ns", clock.read)
    monkeypatch.setattr(pacing, "sleep", clock.sleep)
    monkeypatch.setattr(pacing, "thread_time_ns", lambda: clock.now_ns - clock.slept_ns)
    return clock


class HookedRobot(Pendulums):
    """Calls `on_write(tick)` after each command."""

    def __init__(self, on_write):
        super().__init__()
        self.on_write = on_write

    def write(self, tau):
        super().write(tau)
        self.on_write(len(self.commands) - 1)


def test_deadlines_do_not_drift_and_the_commands_equal_those_of_a_plain_loop(clock):
    times = []
    robot = HookedRobot(lambda tick: times.append(clock.now_ns))
    result = cmacrt.run(robot, make_small_controller(), make_references(1000))
    assert np.ptp(np.subtract(times, 1e9 * PERIOD * np.arange(1000))) <= 20_000
    assert clock.get_idle_fraction() > 0.8
    assert (result.ticks, result.missed, robot.stops) == (1000, 0, 1) and result.lateness_us.worst <= 10
    (controller := make_small_controller()).reset()
    assert np.array_equal(robot.commands, run_closed_loop(controller, 1000)[1])


def test_a_stall_skips_deadlines_with_no_burst_and_the_controller_gets_dt(clock):
    controller, times, requested_ticks, dts = make_small_controller(), [], [], []

    def stall(tick):
        times.append(clock.now_ns)
        dts.append(controller.state.frame.dt)
        clock.now_ns += 10_900_000 * (tick == 10)

    def get_reference(seconds):
        requested_ticks.append(tick := round(seconds / PERIOD))
        return make_references(40)[tick] if tick < 30 else None

    result = cmacrt.run(HookedRobot(stall), controller, get_reference)
    assert requested_ticks == [*range(11), *range(16, 31)] and np.diff(times).min() > 0.98e9 * PERIOD
    assert dts == pytest.approx([PERIOD] * 11 + [6 * PERIOD] + [PERIOD] * 13)
    assert (result.ticks, result.missed) == (25, 5)
    assert result.work_us.worst > 10_900 and result.lateness_us.worst <= 10


def test_a_self_paced_robot_supplies_the_clock_and_dt(clock):
    controller, requested_ticks, dts = make_small_controller(), [], []
    robot = HookedRobot(lambda tick: dts.append(controller.state.frame.dt))
    robot.self_paced = True
    robot.read = lambda: (robot.q, robot.qd, None, PERIOD * (4 if len(robot.commands) == 3 else 1))

    def get_reference(seconds):
        requested_ticks.append(tick := round(seconds / PERIOD))
        return make_references(20)[tick]

    result = cmacrt.run(robot, controller, get_reference, duration_s=10 * PERIOD)
    assert requested_ticks == [0, 1, 2, 6, 7, 8, 9] and dts == pytest.approx(PERIOD * np.array([1, 1, 1, 4, 1, 1, 1]))
    assert (result.ticks, result.missed, clock.get_idle_fraction()) == (7, 3, 0)
    assert np.isnan(result.lateness_us.worst)


def test_with_no_motion_the_arm_follows_a_target_that_was_set_beforehand():
    robot, controller = Pendulums(), make_small_controller()
    robot.qd = np.zeros(2)
    controller.set_target([0.3, -0.2])
    assert cmacrt.run(robot, controller, duration_s=2).ticks == 1000 and np.allclose(robot.q, [0.3, -0.2], atol=0.05)


def test_a_late_wakeup_counts_as_lateness_and_not_as_work(clock, monkeypatch):
    sleep_indices = iter(range(100))
    monkeypatch.setattr(pacing, "sleep", lambda seconds: clock.sleep(seconds + 0.0018 * (next(sleep_indices) == 5)))
    times = []
    result = cmacrt.run(
        HookedRobot(lambda tick: times.append(clock.now_ns)), make_small_controller(), make_references(20)
    )
    assert result.lateness_us.worst > 1500 and result.work_us.worst < 50 and np.diff(times).min() > 0.5e9 * PERIOD


def test_a_loop_with_priority_sleeps_even_when_its_work_fills_the_period(clock):
    pacer = pacing.Pacer(make_small_controller().config, enforce_idle=True)
    for _ in range(200):
        pacer.wait_for_deadline()
        clock.now_ns += 1_950_000
    assert clock.get_idle_fraction() > 0.09


def test_the_rate_limit_counts_from_the_applied_torque():
    robot, controller = Pendulums(), make_small_controller(**{"robot.max_effort_rate": 10})
    robot.read = lambda: (robot.q, robot.qd, [3.0, -1.0])
    cmacrt.run(robot, controller, make_references(5))
    assert np.allclose(robot.commands, [3, -1], atol=0.021)


def test_the_braking_command_of_a_fault_is_sent_before_the_stop():
    motion = make_references(101)
    motion[100, 0] = np.nan
    expected_controller, expected = make_small_controller(), np.empty(2)
    robot = Pendulums()
    expected_controller.reset()
    for reference in motion[:100]:
        robot.write(expected_controller.step(*robot.read(), *reference))
    with pytest.raises(Fault):
        expected_controller.step(*robot.read(), *motion[100], out=expected)
    robot, commands_at_stop = Pendulums(), []
    robot.stop = lambda: commands_at_stop.extend(robot.commands)
    with pytest.raises(Fault):
        cmacrt.run(robot, make_small_controller(), motion)
    assert len(commands_at_stop) == 101 and np.array_equal(commands_at_stop[-1], expected)


class SlowStoppingRobot(Pendulums):
    """Its own stop takes over `delay_ticks` commands after the request."""

    lockstep = True

    def __init__(self, delay_ticks):
        super().__init__()
        self.delay_ticks = delay_ticks

    def stop(self):
        self.request_tick, self.request_speed = len(self.commands), np.abs(self.qd).max()

    def is_stopped(self):
        return len(self.commands) >= self.request_tick + self.delay_ticks


@pytest.mark.parametrize("has_fault", [True, False])
def test_the_arm_is_braked_until_the_robots_own_stop_takes_over(has_fault):
    motion, robot = make_references(101), SlowStoppingRobot(round(1.5 / PERIOD))
    if has_fault:
        motion[100, 0] = np.nan
    with pytest.raises(Fault) if has_fault else nullcontext():
        cmacrt.run(robot, make_small_controller(), motion)
    assert robot.request_tick == 101 and len(robot.commands) == 101 + robot.delay_ticks
    assert np.abs(robot.qd).max() < 0.1 * robot.request_speed


def test_a_stop_that_never_takes_over_is_an_error():
    with pytest.raises(RobotError, match="still false 2 s after stop"):
        cmacrt.run(SlowStoppingRobot(np.inf), make_small_controller(), make_references(10))


def get_process_settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return gc.isenabled(), os.sched_getaffinity(0), os.sched_getscheduler(0), handlers


@linux_only
@pytest.mark.parametrize("cause", [Fault, ZeroDivisionError, signal.SIGINT, signal.SIGTERM])
def test_every_exit_stops_the_robot_then_restores_the_settings_and_saves(cause, tmp_path):
    initial_settings, core, observed = get_process_settings(), min(os.sched_getaffinity(0)), []

    def end_loop(tick):
        if tick == 400:
            observed.append(get_process_settings()[:2])
            if cause is Fault:
                robot.q = robot.q + 1
            elif cause is ZeroDivisionError:
                raise cause
            else:
                signal.raise_signal(cause)

    robot, controller, path = HookedRobot(end_loop), make_small_controller(), tmp_path / "a.cmac"
    robot.stop = lambda: observed.append(path.exists())
    with pytest.raises(cause if isinstance(cause, type) else KeyboardInterrupt) as raised:
        cmacrt.run(robot, controller, make_references(1000), path, cpu=core)
    assert isinstance(cause, type) or scheduling.get_signal(raised.value) == cause
    assert observed == [(False, {core}), False] and get_process_settings() == initial_settings
    assert recall_torques(controller).any() and np.array_equal(
        recall_torques(Controller.load(path)), recall_torques(controller)
    )


@pytest.mark.parametrize("stop", [lambda: 1 / 0, lambda: signal.raise_signal(signal.SIGINT)])
def test_a_failure_in_stop_does_not_prevent_the_save(stop, tmp_path):
    robot = Pendulums()
    robot.stop = stop
    with pytest.raises((ZeroDivisionError, KeyboardInterrupt)):
        cmacrt.run(robot, make_small_controller(), make_references(5), tmp_path / "a.cmac")
    assert Controller.load(tmp_path / "a.cmac").learning and gc.isenabled()


def test_a_recording_reproduces_a_run_with_a_stall(clock, tmp_path):
    robot = HookedRobot(lambda tick: setattr(clock, "now_ns", clock.now_ns + 5_000_000 * (tick == 200)))
    cmacrt.run(
        robot, make_small_controller(**{"controller.budget_us": 1000}), make_references(400), record=tmp_path / "a.mcap"
    )
    result = verify_recording(tmp_path / "a.mcap")
    assert result.ticks == 400 and result.verified


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({"controller.budget_us": 0.01}, {}, r"not started.* takes [\d.]+ µs .*lower memory"),
        ({}, {"record": "a.txt"}, "must end in .mcap"),
        ({}, {"duration_s": float("nan")}, "duration_s is nan"),
        pytest.param({}, {"cpu": 9999}, "choose one of", marks=linux_only),
        pytest.param({}, {"priority": 100}, "from 1 to 99", marks=linux_only),
    ],
)
def test_a_refusal_comes_before_any_command_and_keeps_the_old_file(overrides, options, message, tmp_path):
    robot, old_file = Pendulums(), tmp_path / "a.cmac"
    old_file.write_text("old")
    with pytest.raises(InputError, match=message):
        cmacrt.run(robot, make_small_controller(**overrides), make_references(5), old_file, **options)
    assert (robot.commands, old_file.read_text(), gc.isenabled()) == ([], "old", True)


@linux_only
def test_a_setting_that_the_system_refuses_is_reported_with_its_remedy(monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "sched_setscheduler", raise_permission_error)
    monkeypatch.setattr(scheduling, "_MCL_CURRENT_AND_FUTURE", 0)  # an invalid flag
    for options, remedy in ({"priority": 1}, "rtprio"), ({"lock_memory": True}, "memlock"):
        with pytest.raises(InputError, match=remedy):
            cmacrt.run(Pendulums(), make_small_controller(), make_references(5), **options)


# `all` and `iter` spin in C with the GIL held: no Python handler or thread can run until the policy has changed.
SPIN_IN_C = """
import functools, itertools, os, time
from cmacrt import InputError
from cmacrt.runtime import scheduling
scheduling._WATCHDOG_TIMEOUT_S = 0.05
get_policy = functools.partial(os.sched_getscheduler, 0)
try:
    with scheduling.RealTime(priority=1).apply():
        for _ in range(150):
            time.sleep(0.001)
        while_sleeping = get_policy()
        all(itertools.islice(iter(get_policy, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK), 20_000_000))
        print(while_sleeping & ~os.SCHED_RESET_ON_FORK, get_policy() & ~os.SCHED_RESET_ON_FORK)
except InputError:
    print("refused")
"""


@linux_only
def test_a_loop_that_spins_in_c_code_loses_its_priority_and_one_that_sleeps_keeps_it():
    process = subprocess.run([sys.executable, "-c", SPIN_IN_C], text=True, capture_output=True, check=True)
    if process.stdout == "refused\n":
        pytest.skip("this user may not take a real-time priority")
    assert process.stdout == f"{os.SCHED_FIFO} {os.SCHED_OTHER}\n" and "lost its priority" in process.stderr
