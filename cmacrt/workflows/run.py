"""The config's motion on a robot."""

from collections.abc import Callable
from dataclasses import dataclass

from cmacrt.config import Config
from cmacrt.errors import InputError
from cmacrt.progress import Progress, ignore_progress
from cmacrt.runtime.loop import LoopOptions, freeze_learning
from cmacrt.sim.chunk import Chunk
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import Errors
from cmacrt.trajectory.transitions import concatenate_trajectories, plan_approach, plan_ramp
from cmacrt.workflows.session import Failure, open_session, to_motion
from cmacrt.workflows.simulate import Run, Simulation
from cmacrt.workflows.tracing import Tracer


@dataclass(frozen=True)
class RunResult:
    robot: str  # the driver's name
    summary: Simulation  # as `sim` gives it, from measured positions and with no baseline
    failure: Failure | None


def run_motion(
    config: Config,
    options: LoopOptions,
    *,
    frozen: bool = False,
    traces: bool = False,
    on_start: Callable[[float, float], None] = lambda approach_s, motion_s: None,
    progress: Progress = ignore_progress,
) -> RunResult:
    """Approach the motion slowly from where the arm is, follow it, and come to rest.

    `frozen` turns learning off, and `traces` keeps what a report plots. `on_start` is called before the first command.
    `progress` takes the fraction done, and is called only on the simulator: a redraw would delay a real loop.
    """
    if config.motion.send != "reference":
        raise InputError(
            f"motion.send is {config.motion.send}, which only `cmacrt sim` supports: set motion.send=reference, "
            "or send a robot targets and chunks through cmacrt.ControlProcess"
        )
    motion = make_motion(config)
    motion_s = motion.ticks / motion.rate_hz
    run = Run(Errors(motion, len(config.robot.joints), config.robot.load_model()))
    ramp_up = plan_ramp(motion.curve, 0.0, accelerating=True)
    ramp_down = to_motion(plan_ramp(motion.curve, motion_s, accelerating=False), config)
    with open_session(config, options, progress) as session:
        controller = session.controller
        lead_in = concatenate_trajectories(plan_approach(config.robot, session.start_position, ramp_up.start), ramp_up)
        tracer = Tracer(controller, motion, for_plots=traces)

        def add_chunk(chunk: Chunk) -> None:
            run.errors.add(chunk)
            tracer.add_chunk(chunk)

        on_start(lead_in.duration_s, motion_s)
        with session.start_loop(lead_in.duration_s + motion_s), freeze_learning(controller, frozen):
            session.follow_motion(to_motion(lead_in, config))
            session.follow_motion(motion, add_chunk, tracer.step)
            session.follow_motion(ramp_down)
    loop, failure = session.loop, session.failure
    run.stopped = failure.message if failure else None
    summary = Simulation(
        config,
        motion.cycle_ticks / motion.rate_hz,
        run,
        None,
        controller.stats(),
        tracer.traces,
        loaded=options.load,
        saved=loop.saved,
        recorder=loop.recorder,
        pacing=None if session.simulated else loop.pacer.get_pacing(),
    )
    return RunResult(options.robot.driver, summary, failure)
