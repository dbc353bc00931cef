"""The shared memory between a control process and its parent."""

import mmap
import os
from types import SimpleNamespace

import numpy as np
import pytest

from cmacrt import InputError
from cmacrt.runtime.channels import CallQueue, LatestValue


class CallLog(list):
    def __getattr__(self, name):
        return lambda **arguments: self.append((name, arguments))


def make_channel(channel_class, byte_count=2**16):
    memory = memoryview(mmap.mmap(-1, byte_count))
    return SimpleNamespace(writer=channel_class(memory), reader=channel_class(memory), memory=memory)


def test_a_reader_gets_each_newest_value_once_and_never_a_damaged_one():
    channel = make_channel(LatestValue)
    assert channel.reader.read() is None
    for value in range(10):
        channel.writer.write(value)
    assert [channel.reader.read(), channel.reader.read()] == [9, None]
    channel.writer.write(b"a value")
    channel.memory[bytes(channel.memory).index(b"a value")] = 0  # as a writer that has lapped the reader would
    assert channel.reader.read() is None
    with pytest.raises(InputError, match="the limit is"):
        channel.writer.write(bytes(2**14))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_values_from_a_concurrent_writer_are_whole_and_in_order():
    channel, last_index = make_channel(LatestValue), 20_000
    if (child := os.fork()) == 0:
        for index in range(1, last_index + 1):
            channel.writer.write([index] * (1 + index % 1000))
        os._exit(0)
    indices = [0]
    while indices[-1] < last_index:
        if value := channel.reader.read():
            assert value == [value[0]] * (1 + value[0] % 1000)
            indices.append(value[0])
    os.waitpid(child, 0)
    assert (np.diff(indices) > 0).all()


def test_calls_arrive_in_order_and_once_less_those_that_are_superseded():
    channel, log = make_channel(CallQueue), CallLog()
    kept = [
        ("set_gains", {"kd": 1}),
        ("set_trajectory", {"times": 0}),
        ("set_trajectory", {"times": 1}),
        ("set_gains", {"kp": 2}),
        ("set_target", {"q": 9999}),
    ]
    for call in [("set_gains", {"kp": 1}), *kept[:-1], *(("set_target", {"q": q}) for q in range(10_000))]:
        channel.writer.put_call(*call)
    channel.reader.deliver_calls(log)
    channel.writer.put_call("set_payload", {"mass": 1})
    channel.reader.deliver_calls(log)
    channel.reader.deliver_calls(log)
    assert log == [*kept, ("set_payload", {"mass": 1})]


def test_a_stalled_reader_gets_the_newest_chunks():
    channel, log = make_channel(CallQueue), CallLog()
    for index in range(5000):
        channel.writer.put_call("set_trajectory", {"times": index})
    channel.reader.deliver_calls(log)
    assert [arguments["times"] for _, arguments in log] == list(range(4992, 5000))
