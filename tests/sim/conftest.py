from functools import partial

import pytest

from tests.sim.rods import make_rod_config


@pytest.fixture
def make_config(tmp_path):
    return partial(make_rod_config, tmp_path)
