"""The decorator, the arena and the vectors."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cmacrt
from cmacrt.compiler import vectors as v
from cmacrt.compiler.arena import Block, Cube, Fixed, Matrix, Vector, copy_block, list_fields
from cmacrt.compiler.jit import kernel


class Inner(Block):
    count: int
    grid: Matrix[np.int16]


class Outer(Block):
    gain: Fixed[float]
    first: Vector[np.uint8]
    inner: Inner
    cube: Cube[np.float64]


@kernel(inner=True)
def _increment_count(inner):
    inner.count += inner.grid[1, 2] + inner.grid.shape[1]


@kernel
def _update_fields(source):
    outer = Outer(source)
    _increment_count(outer.inner)
    outer.cube[1, 2, 3] += outer.gain


def build_outer():
    return Outer.plan(gain=0.5, first=3, inner=Inner.plan(grid=np.arange(6).reshape(2, 3)), cube=(2, 3, 4)).build()


def test_python_and_kernels_see_the_same_fields_at_any_address():
    block = copy_block(Outer, build_outer().arena)
    block.inner.count = 100
    _update_fields(block.arena)
    _update_fields(block.arena.ctypes.data)
    assert (block.inner.count, block.cube[1, 2, 3], block.cube.sum()) == (116, 1, 1)
    with pytest.raises(TypeError, match="inner kernel"):
        _increment_count(block.inner)


def test_arrays_are_aligned_and_in_the_order_declared():
    block = build_outer()
    arrays = [field for field in list_fields(block) if field.shape]
    assert [field.name for field in sorted(arrays, key=lambda field: field.start)] == ["first", "inner.grid", "cube"]
    for field in arrays:
        assert (block.arena.ctypes.data + field.start) % 64 == 0
        assert block.span(field.name) == (field.start, field.stop)


@kernel
def _apply_vector_operations(a, b, picks, out):
    x, y = v.load(a, 0, 16), v.load_first(b, 0, 16, 13)
    v.store(out, 0, (2 * x - y) / (v.absolute(-x) + 1))
    v.store(out, 16, v.select((x > 0) & (y != 0), v.sqrt(v.maximum(x, 0)), v.minimum(v.floor(x), y)))
    v.store(out, 32, v.permute(x, (v.load(picks, 0, 16) >> 1) ^ 3))
    v.store(out, 48, v.convert(v.fma(v.convert(x, np.float64), 3, 1), np.float32))
    return v.total(x), v.lowest_bit(v.bits(x >= x[9]))


def test_vectors_agree_with_numpy_bit_for_bit():
    rng = np.random.default_rng(0)
    (a, b), picks, out = rng.normal(size=(2, 16)).astype("f4"), rng.integers(0, 32, 16, "i4"), np.zeros((4, 16), "f4")
    total, lane = _apply_vector_operations(a, b, picks, out)
    b[13:] = 0
    assert np.array_equal(out[0], (2 * a - b) / (abs(a) + 1))
    assert np.array_equal(out[1], np.where((a > 0) & (b != 0), np.sqrt(abs(a)), np.minimum(np.floor(a), b)))
    assert np.array_equal(out[2], a[(picks >> 1) ^ 3])
    assert np.array_equal(out[3], (a.astype(float) * 3 + 1).astype("f4"))
    assert lane == np.argmax(a >= a[9])
    assert total == a.reshape(2, 2, 2, 2).sum(axis=0).sum(axis=0).sum(axis=0).sum()


def run_python(code, directory, **environment):
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | environment
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def package(tmp_path):
    """A copy of the package, with a kernel whose constant lies two imports away."""
    root = shutil.copytree(Path(cmacrt.__file__).parent, tmp_path / "cmacrt", ignore=lambda *_: ["__pycache__"])
    start = "from cmacrt.compiler.jit import kernel\n"
    (root / "far.py").write_text("VALUE = 1\n")
    (root / "near.py").write_text(f"{start}from . import far\n@kernel(inner=True)\ndef f(): return far.VALUE\n")
    (root / "top.py").write_text(f"{start}from cmacrt.near import f\n@kernel\ndef g(): return f()\n")
    return root


CALL = "from cmacrt.top import g; print(g(), len(g.stats.cache_hits), end='')"


def test_the_cache_follows_edits_to_imported_modules_only(package):
    assert run_python(CALL, package.parent) == "1 0"
    (package / "other.py").write_text("unrelated = True\n")
    assert run_python(CALL, package.parent) == "1 1"
    (package / "far.py").write_text("VALUE = 2\n")
    assert run_python(CALL, package.parent) == "2 0"
    assert len(list(package.glob("__pycache__/top.*.nbc"))) == 1


def test_a_damaged_cache_is_compiled_again(package):
    assert run_python(CALL, package.parent) == "1 0"
    (cached,) = package.glob("__pycache__/top.*.nbc")
    contents = cached.read_bytes()
    cached.write_bytes(contents[:2000] + bytes(512) + contents[2512:])
    assert run_python(CALL, package.parent) == "1 0"


def test_kernels_run_where_nothing_can_be_written(package):
    (package / "__pycache__").touch()
    nowhere = str(package / "far.py")
    assert run_python(CALL, package.parent, HOME=nowhere, XDG_CACHE_HOME=nowhere) == "1 0"


def test_a_cpu_without_wide_vectors_gets_the_same_bits(tmp_path):
    code = (
        "import cmacrt, numpy as np; x = np.random.default_rng(0).random((300, 5));"
        "print(cmacrt.CMAC([0] * 5, [1] * 5, 5, 20, 2, 500).learn(x, x).tobytes().hex(), end='')"
    )
    x = np.random.default_rng(0).random((300, 5))
    here = cmacrt.CMAC([0] * 5, [1] * 5, 5, 20, 2, 500).learn(x, x)
    assert run_python(code, tmp_path, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == here.tobytes().hex()
