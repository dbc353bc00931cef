"""A client of franka_server.py: connections that must be refused. Usage: connect.py ADDRESS."""

import json
import os
import sys

from cmacrt import InputError
from cmacrt.config import load_config
from cmacrt.drivers.franka import Franka

if __name__ == "__main__":
    policy, results = os.sched_getscheduler(0), {}
    for name, config, allow_stock_kernel in ("panda", "panda.yaml", True), ("stock_kernel", "fr3.yaml", False):
        try:
            Franka(load_config(config), sys.argv[-1], allow_stock_kernel).close()
        except InputError as error:
            results[name] = str(error)
    print(json.dumps(results | {"scheduler_kept": os.sched_getscheduler(0) == policy}))
