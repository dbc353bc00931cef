"""The callback through which long operations report their progress."""

from collections.abc import Callable

type Progress = Callable[[float], None]  # takes the completed fraction, 0 to 1


def ignore_progress(fraction: float) -> None:
    pass
