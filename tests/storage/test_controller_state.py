"""The range checks never refuse a state that the controller itself has reached."""

from contextlib import suppress

import numpy as np
import pytest

from cmacrt import Controller, Fault
from tests.control.synthetic import make_running_controller


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e308])
@pytest.mark.parametrize("name", ["q", "qd", "q_ref", "qd_ref", "qdd_ref", "feedforward", "applied", "dt"])
def test_a_state_saved_after_invalid_input_loads(name, value):
    controller, ticks = make_running_controller()
    for index, tick in enumerate(ticks[:16]):
        arguments = dict(zip(["q", "qd", "q_ref", "qd_ref", "qdd_ref"], tick, strict=True))
        if index < 12:
            arguments[name] = value if name == "dt" else np.full(3, value)
        elif index == 13:
            controller.reset()
        with suppress(Fault):
            controller.step(**arguments)
        if index in (0, 11, 15):
            assert Controller.load(controller.to_bytes()).stats().rows_used == controller.stats().rows_used
