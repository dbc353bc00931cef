"""Small URDFs, built as text."""

LIMIT = '<limit lower="-3" upper="3" effort="50" velocity="2"/>'


def make_link(name, mass=2, center="0.5 0 0", inertia=0.05):
    moments = f'ixx="{inertia}" iyy="{inertia}" izz="{inertia}" ixy="0" ixz="0" iyz="0"'
    inertial = f'<inertial><origin xyz="{center}"/><mass value="{mass}"/><inertia {moments}/></inertial>'
    return f'<link name="{name}">{inertial}</link>\n'


def make_joint(name, parent, child, kind="revolute", origin='xyz="0.3 0 0"', axis="0 1 0", extra=LIMIT):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin {origin}/><axis xyz="{axis}"/>{extra}</joint>\n'
    )


def make_chain(prefix, parent, count, length=0.3, mass=1, **joint):
    """Return joints `prefix`1... with child links `prefix`1_link..., in series from `parent`."""
    text = ""
    for number in range(1, count + 1):
        link = f"{prefix}{number}_link"
        text += make_link(link, mass, f"{length / 2} 0 0", mass * length**2 / 10)
        text += make_joint(f"{prefix}{number}", parent, link, origin=f'xyz="{length} 0 0"', **joint)
        parent = link
    return text


def make_robot(*parts, attributes=""):
    return f'<robot name="test" {attributes}>\n<link name="base"/>\n{"".join(parts)}</robot>\n'


def make_pendulum(*parts, attributes="", **joint):
    """With the default joint, it takes -9.81 N m to hold at q = 0."""
    return make_robot(make_link("arm"), make_joint("shoulder", "base", "arm", **joint), *parts, attributes=attributes)
