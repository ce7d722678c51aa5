import json
import shlex
from dataclasses import dataclass

import pytest

from policyport.cli import run
from tests.recordings import TESTDATA


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def document(self):
        """Fails on anything but one strict JSON document."""
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} in JSON"))

    @property
    def rows(self):
        """The lines beside each label of a page."""
        rows = {}
        for line in self.out.splitlines()[1:]:
            lines = rows.setdefault(line[:13].strip() or [*rows, ""][len(rows) - 1], [])
            lines.append(line[13:])
        return rows


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs a command line in this process, in a folder that holds only a link to `testdata`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    (tmp_path / "testdata").symlink_to(TESTDATA)

    def call(line, *words):
        capfd.readouterr()
        status = run([*shlex.split(line.removeprefix("policyport ")), *map(str, words)])
        return Outcome(status, *capfd.readouterr())

    return call
