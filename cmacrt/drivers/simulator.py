"""`--robot sim`: the config's simulated arm."""

from cmacrt.config import Config
from cmacrt.sim.arm import Arm


class SimulatedRobot(Arm):
    """It starts at rest at `motion.home`."""

    lockstep = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
