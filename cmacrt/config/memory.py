"""The `memory` section: size, fineness, addressing and layers."""

from typing import Literal

from pydantic import Field

from cmacrt.config.fields import ConstraintError, Integer, NonNegative, Positive, Real, Section, Seed
from cmacrt.config.robot import RobotConfig
from cmacrt.config.shipped import find_urdf
from cmacrt.errors import InputError
from cmacrt.model.robot_model import RobotModel

SIGNALS = ("q", "qd", "qdd", "sign")
DEFAULT_TERMS = 448


def list_input_names(joints: list[str]) -> list[str]:
    """The memory's inputs, in order."""
    return [f"{signal}_{joint}" for signal in SIGNALS for joint in joints]


def find_model(robot: RobotConfig) -> RobotModel | None:
    """Return the URDF's model, or None if there is none. A config that states all its limits may outlive its URDF."""
    try:
        return robot.load_model()
    except InputError:
        if find_urdf(str(robot.urdf)).exists():
            raise
        return None


class LayerConfig(Section):
    """Tilings of the same inputs. An input is `q_`, `qd_`, `qdd_` or `sign_` (of the velocity), then a joint's name."""

    inputs: dict[str, Positive] = Field(default_factory=dict)
    """Each input, with the width of a tile along it in that input's units, as in `{q_elbow: 0.2, qd_elbow: 0.5}`."""
    tilings: Integer = Field(default=8, ge=1, le=1024)
    """How many tilings, offset from each other. Each activates one row."""
    multiplier: str | None = None
    """An input that multiplies the weights."""
    outputs: list[str] | None = None
    """The joints whose torque it learns. Null: all."""
    share: NonNegative = 1.0
    """Its part of each learning step, relative to the other layers of a joint."""
    field: Literal["box", "linear"] = "box"
    """A box is level across its tile. Linear fields interpolate, best with 2^inputs tilings."""


class MemoryConfig(Section):
    """What the controller learns into. Its size is fixed at construction."""

    rows: Integer = Field(default=2**16, ge=1, le=2**26)
    """Rows in the table. A row holds a weight for each joint."""
    resolution: Real = Field(default=1.0, ge=1 / 64, le=64)
    """A factor on tile fineness: 2 halves every tile's width."""
    tilings: Real = Field(default=1.0, ge=1 / 64, le=16)
    """A factor on each layer's number of tilings."""
    addressing: Literal["direct", "universal", "coalesced", "perfect"] = "coalesced"
    """How a cell finds its row. `perfect` is what `cmacrt compact` makes of a learned memory."""
    seed: Seed = 0
    """Picks the hash function."""
    rigid_body: bool | None = None
    """Learn rigid-body parameters under the tiles. Default: true if the URDF has inertials and `terms` is not set."""
    terms: Integer = Field(default=DEFAULT_TERMS, ge=0, le=2048)
    """Fourier features in place of the rigid-body layer, at least five a joint. Time grows with its square."""
    samples: Integer = Field(default=4096, ge=64, le=2**20)
    """How many past samples are kept for experience replay. About 83 come in a second."""
    layers: list[LayerConfig] | None = Field(default=None, min_length=1, max_length=1024)
    """The full list of layers. Null: the default ones."""

    def derive_defaults(self, robot: RobotConfig) -> None:
        if self.rigid_body is None:
            model = None if "terms" in self.model_fields_set else find_model(robot)
            self.set_derived("rigid_body", model is not None and model.has_inertials)
        elif self.rigid_body and robot.urdf is None:
            raise ConstraintError("memory.rigid_body", True, "it needs robot.urdf")
        inputs = list_input_names(robot.joints)
        for index, layer in enumerate(self.layers or ()):
            key = f"memory.layers.{index}"
            for part, names in ("inputs", layer.inputs), ("multiplier", filter(None, [layer.multiplier])):
                if unknown := [name for name in names if name not in inputs]:
                    allowed = f"an input is q_, qd_, qdd_ or sign_, and then one of {', '.join(robot.joints)}"
                    raise ConstraintError(f"{key}.{part}", unknown[0], allowed)
            if unknown := [name for name in layer.outputs or () if name not in robot.joints]:
                raise ConstraintError(f"{key}.outputs", unknown[0], f"the joints are {', '.join(robot.joints)}")
