"""Atomic replacement, and the temporaries that killed writers leave."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cmacrt.files import replace_atomically

WRITER = """
import sys
from cmacrt.files import replace_atomically
with replace_atomically(sys.argv[1]) as temporary:
    temporary.write_text("other")
    print(flush=True)
    input()
"""


def write_text(path, text):
    with replace_atomically(path) as temporary:
        temporary.write_text(text)


@pytest.mark.parametrize("name", ["arm.cmac", "[a]*"])
def test_a_write_removes_the_temporary_of_a_killed_writer_and_not_that_of_a_live_one(tmp_path, name):
    path, unrelated = tmp_path / name, tmp_path / ".other.0123abcd.part.cmac"
    unrelated.touch()
    with subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        write_text(path, "first")
        assert len(list(tmp_path.iterdir())) == 3
        other.kill()
    write_text(path, "second")
    assert set(tmp_path.iterdir()) == {path, unrelated} and path.read_text() == "second"


def test_concurrent_writers_all_succeed(tmp_path):
    path, texts = tmp_path / "arm.cmac", [str(index) * 100 for index in range(100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_text, [path] * len(texts), texts))
    assert list(tmp_path.iterdir()) == [path] and path.read_text() in texts
