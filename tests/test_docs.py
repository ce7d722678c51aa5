"""Runs each page's commands, then its Python, in a folder that holds only `testdata`."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from policyport.cli import run
from tests.recordings import TESTDATA

ROOT = TESTDATA.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"--env": "gymnasium", "gymnasium": "gymnasium", "--micro": "tflite_micro"}
NEEDS |= {"import ray": "ray", ".onnx": "tf2onnx"}
# Ray stays on the loopback address, and reports to nobody.
LOCAL_RAY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def words(line):
    """Figures vary with the machine, and spacing with the figures."""
    return re.sub(r"\d[\d.,e+-]*", "#", line).split()


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "(?:console|python)")], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch, capfd):
    sessions, program = "".join(blocks(page, "console")), "\n".join(blocks(page, "python"))
    for sign, package in NEEDS.items():
        if sign in sessions + program:
            pytest.importorskip(package)
    (tmp_path / "testdata").symlink_to(TESTDATA)
    monkeypatch.chdir(tmp_path)

    for example in sessions.split("$ policyport ")[1:]:
        command, *shown = example.splitlines()
        assert run(shlex.split(command)) == 0, command
        printed = list(map(words, capfd.readouterr().out.splitlines()))
        assert [line for line in shown if line != "..." and words(line) not in printed] == []
    (tmp_path / "example.py").write_text(program)
    subprocess.run([sys.executable, "example.py"], check=True, env=os.environ | LOCAL_RAY)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]


def test_ci_runs_the_readmes_test_command():
    [command] = [
        line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "pytest" in line
    ]
    assert command in (ROOT / ".ci/run").read_text()
