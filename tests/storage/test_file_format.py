import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt import CMAC, InputError
from cmacrt.compiler.arena import Block, Fixed, Vector
from cmacrt.storage import file_format

VALID_FILE = (Path(__file__).parents[1] / "data" / "cmac-v1.cmac").read_bytes()
ARENA_START = 8 + int.from_bytes(VALID_FILE[:8], "little")


class Ring(Block):
    size: Fixed[int]
    head: int
    items: Vector[np.float32]

    def limits(self):
        return {"head": (0, len(self.items) - 1)}


def append_checksum(body):
    return bytes(body) + zlib.crc32(body).to_bytes(4, "little")


def replace_metadata(**changes):
    header = json.loads(VALID_FILE[8:ARENA_START])
    header["__metadata__"] |= changes
    text = json.dumps(header).encode()
    return append_checksum(len(text).to_bytes(8, "little") + text + VALID_FILE[ARENA_START:-4])


@pytest.mark.parametrize("addressing", ["direct", "universal", "coalesced"])
def test_a_loaded_memory_goes_on_bit_for_bit(tmp_path, addressing):
    x, y = np.random.default_rng(0).random((2, 400, 2))
    cmac = CMAC([0, 0], [1, 1], 2, 4, [8, 9], 400, wrap=[True, False], addressing=addressing, seed=2**70)
    cmac.learn(x[:200], y[:200])
    cmac.learning_rate = 0.1
    cmac.save(tmp_path / "a.cmac")
    loaded = CMAC.load(tmp_path / "a.cmac")
    assert np.array_equal(loaded.learn(x, y), cmac.learn(x, y))
    assert loaded.stats() == cmac.stats()


def test_the_file_is_safetensors_that_c_can_take_apart(tmp_path):
    ring = Ring.plan(items=np.arange(3), head=2).build()
    file_format.save(tmp_path / "a", ring, "ring", {"n": 3}, {"torque": "current"})
    data = (tmp_path / "a").read_bytes()
    assert np.array_equal(safetensors.numpy.load_file(tmp_path / "a")["arena"], ring.arena)
    assert data == append_checksum(data[: 8 + int.from_bytes(data[:8], "little")] + ring.arena.tobytes())
    header = file_format.read_header(tmp_path / "a")
    assert (header.kind, header.version, header.config, header.notes) == ("ring", 2, {"n": 3}, {"torque": "current"})


def test_named_arrays_come_back():
    arrays = {"a": np.array(3.0), "b": np.array([True]), "c": np.zeros((0, 3), "i4"), "d": np.eye(2, 3, dtype="u2").T}
    loaded = file_format.load(file_format.to_bytes(arrays, "arrays", {})).arrays
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_a_stored_index_is_checked():
    saved = file_format.load(file_format.to_bytes(Ring.plan(head=3, items=3).build(), "ring", {}))
    with pytest.raises(InputError, match="head is not within 0 to 2"):
        saved.restore(Ring.plan(items=3))


def replace_config(**changes):
    return replace_metadata(config=json.dumps(file_format.read_header(VALID_FILE).config | changes))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (VALID_FILE[:5], "cut short"),
        (VALID_FILE[:100], "cut short"),
        (VALID_FILE[:-1], "cut short"),
        (VALID_FILE + b"\n", "too many"),
        (VALID_FILE[:-9] + b"?" + VALID_FILE[-8:], "checksum"),
        (b"time,q_a\n0,1\n", "not a file that cmacrt saved"),
        (safetensors.numpy.save({"a": np.zeros(2)}), "not a file that cmacrt saved"),
        (replace_metadata(version="3"), "newer"),
        (replace_metadata(kind="controller"), "holds a controller, not a CMAC"),
        (replace_metadata(config="[" * 10**5), "header"),
        (replace_metadata(fields='{"memory.table.keys": [1e99, "<u8", [256]]}'), "outside"),
        (replace_metadata(fields="{}"), "lacks the field"),
        (replace_config(rows=2**26), "far more memory"),
        (replace_config(rows=255), "its config calls for"),
        (replace_config(tilings=-1), "tilings"),
        (replace_config(colour=1), "colour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, cause):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        CMAC.load(tmp_path / "a")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(VALID_FILE) - 5), st.integers(1, 255))
def test_a_changed_byte_is_noticed_and_even_with_a_right_checksum_does_no_harm(offset, change):
    data = bytearray(VALID_FILE)
    data[offset] ^= change
    with pytest.raises(InputError):
        CMAC.load(bytes(data))
    try:
        cmac = CMAC.load(append_checksum(data[:-4]))
    except InputError:
        return
    assert cmac.addresses(cmac.config["low"]).max() < cmac.stats().rows


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_bytes(VALID_FILE)
    with pytest.raises(TypeError):
        file_format.save(tmp_path / "a", {}, "arrays", {"not JSON": object()})
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", VALID_FILE)]
