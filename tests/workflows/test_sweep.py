import csv
import math
import os
import time
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmacrt.config import load_config
from cmacrt.control.controller import Controller
from cmacrt.errors import InputError
from cmacrt.report.sweep import format_verdict
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.simulate import run_simulation
from cmacrt.workflows.sweep import search
from cmacrt.workflows.sweep.grid import make_default_grid, parse_grid
from cmacrt.workflows.sweep.on_log import OnLog
from cmacrt.workflows.sweep.results_table import add_runs, read_outcomes
from cmacrt.workflows.sweep.runs import ClosedLoop, Outcome
from cmacrt.workflows.sweep.search import Point, Sweep, mark_pareto_front, sweep
from tests.workflows.arm_logs import make_arm_log

CONFIG = load_config("two_link.yaml", ["motion.cycles=2", "motion.period_s=2", "controller.budget_us=1e6"])
ROWS = ["memory.rows=16384,2048,4096"]


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def get_untimed_outcomes(result):
    return [(point.settings, point.outcome.error_mrad, point.outcome.bytes) for point in result.points]


@pytest.fixture(scope="module")
def serial_sweep():
    return sweep(CONFIG, ROWS, jobs=1)


def make_sweep(*figures, target=None):
    """Points from (bytes, error) or (bytes, error, µs)."""
    outcomes = [Outcome(error, bytes=size, tick_p999_us=(*us, 1)[0]) for size, error, *us in figures]
    return Sweep(CONFIG, [Point({}, CONFIG, [outcome], outcome) for outcome in outcomes], False, target, None, 0)


def test_points_come_in_the_order_asked_and_agree_with_sim(serial_sweep):
    assert [point.outcome.rows for point in serial_sweep.points] == [16384, 2048, 4096]
    outcome, own = (
        serial_sweep.points[1].outcome,
        run_simulation(load_config(CONFIG, ["memory.rows=2048"]), frozen=True),
    )
    assert (outcome.error_mrad, outcome.new_motion_error_mrad) == (own.learning.error_mrad, own.new_motion_error_mrad)
    assert (outcome.bytes, outcome.collision_rate) == (own.stats.bytes, own.stats.collision_rate)
    assert 0 < outcome.tick_median_us <= outcome.tick_p999_us <= outcome.tick_worst_us


def test_seeds_are_averaged_and_the_worst_must_meet_the_target():
    result = sweep(CONFIG, ["memory.rows=4096"], seeds=2, jobs=1)
    errors = [outcome.error_mrad for outcome in result.points[0].by_seed]
    assert errors[0] != errors[1] and result.points[0].outcome.error_mrad == pytest.approx(sum(errors) / 2)
    assert replace(result, target=sum(errors) / 2).best is None and replace(result, target=max(errors)).best


def test_a_point_that_diverges_or_cannot_be_built_is_a_row(tmp_path):
    config, path = load_config(CONFIG, ["controller.kd=60", "memory.rows=4"]), tmp_path / "runs.csv"
    result = sweep(config, ["memory.addressing=universal,direct,perfect"], csv=path, target=1e6, jobs=1)
    causes = [row["stopped"] for row in read_rows(path)]
    assert "oscillates" in causes[0] and "direct addressing needs" in causes[1] and "cannot learn" in causes[2]
    assert result.best is None and not any(point.pareto or point.met_budget for point in result.points)
    assert format_verdict(result).startswith("No point finished")


def test_an_interrupted_sweep_resumes_but_not_for_another_config(tmp_path, serial_sweep):
    def interrupt(done):
        if done:
            raise KeyboardInterrupt

    path = tmp_path / "runs.csv"
    with pytest.raises(KeyboardInterrupt):
        sweep(CONFIG, ROWS, csv=path, jobs=1, progress=interrupt)
    before = read_rows(path)
    resumed = sweep(CONFIG, ROWS, csv=path, jobs=1)
    assert (len(before), resumed.resumed) == (1, 1) and read_rows(path)[:1] == before
    assert get_untimed_outcomes(resumed) == get_untimed_outcomes(serial_sweep)

    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes()[:-9])  # saved by a spreadsheet, and then cut short
    assert sweep(CONFIG, ROWS, csv=path, jobs=1).resumed == 2
    tight_budget = sweep(load_config(CONFIG, ["controller.budget_us=0.01"]), ROWS, csv=path, jobs=1)
    assert tight_budget.resumed == 3 and not any(point.met_budget for point in tight_budget.points)
    assert sweep(CONFIG, ["sim.payload_kg=0.1"], csv=path, jobs=1).resumed == 0
    assert read_rows(path)[0] == before[0] | {"sim.payload_kg": ""}


def test_an_edited_urdf_is_another_run(tmp_path):
    from cmacrt.config.shipped import find_urdf

    urdf = tmp_path / "arm.urdf"
    urdf.write_text(find_urdf(CONFIG.robot.urdf).read_text())
    config = load_config(CONFIG, {"robot.urdf": urdf})
    before = ClosedLoop().compute_fingerprint(config)
    urdf.write_text(urdf.read_text().replace('mass value="', 'mass value="1'))
    assert ClosedLoop().compute_fingerprint(config) != before


@pytest.mark.parametrize("content", [b"time,q_a\n0,1\n", b"\xff\xfe\x00binary"])
def test_a_file_that_no_sweep_wrote_is_left_alone(tmp_path, content):
    (path := tmp_path / "mine.csv").write_bytes(content)
    with pytest.raises(InputError, match="--csv"):
        sweep(CONFIG, ROWS, csv=path)
    assert path.read_bytes() == content


