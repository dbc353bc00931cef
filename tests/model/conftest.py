import pytest

from cmacrt.config import load_config


@pytest.fixture
def load_robot(tmp_path):
    """Write a model file, and return the `robot` section of a config that names it."""

    def load(content, name="robot.urdf", **keys):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config({"robot": {"urdf": path, **keys}, "controller": {"rate_hz": 1000, "kp": 1, "kd": 1}}).robot

    return load
