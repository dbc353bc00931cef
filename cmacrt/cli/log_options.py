"""The options for reading logs, declared once for every command that takes a log."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from cmacrt.logs.log import Log
    from cmacrt.logs.read import Paths


def _declare_option(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Reading logs")


_JOINTS = _declare_option(
    "--joints",
    "A,B,...",
    "The joints to read; A=X renames one. Where the file only numbers them, their names in order.",
)
_TOPIC = _declare_option("--topic", "TOPIC", "The topic of the joint states, where there are several.")
_COLUMNS = _declare_option(
    "--columns",
    "SIGNAL=WHERE,...",
    "Where time, q, qd, qdd and tau are: time=0,q=1:8,tau=8:15 (from 0, end excluded), q=positions, q=angle_*, "
    "tau=/topic or tau=file.csv. qd=none ignores a signal.",
)
_EPISODES = _declare_option("--episodes", "N,A:B,...", "The episodes of a dataset to read. Default: all.")
_RATE = _declare_option("--rate", "HZ", "The sample rate. It replaces the file's own time.")
_TIME_UNIT = _declare_option("--time-unit", "UNIT", "The unit of a time column: s, ms, us or ns.")
_DEGREES = _declare_option("--degrees/--radians", None, "The unit of the angles.")
_TORQUE = _declare_option("--torque", "KIND", "What the effort is: with-gravity, without-gravity or current.")
_TORQUE_CONSTANTS = _declare_option(
    "--torque-constants", "K,K,...", "N m per ampere, to convert current to torque: one, or one per joint."
)
_TORQUE_SCALE = _declare_option(
    "--torque-scale", "K,K,...", "A factor on the torque, such as -1 to reverse it: one, or one per joint."
)
_CHECK = _declare_option(
    "--check/--no-check", None, "Refuse signals that contradict each other or the URDF. Default: on."
)


@dataclass(frozen=True)
class LogReader:
    """Reads a command's log arguments with the user's options, and shows a progress bar.

    In both methods, `joints` is the default for --joints.
    """

    joints: Annotated[str | None, _JOINTS] = None
    topic: Annotated[str | None, _TOPIC] = None
    columns: Annotated[list[str] | None, _COLUMNS] = None
    episodes: Annotated[str | None, _EPISODES] = None
    rate: Annotated[float | None, _RATE] = None
    time_unit: Annotated[str | None, _TIME_UNIT] = None
    degrees: Annotated[bool | None, _DEGREES] = None
    torque: Annotated[str | None, _TORQUE] = None
    torque_constants: Annotated[str | None, _TORQUE_CONSTANTS] = None
    torque_scale: Annotated[str | None, _TORQUE_SCALE] = None
    check: Annotated[bool | None, _CHECK] = None

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given, as keywords for `read_log`."""
        options = asdict(self) | {"columns": ",".join(self.columns or ()) or None}
        return {name: value for name, value in options.items() if value is not None}

    def read_logs(self, paths: Paths, joints: Sequence[str] | None = None) -> list[Log]:
        """One Log for each run in `paths`."""
        from cmacrt.logs.read import read_logs

        return self._read_with_progress(read_logs, paths, joints)

    def read_log(self, paths: Paths, joints: Sequence[str] | None = None) -> Log:
        """All of `paths` as one Log."""
        from cmacrt.logs.read import read_log

        return self._read_with_progress(read_log, paths, joints)

    def _read_with_progress[T](self, read: Callable[..., T], paths: Paths, joints: Sequence[str] | None) -> T:
        from cmacrt.report.console import show_progress

        with show_progress("Reading") as progress:
            return read(paths, **{"joints": joints, **self.options}, progress=progress)