def test_text_is_no_formula_in_the_csv(tmp_path):
    add_runs(path := tmp_path / "runs.csv", [("r1", {"sim.tool_link": "=1+1"}, Outcome(stopped='@a,\n"b"'))])
    assert (read_rows(path)[0]["sim.tool_link"], read_outcomes(path)["r1"].stopped) == ("'=1+1", '@a,\n"b"')


def test_ticks_are_timed_while_no_process_learns(tmp_path, serial_sweep):
    class RecordingTask(ClosedLoop):
        def record_span(self, start):
            with (tmp_path / "spans").open("a") as file:
                print(os.getpid(), start, time.monotonic(), file=file)

        def learn(self, config):
            start, learned = time.monotonic(), super().learn(config)
            self.record_span(start)
            return learned

        def drive(self, config, controller):
            start = time.monotonic()
            try:
                yield from super().drive(config, controller)
            finally:
                self.record_span(start)

    result = sweep(CONFIG, [f"{ROWS[0]},3000,5000"], task=RecordingTask(), jobs=2)
    spans = [tuple(map(float, line.split())) for line in (tmp_path / "spans").read_text().splitlines()]
    overlaps = [(a[0], b[0]) for a, b in combinations(spans, 2) if a[1] < b[2] and b[1] < a[2]]
    assert sum(span[0] == os.getpid() for span in spans) == 5 and len(spans) == 10
    assert not any(os.getpid() in pair for pair in overlaps) and get_untimed_outcomes(result)[
        :3
    ] == get_untimed_outcomes(serial_sweep)


def test_a_dask_cluster_gives_the_same_points(serial_sweep, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        result = sweep(CONFIG, ROWS, scheduler=cluster.scheduler_address)
        worked = cluster.scheduler.task_prefixes
        assert sum(prefix.state_counts["memory"] for name, prefix in worked.items() if "learn" in name) == 3
    assert get_untimed_outcomes(result) == get_untimed_outcomes(serial_sweep)


def test_on_a_log_the_error_is_that_of_a_fit_to_all_but_the_last_fifth(tmp_path):
    log, path, vary = make_arm_log(), tmp_path / "runs.csv", ["memory.terms=32,0", "memory.rows=4096"]
    task = OnLog([log])
    result = sweep(task.config, vary, task=task, csv=path, jobs=1)
    x = np.hstack([log.q, log.qd, log.qdd])
    for point in result.points:
        missed = Layered(point.config).fit(x[:800], log.tau[:800]).predict(x[800:]) - log.tau[800:]
        assert point.outcome.error == pytest.approx(np.sqrt(np.mean(missed**2))) and point.outcome.tick_p999_us > 0
    assert result.points[0].outcome.bytes > result.points[1].outcome.bytes
    for test, resumed in (None, 2), (make_arm_log(seed=1), 0):
        assert sweep(task.config, vary, task=OnLog([log], test), csv=path, jobs=1).resumed == resumed


def test_on_a_log_the_timed_ticks_are_ones_that_learn():
    task = OnLog([make_arm_log()])
    controller = Controller.load(task.learn(task.config)[1])
    paused = [controller.status.paused for _ in islice(task.drive(task.config, controller), 12)]
    assert paused.count(None) >= 10


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=8))
def test_the_front_is_what_nothing_dominates(figures):
    result = make_sweep(*figures)
    mark_pareto_front(result.finished)
    dominated = [any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in figures) for a in figures]
    assert [not point.pareto for point in result.points] == dominated


def test_the_best_is_the_smallest_inside_target_and_budget():
    figures = (100, 3.0), (200, 0.5, 2e6), (400, 0.2), (300, 0.9), (300, 0.8)
    assert make_sweep(*figures, target=1).best.outcome.error == 0.8
    assert "the closest reaches 0.200 mrad" in format_verdict(make_sweep(*figures, target=0.1))
    assert "need 2,000,000 µs" in format_verdict(make_sweep(*figures[:2], target=1))


def test_the_default_grid_is_valid_and_never_larger_in_terms_or_samples():
    config = load_config(CONFIG, ["memory.terms=100", "memory.resolution=64"])
    memories = [load_config(config, point).memory for point in make_default_grid(config.memory)]
    assert {memory.addressing for memory in memories} == {"direct", "universal", "coalesced"}
    assert min(memory.terms for memory in memories) < max(memory.terms for memory in memories) == 100
    assert {point["memory.samples"] for point in make_default_grid(config.memory, on_log=True)} == {
        config.memory.samples
    }


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        (["memory.rows"], {}, "KEY=A,B"),
        (["memory.rows=[1"], {}, "not valid YAML"),
        (["memory.rowz=1,2"], {}, "memory.rows"),
        (["memory.rows=64,-1"], {}, "-1"),
        (["memory.rows=64", "memory.rows=32"], {}, "twice"),
        (ROWS, {"seeds": 10**9}, "at most 10,000"),
        (ROWS, {"target": math.nan}, "above 0"),
    ],
)
def test_bad_requests_are_refused_before_any_run(vary, options, message, monkeypatch):
    monkeypatch.delattr(search, "open_pool")
    with pytest.raises(InputError, match=message):
        sweep(CONFIG, vary, **options)


def test_a_huge_grid_is_refused_without_being_built():
    with pytest.raises(InputError, match="at most"):
        parse_grid([f"key{n}=1,2,3,4,5,6,7,8,9,10" for n in range(30)])
