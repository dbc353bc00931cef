from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture(scope="session")
def arm():
    """Two seconds of three joints at 100 Hz, as arrays and as the lines of cmacrt's table format."""
    time = np.arange(200) / 100
    speeds = np.array([1.0, 2.0, 3.0])
    phase = np.outer(time, speeds) + 1
    q, qd, tau = np.sin(phase), speeds * np.cos(phase), 20 * np.sin(phase + 0.5)
    joints = ("base", "elbow", "wrist_1")
    header = ["time", *(f"{signal}_{joint}" for signal in ("q", "qd", "tau") for joint in joints)]
    table = np.column_stack([time, q, qd, tau])
    lines = [",".join(header), *(",".join(map(repr, row)) for row in table.tolist())]

    def assert_matches(log, rows=slice(None), tolerance=1e-9):
        np.testing.assert_allclose(log.elapsed, time[rows] - time[rows][0], atol=tolerance)
        for actual, expected in ((log.q, q), (log.qd, qd), (log.tau, tau)):
            np.testing.assert_allclose(actual, expected[rows], atol=tolerance)

    return SimpleNamespace(
        time=time, q=q, qd=qd, tau=tau, joints=joints, table=table, lines=lines, assert_matches=assert_matches
    )


@pytest.fixture
def write_text(tmp_path):
    """A function that writes lines, or text as it is, and returns the path."""

    def write_file(text, name="log.csv"):
        (tmp_path / name).write_bytes((text if isinstance(text, str) else "\n".join(text) + "\n").encode())
        return tmp_path / name

    return write_file
