"""Find the arms of a robot that may also have wheels, legs, a head and hands."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from cmacrt.errors import InputError
from cmacrt.model.urdf import MOVING_TYPES, Joint, Urdf

Chain = list[str]  # drivable joints in series, from the base outwards

_GRIPPER_NAME = re.compile("finger|gripper|knuckle|jaw|thumb|claw", re.IGNORECASE)
_TRUNK_NAME = re.compile("torso|trunk|spine|chest|waist", re.IGNORECASE)
_OTHER_LIMB_NAME = re.compile(
    "wheel|caster|suspension|steer|propeller|(?-i:(?<![a-z])|(?=[A-Z]))(head|neck|leg|hip|thigh|knee|calf|ankle)",
    re.IGNORECASE,
)
_MAX_FINGER_LENGTH = 0.5  # relative to the chain that carries the hand
_MAX_BRANCH_DEPTH = 200


@dataclass
class _Segment:
    """Moving joints in series, and the segments that branch from the last of them."""

    joints: list[Joint]
    length: float = 0.0  # m, summed between successive joints, from the first one
    offset: float = 0.0  # m, from the parent segment's last joint to the first one
    branches: list[_Segment] = field(default_factory=list)

    def count_depth(self) -> int:
        return len(self.joints) + max((branch.count_depth() for branch in self.branches), default=0)

    def compute_reach(self) -> float:
        return self.length + max((branch.offset + branch.compute_reach() for branch in self.branches), default=0)

    def is_drivable(self) -> bool:
        return any(not joint.mimics for joint in self.joints) or any(branch.is_drivable() for branch in self.branches)

    def is_trunk(self, branches: list[_Segment]) -> bool:
        """Whether it carries limbs, or else is the start of an arm that has a side branch."""
        if all(joint.type == "prismatic" or _TRUNK_NAME.search(joint.name) for joint in self.joints):
            return True
        second, first = sorted(branches, key=_Segment.count_depth)[-2:]
        if second.count_depth() == first.count_depth():
            return True
        return second.count_depth() > first.count_depth() / 2 and second.compute_reach() > first.compute_reach() / 2

    def carries_hand(self) -> bool:
        """Whether the branches are fingers: several short ones, of which none stands out."""
        depths = sorted(branch.count_depth() for branch in self.branches)
        if len(depths) < 2 or (len(depths) == 2 and depths[0] != depths[1]):
            return False
        arm_length = self.length + min(branch.offset for branch in self.branches)
        return max(branch.compute_reach() for branch in self.branches) < _MAX_FINGER_LENGTH * arm_length


def _build_segments(urdf: Urdf, excluded: set[str]) -> list[_Segment]:
    """Return the segments that start at the base, without the `excluded` joints and all that they carry."""
    children: dict[str | None, list[tuple[Joint, float]]] = {None: []}
    carriers: dict[str, tuple[str | None, float]] = {urdf.base: (None, 0.0)}  # nearest moving joint, and its distance
    for joint in urdf.joints.values():
        if joint.parent in carriers and joint.name not in excluded:
            carrier, distance = carriers[joint.parent]
            with suppress(InputError):  # Reported when the model is built, if this joint is part of it.
                distance += float(np.linalg.norm(urdf.read_numbers(joint.element, "origin", "xyz", (0, 0, 0))))
            if joint.type in MOVING_TYPES:
                children[carrier].append((joint, distance))
                carrier, distance, children[joint.name] = joint.name, 0.0, []
            carriers[joint.child] = carrier, distance

    def build_segment(joint: Joint, offset: float, depth: int) -> _Segment:
        if depth > _MAX_BRANCH_DEPTH:
            raise InputError(f"{urdf.path}: its joints branch more than {_MAX_BRANCH_DEPTH} times in series")
        segment = _Segment([joint], offset=offset)
        while len(successors := children[segment.joints[-1].name]) == 1:
            segment.joints.append(successors[0][0])
            segment.length += successors[0][1]
        segment.branches = [build_segment(*successor, depth + 1) for successor in successors]
        return segment

    return [build_segment(*child, 0) for child in children[None]]


def _split_chains(segment: _Segment, prefix: Chain) -> Iterator[tuple[Chain, bool]]:
    """Yield each chain, and whether it is a trunk that carries other chains."""
    chain = [*prefix, *(joint.name for joint in segment.joints if not joint.mimics)]
    branches = [] if segment.carries_hand() else [branch for branch in segment.branches if branch.is_drivable()]
    depths = [branch.count_depth() for branch in branches]
    is_trunk = len(branches) > 1 and segment.is_trunk(branches)
    continuation = None if is_trunk or not branches else branches[depths.index(max(depths))]
    if continuation is None and chain:
        yield chain, is_trunk
    for branch in branches:
        yield from _split_chains(branch, chain if branch is continuation else [])


def _find_gripper_joints(urdf: Urdf) -> set[str]:
    named = [joint for joint in urdf.joints.values() if joint.type in MOVING_TYPES and _GRIPPER_NAME.search(joint.name)]
    return {joint.name for joint in named} | {joint.mimics for joint in named if joint.mimics}


def _classify_chains(urdf: Urdf) -> list[tuple[Chain, bool]]:
    for excluded in _find_gripper_joints(urdf), set():  # The robot may be a hand.
        if chains := [item for segment in _build_segments(urdf, excluded) for item in _split_chains(segment, [])]:
            return chains
    return []


def list_chains(urdf: Urdf) -> list[Chain]:
    """Return every serial chain of drivable joints. Grippers and hands are left out."""
    return [chain for chain, _ in _classify_chains(urdf)]


def list_arms(urdf: Urdf) -> list[Chain]:
    """Return the chains that are no trunk, leg, wheel or head, and over half as long as the longest such chain."""
    limbs = [chain for chain, is_trunk in _classify_chains(urdf) if not is_trunk]
    limbs = [chain for chain in limbs if not any(map(_OTHER_LIMB_NAME.search, chain))] or limbs
    max_length = max(map(len, limbs), default=0)
    return [chain for chain in limbs if len(chain) > max_length / 2]


def _list_ancestor_joints(urdf: Urdf, links: set[str]) -> set[str]:
    ancestors, links = set(), set(links)
    for joint in reversed(urdf.joints.values()):
        if joint.child in links:
            ancestors.add(joint.name)
            links.add(joint.parent)
    return ancestors


def list_default_joints(urdf: Urdf, tool_frame: str | None = None) -> list[str]:
    """Return the joints of the arm that carries `tool_frame`, or else of the only arm.

    With several arms and no `tool_frame`, return all of them and the joints that carry them.
    """
    arms = list_arms(urdf)
    if tool_frame is not None:
        ancestors = _list_ancestor_joints(urdf, {tool_frame})
        arms = [chain for chain in list_chains(urdf) if ancestors.intersection(chain)][-1:] or arms
    if len(arms) == 1:
        return arms[0]
    ancestors = _list_ancestor_joints(urdf, {urdf.joints[chain[-1]].child for chain in arms})
    return [name for name in urdf.list_drivable_joints() if name in ancestors]


def select_chain(urdf: Urdf, selector: str | None) -> Chain:
    """Return the only arm, or the chain that `selector` picks: its number from 1, or part of a joint's name.

    Raises InputError, with the list of chains, unless exactly one matches.
    """
    arms = list_arms(urdf)
    chains = [*arms, *(chain for chain in list_chains(urdf) if chain not in arms)]
    if not chains:
        raise InputError(f"{urdf.path} has no revolute, continuous or prismatic joint to drive")
    numbered = {str(number): chain for number, chain in enumerate(chains, 1)}
    if selector in numbered:
        return numbered[str(selector)]
    for candidates in arms, chains:
        matches = [chain for chain in candidates if any((selector or "").lower() in name.lower() for name in chain)]
        if len(matches) == 1:
            return matches[0]
    problem = f"has {len(arms)} arms" if selector is None else f"has {len(matches)} chains that match {selector!r}"
    lines = [f"  {number}: {', '.join(chain)}" for number, chain in numbered.items()]
    advice = "Pick one with --chain and its number or part of a joint's name, or give --set 'robot.joints=[...]'"
    raise InputError("\n".join([f"{urdf.path} {problem}. {advice}:", *lines]))
