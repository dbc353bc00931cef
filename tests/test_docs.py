"""The manual's examples run unchanged, and its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXECUTED_LANGUAGES = {"python", "sh"}
DISPLAYED_LANGUAGES = {"text", "console", "yaml", "c", "cpp", "json", "math"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_examples_run_in_order_in_an_empty_directory(page, tmp_path, monkeypatch):
    """A page's Python blocks share their names, as they do for a reader who pastes one after another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        (language, code), line = block.groups(), text.count("\n", 0, block.start(2))
        assert language in EXECUTED_LANGUAGES | DISPLAYED_LANGUAGES, (
            f"{page.name}:{line}: unknown language {language!r}"
        )
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        elif language == "sh":
            result = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert result.returncode == 0, f"{page.name}:{line}:\n{result.stdout}{result.stderr}"
            assert "Traceback" not in result.stderr and "pybullet build" not in result.stdout + result.stderr


@each_page
def test_links_and_their_anchors_resolve(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in list_anchors(target)), link


@each_page
def test_the_make_targets_and_files_that_it_names_exist(page):
    text = page.read_text(encoding="utf-8")
    targets = re.findall(r"^(\w+):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^\$ |^|`)make (\w+)(?=`| *#| *$)", text, re.MULTILINE)) <= set(targets)
    files = re.findall(r"(?<![\w/])(?:cmacrt|scripts|sims|tests|configs)/[\w/]+\.(?:py|c|yaml)\b", text)
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_prose(PAGES[0])] == []
