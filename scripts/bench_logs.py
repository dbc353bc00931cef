"""Time `read_log` on a long log in each format: python scripts/bench_logs.py [MINUTES] [DIRECTORY]

Times are CPU times, with those of child processes. Each read runs in a new process, after the imports.
"""

import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from cmacrt.logs.read import read_log
from cmacrt.logs.samples import split_samples
from cmacrt.logs.write import write_table

RATE_HZ = 1000
JOINTS = [f"joint{index + 1}" for index in range(7)]
MESSAGE_TYPE = "sensor_msgs/msg/JointState"


def make_signals(minutes):
    time = np.arange(round(minutes * 60 * RATE_HZ)) / RATE_HZ
    speeds = np.linspace(0.5, 2, len(JOINTS))
    phase = np.outer(time, speeds)
    return time, {"q": np.sin(phase), "qd": speeds * np.cos(phase), "tau": 30 * np.sin(phase + 1)}


def write_bag(path, time, signals):
    is_ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        writer = rosbag1.Writer(path)
    else:
        plugin = rosbag2.StoragePlugin.MCAP if path.name == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    with writer:
        connection = writer.add_connection("/joint_states", MESSAGE_TYPE, typestore=store)
        for stamp, *values in zip((time * 1e9).round().astype(int).tolist(), *signals.values(), strict=True):
            header_time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header = store.types["std_msgs/msg/Header"](*[0] * is_ros1, header_time, "")
            writer.write(connection, stamp, serialize(store.types[MESSAGE_TYPE](header, JOINTS, *values), MESSAGE_TYPE))


def write_log_file(path, minutes):
    time, signals = make_signals(minutes)
    if path.suffix in (".csv", ".parquet"):
        write_table(path, JOINTS, time, signals)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(time=time, **signals)
    else:
        write_bag(path, time, signals)


def get_cpu_time():
    return sum(os.times()[:4])


def measure_reading(path):
    import polars  # noqa: F401

    start = get_cpu_time()
    log = read_log(path)
    read_end, peak_gb = get_cpu_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    split_samples([log])
    return (read_end - start) / len(log) * 1e6, peak_gb, (get_cpu_time() - read_end) / len(log) * 1e6


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(minutes="10", directory=None):
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in ("log.csv", "log.parquet", "log.h5", "mcap", "db3", "log.bag"):
            path = Path(directory or temporary_directory, name)
            if not path.exists():
                run_in_new_process(write_log_file, path, float(minutes))
            read_us, peak_gb, derive_us = run_in_new_process(measure_reading, path)
            print(f"{name:12} read {read_us:.1f} µs per row, peak {peak_gb:.2f} GB; derive qdd {derive_us:.1f} µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
