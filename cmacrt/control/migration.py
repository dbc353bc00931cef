"""How a controller's file of each earlier format version maps to the next version."""

import numpy as np

from cmacrt.learning.learner import FRAME_SAMPLES
from cmacrt.storage.migrations import Contents, Migration


def _convert_version_1(contents: Contents) -> None:
    arrays = contents.arrays
    for config in contents.config, contents.notes["basis"]:
        config["memory"]["rigid_body"] = False
    contents.notes["model"] = None
    # It recalled at the reference position, and moves to the measured one only as it learns on.
    arrays["adaptation.measured_weight"], arrays["adaptation.is_new"] = np.array(0.0), np.array(0)
    # Covariances are in units of one sample's noise, and one in FRAME_SAMPLES samples is learned now.
    for name in "diagonals", "friction_variances":
        arrays[f"learner.fourier_fit.{name}"] = FRAME_SAMPLES * arrays[f"learner.fourier_fit.{name}"]
    joint_count = len(arrays["adaptation.observer.torque"])
    arrays["learner.coverage.direction_times"] = np.full((2, joint_count), arrays["learner.experience"] / 2)
    # The replay buffer held samples of every payload, and now holds those of the one in use, oldest first.
    samples, payload_ids = arrays["learner.replay.samples"], arrays.pop("learner.replay.names")
    ids, written_count = arrays["learner.payloads.ids"], int(arrays.pop("learner.replay.trusted"))
    arrays["learner.payloads.current"] = current = np.array(arrays["learner.payloads.current"] % len(ids))
    order = np.arange(max(0, written_count - len(samples)), written_count) % len(samples)
    order = order[payload_ids[order] == ids[current]]
    arrays["learner.replay.samples"] = np.pad(samples[order], ((0, len(samples) - len(order)), (0, 0)))
    arrays["learner.replay.written_count"] = arrays["learner.replay.valid_count"] = np.array(len(order))


_KEPT_FIELDS = {
    "frame.learning": "frame.learning",
    "frame.code": "frame.code",
    "guard.joint": "validator.fault_joint",
    "guard.row": "validator.fault_argument",
    "guard.value": "validator.fault_value",
    "trim.share": "adaptation.observer.fade",
    "trim.torque": "adaptation.observer.torque",
    "trim.anchor": "adaptation.observer.anchor",
    "learner.in_use": "learner.payloads.in_use",
    "learner.loads.weights": "learner.payloads.weights",
    "learner.loads.current": "learner.payloads.current",
    "learner.loads.count": "learner.payloads.change_count",
    "learner.loads.names": "learner.payloads.ids",
    "learner.loads.last_used": "learner.payloads.last_used",
    "learner.loads.blank": "learner.payloads.needs_reset",
    "learner.loads.surprise.experience": "learner.experience",
    "learner.fit.origin": "learner.fourier_fit.prior_mean",
    "learner.fit.shadows": "learner.fourier_fit.friction_projections",
    "learner.fit.friction_variances": "learner.fourier_fit.friction_variances",
    "learner.fit.diagonals": "learner.fourier_fit.diagonals",
    "learner.fit.triangles": "learner.fourier_fit.triangles",
    "learner.rehearsal.samples": "learner.replay.samples",
    "learner.rehearsal.names": "learner.replay.names",
    "learner.rehearsal.trusted": "learner.replay.trusted",
    "learner.model.memory.*": "learner.model.memory.*",
}

MIGRATIONS = {
    # The signals of the last ticks and the state of contact detection are dropped: the controller restarts, with all
    # that it has learned and with any fault.
    1: Migration(
        dropped=("*", *(f"!{name}" for name in _KEPT_FIELDS)),
        renamed=_KEPT_FIELDS,
        convert=_convert_version_1,
        planned=("*", *(f"!{name}" for name in _KEPT_FIELDS.values())),
    ),
}
