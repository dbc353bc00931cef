"""Upgrading the contents of a file from one format version to the next.

Fields are selected by patterns: `*` matches any text, `!` in front excludes, and the last match decides.

>>> contents = Contents({"filter.gain": 1, "io.input": 2, "io.enabled": 3}, config={}, notes={})
>>> Migration(dropped=("io.*", "!io.enabled"), renamed={"filter.*": "observer.*"}).apply(contents)
>>> contents.arrays
{'observer.gain': 1, 'io.enabled': 3}
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from numpy.typing import NDArray


@dataclass
class Contents:
    """What a file holds. `arrays` has a block's stored fields by dotted name, with scalars as 0-d arrays."""

    arrays: dict[str, NDArray[Any]]
    config: dict[str, Any]
    notes: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Migration:
    """The changes from one version to the next, applied in this order.

    Attributes:
        dropped: patterns of old fields to discard.
        renamed: old name -> new name, or `old_prefix*` -> `new_prefix*`. The first match applies.
        convert: edits the contents in place. A LookupError, TypeError or ValueError from it means a corrupted file.
        planned: patterns of new fields that keep the value of their block's plan if the file lacks them.
    """

    dropped: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    convert: Callable[[Contents], None] | None = None
    planned: Sequence[str] = ()

    def apply(self, contents: Contents) -> None:
        kept = {name: array for name, array in contents.arrays.items() if not _matches_patterns(name, self.dropped)}
        contents.arrays = {_apply_renames(name, self.renamed.items()): array for name, array in kept.items()}
        if len(contents.arrays) < len(kept):
            raise ValueError("two fields have the same name after renaming")
        if self.convert:
            self.convert(contents)


def is_planned(name: str, migrations: Sequence[Migration]) -> bool:
    """Whether one of `migrations`, oldest first, lets the field that is now called `name` be absent."""
    for migration in reversed(migrations):
        if _matches_patterns(name, migration.planned):
            return True
        name = _apply_renames(name, ((new, old) for old, new in migration.renamed.items()))
    return False


def _matches_patterns(name: str, patterns: Sequence[str]) -> bool:
    matching = (pattern for pattern in reversed(patterns) if fnmatchcase(name, pattern.removeprefix("!")))
    return not next(matching, "!").startswith("!")


def _apply_renames(name: str, renames: Iterable[tuple[str, str]]) -> str:
    for old, new in renames:
        if name == old or (old.endswith("*") and name.startswith(old[:-1])):
            return new.removesuffix("*") + name[len(old.removesuffix("*")) :]
    return name
