"""A sweep's task on a log: fit the controller's memory to it, and score it on held-out rows."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from cmacrt.config import Config, load_config
from cmacrt.control.controller import Controller
from cmacrt.control.stats import read_stats
from cmacrt.logs.log import Log
from cmacrt.memory.offline.tuning import compute_rms
from cmacrt.runtime.budget import disable_contact_detection, make_synthetic_inputs
from cmacrt.workflows.datasets import DEFAULT_MAX_ROWS, Dataset
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.sweep.runs import Outcome, hash_input_files

_RATE_HZ = 1000  # of the timed ticks, where no config gives one
_DRIVEN_TICKS, _CHUNK_TICKS = 10_000, 500


class OnLog:
    """Learn `logs`, and test on `test` or else on their last fifth. `config` is the given one, or the log's."""

    on_log = True

    def __init__(self, logs: Sequence[Log], test: Log | None = None, config: Config | None = None) -> None:
        self.dataset = dataset = Dataset.from_logs(logs, test, config, DEFAULT_MAX_ROWS)
        # The timed controller needs some stiffness: with none it is being guided by hand, and does not learn.
        timing = {
            "controller.rate_hz": _RATE_HZ,
            "controller.kp": [2 * each for each in dataset.config.robot.max_effort],
        }
        self.config = config or load_config(dataset.config, timing)
        self.notes = (*dataset.notes, *[f"The log was thinned evenly to {len(dataset.x):,} rows."] * dataset.is_thinned)
        arrays = dataset.x, dataset.y, dataset.test_x, dataset.test_y
        self._digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def compute_fingerprint(self, config: Config) -> str:
        return f"{self._digest} {self.dataset.torque} {hash_input_files(config)}"

    def learn(self, config: Config) -> tuple[Outcome, bytes]:
        """The controller to time is an empty one: with no arm in the loop, the fitted one would pause its learning."""
        empty, dataset = Controller.from_config(config).to_bytes(), self.dataset
        memory = Layered(config, torque=dataset.torque).fit(dataset.x, dataset.y)
        error = compute_rms(memory.predict(dataset.test_x) - dataset.test_y)
        stopped = None if np.isfinite(error) else "diverged: its predictions are not finite"
        return Outcome.from_stats(
            read_stats(memory.state, config, memory.origin), rms_error=error, stopped=stopped
        ), empty

    def drive(self, config: Config, controller: Controller) -> Iterator[int]:
        chunks = np.split(make_synthetic_inputs(config, _DRIVEN_TICKS), _DRIVEN_TICKS // _CHUNK_TICKS)
        disable_contact_detection(controller.state)  # The synthetic inputs obey no dynamics.
        while True:
            for chunk in chunks:
                for arguments in chunk:
                    controller.step(*arguments)
                yield len(chunk)
            controller.reset()
