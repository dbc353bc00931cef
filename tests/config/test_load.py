import json
import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt.config import load_config
from cmacrt.config.explain import list_keys
from cmacrt.config.shipped import find_shipped_config, find_urdf, list_shipped_configs
from cmacrt.config.write import format_config
from cmacrt.errors import InputError
from scripts import write_config_docs

MINIMAL_CONFIG = """\
robot:
  joints: [no, elbow]
  min_position: -2
  max_position: [2, 2.5]
  max_velocity: 3
  max_effort: [20, 10]
controller: {rate_hz: 1e3, kp: 40, kd: 1e-3}
"""


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "small.yaml").write_text(MINIMAL_CONFIG)
    return tmp_path / "small.yaml"


def test_minimal_config_gets_lists_and_derived_defaults(config_path):
    config = load_config(config_path)
    assert config.robot.joints == ["no", "elbow"]
    assert config.robot.joint_types == ["revolute"] * 2
    assert config.controller.kd == [0.001, 0.001]
    assert config.controller.budget_us == 100
    assert config.controller.max_error == [0.5, 0.5]
    assert config.controller.max_learned_effort == [16, 8]


def test_overrides_derive_defaults_again_and_null_disables_the_budget(config_path):
    config = load_config(load_config(config_path), ["controller.rate_hz=500", "robot.max_effort.1=5"])
    assert (config.controller.budget_us, config.controller.max_learned_effort) == (200, [16, 4])
    assert load_config(config, {"controller.budget_us": None}).controller.budget_us is None


def test_a_dict_may_hold_arrays_and_is_not_modified(config_path):
    data = load_config(config_path).model_dump()
    data["controller"]["kp"] = np.array([1, 2], np.float32)
    assert load_config(data, ["controller.kd=7"]).controller.kp == [1, 2]
    assert data["controller"]["kd"] == [0.001, 0.001]


@pytest.mark.parametrize(
    ("override", "fragments"),
    [
        ("memory.row=3", ["unknown key", "memory.row", "Did you mean memory.rows"]),
        ("robot.kp=3", ["Did you mean controller.kp"]),
        ("controller.kp=[1, 2, 3]", ["controller.kp", "[1.0, 2.0, 3.0]", "a list of 2"]),
        ("controller.kp=[1]", ["controller.kp", "a list of 2"]),
        ("controller.kd=-1", ["controller.kd is -1", "greater than or equal to 0"]),
        ("controller.kd=true", ["controller.kd", "True", "number"]),
        ("controller.kd=.nan", ["controller.kd", "nan"]),
        ("memory.rows=1e12", ["memory.rows", "less than or equal to"]),
        ("memory.addressing=cuckoo", ["'cuckoo'", "'coalesced'"]),
        ("robot.min_position=2.2", ["robot.max_position", "above min_position"]),
        ("robot.joints=[a, a]", ["'a' is repeated"]),
        (f"robot.joints={list(range(33))}", ["1 to 32"]),
        ("motion.waypoints=[[1]]", ["motion.waypoints.0", "2 numbers"]),
        ("motion={kind: wander, log: a.csv}", ["motion.kind", "must be log"]),
        ("memory.rows", ["KEY=VALUE"]),
        ("controller.kp.0=3", ["controller.kp is a single value"]),
    ],
)
def test_an_error_names_the_file_the_key_the_value_and_what_is_allowed(config_path, override, fragments):
    with pytest.raises(InputError) as raised:
        load_config(config_path, [override])
    assert [part for part in ["small.yaml", *fragments] if part not in str(raised.value)] == []


