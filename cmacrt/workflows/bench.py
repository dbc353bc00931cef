"""The time of a tick on this machine: from Python and compiled, back to back and paced, beside numpy."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmacrt.compiler.jit import kernel
from cmacrt.compiler.system import get_host_cpu_name, now_ns
from cmacrt.control import compiled
from cmacrt.control.controller import Controller
from cmacrt.control.stats import TickTimes
from cmacrt.errors import InputError
from cmacrt.progress import Progress, ignore_progress
from cmacrt.runtime.budget import (
    count_warmup_ticks,
    describe_budget_overrun,
    disable_contact_detection,
    make_synthetic_inputs,
    measure_required_us,
)
from cmacrt.runtime.pacing import Pacer, Pacing
from cmacrt.runtime.scheduling import RealTime

_BACK_TO_BACK_TICKS = 20_000
_MAX_PACED_TICKS = 300_000

type Array = NDArray[np.float64]
type Job = Callable[[Array, Array], object]  # takes arguments (ticks, 5, joints), and fills in durations (ticks,) in ns


@dataclass(frozen=True)
class CallTimes:
    """The duration of a call, as its caller measures it."""

    back_to_back_us: TickTimes
    paced_us: TickTimes


@dataclass(frozen=True)
class BenchmarkResult:
    cpu: str
    joints: int
    rate_hz: float
    bytes: int
    budget_us: float | None
    required_us: float  # of the slowest kind of tick, without experience replay
    refusal: str | None  # why a paced loop would not start
    times: dict[str, CallTimes]
    pacing: Pacing  # of the first job


@kernel
def _time_compiled_ticks(controller: Any, arguments: Array, tau: Array, durations_ns: Array) -> None:
    for tick in range(len(durations_ns)):
        row, start_ns = arguments[tick], now_ns()
        compiled.step(controller, row[0], row[1], row[2], row[3], row[4], tau)
        durations_ns[tick] = now_ns() - start_ns


def _make_python_job(law: Callable[..., object]) -> Job:
    def time_calls(arguments: Array, durations_ns: Array) -> None:
        for tick, (q, qd, q_ref, qd_ref, qdd_ref) in enumerate(arguments):
            start_ns = perf_counter_ns()
            law(q, qd, q_ref, qd_ref, qdd_ref)
            durations_ns[tick] = perf_counter_ns() - start_ns

    return time_calls


def _make_pd_job(controller: Controller) -> Job:
    config = controller.config
    kp, kd, high = np.array([config.controller.kp, config.controller.kd, config.robot.max_effort])
    low = -high
    return _make_python_job(
        lambda q, qd, q_ref, qd_ref, qdd_ref: np.clip(kp * (q_ref - q) + kd * (qd_ref - qd), low, high)
    )


def _make_table_job(controller: Controller) -> Job:
    """One numpy update of as many rows as the controller activates. It computes no addresses and no regressors."""
    memory, rng = controller.state.learner.model.memory, np.random.default_rng(0)
    weights, learning_rate = np.full((memory.table.rows, memory.outputs), 1, np.float32), 0.1 / memory.lanes
    active_rows = rng.integers(len(weights), size=memory.lanes)

    def update_rows(q: Array, *unused: Array) -> None:
        cells = weights[active_rows]
        weights[active_rows] = cells + (q - cells.sum(axis=0)) * learning_rate

    return _make_python_job(update_rows)


def _time_job(job: Job, controller: Controller, arguments: Array, tick_count: int, pacer: Pacer | None) -> TickTimes:
    warmup_count = count_warmup_ticks(controller.config)
    durations_ns = np.ones(warmup_count + tick_count)
    controller.reset()
    job(arguments[:warmup_count], durations_ns[:warmup_count])
    if pacer:
        for tick in range(warmup_count, len(durations_ns)):
            tick_arguments, tick_duration = arguments[tick : tick + 1], durations_ns[tick : tick + 1]
            pacer.wait_for_deadline()
            job(tick_arguments, tick_duration)
            pacer.finish_tick()
    else:
        job(arguments[warmup_count : len(durations_ns)], durations_ns[warmup_count:])
    if fault := compiled.fault(controller):
        raise fault
    return TickTimes(*(1e-3 * np.percentile(durations_ns[warmup_count:], [50, 99, 99.9, 100])).tolist())


def run_benchmark(
    controller: Controller,
    seconds: float = 2.0,
    settings: RealTime | None = None,
    progress: Progress = ignore_progress,
) -> BenchmarkResult:
    """Each job runs paced for `seconds`. The controller learns synthetic sines, so it is of no use afterwards."""
    config, settings = controller.config, settings or RealTime()
    rate_hz, tau = config.controller.rate_hz, np.empty(len(config.robot.joints))
    if not 0 < seconds * rate_hz <= _MAX_PACED_TICKS:
        raise InputError(
            f"--seconds is {seconds:g}, but must be above 0 and at most {_MAX_PACED_TICKS / rate_hz:g} at this rate"
        )
    disable_contact_detection(controller.state)
    paced_count = max(1, round(seconds * rate_hz))
    arguments = make_synthetic_inputs(config, count_warmup_ticks(config) + max(paced_count, _BACK_TO_BACK_TICKS))
    callers: dict[str, Job] = {
        "python": _make_python_job(controller.step),
        "compiled": lambda arguments, durations_ns: _time_compiled_ticks(controller, arguments, tau, durations_ns),
    }
    callers["compiled"](arguments[:0], tau[:0])  # Compile before any priority is taken.
    jobs = {f"{name}_learning": job for name, job in callers.items() if config.memory.addressing != "perfect"}
    jobs |= {f"{name}_frozen": job for name, job in callers.items()}
    jobs |= {"numpy_pd": _make_pd_job(controller), "numpy_table": _make_table_job(controller)}
    times: dict[str, CallTimes] = {}
    pacers, required_us = [], measure_required_us(controller)
    for name, job in jobs.items():
        progress(len(times) / len(jobs))
        controller.learning = name.endswith("learning")
        pacers.append(Pacer(config, enforce_idle=settings.priority is not None))
        with settings.apply():
            paced = _time_job(job, controller, arguments, paced_count, pacers[-1])
        with RealTime(settings.cpu).apply():  # It never sleeps, so it gets no priority.
            times[name] = CallTimes(_time_job(job, controller, arguments, _BACK_TO_BACK_TICKS, None), paced)
    return BenchmarkResult(
        cpu=get_host_cpu_name(),
        joints=len(tau),
        rate_hz=rate_hz,
        bytes=controller.arena.nbytes,
        budget_us=config.controller.budget_us,
        required_us=required_us,
        refusal=describe_budget_overrun(config, required_us),
        times=times,
        pacing=pacers[0].get_pacing(),
    )
