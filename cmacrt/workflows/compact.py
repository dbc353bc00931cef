"""Rebuild a saved memory into the smallest table that gives the same predictions."""

from dataclasses import dataclass, replace
from pathlib import Path

from cmacrt.compiler.arena import list_fields
from cmacrt.config import load_config
from cmacrt.control import saving
from cmacrt.control.tick import plan_state
from cmacrt.errors import InputError
from cmacrt.files import PathLike, check_outputs
from cmacrt.learning.batch.log_config import list_explicit_layers
from cmacrt.learning.layers import make_arm_layers
from cmacrt.memory import cmac
from cmacrt.memory.perfect import count_perfect_rows, fill_perfect_table
from cmacrt.storage import file_format

_MIN_SAMPLE_COUNT = 64
_REBUILT_PREFIXES = ("learner.model.memory.", "learner.replay.")


@dataclass(frozen=True)
class Compaction:
    source: PathLike
    out: PathLike
    kind: str
    rows_before: int
    rows: int
    bytes_before: int  # of the file
    bytes: int


def compact_file(path: PathLike, out: PathLike | None = None) -> Compaction:
    """Write a frozen copy of a saved CMAC or controller. `out` defaults to arm.compact.cmac for arm.cmac."""
    header = file_format.read_header(path)
    out = out or Path(path).with_suffix(f".compact{Path(path).suffix}")
    check_outputs([out], [path])
    if header.kind == cmac.KIND:
        old = cmac.CMAC.load(path)
        new = old.compact()
        new.save(out)
        rows = old.stats().rows, new.stats().rows
    elif header.kind == saving.KIND:
        rows = _compact_controller(path, out)
    else:
        raise InputError(f"{path} is of the kind {header.kind!r}, but only a CMAC or a controller can be compacted")
    return Compaction(path, out, header.kind, *rows, header.nbytes, Path(out).stat().st_size)


def _compact_controller(path: PathLike, out: PathLike) -> tuple[int, int]:
    """Returns the rows before and after."""
    old, config, origin = saving.load_state(path)
    memory = old.learner.model.memory
    changes = {
        "memory.rows": count_perfect_rows(memory),
        "memory.addressing": "perfect",
        "memory.samples": _MIN_SAMPLE_COUNT,
    }
    # The default layers follow the addressing.
    if make_arm_layers(load_config(origin.basis, changes)) != make_arm_layers(origin.basis):
        changes["memory.layers"] = list_explicit_layers(origin.basis)
    basis = load_config(origin.basis, changes)
    config = config.model_copy(update={"memory": basis.memory})
    new = plan_state(config, basis, origin.model).build()
    for source, target in zip(list_fields(old), list_fields(new), strict=True):
        if not source.fixed and not source.name.startswith(_REBUILT_PREFIXES) and source.shape == target.shape:
            target.view(new.arena)[...] = source.view(old.arena)
    fill_perfect_table(memory, new.learner.model.memory)
    new.frame.learning = 0
    saving.save_state(out, new, config, replace(origin, basis=basis))
    return memory.table.rows, new.learner.model.memory.table.rows
