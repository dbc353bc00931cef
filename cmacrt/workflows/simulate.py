"""A simulated arm that learns a motion, and the baselines without learning."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

import cmacrt
from cmacrt.config import Config
from cmacrt.control.controller import Controller
from cmacrt.control.stats import Stats
from cmacrt.files import PathLike
from cmacrt.progress import Progress, ignore_progress
from cmacrt.runtime.loop import freeze_learning, open_paced_loop
from cmacrt.runtime.pacing import Pacing
from cmacrt.runtime.scheduling import RealTime
from cmacrt.sim.chunk import Chunk
from cmacrt.sim.loop import Diverged, Law, drive_unpaced, follow_motion, make_computed_torque_law, make_pd_law
from cmacrt.sim.motions import Motion, make_held_out_motion, make_motion
from cmacrt.sim.streams import make_sampled_law, make_streaming_law
from cmacrt.sim.traces import ContactForces, Errors, error_by_cycle
from cmacrt.workflows.tracing import Tracer, Traces

if TYPE_CHECKING:  # A run that is not recorded does not import the recorder, nor one on a robot pybullet.
    from cmacrt.logs.recorder import Recorder
    from cmacrt.sim.arm import Arm

_LEARNING_PROGRESS = 0.4  # the learning run's fraction of the time, with both baselines


@dataclass
class Run:
    """One control law's pass over the motion."""

    errors: Errors
    stopped: str | None = None  # why it diverged
    forces: ContactForces | None = None  # with a simulated wall

    @property
    def error_mrad(self) -> float:
        """RMS over the last cycle; NaN if the run stopped early."""
        return math.nan if self.stopped else self.errors.by_cycle_mrad[-1]

    @property
    def tool_error_mm(self) -> float:
        """RMS over the last cycle; NaN if the run stopped early, or had no model."""
        return math.nan if self.stopped or not self.errors.tool_by_cycle_mm else self.errors.tool_by_cycle_mm[-1]


@dataclass
class Simulation:
    """The result of a run, in the simulator or on a robot. The baselines have the same gains, motion and noise."""

    config: Config
    cycle_s: float
    learning: Run
    baseline: Run | None  # PD
    stats: Stats  # the controller's, at the end of the learning run
    traces: Traces | None
    urdf_baseline: Run | None = None  # PD + URDF
    loaded: PathLike | None = None
    saved: PathLike | None = None
    recorder: Recorder | None = None  # closed
    pacing: Pacing | None = None  # of a run in real time
    frozen_error_mrad: float = math.nan  # one more cycle, with learning off
    new_motion_error_mrad: float = math.nan  # a held-out motion, with learning off


def _open_arm(config: Config, gui: bool = False) -> Arm:
    from cmacrt.sim.arm import Arm

    return Arm(config, gui=gui)


def _collect_run(arm: Arm, chunks: Iterable[Chunk], motion: Motion, on_chunk: Callable[[Chunk], None]) -> Run:
    config = arm.config
    has_wall = config.sim.wall or config.motion.kind == "wipe"
    errors = Errors(motion, len(config.robot.joints), arm.nominal_model)
    run = Run(errors, forces=ContactForces(motion) if has_wall else None)
    try:
        for chunk in chunks:
            errors.add(chunk)
            if run.forces:
                run.forces.add(chunk)
            on_chunk(chunk)
    except Diverged as diverged:
        run.stopped = str(diverged)
    return run


def _run_baseline(config: Config, law: Law, motion: Motion, progress: Progress) -> Run:
    with _open_arm(config) as arm:
        chunks = follow_motion(arm, make_sampled_law(law, motion, config.motion), motion)
        return _collect_run(arm, chunks, motion, lambda chunk: progress(chunk.stop / motion.ticks))


def _measure_frozen_errors(arm: Arm, controller: Controller, motion: Motion) -> tuple[float, float]:
    """Return the errors with learning off in the motion's next cycle and on a held-out motion, mrad."""
    controller.learning = False
    next_cycle = replace(motion, cycles=1, curve=lambda times: motion.curve(times + motion.ticks / motion.rate_hz))
    held_out, next_cycle_error, held_out_error = make_held_out_motion(arm.config, 4), math.nan, math.nan
    with suppress(Diverged):
        law = make_streaming_law(controller, controller.step, next_cycle)
        next_cycle_error = error_by_cycle(arm, law, next_cycle, place=False)[0]
    controller.reset()
    with suppress(Diverged):
        errors = error_by_cycle(arm, make_streaming_law(controller, controller.step, held_out), held_out)
        held_out_error = math.sqrt(np.mean(np.square(errors[1:])))  # without the first cycle's transient
    return next_cycle_error, held_out_error


def run_simulation(
    config: Config,
    *,
    load: PathLike | None = None,
    save: PathLike | None = None,
    record: PathLike | None = None,
    learning: bool = True,
    gui: bool = False,
    realtime: RealTime | None = None,
    baseline: bool = True,
    frozen: bool = False,
    traces: bool = False,
    progress: Progress = ignore_progress,
) -> Simulation:
    """Run the config's motion. A run that diverges is a result, with `learning.stopped` set, and is not saved.

    `baseline` adds PD and PD + URDF, `frozen` a later test with learning off, and `traces` what a report plots.
    With `realtime`, the learning run uses the paced loop, which sheds work and saves however it ends.
    """
    motion, learning_progress = make_motion(config), _LEARNING_PROGRESS if baseline else 1.0
    with _open_arm(config, gui) as arm:
        controller = Controller.load(load, config=config) if load else Controller.from_config(config)
        controller.shedding = bool(realtime)  # In simulated time, the wall clock must not change the result.
        controller.reset()
        tracer = Tracer(controller, motion, for_plots=traces)

        def add_chunk(chunk: Chunk) -> None:
            tracer.add_chunk(chunk)
            if not realtime:  # A redraw takes about a period.
                progress(learning_progress * chunk.stop / motion.ticks)

        with ExitStack() as stack:
            loop = realtime and stack.enter_context(
                open_paced_loop(arm, controller, realtime, save, record, lockstep=True)
            )
            recorder = loop.recorder if loop else None
            if record and not loop:
                recorder = stack.enter_context(cmacrt.Recorder(controller, record, simulated=True))
            stack.enter_context(freeze_learning(controller, not learning))
            law = make_streaming_law(controller, tracer.step, motion)
            chunks = follow_motion(arm, law, motion, drive=loop.drive if loop else drive_unpaced)
            run = _collect_run(arm, chunks, motion, add_chunk)
        cycle_s = motion.cycle_ticks / motion.rate_hz
        result = Simulation(
            config, cycle_s, run, None, controller.stats(), tracer.traces, loaded=load, recorder=recorder
        )
        if loop:
            result.pacing, result.saved = loop.pacer.get_pacing(), loop.saved
        elif save and not run.stopped:
            controller.save(save)
            result.saved = save
        if frozen and not run.stopped:
            result.frozen_error_mrad, result.new_motion_error_mrad = _measure_frozen_errors(arm, controller, motion)
    if baseline:
        if run.stopped:  # only far enough to tell whether the gains are the cause
            motion = replace(motion, cycles=min(len(run.errors.by_cycle_mrad) + 1, motion.cycles))
        share = (1 - learning_progress) / 2
        result.baseline = _run_baseline(config, make_pd_law(config), motion, lambda x: progress(1 - share * (2 - x)))
        if computed_torque := make_computed_torque_law(config):
            result.urdf_baseline = _run_baseline(
                config, computed_torque, motion, lambda x: progress(1 - share * (1 - x))
            )
    return result
