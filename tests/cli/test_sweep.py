import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from cmacrt.cli.main import app
from cmacrt.errors import InputError
from cmacrt.logs.write import write_log
from tests.workflows.arm_logs import make_arm_log

QUICK = ["sweep", "--config", "two_link.yaml", "--set", "motion.cycles=2", "--budget-us", "1e6", "--jobs", "1"]
ROWS = ["--vary", "memory.rows=8192,4096"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_the_written_config_does_what_the_sweep_said():
    result = json.loads(run_command(*QUICK, *ROWS, "--target-mrad", "50", "--json"))
    assert [point["settings"] for point in result["points"]] == [{"memory.rows": 8192}, {"memory.rows": 4096}]
    again = json.loads(run_command("sim", "--config", result["written_config"], "--json"))
    assert (again["rows"], again["error_mrad"]) == (4096, result["best"]["error_mrad"])

    written, text = Path("smallest.yaml").read_text(), run_command(*QUICK, *ROWS, "--target-mrad", "1e-6")
    assert "None of the points meets" in text and "2 came from it" in text and "…" not in text
    assert Path("smallest.yaml").read_text() == written


def test_a_log_without_a_config_gives_a_memory_section_and_no_made_up_limits():
    write_log("arm.csv", make_arm_log())
    arguments = ["sweep", "arm.csv", *ROWS, "--jobs", "1", "--budget-us", "1e6"]
    result = json.loads(run_command(*arguments, "--target-error", "1", "--report", "out.html", "--json"))
    written = yaml.safe_load(Path("smallest.yaml").read_text())
    assert list(written) == ["memory"] and written["memory"]["rows"] == result["best"]["rows"] == 4096
    assert result["verdict"] in Path("out.html").read_text()
    for wrong, text_part in (["--csv", "arm.csv"], "also reads"), (["--target-mrad", "1"], "--target-error"):
        with pytest.raises(InputError, match=text_part):
            run_command(*arguments, *wrong)


def test_it_fails_if_no_point_can_be_built():
    result = CliRunner().invoke(app, [*QUICK, "--vary", "memory.addressing=perfect"])
    assert result.exit_code == 1 and "No point finished" in result.stdout


def test_a_config_of_the_user_is_never_replaced():
    Path("smallest.yaml").write_text("robot: mine")
    with pytest.raises(InputError, match="--out"):
        run_command(*QUICK, *ROWS, "--target-mrad", "50")
    assert not Path("sweep.csv").exists()
