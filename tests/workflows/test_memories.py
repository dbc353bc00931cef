"""compare, classify, size and novelty, from Python and through the command line."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt import InputError
from cmacrt.cli.main import app
from cmacrt.config import load_config
from cmacrt.logs.samples import make_samples, split_samples
from cmacrt.logs.write import write_log
from cmacrt.memory.offline import KNN, Medians
from cmacrt.memory.offline.tuning import split_time_blocks
from cmacrt.workflows import memories
from cmacrt.workflows.classify import classify_logs
from cmacrt.workflows.compare import compare_memories
from cmacrt.workflows.layered import Layered
from cmacrt.workflows.novelty import compute_novel_fraction
from cmacrt.workflows.size import estimate_size
from tests.workflows.arm_logs import make_arm_log

LABELLED = {"bare": [make_arm_log(0.0, seed=1)], "gripper": [make_arm_log(0.5, seed=2)]}


def test_a_wrong_name_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean medians"):
        memories.make_memory("median")


def test_compare_ranks_every_memory_by_its_error_on_the_last_fifth():
    log = make_arm_log()
    result = compare_memories([log])
    errors = {score.name: score.rms_error for score in result.memories}
    assert set(errors) == set(memories.NAMES) and list(errors.values()) == sorted(errors.values())
    assert 0.04 < min(errors.values()) < 0.07 and max(errors.values()) < result.mean_rms_error / 5
    x = np.hstack([log.q, log.qd, log.qdd])
    residuals = KNN().fit(x[:800], log.tau[:800]).predict(x[800:]) - log.tau[800:]
    assert errors["knn"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert result.budget_us == pytest.approx(2000)


@pytest.mark.parametrize("cycles", [2, 3, 4, 5, 10, 25])
def test_held_out_blocks_never_hide_a_part_of_every_cycle(cycles):
    kept, held = split_time_blocks(300 * cycles)
    assert np.isin(held % 300, kept % 300).all() and len(held) == 60 * cycles


def test_compare_learns_nothing_from_the_test_log():
    test = make_arm_log(seed=1)
    scores = [
        compare_memories([make_arm_log()], other, names=["lwr"]).memories[0]
        for other in (test, replace(test, tau=test.tau + 5))
    ]
    assert scores[0].chosen == scores[1].chosen and scores[1].rms_error == pytest.approx(5, abs=0.02)


def test_compare_holds_queries_to_the_budget_and_thins_long_logs():
    for budget, fits in ((1e-6, False), (np.inf, True)):
        result = compare_memories([make_arm_log()], names=["tree"], budget_us=budget, max_rows=300)
        assert (result.memories[0].fits_budget, result.train_rows, result.thinned) == (fits, 300, True)


def test_compare_needs_an_effort_to_score_against():
    with pytest.raises(InputError, match="no effort"):
        compare_memories([make_arm_log()], replace(make_arm_log(), tau=None))


def test_novelty_is_the_share_of_the_motion_that_is_new():
    known, other = make_samples(make_arm_log()).x, make_samples(make_arm_log(motion=2.0)).x
    assert compute_novel_fraction(known, known + 0.01) == 0
    assert compute_novel_fraction(known, np.vstack([known[:700], other[:300]])) == pytest.approx(0.3, abs=0.02)


def test_more_of_a_motion_that_never_repeats_is_not_new():
    x = np.sin(np.arange(20_000)[:, None] / 50 * np.sqrt([1, 2, 3, 5, 7, 11]))
    assert compute_novel_fraction(x[:16_000], x[16_000:]) < 0.05


@pytest.mark.parametrize(
    ("log", "label", "reason"),
    [
        (make_arm_log(0.0), "bare", "that of bare"),
        (make_arm_log(0.5, seconds=3), "gripper", "that of gripper"),
        (make_arm_log(0.25), None, "unlike that of any"),
        (make_arm_log(3.0), None, "unlike that of any"),
        (make_arm_log(0.5, motion=2.0), None, "outside every labelled log"),
    ],
)
def test_classify_names_the_payload_or_says_why_not(log, label, reason):
    result = classify_logs(log, LABELLED)
    assert result.label == label and reason in result.reason
    assert sum(entry.posterior for entry in result.labels) + result.none_of_them == pytest.approx(1)


def test_classify_does_not_choose_between_labels_that_are_alike():
    result = classify_logs(make_arm_log(), {"a": [make_arm_log(seed=1)], "b": [make_arm_log(seed=2)]})
    assert result.answer == "don't know" and "both fit" in result.reason


def test_classify_goes_by_the_torque_and_not_by_the_motion():
    assert (
        classify_logs(
            make_arm_log(0.5), {"bare": [make_arm_log(0.0)], "gripper": [make_arm_log(0.5, motion=2.0)]}
        ).label
        != "bare"
    )


def test_size_finds_the_least_that_reaches_the_error():
    log = make_arm_log()
    result = estimate_size([log], 0.3)
    assert result.reached and result.config["memory"]["rows"] == result.measured[0].rows
    medians = next(entry for entry in result.measured if entry.name == "medians")
    train, test = split_samples([log])

    def compute_error(rows):
        residuals = Medians(size=rows, method="fast").fit(train.x, train.tau).predict(test.x) - test.tau
        return np.sqrt(np.mean(residuals**2))

    assert compute_error(medians.rows) <= 0.3 < 1.2 * compute_error(medians.rows // 2)
    assert medians.rms_error < medians.rms_error_bound <= 0.3
    assert all(bound.samples > 100 * medians.samples for bound in result.bounds)


def test_the_sized_config_reaches_the_error_and_no_smaller_one_does():
    log = make_arm_log()
    config = load_config("two_link.yaml", ["memory.terms=64"])
    log = replace(log, joints=tuple(config.robot.joints))
    result, (train, test) = (
        estimate_size([log], 0.1, 0.5, config=config),
        split_samples([log]),
    )  # at 50%, the bound is the error

    def fit_and_measure(**keys):
        memory = Layered(load_config(config, {f"memory.{key}": value for key, value in keys.items()}))
        residuals = memory.fit(train.x, train.tau).predict(test.x) - test.tau
        return np.sqrt(np.mean(residuals**2)), memory.state.arena.nbytes

    error, min_bytes = fit_and_measure(**result.config["memory"])
    assert error <= 0.1 and min_bytes == result.measured[0].bytes
    others = [fit_and_measure(terms=terms, rows=rows) for terms in (16, 32, 64) for rows in (64, 256, 1024)]
    assert all(error > 0.1 for error, nbytes in others if nbytes < min_bytes)


def test_compare_gives_the_config_to_the_controllers_memory():
    small, large = (load_config("two_link.yaml", {"memory.rows": rows}) for rows in (1024, 8192))
    log = replace(make_arm_log(), joints=tuple(small.robot.joints))
    one, other = (compare_memories([log], names=["layered"], config=config) for config in (small, large))
    assert one.memories[0].bytes < other.memories[0].bytes and one.budget_us == small.controller.budget_us


@pytest.mark.parametrize(
    ("log", "error", "too_short"),
    [
        (make_arm_log(seconds=2), 0.3, True),
        (
            replace(make_arm_log(seconds=8), q=make_arm_log(seconds=8).q * np.arange(400)[:, None] ** 2 / 4e4),
            0.01,
            True,
        ),
        (make_arm_log(), 0.01, False),
    ],
)
def test_size_tells_a_short_log_from_a_noisy_one(log, error, too_short):
    result = estimate_size([log], error)
    assert (result.reached, result.config, result.too_short) == (False, None, too_short)
    assert ("too short" in result.verdict) == too_short


@pytest.mark.parametrize(("error", "confidence"), [(0, 0.9), (np.nan, 0.9), (1, 95), (1, 1)])
def test_size_refuses_a_meaningless_goal(error, confidence):
    with pytest.raises(InputError, match=r"--error|--confidence"):
        estimate_size([make_arm_log()], error, confidence)


@pytest.mark.parametrize(
    ("arguments", "text", "key"),
    [
        ("compare bare.csv --test bare.csv --memory knn,tree", "predicts best", "memories"),
        ("classify tool.csv bare.csv [red]tool=tool.csv", "resembles [red]tool", "label"),
        ("size bare.csv --error 1 --confidence 0.9", "The config to use", "config"),
    ],
)
def test_commands_print_text_or_json(arguments, text, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("bare.csv", make_arm_log())
    write_log("tool.csv", make_arm_log(1.0))
    assert text in CliRunner().invoke(app, arguments.split(), catch_exceptions=False).stdout
    assert json.loads(CliRunner().invoke(app, [*arguments.split(), "--json"]).stdout)[key]
