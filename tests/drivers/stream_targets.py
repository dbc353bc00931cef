"""A client of franka_server.py: targets at 100 Hz of the robot's clock. Usage: stream_targets.py ADDRESS."""

import json
import sys
import time

import numpy as np

import cmacrt
from cmacrt.config import load_config

START_S, MOVE_S, END_S = 0.3, 1.5, 2.3

if __name__ == "__main__":
    config = load_config("fr3.yaml", {"controller.budget_us": None})
    options = {"address": sys.argv[-1], "allow_stock_kernel": True, "timeout_s": None}
    with cmacrt.ControlProcess(config, "franka_client:NotifyingFranka", **options) as arm:
        start, next_s, errors = arm.state.q, 0.0, []
        while (state := arm.state).time_s < END_S:
            if state.time_s >= next_s:
                target = start + 0.05 * (1 - np.cos(np.pi * np.clip((state.time_s - START_S) / MOVE_S, 0, 1)))
                arm.set_target(target)
                errors.append(target - state.q)
                next_s = state.time_s + 0.0095
            time.sleep(0.001)
    print(json.dumps({"error_mrad": 1e3 * np.sqrt(np.mean(np.square(errors[50:]))), "target": target.tolist()}))
