"""What a controller reports about its last tick."""

from typing import Any

import numpy as np

from cmacrt.control.codes import Pause
from cmacrt.control.tick import State
from cmacrt.learning.inputs import Array

PAUSE_NAMES = {pause.value: pause.name.lower().replace("_", " ") for pause in Pause if pause}
_WORD = 8  # bytes
_FIELDS = (
    "feedback", "feedforward", "learned", "clipped", "external_torque", "external_wrench", "q_ref", "qd_ref",
    "in_contact", "payload_mass", "familiarity", "paused",
)  # fmt: skip


def _declare_vector(name: str, doc: str) -> Any:
    return property(lambda status: status._words[status._slices[name]], doc=doc)


class Status:
    """A snapshot of the last tick, whose command was feedback + feedforward + learned - clipped.

    Torques are (joints,), in N m or N.
    """

    __slots__ = ("_slices", "_words")
    _slices: dict[str, slice]
    _words: Array

    feedback: Array = _declare_vector("frame.feedback", "The torque of the gains.")
    feedforward: Array = _declare_vector("limiter.held_feedforward", "The caller's torque.")
    learned: Array = _declare_vector("frame.learned", "The linear model, the tiles and the observer.")
    clipped: Array = _declare_vector("frame.clipped", "What the limits removed.")
    external_torque: Array = _declare_vector("frame.external_torque", "What the environment applies to the joints.")
    q_ref: Array = _declare_vector("frame.q_ref", "The reference position, given or internal.")
    qd_ref: Array = _declare_vector("frame.qd_ref", "The reference velocity, given or internal.")

    @property
    def external_wrench(self) -> Array | None:
        """(6,): the force in N, then the moment in N m, at the tool and in base axes. None without a URDF."""
        span = self._slices.get("frame.external_wrench")
        return None if span is None else self._words[span]

    @property
    def in_contact(self) -> bool:
        return bool(self._get_integer("frame.in_contact"))

    @property
    def payload_mass(self) -> float:
        """In kg, beyond the tool that the arm had while it first learned. 0 without the rigid-body layer."""
        return self._words.item(self._slices["frame.payload_mass"].start)

    @property
    def familiarity(self) -> float:
        """0 to 1: the fraction of the active tiles that have learned before."""
        return self._words.item(self._slices["frame.familiarity"].start)

    @property
    def paused(self) -> str | None:
        """Why nothing is being learned, or None."""
        get = self._get_integer
        if get("frame.code") or not get("frame.learning"):
            return PAUSE_NAMES[Pause.FAULT if get("frame.code") else Pause.FROZEN]
        pause = get("frame.pause")
        is_restarting = get("frame.reset_requested") or pause in (Pause.FAULT, Pause.FROZEN)  # No tick has run since.
        return PAUSE_NAMES.get(Pause.SETTLING if is_restarting else pause)

    def _get_integer(self, name: str) -> int:
        return self._words.view(np.int64).item(self._slices[name].start)

    def __repr__(self) -> str:
        return f"Status({', '.join(f'{name}={getattr(self, name)!r}' for name in _FIELDS)})"


class StatusReader:
    """Takes snapshots of one state, each with a single copy."""

    def __init__(self, state: State) -> None:
        start, stop = state.span("frame")[0], state.span("limiter")[1]
        names = [f"frame.{name}" for name in (*_FIELDS[:-1], "code", "learning", "pause", "reset_requested")]
        if not state.adaptation.has_kinematics:
            names.remove("frame.external_wrench")
        spans = {name: state.span(name) for name in (*names, "limiter.held_feedforward")}
        self._slices = {name: slice(*((each - start) // _WORD for each in span)) for name, span in spans.items()}
        self._copy_words = state.arena[start:stop].view(np.float64).copy

    def read_status(self) -> Status:
        status = Status()
        status._words, status._slices = self._copy_words(), self._slices
        return status
