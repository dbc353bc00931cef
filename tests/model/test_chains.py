"""The arm is found in a whole robot."""

import pytest

from cmacrt.errors import InputError
from cmacrt.model.chains import select_chain
from tests.model.urdf_text import LIMIT, make_chain, make_robot


def name_joints(prefix, count):
    return [f"{prefix}{number}" for number in range(1, count + 1)]


def make_fingers(parent, *counts):
    return "".join(make_chain(f"{parent}_{i}_", parent, count, length=0.03) for i, count in enumerate(counts))


ARM = make_chain("a", "base", 6)
MIMIC = f'{LIMIT}<mimic joint="a2"/>'
TORSO = make_chain("lift", "base", 1, kind="prismatic") + make_chain("p", "lift1_link", 2, length=0.05)
TWO_ARMS = make_robot(
    make_chain("t", "base", 2, length=0.1),
    *(make_chain(side, "t2_link", 6) + make_fingers(f"{side}6_link", 1, 1) for side in ("left", "right")),
    make_chain("head", "t2_link", 2, length=0.05),
)


@pytest.mark.parametrize(
    "parts",
    [
        [ARM, make_fingers("a6_link", 1, 1)],
        [ARM, make_fingers("a6_link", 4, 3, 3)],
        [ARM, make_chain("gripper", "a6_link", 1)],
        [ARM, make_chain("camera", "a1_link", 2, length=0.05)],
        [ARM, make_chain("camera", "a3_link", 2, length=0.05)],
        [ARM, make_chain("rod", "a1_link", 2, extra=MIMIC)],
        [ARM, *(make_chain(f"w{i}_", "base", 2, kind="continuous") for i in range(4))],
        [ARM, *(make_chain(f"leg{i}_", "base", 6) for i in range(2))],
        [TORSO, make_chain("a", "lift1_link", 6), make_fingers("a6_link", 2, 2)],
    ],
    ids=["jaws", "hand", "gripper", "shoulder camera", "elbow camera", "linkage", "wheels", "legs", "lift"],
)
def test_only_the_arm_is_driven(load_robot, parts):
    robot = load_robot(make_robot(*parts))
    assert robot.joints == select_chain(robot.read_urdf(), None) == name_joints("a", 6)


def test_two_arms_are_listed_and_one_can_be_picked(load_robot):
    robot = load_robot(TWO_ARMS)
    assert robot.joints == name_joints("t", 2) + name_joints("left", 6) + name_joints("right", 6)
    urdf = robot.read_urdf()
    with pytest.raises(InputError, match=r"(?s)2 arms.*--chain.*1: left1, left2.*2: right1.*4: head1"):
        select_chain(urdf, None)
    with pytest.raises(InputError, match="0 chains that match 'middle'"):
        select_chain(urdf, "middle")
    assert select_chain(urdf, "2") == select_chain(urdf, "RIGHT") == name_joints("right", 6)
    assert select_chain(urdf, "head") == name_joints("head", 2)
    assert load_robot(TWO_ARMS, tool_frame="right6_link").joints == name_joints("right", 6)
