"""The generated sources of a library: its header, its CMake package, and the state layout for cmacrt.c."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np

from cmacrt.compiler.arena import list_fields
from cmacrt.compiler.object_code import Target
from cmacrt.control.codes import Code, Pause
from cmacrt.control.commands import GainFrame, Rejection
from cmacrt.control.controller import Controller
from cmacrt.control.tick import State, plan_state
from cmacrt.export.entries import C_TYPES, ENTRIES
from cmacrt.storage.checks import list_range_checks
from cmacrt.trajectory.motion import MAX_POINT_COUNT

_STATUS_TEXTS = {
    "OK": "no fault",
    "BAD_READING": "too many readings were not finite or not possible",
    "STALE_READING": "a reading has stopped changing, though its velocity says that the joint moves",
    "BAD_REFERENCE": "the reference is not finite, or is outside the joint's limits",
    "FOLLOWING_ERROR": "a joint is further from its reference than controller.max_error",
    "BAD_FEEDFORWARD": "the feedforward is not finite",
    "BAD_DT": "dt is negative or not finite",
    "WRONG_LENGTH": "a required argument is NULL; this is no fault, and nothing has changed, not even tau",
    "COLLISION": "the external torque on a joint exceeded controller.max_external_torque",
    "BAD_POSITION": "rejected: a target is not finite, or is far outside the joint's limits",
    "BAD_TIME": "rejected: the times are not finite, not increasing, or not in seconds from now",
    "TOO_MANY_POINTS": f"rejected: the chunks since the last step have more than {MAX_POINT_COUNT} points",
    "BAD_POSE": "rejected: a position is not finite or too far away, or a quaternion is not of about unit length",
    "BAD_GAIN": "rejected: a gain is negative or not finite, or the frame is unknown",
    "BAD_PAYLOAD": "rejected: the mass or the center of mass is not finite or not plausible",
    "NEEDS_MODEL": "rejected: the controller was exported without a robot model",
}
# Macro -> the field of the state that cmacrt.c accesses through it.
_FIELD_MACROS = {
    "LEARNING": "frame.learning",
    "SAVING": "frame.saving",
    "FAULT_CODE": "frame.code",
    "FAULT_JOINT": "validator.fault_joint",
    "PAUSE": "frame.pause",
    "FAMILIARITY": "frame.familiarity",
    "Q_REF": "frame.q_ref",
    "QD_REF": "frame.qd_ref",
    "QDD_REF": "frame.qdd_ref",
    "EXTERNAL_TORQUE": "frame.external_torque",
    "EXTERNAL_WRENCH": "frame.external_wrench",
    "IN_CONTACT": "frame.in_contact",
    "PAYLOAD_MASS": "frame.payload_mass",
    "SHEDDING": "timing.shedding",
    "SHED_COUNT": "timing.shed",
    "OVERRUN_COUNT": "timing.overruns",
    "WORST_NS": "timing.worst_ns",
    "TICK_HISTOGRAM": "timing.counts",
}


def render_header(controller: Controller, name: str) -> str:
    """`name` is `cmacrt`, with any prefix. Every identifier starts with it."""
    config = controller.config
    values: dict[str, object] = {"joints": config.robot.joints, "rate_hz": float(config.controller.rate_hz)}
    values |= {"max_points": MAX_POINT_COUNT, "frames": GainFrame}
    return _render_template("cmacrt.h", name=name, NAME=name.upper(), statuses=_list_statuses(), **values)


def render_cmake_package(name: str, state_file: str) -> str:
    return _render_template("package.cmake", name=name, state_file=state_file)


def render_layout(controller: Controller, saved: bytes, name: str, targets: Sequence[Target]) -> str:
    """`saved` is the controller's file, whose header the library expects in every file that it opens."""
    initial = plan_state(controller.config, controller.origin.basis, controller.origin.model).build()
    fields = {field.name: field for field in list_fields(initial)}
    return _render_template(
        "layout.h",
        name=name,
        functions=re.findall(r"^\S.*\bcmacrt_(\w+)\(", render_header(controller, "cmacrt"), re.MULTILINE),
        statuses=_list_statuses(),
        pauses={pause.value: pause.name.lower().replace("_", " ") for pause in Pause if pause},
        targets=targets,
        entries={entry: ", ".join(map(C_TYPES.__getitem__, types)) for entry, (_, types) in ENTRIES.items()},
        file_header=saved[: -initial.arena.size - 4],
        arena_bytes=initial.arena.size,
        learner_start=initial.span("learner")[0],
        histogram_bins=len(initial.timing.counts),
        field_macros={macro: fields[field] for macro, field in _FIELD_MACROS.items()},
        initial_runs=_find_nonzero_runs(initial),
        stored_fields=[field for field in fields.values() if not field.fixed],
        range_checks=list_range_checks(initial),
    )


def _list_statuses() -> list[tuple[str, int, str]]:
    rejections = [rejection for rejection in Rejection if rejection not in list(Code)]
    return [(status.name, status.value, _STATUS_TEXTS[status.name]) for status in (*Code, *rejections)]


def _render_template(file_name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"c_string": _quote_c_string, "c_type": _get_c_type}
    return environment.get_template(f"{file_name}.jinja").render(values)


def _quote_c_string(text: str | bytes) -> str:
    """Every byte that could end the literal, or form a trigraph, is escaped."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return '"' + re.sub(rb"[^\w ,.:;'-]", lambda match: b"\\%03o" % ord(match[0]), data).decode() + '"'


def _get_c_type(dtype: np.dtype) -> str:
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


def _find_nonzero_runs(state: State) -> Iterator[tuple[int, bytes]]:
    """The offset and contents of each run of the arena's bytes that are not zeros."""
    words = np.flatnonzero(state.arena.view(np.uint64))
    for run in np.split(words, np.flatnonzero(np.diff(words) > 4) + 1):
        yield 8 * run[0], state.arena[8 * run[0] : 8 * run[-1] + 8].tobytes()
