"""The HTML pages: what a browser makes of them, and their size after a long run."""

import base64
import html
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from cmacrt.config import load_config
from cmacrt.config.fields import MAX_JOINTS
from cmacrt.report.html import compare as compare_page
from cmacrt.report.html import simulate as simulate_page
from cmacrt.report.html import sweep as sweep_page
from cmacrt.report.html.document import write_page
from cmacrt.sim.chunk import Chunk
from cmacrt.sim.motions import make_motion
from cmacrt.sim.traces import MAX_POINTS, Errors
from cmacrt.workflows.compare import compare_memories
from cmacrt.workflows.simulate import Run, run_simulation
from cmacrt.workflows.sweep import sweep
from cmacrt.workflows.tracing import Traces
from tests.workflows.arm_logs import make_arm_log

CONFIG = load_config("two_link.yaml", ["motion.cycles=2", "motion.period_s=2"])
MARKUP = "</script><b id=mine>{{ 6 * 7 }}"


@pytest.fixture(scope="module")
def simulation():
    return run_simulation(CONFIG, traces=True)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_draws_every_chart_offline_and_names_stay_text(simulation, tmp_path):
    swept = sweep(CONFIG, ["memory.rows=4,4096", "memory.addressing=coalesced,direct"], target=5, jobs=1)
    compared = compare_memories([replace(make_arm_log(), joints=(MARKUP, "elbow"))], names=["knn", "tree"])
    pages = [
        simulate_page.make_page(simulation, MARKUP),
        sweep_page.make_page(swept, ""),
        compare_page.make_page(compared, ""),
    ]
    page = replace(pages[0], sections=[section for page in pages for section in page.sections])
    write_page(page, path := tmp_path / "page.html")

    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    options = "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile", "--enable-logging=stderr", *offline
    command = ["chromium", *options, "--virtual-time-budget=60000", "--dump-dom", path.as_uri()]
    browser = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=180)
    assert not [line for line in browser.stderr.splitlines() if ":CONSOLE" in line]

    shown = browser.stdout.partition("<main>")[2].partition("</main>")[0]
    figures = re.findall(r"<figure>.*?</figure>", shown, re.DOTALL)
    assert len(figures) == sum(len(section.charts) for section in page.sections) > 10
    assert all(re.search(r'class="(js-line|point|hm)"', figure) for figure in figures)
    assert f"<h1>{page.headline}</h1>" in shown and '<img src="data:image/png' in shown
    assert shown.count(html.escape(MARKUP, quote=False)) == 2 and 'id="mine"' not in shown


def test_an_hour_makes_a_page_under_10_mb_that_keeps_a_peak_of_one_tick(simulation, tmp_path):
    config = load_config(CONFIG, ["motion.cycles=1800", "controller.rate_hz=1000"])
    motion, peak_tick = make_motion(config), 1_234_567
    errors, noise = Errors(motion, 2), np.random.default_rng(0).normal(0, 1e-4, (1000, 2, 2))
    for start in range(0, motion.ticks, 1000):
        reference = np.zeros((1000, 3, 2))
        reference[peak_tick % 1000, 0, 1] = 0.25 * (start <= peak_tick < start + 1000)
        errors.add(Chunk(start, reference, noise, noise[:, 0]))
    traces = Traces(*[errors.envelope] * 6, [(3.6 * k, k, 0.0) for k in range(MAX_POINTS)])
    hour = replace(
        simulation, config=config, learning=Run(errors), baseline=Run(errors), urdf_baseline=Run(errors), traces=traces
    )
    page = simulate_page.make_page(hour, "hour")

    top = page.sections[1].charts[1].figure["data"][-1]
    highs = np.frombuffer(base64.b64decode(top["y"]["bdata"]), "<f4")
    assert highs.max() == pytest.approx(250, abs=1)
    assert highs.argmax() * top["dx"] == pytest.approx(peak_tick / 1000, abs=top["dx"])

    # The page grows with the joints alone, so this is the largest that there can be.
    widest = [
        replace(part, charts=[*part.charts] * (MAX_JOINTS // 2)) if part.small else part for part in page.sections
    ]
    write_page(replace(page, sections=widest), path := tmp_path / "hour.html")
    assert motion.ticks == 3_600_000 and path.stat().st_size < 10_000_000
