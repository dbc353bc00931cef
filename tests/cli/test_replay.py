import base64
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from cmacrt.cli.main import app
from cmacrt.errors import InputError
from cmacrt.logs import recorder
from cmacrt.logs.recording import McapWriter, Recording
from cmacrt.logs.write import write_log
from cmacrt.report.html.document import write_page
from cmacrt.report.html.replay import make_page
from cmacrt.workflows.replay import replay
from tests.workflows.arm_logs import make_arm_log


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_log("run.csv", make_arm_log())


def run_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_replay_tells_what_it_read_gained_and_wrote():
    write_log("wider.parquet", make_arm_log(motion=1.5))
    Path("run.csv").write_text(Path("run.csv").read_text() + "oops\n")
    line = "replay run.csv --test wider.parquet --online --save a.cmac --torque with-gravity"
    text, summary = run_command(line).stdout, json.loads(run_command(f"{line} --json").stdout)
    expected = ["1 unreadable", "linear nMSE", "outside the training data", "one pass", "compensated is false"]
    assert [text_part for text_part in expected if text_part not in text] == []
    assert summary["novel_share"] > 0.8 and len(summary["joint_rms_error"]) == 2 and summary["test_rows"] == 1000
    assert json.loads(run_command("inspect a.cmac --json").stdout)["torque"] == "with-gravity"
    assert "Wrote a.compact.cmac" in run_command("compact a.cmac").stdout
    assert "perfect" in run_command("inspect a.compact.cmac").stdout


def test_verify_has_an_exit_code_for_each_outcome():
    run_command("sim --config two_link.yaml --set motion.cycles=1 --record run.mcap")
    assert "all 1,500 commands are the same" in run_command("replay run.mcap --verify").stdout
    for build, code, outcome in (recorder.get_build_id(), 1, "differs"), ("another", 3, "other-build"):
        old = Recording("run.mcap")
        with Path("changed.mcap").open("wb") as file:
            writer = McapWriter(file, replace(old.header, build=build), old.start)
            writer.write((ticks := next(old.read_ticks())) | {"q": ticks["q"] + 1e-9})
            writer.finish(old.tick_count, 0)
        result = run_command("replay changed.mcap --verify --json")
        assert (result.exit_code, json.loads(result.stdout)["outcome"]) == (code, outcome)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("replay run.csv --verify", "not an .mcap"),
        ("replay run.csv --verify --online", "no other option"),
        ("replay run.csv --set memory.rows=9", "needs --config"),
        ("replay run.csv --report run.csv", "also reads"),
        ("replay run.csv --report a --predictions a", "also reads"),
        ("sim --config two_link.yaml --record a.mcap --report a.mcap", "also reads"),
        ("sim --config two_link.yaml --set motion.log=run.csv --record run.csv", "also reads"),
        ("inspect missing.cmac", "No such file"),
    ],
)
def test_refusals_name_the_cause(line, cause):
    with pytest.raises(InputError, match=cause):
        run_command(line)


def test_names_stay_text_in_an_ascii_console_and_on_the_page():
    write_log("run.csv", replace(make_arm_log(), joints=("épaule", "肘[red]</script><img src=x>")))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [Path(sys.executable).with_name("cmacrt"), "replay", "run.csv", "--report", "out.html"]
    printed = subprocess.run(command, env=ascii_only, capture_output=True, check=True).stdout.decode("ascii")
    assert r"\xe9paule, \u8098[red]" in printed
    html = Path("out.html").read_text("utf-8")
    assert "épaule" in html and "<img src=x>" not in html


def test_the_page_of_a_long_log_is_small_and_keeps_a_peak():
    log = make_arm_log(seconds=8000)
    log.tau[123_457, 0] = 1234.5
    drawn = make_page(replay(make_arm_log(), test=log))
    write_page(drawn, "out.html")
    measured = drawn.sections[0].charts[0].figure["data"][0]
    values = np.frombuffer(base64.b64decode(measured["y"]["bdata"]), "<f4")
    assert values.max() == 1234.5 and len(values) < 2100 and Path("out.html").stat().st_size < 10e6
