"""The whole config."""

from typing import Self

from pydantic import Field, model_validator

from cmacrt.config.controller import ControllerConfig
from cmacrt.config.fields import Section
from cmacrt.config.memory import MemoryConfig
from cmacrt.config.reference import ReferenceConfig
from cmacrt.config.robot import RobotConfig
from cmacrt.config.sim import MotionConfig, SimConfig


class Config(Section):
    """A validated config, with every per-joint key as a list. `model_dump()` gives a dict that needs no other file."""

    robot: RobotConfig
    controller: ControllerConfig
    reference: ReferenceConfig = Field(default_factory=ReferenceConfig)
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    sim: SimConfig = Field(default_factory=SimConfig)
    motion: MotionConfig = Field(default_factory=MotionConfig)

    @model_validator(mode="after")
    def _derive_defaults(self) -> Self:
        for section in (self.controller, self.memory, self.sim, self.motion):
            section.derive_defaults(self.robot)
        self.reference.derive_defaults(self.robot, self.controller)
        return self
