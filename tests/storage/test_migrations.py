"""Restoring a block from a file whose fields differ from it, and the range checks on what is restored."""

import numpy as np
import pytest

from cmacrt import InputError
from cmacrt.compiler.arena import ANY_VALUE, Block, Fixed, Vector
from cmacrt.storage import file_format
from cmacrt.storage.migrations import Migration


class Filter(Block):
    gain: float
    state: Vector[np.float32]


class OldState(Block):
    size: Fixed[int]
    last_input: float
    filter: Filter

    def limits(self):
        return {"last_input": ANY_VALUE}


class NewState(Block):
    count: int
    observer: Filter
    size: Fixed[int]


OLD_PLAN = OldState.plan(size=9, last_input=np.nan, filter=Filter.plan(gain=0.5, state=np.arange(3)))
NEW_PLAN = NewState.plan(size=3, count=7, observer=Filter.plan(state=3))
CHANGES = {"dropped": ["last_input"], "renamed": {"filter.*": "observer.*"}, "planned": ["count"]}


def load_version_1(*migrations):
    saved = file_format.load(file_format.to_bytes(OLD_PLAN.build(), "state", {"scale": 2}))
    for migration in migrations:
        saved = saved.migrate(migration)
    return saved


def test_a_migration_drops_renames_and_adds_fields_and_fixed_ones_follow_the_plan():
    state = load_version_1(Migration(**CHANGES)).restore(NEW_PLAN)
    assert (state.size, state.count, state.observer.gain, state.observer.state.tolist()) == (3, 7, 0.5, [0, 1, 2])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dropped": []}, "has the field 'last_input'"),
        ({"renamed": {}}, "has the field 'filter.gain'"),
        ({"planned": ["*", "!count"]}, "lacks the field count"),
        ({"dropped": ["*", "!*.gain"]}, "lacks the field observer.state"),
        ({"renamed": {"filter.gain": "count", "filter.state": "count"}}, "same name"),
        ({"renamed": {"filter.gain": "count", "filter.*": "observer.*"}}, "count is float64"),
        ({"convert": lambda contents: contents.notes["absent"]}, "cannot be upgraded.*absent"),
    ],
)
def test_a_field_that_no_migration_accounts_for_is_an_error(changes, cause):
    with pytest.raises(InputError, match=cause):
        load_version_1(Migration(**CHANGES | changes)).restore(NEW_PLAN)


def test_convert_sees_the_new_names_and_the_config():
    def convert(contents):
        contents.arrays["observer.gain"] = contents.arrays["observer.gain"] * contents.config.pop("scale")

    saved = load_version_1(Migration(**CHANGES, convert=convert))
    assert saved.restore(NEW_PLAN).observer.gain == 1 and saved.config == {}


def test_a_field_that_one_version_added_may_be_renamed_by_the_next():
    first = Migration(**CHANGES | {"planned": ["total"]})
    assert load_version_1(first, Migration(renamed={"total": "count"})).restore(NEW_PLAN).count == 7


def test_only_the_migrations_from_the_version_of_the_file_apply():
    data, migration = file_format.to_bytes(OLD_PLAN.build(), "state", {}), Migration(dropped=["*"])
    assert file_format.load(data, migrations={file_format.VERSION - 1: migration}).arrays
    assert not file_format.load(data, migrations={file_format.VERSION: migration}).arrays


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["gain", "state"])
def test_a_stored_float_must_be_finite_unless_its_limits_allow_any_value(name, value):
    state = OLD_PLAN.build()
    assert np.isnan(file_format.load(file_format.to_bytes(state, "state", {})).restore(OLD_PLAN).last_input)
    setattr(state.filter, name, value)
    with pytest.raises(InputError, match=f"filter.{name} is not finite"):
        file_format.load(file_format.to_bytes(state, "state", {})).restore(OLD_PLAN)
