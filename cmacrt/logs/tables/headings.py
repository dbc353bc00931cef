"""Finding a table's columns by their headings: patterns, arrays, ranges and units."""

import re
from collections import Counter
from collections.abc import Sequence

from cmacrt.errors import InputError
from cmacrt.logs.options import COLUMNS_HELP, RANGE_PATTERN, apply_range

UNIT_PATTERN = (
    r"(?:[muµn]?s|sec|seconds|m?m|m?rad|radians|deg|degrees?|°|rpm|m?n[ .·*-]?m|n|m?a)(?:/s(?:ec)?(?:\^?2|²|/s)?)?"
)
_HEADING_WITH_UNIT = re.compile(rf"(.+?)\s*[(\[]({UNIT_PATTERN})[)\]]", re.IGNORECASE)
_RANGE_SELECTOR = re.compile(rf"(?:(?P<array>.+)\[)?(?P<range>{RANGE_PATTERN})(?(array)\])")
_ELEMENT_SUFFIX = re.compile(r"\[[^\[\]]*\]$")
_ARRAY_PATTERNS = ("{}[*]", "{}/data[*]", "{}/data.*")  # an array, and PlotJuggler's two forms of a MultiArray topic
_MAX_LISTED_HEADINGS = 30


class Headings:
    """`names` are the headings without their units, and `units` those units by column, in lower case."""

    def __init__(self, headings: Sequence[str], *, parse_units: bool) -> None:
        matches = [parse_units and _HEADING_WITH_UNIT.fullmatch(heading) for heading in headings]
        self.names = [match[1] if match else heading for heading, match in zip(headings, matches, strict=True)]
        self.units = {column: match[2].lower() for column, match in enumerate(matches) if match}

    def match_pattern(self, pattern: str, *, require_unique: bool = True) -> dict[str, int]:
        """The columns whose heading matches, by the text that `*` stands for.

        Case is ignored, `_` matches a space, `.` and `/` match each other, and a leading `/` is optional.
        """
        wildcards = {"*": "(.+)", "_": "[_ ]", ".": "[./]", "/": "[./]"}
        regex = re.compile(
            "/?" + "".join(wildcards.get(char, re.escape(char)) for char in pattern.removeprefix("/")), re.IGNORECASE
        )
        columns: dict[str, int] = {}
        for column, name in enumerate(self.names):
            if match := regex.fullmatch(name):
                key = "_".join(match.groups())
                if "_" not in name and "/" not in name:
                    key = key.replace(" ", "_")
                if columns.setdefault(key, column) != column and require_unique:
                    raise InputError(f"it has two columns named {name}. --columns selects one by its index")
        return columns

    def has_pattern(self, pattern: str) -> bool:
        return bool(self.match_pattern(pattern, require_unique=False))

    def find_first(self, *names: str) -> int | None:
        """The column of the first of `names` that is a heading."""
        return next((column for name in names for column in self.match_pattern(name).values()), None)

    def _match_array(self, name: str) -> dict[str, int]:
        return next(filter(None, (self.match_pattern(pattern.format(name)) for pattern in _ARRAY_PATTERNS)), {})

    def select_columns(self, signal: str, selector: str) -> dict[str, int]:
        """The columns that `--columns signal=selector` means, by joint name or by index. Empty if there are none."""
        columns = ({} if "*" in selector else self._match_array(selector)) or self.match_pattern(selector)
        if columns or not (match := _RANGE_SELECTOR.fullmatch(selector)):
            return {key or "0": column for key, column in columns.items()}
        elements = self._match_array(match["array"]) if match["array"] else {str(i): i for i in range(len(self.names))}
        selected = apply_range(list(elements.items()), match["range"]) if elements else []
        if selected is None:
            raise InputError(f"{signal}={selector} goes past its {len(elements)} columns. {COLUMNS_HELP}")
        return {str(index) if key.isdigit() else key: column for index, (key, column) in enumerate(selected)}

    def describe_columns(self) -> str:
        if not any(self.names):
            return f"it has {len(self.names)} columns and no header"
        counts = Counter(_ELEMENT_SUFFIX.sub("[]", name) for name in self.names if name)
        listed = [name.replace("[]", f"[0:{count}]")[:80] for name, count in counts.items()]
        ellipsis = ", ..." * (len(listed) > _MAX_LISTED_HEADINGS)
        return f"its columns are {', '.join(listed[:_MAX_LISTED_HEADINGS])}{ellipsis}"
