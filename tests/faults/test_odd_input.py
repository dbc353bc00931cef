"""Random configs, corrupted files and extreme logs: each is refused with its cause, or is used safely."""

import copy
import random
import re
from functools import cache

import numpy as np
import pytest
import scipy.io

from cmacrt import CMAC, Controller, InputError, read_log
from cmacrt.compiler.arena import ANY_VALUE, allocate_arena, list_fields
from cmacrt.config import load_config
from cmacrt.control.codes import Code
from cmacrt.control.entry import compile_step
from cmacrt.control.tick import State
from cmacrt.logs.write import write_log
from cmacrt.memory import offline
from cmacrt.storage import file_format
from cmacrt.workflows.contents import inspect_file
from cmacrt.workflows.replay import replay
from cmacrt.workflows.verify import verify_recording
from tests.logs.ros.test_bags import write_bag
from tests.workflows.arm_logs import make_arm_log

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # numpy's would reach the user's terminal

GUARD_BYTES = 4096  # bytes
EXTREME_INTEGERS = [-(2**63), -(2**31), -5, -1, 0, 1, 2, 3, 4, 5, 63, 64, 1000, 2**31, 2**32 - 1, 2**62, 2**63 - 1]
EXTREME_FLOATS = [np.nan, np.inf, -np.inf, -1e30, -1.0, 0.0, 1e-30, 0.5, 1e9, 1e30, 3e38]
POSITIVE_VALUES = [1e-300, 1e-9, 1e-5, 0.01, 1, 50, 1e4, 1e9]
JSON_VALUES = [None, True, "x", [], [1], {}, {"a": 1}, -1, 0, 1, 2.5, 10**6, 2**64, 10**400, 1e308, np.nan]


def attempt(function, *arguments, **options):
    """(result, None), or (None, message) for an InputError."""
    try:
        return function(*arguments, **options), None
    except InputError as error:
        return None, str(error)


def run_guarded(controller, tick_count=150, internal_ticks=0):
    """Tick a copy between guard bytes. Those and its layout must not change, nor a command exceed its limit."""
    size, config = controller.arena.size, controller.config
    buffer = allocate_arena(size + 2 * GUARD_BYTES)
    buffer[:] = 0xA5
    buffer[GUARD_BYTES:-GUARD_BYTES] = controller.arena
    state, robot = State(buffer[GUARD_BYTES:-GUARD_BYTES]), config.robot
    layout = [field[:5] for field in list_fields(state)]
    low, high = np.array(robot.min_position), np.array(robot.max_position)
    amplitude = np.minimum(0.3 * (high - low), 0.3 * np.array(robot.max_velocity))
    tau = np.empty(len(low))
    for tick in range(tick_count):
        angle = tick / config.controller.rate_hz
        q, qd = (low + high) / 2 + amplitude * np.sin(angle), amplitude * np.cos(angle)
        reference = np.array([q + 0.01 * amplitude, qd, -amplitude * np.sin(angle)])
        code = compile_step()(state.arena, q, qd, *(reference[:, :0] if tick < internal_ticks else reference), tau)
        assert (np.abs(tau) <= robot.max_effort).all()
        if code != Code.OK:
            state.frame.reset_requested = 1
    assert (buffer[:GUARD_BYTES] == 0xA5).all() and (buffer[-GUARD_BYTES:] == 0xA5).all()
    assert [field[:5] for field in list_fields(state)] == layout
    return state


