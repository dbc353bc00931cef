"""URDF files are read as urdfdom reads them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt.config.robot import RobotConfig
from cmacrt.errors import InputError
from cmacrt.model.batch import BatchDynamics
from cmacrt.model.dynamics import plan_dynamics
from cmacrt.model.robot_model import RobotModel
from tests.model.reference import PinocchioReference
from tests.model.urdf_text import LIMIT, make_chain, make_joint, make_link, make_pendulum, make_robot

PENDULUM = make_pendulum()
QUATERNION = {"origin": 'quat_xyzw="2 0 0 2"', "axis": "0 0 1"}


def compute_holding_torque(robot):
    return BatchDynamics(robot.load_model()).compute_gravity_torque(np.zeros(len(robot.joints)))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_pendulum(attributes='version="1.1"', **QUATERNION), 9.81),
        (make_pendulum(**QUATERNION), 0),
        (make_pendulum(attributes='xmlns="http://www.ros.org"'), -9.81),
        (make_pendulum("<gazebo><sensor:camera name='a'/></gazebo>"), -9.81),
        (make_pendulum('<xacro:include filename="$(find absent)/a.gazebo"/>'), -9.81),
        (make_pendulum('<!-- a -- b <link name="c"/> --->'), -9.81),
        (make_pendulum('<gazebo a="x & y < z">1 & 2<![CDATA[<joint>]]></gazebo>'), -9.81),
        (f"\n <?xml version='1.0' encoding='utf-16'?>\n<!DOCTYPE robot>{PENDULUM}<gazebo/>", -9.81),
        (PENDULUM.replace("\n", "\r\n").encode("utf-8-sig"), -9.81),
        (make_pendulum("<!-- 中文 -->").encode("gbk"), -9.81),
        (PENDULUM.replace("</inertial>", '</inertial><inertial><mass value="9"/></inertial>'), -9.81),
        (PENDULUM.replace('<child link="arm"/>', '<child link = "&#97;r&#x6d;"/>'), -9.81),
        (PENDULUM.replace('"arm"', f'"{"a" * 10_000}"'), -9.81),
        (make_pendulum(axis="0 +2.e0 0"), -9.81),
    ],
    ids=range(14),
)
def test_gravity_torque_equals_that_from_urdfdom(load_robot, content, expected):
    robot = load_robot(content)
    assert compute_holding_torque(robot) == pytest.approx([expected], abs=1e-5)
    reference = PinocchioReference(robot.urdf, robot.joints)
    assert reference.compute_inverse_dynamics(*np.zeros((3, 1))) == pytest.approx([expected], abs=1e-5)


def test_ignored_quaternion_is_noted(load_robot):
    assert 'version="1.1"' in load_robot(make_pendulum(**QUATERNION)).read_urdf().notes[0]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('soft_lower_limit="-1" soft_upper_limit="1.5"', (-1, 1.5)),
        ('soft_lower_limit="-9" soft_upper_limit="1"', (-3, 1)),
        ("", (-3, 3)),
    ],
)
def test_soft_limits_narrow_the_range(load_robot, attributes, expected):
    robot = load_robot(make_pendulum(extra=f'{LIMIT}<safety_controller k_velocity="10" {attributes}/>'))
    assert (*robot.min_position, *robot.max_position) == expected


@pytest.mark.parametrize(("version", "expected"), [("1.2", ([7], [90])), ("1.1", (None, None))])
def test_acceleration_and_jerk_limits_need_version_1_2(load_robot, version, expected):
    limit = LIMIT.replace("/>", ' acceleration="8" deceleration="7" jerk="90"/>')
    robot = load_robot(make_pendulum(attributes=f'version="{version}"', extra=limit))
    assert (robot.max_acceleration, robot.max_jerk) == expected


def test_links_that_the_arm_does_not_move_cause_no_error(load_robot):
    parts = [
        make_link("aerial", mass=-1, inertia="nan"),
        make_joint("aerial_mount", "base", "aerial", "fixed", origin='xyz="1,5 0 0"'),
        make_chain("wheel", "aerial", 2, axis="0 0 0", extra='<limit lower="1" upper="2" effort="x"/>'),
        make_chain("cable", "base", 3000, kind="fixed"),
        make_chain("cart", "base", 1, kind="planar"),
        make_chain("flap", "base", 1, extra='<mimic joint="flap1"/>'),
    ]
    assert load_robot(make_pendulum(*parts)).load_model() == load_robot(PENDULUM).load_model()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</robot>", "", "line 1: <robot> is never closed"),
        ("</inertial>", "</inertia>", "line 3: </inertia> does not match"),
        ('mass value="2"', "mass value=2", "line 3: malformed tag"),
        ("</robot>", "<a>" * 600, "nested more than 500 deep"),
        ("robot", "sdf", "root element is <sdf>"),
        ('effort="50"', 'effort="0"', "robot.max_effort is missing.*shoulder"),
        ('effort="50"', 'effort="${strong}"', "not a number"),
        ('value="2"', 'value="2,5"', "link 'arm' has value='2,5'"),
        ('value="2"', 'value="-2"', "negative mass"),
        ('"0 1 0"', '"0 0 0"', "zero length"),
        ('"revolute"', '"hinge"', "type 'hinge'"),
        ('name="test"', 'version="2.0"', "version is '2.0'"),
        ('<parent link="base"', '<parent link="other"', "'other', which is not in the file"),
        ('<parent link="base"', '<parent link="arm"', "loop"),
        ("</robot>", '<link name="arm"/></robot>', "2 links have the name 'arm'"),
    ],
    ids=range(15),
)
def test_defect_in_the_arm_is_refused_with_its_cause(load_robot, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_robot(PENDULUM.replace(old, new)).load_model()


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([("arm", "adapter"), ("adapter", "nozzle")], "nozzle"),
        ([("arm", "camera"), ("camera", "lens"), ("lens", "optical"), ("arm", "flange"), ("flange", "tool0")], "tool0"),
        ([("arm", "camera"), ("arm", "lamp")], "arm"),
    ],
)
def test_default_tool_frame_is_the_end_of_the_chain(load_robot, frames, expected):
    parts = [f'<link name="{child}"/>' + make_joint(child, parent, child, "fixed") for parent, child in frames]
    assert load_robot(make_pendulum(*parts)).load_model().tool_frame == expected


@pytest.mark.parametrize(("frame", "cause"), [("absent", "robot.tool_frame.*base, arm"), ("base", "not a link that")])
def test_tool_frame_must_move_with_the_arm(load_robot, frame, cause):
    with pytest.raises(InputError, match=cause):
        load_robot(PENDULUM, tool_frame=frame).load_model()


def test_wall_mount_changes_the_gravity_torque(load_robot):
    assert compute_holding_torque(load_robot(PENDULUM, gravity=[0, 0, 3])) == pytest.approx([3])
    assert compute_holding_torque(load_robot(PENDULUM, gravity=[9.81, 0, 0])) == pytest.approx([0])


def test_model_without_inertials_says_so(load_robot):
    assert not load_robot(make_robot('<link name="a"/>', make_joint("j", "base", "a"))).load_model().has_inertials


def test_unstated_gravity_compensation_stays_unstated_in_a_dump(load_robot):
    for keys in {}, {"gravity_compensated": False}:
        restored = RobotConfig.model_validate(load_robot(PENDULUM, **keys).model_dump())
        assert ("gravity_compensated" in restored.model_fields_set) == bool(keys)


def test_model_survives_json_exactly():
    model = RobotConfig(urdf="fr3.urdf").load_model()
    restored = RobotModel.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert restored == model and np.array_equal(restored.placement_rotations, model.placement_rotations)


TWO_LINK = RobotConfig(urdf="two_link.urdf").load_model().to_dict()
SCALARS = st.none() | st.integers(-3, 3) | st.integers() | st.floats() | st.text(max_size=2) | st.booleans()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(list(TWO_LINK)),
    SCALARS | st.lists(SCALARS, max_size=3) | st.lists(st.integers(-2, 2), min_size=2, max_size=2),
)
def test_any_stored_field_is_refused_or_gives_indices_in_bounds(key, value):
    try:
        model = RobotModel.from_dict(TWO_LINK | {key: value})
    except InputError:
        return
    dynamics = plan_dynamics(model, 2).build()
    assert (dynamics.parents[1:] <= np.arange(3)).all() and (dynamics.driver_indices < 2).all()
