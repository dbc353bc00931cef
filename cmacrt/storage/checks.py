"""The valid range of each stored field: one table, which both Python and the exported C library check on loading."""

import sys
from typing import NamedTuple

from cmacrt.compiler.arena import ANY_VALUE, Block, Field, list_fields


class RangeCheck(NamedTuple):
    """Every element of `field` must satisfy low <= value <= high, which NaN and infinity never do."""

    field: Field
    low: float
    high: float

    def describe_violation(self, block: Block) -> str | None:
        values = self.field.view(block.arena)
        for value in float(values.min()), float(values.max()):
            if not self.low <= value <= self.high:
                expected = f"within {self.low:g} to {self.high:g}" if self.field.limits else "finite"
                return f"{self.field.name} is not {expected}: it holds {value:g}"
        return None


def list_range_checks(block: Block) -> list[RangeCheck]:
    """For each stored field that has `Block.limits`, and for every other stored float, which must be finite."""
    checks = []
    for field in list_fields(block):
        is_checked = field.limits != ANY_VALUE if field.limits else field.dtype.kind == "f"
        if is_checked and not field.fixed and field.stop > field.start:
            low, high = map(float, field.limits or ANY_VALUE)
            checks.append(RangeCheck(field, max(low, -sys.float_info.max), min(high, sys.float_info.max)))
    return checks