def draw_config(rng):
    """A valid config, and overrides that may make it invalid."""
    joints = [f"j{k}" for k in range(rng.choice([1, 1, 2, 3, 7, 8, 9, 17, 32]))]
    inputs = [f"{signal}_{joint}" for signal in ("q", "qd", "qdd", "sign") for joint in joints]
    robot = {"joints": joints, "min_position": -2, "max_position": 2, "max_velocity": 2, "max_effort": 50}
    layers = [
        {
            "inputs": {name: rng.choice([1e-4, 0.3, 0.3, 1e9]) for name in rng.sample(inputs, rng.randrange(5))},
            "tilings": rng.choice([1, 2, 3, 15, 16, 17, 100]),
            "multiplier": rng.choice([None, *inputs]),
            "outputs": rng.choice([None, [], joints[-1:]]),
            "share": rng.choice([0, 1e-300, 1, 1e9]),
            "field": rng.choice(["box", "linear"]),
        }
        for _ in range(rng.randint(1, 4))
    ]
    choices = {
        **{
            f"robot.max_{key}": POSITIVE_VALUES
            for key in ("position", "velocity", "acceleration", "effort", "effort_rate")
        },
        **{
            f"controller.{key}": [0, *POSITIVE_VALUES]
            for key in ("kp", "kd", "budget_us", "max_error", "max_learned_effort")
        },
        "robot.joint_types": ["continuous", "prismatic"],
        "controller.rate_hz": [1, 7, 30, 1000, 100_000],
        "controller.learning_rate": [0, 1e-300, 10],
        "memory.rows": [1, 2, 7, 8, 9, 10, 17, 5000],
        "memory.resolution": [1 / 64, 64],
        "memory.tilings": [1 / 64, 3],
        "memory.addressing": ["direct", "universal"],
        "memory.terms": [0, 1, 15, 16, 17, 200],
        "memory.layers": [layers],
    }
    small = {"robot": robot, "controller": {"rate_hz": 250, "kp": 50, "kd": 2}}
    small["memory"] = {"rows": 256, "terms": 48, "samples": 64}
    return small, {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.3}


@pytest.mark.parametrize("seed", range(40))
def test_a_controller_of_any_config_stays_inside_its_bytes(seed):
    """A refusal must name an overridden key. That override is then dropped, so that every seed runs a controller."""
    base, overrides = draw_config(random.Random(seed))
    while True:
        controller, message = attempt(lambda: Controller.from_config(load_config(base, overrides)))
        if controller:
            break
        if "tiles across an input" in message:  # The tile coder knows only tile widths and ranges.
            message += " layers resolution max_position max_velocity joint_types"
        named = [key for key in overrides if key.rpartition(".")[2] in message]
        assert named, message
        del overrides[named[0]]
    controller.arena[:] = run_guarded(controller, internal_ticks=seed % 2 * 50).arena
    assert Controller.load(controller.to_bytes()).stats().rows_used == controller.stats().rows_used


def corrupt_array(array, rng):
    """Put an extreme value in one element, or in all."""
    value = np.array(rng.choice(EXTREME_FLOATS if array.dtype.kind == "f" else EXTREME_INTEGERS)).astype(array.dtype)
    if array.size:
        array.flat[slice(None) if rng.random() < 0.5 else rng.randrange(array.size)] = value


