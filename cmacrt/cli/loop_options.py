"""The options of the commands that run a control loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cmacrt.config import Config
    from cmacrt.runtime.loop import LoopOptions
    from cmacrt.runtime.scheduling import RealTime
    from cmacrt.workflows.session import Failure

Frozen = Annotated[bool, typer.Option("--frozen", help="Run with learning off.")]


@dataclass(frozen=True)
class FileOptions:
    load: Annotated[Path | None, typer.Option(help="Start from a saved controller.")] = None
    save: Annotated[Path | None, typer.Option(help="Save the controller and what it learned.")] = None
    record: Annotated[Path | None, typer.Option(help="Record every tick, to an .mcap or a .csv.")] = None

    def check_outputs(self, config_name: str, config: Config, report: Path | None = None) -> None:
        """Refuse an output that cannot be written or would overwrite an input."""
        from cmacrt.config.load import list_config_inputs
        from cmacrt.files import check_outputs

        inputs = list_config_inputs(config_name, config)
        check_outputs([self.save], inputs)  # --save may name the file of --load, to continue learning.
        check_outputs([report, self.record], [self.save, self.load, *inputs])


@dataclass(frozen=True)
class SchedulingOptions:
    cpu: Annotated[int | None, typer.Option(help="Pin the paced loop to this core.")] = None
    priority: Annotated[int | None, typer.Option(help="Run the paced loop under SCHED_FIFO, 1 to 99.")] = None
    lock_memory: Annotated[bool, typer.Option("--lock-memory", help="Keep the paced loop's process in RAM.")] = False

    def to_realtime(self) -> RealTime:
        from cmacrt.runtime.scheduling import RealTime

        return RealTime(self.cpu, self.priority, self.lock_memory)


@dataclass(frozen=True)
class DriverOptions:
    robot: Annotated[str, typer.Option(help="sim, franka, or package.module:Class for your own driver.")] = "sim"
    address: Annotated[str | None, typer.Option(help="The robot's host. There is no default.")] = None
    allow_stock_kernel: Annotated[
        bool, typer.Option("--allow-stock-kernel", help="Run without a real-time kernel.")
    ] = False


@dataclass(frozen=True)
class SessionOptions(SchedulingOptions, FileOptions, DriverOptions):
    """The options of the commands that move a robot."""

    def to_loop_options(self) -> LoopOptions:
        from cmacrt.runtime.loop import LoopOptions
        from cmacrt.runtime.robot import RobotOptions

        robot = RobotOptions(self.robot, self.address, self.allow_stock_kernel)
        return LoopOptions(robot, self.to_realtime(), self.load, self.save, self.record)


def load_named_config(name: str, overrides: list[str] | None, as_json: bool) -> Config:
    """Load a config, and say so if `name` resolves to a shipped one."""
    from cmacrt.config import load_config
    from cmacrt.report.simulate import print_shipped_notice

    config = load_config(name, overrides)
    print_shipped_notice(name, as_json)
    return config


@contextmanager
def exit_on_failure(failure: Failure | None) -> Iterator[None]:
    """After the results, or even if writing them fails, say why the robot stopped early."""
    from cmacrt.report.console import err

    try:
        yield
    finally:
        if failure:
            err.print(f"cmacrt: the run was stopped: {failure.message}", soft_wrap=True)
    if failure:
        raise typer.Exit(failure.exit_code)