def make_alias_bomb(template):
    levels = (f"a{k + 1}: &a{k + 1} " + template.format(", ".join([f"*a{k}"] * 9)) for k in range(12))
    return "\n".join(["a0: &a0 {x: 1}", *levels])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_alias_bomb("[{}]"), "at most 100,000 values"),
        (make_alias_bomb("{{<<: [{}]}}"), "at most 100,000 values"),
        ("robot: &loop [*loop]", "nested 16 deep"),
        ("[" * 2000, "nested 16 deep"),
        ("#" * 600_000, "512 KiB"),
        (MINIMAL_CONFIG + "controller: {}", "'controller' is repeated, on lines 7 and 8"),
        ("robot:\n\tjoints: [a]", "line 2.*tabs"),
        ("robot: !!python/name:os.getcwd", "not valid YAML"),
        ("robot: !!int x", "not valid YAML"),
        ("", "needs the sections"),
    ],
    ids=range(10),
)
def test_text_that_cannot_be_a_config_is_refused(config_path, text, cause):
    config_path.write_text(text)
    with pytest.raises(InputError, match=cause):
        load_config(config_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(config_path, encoding):
    expected = load_config(config_path).model_dump()
    config_path.write_text(MINIMAL_CONFIG, encoding=encoding, newline="\r\n")
    assert load_config(config_path).model_dump() == expected


def test_urdf_path_is_relative_to_the_config_and_the_dump_loads_without_it(tmp_path):
    shutil.copy(find_urdf("two_link.urdf"), tmp_path / "mine.urdf")
    (tmp_path / "c.yaml").write_text(
        "robot: {urdf: mine.urdf, max_velocity: 1}\ncontroller: {rate_hz: 1, kp: 1, kd: 1}"
    )
    dump = json.loads(json.dumps(load_config(tmp_path / "c.yaml").model_dump(), allow_nan=False))
    (tmp_path / "mine.urdf").unlink()
    assert (dump["robot"]["max_effort"], dump["robot"]["max_velocity"]) == ([20, 10], [1, 1])
    assert load_config(dump).model_dump() == dump


def test_a_continuous_joint_spans_one_turn(config_path):
    robot = load_config(config_path, ["robot.joint_types=[continuous, prismatic]"]).robot
    assert (robot.min_position, robot.max_position) == ([-math.pi, -2], [math.pi, 2.5])


@pytest.mark.parametrize(
    ("urdf", "joints"), [("franka_panda/panda.urdf", 7), ("xarm/xarm6_with_gripper.urdf", 6), ("panda.urdf", 7)]
)
def test_gripper_joints_are_not_driven(urdf, joints):
    config = load_config({"robot": {"urdf": urdf}, "controller": {"rate_hz": 1000, "kp": 1, "kd": 1}})
    assert len(config.robot.joints) == joints


def test_only_a_bare_name_that_is_no_file_means_a_shipped_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(load_config("arm.yaml").robot.joints) == 7
    with pytest.raises(InputError, match="no such file"):
        load_config("./arm.yaml")
    (tmp_path / "arm.yaml").write_text(MINIMAL_CONFIG)
    assert find_shipped_config("arm.yaml") is None
    assert len(load_config("arm.yaml").robot.joints) == 2


@pytest.mark.parametrize("name", list_shipped_configs())
def test_a_written_config_reads_back_the_same(name, config_path):
    config = load_config(
        name, {"sim.tool_link": '1e3 # "é\n', "sim.pushes": [{"at_s": 1, "duration_s": 1, "torque": 2}]}
    )
    config_path.write_text(format_config(config, "A heading."), encoding="utf-8")
    assert load_config(config_path).model_dump() == config.model_dump()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from([key for key, _, _ in list_keys()]), VALUES)
def test_any_value_is_refused_or_gives_a_config_that_can_be_saved(key, value):
    try:
        dump = load_config("two_link.yaml", {key: value}).model_dump()
    except InputError:
        return
    assert load_config(json.loads(json.dumps(dump, allow_nan=False))).model_dump() == dump


def test_loading_needs_no_simulator():
    code = "import sys, cmacrt.config as c; c.load_config('arm.yaml'); print({'pybullet', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_config_page_is_current():
    assert write_config_docs.PAGE.read_text("utf-8") == write_config_docs.format_page(), (
        "run scripts/write_config_docs.py"
    )
