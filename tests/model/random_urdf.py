"""Random kinematic trees as URDF text."""

import numpy as np


def format_numbers(values):
    return " ".join(map(repr, np.asarray(values, float).tolist()))


def make_random_urdf(seed, joint_count, mimic_probability=0.0):
    """Return a tree with fixed, revolute, continuous and prismatic joints. Joint j0 is revolute and mimics none."""
    rng = np.random.default_rng(seed)

    def make_origin():
        return f'<origin xyz="{format_numbers(rng.normal(0, 0.2, 3))}" rpy="{format_numbers(rng.uniform(-3, 3, 3))}"/>'

    lines, leaders = ['<robot name="random">', '<link name="base"/>'], []
    for index in range(joint_count):
        points = rng.normal(0, 0.1, (5, 3))
        inertia = (points**2).sum() * np.eye(3) - points.T @ points
        entries = " ".join(f'i{"xyz"[i]}{"xyz"[j]}="{inertia[i, j]}"' for i in range(3) for j in range(i, 3))
        inertial = f'<inertial>{make_origin()}<mass value="{rng.uniform(0.2, 3)}"/><inertia {entries}/></inertial>'
        lines.append(f'<link name="l{index}">{inertial}</link>')
        kind = rng.choice(["revolute", "revolute", "continuous", "prismatic", "fixed"]) if index else "revolute"
        parent = index - 1 if rng.random() < 0.7 else rng.integers(-1, index)
        mimic = ""
        if kind != "fixed":
            if leaders and rng.random() < mimic_probability:
                mimic = f'<mimic joint="{rng.choice(leaders)}" multiplier="{rng.normal()}" offset="{rng.normal()}"/>'
            leaders.append(f"j{index}")
        axis, lower = rng.normal(size=3), rng.uniform(-1, 0.5)
        lines.append(
            f'<joint name="j{index}" type="{kind}"><parent link="{f"l{parent}" if parent >= 0 else "base"}"/>'
            f'<child link="l{index}"/>{make_origin()}<axis xyz="{format_numbers(axis / np.linalg.norm(axis))}"/>'
            f'<limit lower="{lower}" upper="{lower + 1}" effort="100" velocity="2"/>{mimic}</joint>'
        )
    return "\n".join([*lines, "</robot>"])