def corrupt_block(block, rng):
    """Corrupt some stored fields. Returns the names of those that loading must refuse."""
    stored, invalid = [field for field in list_fields(block) if not field.fixed], []
    keeps_valid = rng.random() < 0.7  # Otherwise nearly every file would be refused, and few would run.
    for field in rng.sample(stored, rng.randint(1, 1 + len(stored) // 8)):
        values = field.view(block.arena)
        original, (low, high) = values.copy(), field.limits or ANY_VALUE
        corrupt_array(values, rng)
        if (
            field.limits != ANY_VALUE
            and not (np.isfinite(values) & (values >= np.float64(low)) & (values <= np.float64(high))).all()
        ):
            if keeps_valid:
                values[...] = original
            else:
                invalid.append(field.name)
    return invalid


def corrupt_json(data, rng):
    """A copy of nested dicts and lists, with one value replaced or left out."""
    parent = data = copy.deepcopy(data)
    while parent:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if isinstance(parent[key], dict | list) and rng.random() < 0.8:
            parent = parent[key]
            continue
        parent[key] = rng.choice(JSON_VALUES)
        if rng.random() < 0.1:
            del parent[key]
        break
    return data


@cache
def train_controller():
    controller = Controller.from_config(load_config("two_link.yaml", ["memory={rows: 256, terms: 32, samples: 64}"]))
    for angle in np.arange(400)[:, None] / 500 + [0, 1]:
        controller.step(np.sin(angle), np.cos(angle), np.sin(angle) + 0.01, np.cos(angle), -np.sin(angle))
    return controller.to_bytes()


@pytest.mark.parametrize("seed", range(40))
def test_a_controller_with_corrupted_fields_is_refused_if_one_is_out_of_range_and_else_runs_safely(seed):
    header, state = file_format.read_header(train_controller()), Controller.load(train_controller()).state
    invalid = corrupt_block(state, random.Random(seed))
    data = file_format.to_bytes(state, header.kind, header.config, header.notes)
    if invalid:
        with pytest.raises(InputError, match=f"corrupted: ({'|'.join(invalid)}) is not"):
            Controller.load(data)
    else:
        controller = Controller.load(data)
        assert controller.stats().rows == 256 and len(controller.status.learned) == 2
        run_guarded(controller, internal_ticks=seed % 2 * 50)


@pytest.mark.parametrize("seed", range(20))
def test_a_controller_with_a_corrupted_header_is_refused_or_keeps_its_rows(seed):
    rng, header = random.Random(seed), file_format.read_header(train_controller())
    original, parts = Controller.load(train_controller()), [header.config, header.notes]
    parts[seed % 2] = corrupt_json(parts[seed % 2], rng)
    controller, message = attempt(Controller.load, file_format.to_bytes(original.state, header.kind, *parts))
    if message:
        assert re.match(r"the saved state (is corrupted: |cannot start a controller: |was learned from a log)", message)
    else:
        assert controller.stats().rows_used == original.stats().rows_used
        run_guarded(controller)


@pytest.mark.parametrize("seed", range(30))
def test_a_corrupted_cmac_is_refused_or_stays_inside_its_table(seed):
    rng, x = random.Random(seed), np.random.default_rng(seed).random((50, 2))
    addressing = rng.choice(["direct", "universal", "coalesced"])
    rows = 200 if addressing == "direct" else rng.choice([1, 9, 200])
    cmac = CMAC([0, 0], [1, 1], 2, 5, 3, rows, addressing=addressing)
    cmac.learn(x, x)
    cmac = cmac.compact() if rng.random() < 0.3 else cmac
    config = cmac.config if seed % 2 else corrupt_json(cmac.config, rng)
    invalid = corrupt_block(cmac._state, rng) if seed % 2 else []
    loaded, message = attempt(CMAC.load, file_format.to_bytes(cmac._state, "CMAC", config))
    if seed % 2:
        assert bool(message) == bool(invalid)
    if message:
        assert message.startswith("the saved state is corrupted: ")
        return
    if loaded.config["addressing"] != "perfect":
        assert loaded.learn(x, x).shape == x.shape
    assert loaded.addresses(x).max() < loaded.stats().rows and loaded.predict(x).shape == x.shape
    compacted, message = attempt(loaded.compact)
    if message:
        assert re.search("one cell has two rows|learned nothing", message)
    else:
        assert compacted.addresses(x).max() < compacted.stats().rows


OFFLINE = [name for name in offline.__all__ if name not in ("Density", "Memory", "least_risk")]
POINTS = np.random.default_rng(0).random((80, 2))


@cache
def fit_offline_model(name):
    model = getattr(offline, name)()
    return model.fit(POINTS, POINTS[:, 0] > 0.5 if isinstance(model, offline.Density) else POINTS**2)


@pytest.mark.parametrize("seed", range(5 * len(OFFLINE)))
@np.errstate(all="ignore")
def test_a_corrupted_offline_memory_is_refused_or_answers_every_query(seed, tmp_path):
    rng, model, path = random.Random(seed), fit_offline_model(OFFLINE[seed % len(OFFLINE)]), tmp_path / "memory"
    model.save(path)
    saved = file_format.load(path)
    arrays, parts = {name: array.copy() for name, array in saved.arrays.items()}, [saved.config, saved.notes]
    name, choice = rng.choice(sorted(arrays)), rng.random()
    if choice < 0.5:
        corrupt_array(arrays[name], rng)
    elif choice < 0.7:
        arrays[name] = rng.choice([arrays[name][1:], arrays[name][None], arrays[name].astype(np.int32)])
    else:
        parts = [corrupt_json(part, rng) if rng.random() < 0.6 else part for part in parts]
    file_format.save(path, arrays, saved.kind, *parts)
    loaded, message = attempt(type(model).load, path)
    if message:
        assert re.match(f"{re.escape(str(path))} (is corrupted: |holds a )", message)
    elif isinstance(loaded, offline.Density):
        assert len(loaded.decide(POINTS)) == len(POINTS)
    else:
        if loaded.INCREMENTAL:
            loaded.learn(POINTS, POINTS)
        assert len(loaded.predict(POINTS)) == len(POINTS)


def write_log_file(kind, directory, data):
    log, path = make_arm_log(seconds=1), directory / f"log.{kind}"
    arrays = {"time": log.time, "q": log.q, "qd": log.qd, "tau": log.tau}
    if kind in ("csv", "parquet"):
        write_log(path, log)
    elif kind == "npz":
        np.savez(path, **arrays)
    elif kind == "mat":
        scipy.io.savemat(path, arrays)
    elif kind == "recording":
        path.write_bytes((data / "recording-v1.mcap").read_bytes())
    else:
        rows = zip(log.time, log.q, log.qd, log.tau, strict=True)
        path = write_bag(directory, kind, ((round(1e9 * time), list(log.joints), *row) for time, *row in rows))
    return next(path.glob(f"*.{kind}")) if path.is_dir() else path


KINDS = ["csv", "parquet", "npz", "mat", "bag", "db3", "mcap", "recording"]


@pytest.mark.parametrize("seed", range(5 * len(KINDS)))
def test_a_corrupted_log_gives_finite_rows_or_a_message_that_names_it(seed, tmp_path, pytestconfig):
    rng, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    path = write_log_file(kind, tmp_path, pytestconfig.rootpath / "tests/data")
    original, data = read_log(path), bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 4)):
        offset = rng.choice([rng.randrange(len(data)), rng.randrange(300), len(data) - 1 - rng.randrange(300)])
        data[offset : offset + rng.choice([1, 1, 1, 4])] = rng.choice([b"\xff", b"\0", b"\xff" * 4, rng.randbytes(1)])
    path.write_bytes(data)
    log, message = attempt(read_log, path)
    if message:
        assert path.name in message
    else:
        assert np.isfinite(log.q).all() and (np.diff(log.elapsed) > 0).all()
        if kind in ("npz", "recording"):  # These have checksums.
            assert np.isin(log.q, original.q).all() and np.isin(log.tau, original.tau).all()
    if kind == "recording":
        facts, message = attempt(inspect_file, path)
        assert path.name in message if message else facts["ticks"] <= len(original)
        result, message = attempt(verify_recording, path)
        assert path.name in message if message else not result.verified  # Another build recorded it.


@pytest.mark.parametrize("seed", range(12))
def test_a_log_of_any_numbers_is_learned_or_refused(seed, tmp_path):
    rng = random.Random(seed)
    log = make_arm_log(seconds=rng.choice([0.04, 0.2, 0.5, 3, 3]))
    columns = {name: getattr(log, name).copy() for name in ("time", "q", "qd", "qdd", "tau")}
    for name in rng.sample(sorted(columns), rng.randint(1, 2)):
        if rng.random() < 0.5:
            columns[name] *= rng.choice([0, 1e-300, 1e-9, -1, 1e6, 1e20, 1e200])
        else:
            corrupt_array(columns[name], rng)
    columns.pop(rng.choice(["qd", "qdd", "neither"]), None)
    np.savez(tmp_path / "log.npz", **columns)
    config = load_config("two_link.yaml", ["memory.terms=32"]) if seed % 6 else None
    result, message = attempt(lambda: replay([read_log(tmp_path / "log.npz", degrees=False)], config, online=True))
    assert "log.npz" in message if message else np.isfinite(result.predicted).all()
