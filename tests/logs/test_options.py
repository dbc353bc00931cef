"""The reading options on a command line, and the summary of what was read."""

import json
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from cmacrt.cli.log_options import LogReader
from cmacrt.cli.main import app
from cmacrt.cli.option_groups import expand_option_groups
from cmacrt.errors import InputError
from cmacrt.logs.read import ReadKeywords, read_log
from cmacrt.report.logs import describe_log, print_logs


def test_a_command_gains_every_option(arm, tmp_path):
    test_app, logs = typer.Typer(), []

    @test_app.command()
    @expand_option_groups
    def command(path: Path, *, log_reader: LogReader) -> None:
        logs.append(log_reader.read_log(path, joints=["from", "the", "config"]))

    np.savetxt(tmp_path / "[log].txt", np.c_[np.degrees(arm.q), np.degrees(arm.qd), arm.tau / 2])
    options = "--rate 100 --degrees --torque current --torque-constants 2 --columns q=0:3,qd=3:6 --columns tau=6:9"
    for more in ("", " --joints a,b,c"):
        CliRunner().invoke(test_app, [str(tmp_path / "[log].txt"), *(options + more).split()], catch_exceptions=False)
        arm.assert_matches(logs[-1])
    assert [log.joints for log in logs] == [("from", "the", "config"), ("a", "b", "c")]


@pytest.mark.parametrize(
    "option", [{"rate": 0}, {"rate": np.nan}, {"torque": "yes"}, {"time_unit": "h"}, {"torque_constants": "1,x"}]
)
def test_a_bad_value_names_its_option(arm, write_text, option):
    with pytest.raises(InputError, match=f"--{next(iter(option)).replace('_', '-')} is"):
        read_log(write_text(arm.lines), **option)


def test_the_summary_gives_rows_left_out_and_why(arm, write_text, capsys):
    fractions = []
    log = read_log(write_text([*arm.lines[:50], "?", *arm.lines[99:], arm.lines[-1]]), progress=fractions.append)
    print_logs([log])
    printed = capsys.readouterr().out
    assert "151 rows, 2.0 s at 100 Hz, with 1 gap" in printed
    assert "Left out 2 rows: 1 unreadable, 1 repeated row" in printed
    assert json.loads(json.dumps(describe_log(log)))["left_out"] == {"unreadable": 1, "repeated row": 1}
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"topic": "/joint_states"}, "--topic"),
        ({"episodes": 2}, "--episodes"),
        ({"time_unit": "ms", "rate": 100}, "--time-unit"),
        ({"degrees": True}, "--degrees"),
        ({"torque": "current"}, "--torque"),
        ({"torque_constants": 2}, "--torque-constants"),
        ({"torque_scale": -1}, "--torque-scale"),
    ],
)
def test_an_option_that_has_no_effect_says_so(arm, write_text, options, flag):
    path = write_text(["time,q_a (rad)", *(f"{time},{q}" for time, q in arm.table[:, :2])])
    assert read_log(path, **options).notes[-1].startswith(f"{flag} has no effect")


def test_the_command_line_has_every_keyword_of_read_log():
    assert set(vars(LogReader())) == ReadKeywords.__optional_keys__ - {"signals", "progress"}
    with pytest.raises(TypeError, match="degree"):
        read_log("log.csv", degree=True)


def test_inspect_takes_any_log_with_its_options(arm, tmp_path):
    np.savetxt(positions := tmp_path / "q.dat", np.c_[arm.time, arm.q, -arm.qd])
    np.savez(torques := tmp_path / "tau.npz", time=arm.time, tau=arm.tau)
    columns = "time=q.dat:0,q=q.dat:1:4,qd=q.dat:4:7"
    result = CliRunner().invoke(app, ["inspect", str(positions), str(torques), "--columns", columns, "--json"])
    facts = json.loads(result.stdout)
    assert (facts["kind"], facts["ticks"], facts["signals"]) == ("log", 200, ["q", "qd", "tau"])
    assert "logged velocity" in facts["notes"][0]
    result = CliRunner().invoke(app, ["inspect", str(Path(__file__).parents[1] / "data/cmac-v1.cmac"), "--rate", "9"])
    assert "is not a log" in str(result.exception)
