"""What only a process of its own shows: imports, streams, signals and a terminal."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.recordings import TESTDATA

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses a shell, signals and a pty")

POLICY = str(TESTDATA / "cartpole/policy")
POLICYPORT = [sys.executable, "-m", "policyport"]

# The real command and its real draft, held up where the slow work begins.
STALLED = """
import os, signal, time
from policyport.cli import main
from policyport.export.sources import Source

def stall(self):
    os.close(int(os.environ["READY"]))
    while True:
        time.sleep(0.01)

Source.open = stall
for number in (signal.SIGINT, signal.SIGHUP):  # A background job inherits them ignored.
    signal.signal(number, signal.SIG_DFL)
main()
"""


def execute(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, **options)


def test_help_imports_nothing_heavy():
    done = execute(sys.executable, "-X", "importtime", "-m", "policyport", "convert", "--help")
    packages = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in packages
    assert packages.isdisjoint({"numpy", "tensorflow", "google", "gymnasium"})


@pytest.mark.parametrize(
    ("typed", "completed"), [("exp", "export-serving"), ("convert --qu", "--quantize")]
)
def test_shell_completion(typed, completed):
    request = {
        "_POLICYPORT_COMPLETE": "complete_bash",
        "COMP_WORDS": f"policyport {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert execute(*POLICYPORT, env=os.environ | request).stdout.split() == [completed]


def test_tensorflow_stays_silent_from_import_to_exit(tmp_path):
    done = execute(*POLICYPORT, "convert", POLICY, "-o", "p.tflite", "--json", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["size"] == (tmp_path / "p.tflite").stat().st_size


@pytest.mark.parametrize(
    ("redirection", "status", "err"),
    [
        (">&-", 0, ""),
        ("2>&-", 0, ""),
        (">/dev/full", 1, "Error: Standard output cannot be written: No space left on device.\n"),
    ],
)
def test_a_closed_or_full_stream(redirection, status, err):
    if status and not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    done = execute(
        "sh", "-c", f'"$@" {redirection}', "sh", *POLICYPORT, "inspect", POLICY, "--json"
    )
    assert (done.returncode, done.stderr) == (status, err)


@pytest.mark.parametrize(
    ("name", "command", "output"),
    [
        ("SIGINT", "convert", "old.tflite"),
        ("SIGTERM", "export-serving", "models/new"),
        ("SIGHUP", "upgrade", "new"),
    ],
)
def test_a_signal_leaves_things_as_they_were(tmp_path, name, command, output):
    (old := tmp_path / "old.tflite").write_bytes(b"old")
    waiting, ready = os.pipe()
    with subprocess.Popen(
        [sys.executable, "-c", STALLED, command, POLICY, "-o", output, "--force"],
        cwd=tmp_path,
        env=os.environ | {"READY": str(ready)},
        pass_fds=[ready],
        stderr=subprocess.PIPE,
    ) as process:
        os.close(ready)
        with open(waiting) as pipe:
            pipe.read()
        drafts = set(tmp_path.iterdir()) - {old}
        process.send_signal(number := signal.Signals[name])
        assert process.stderr.read() == b"Error: Interrupted.\n"
    assert (process.returncode, len(drafts)) == (128 + number, 1)
    assert (list(tmp_path.iterdir()), old.read_bytes()) == ([old], b"old")


def test_a_terminal_gets_progress_colour_and_lines_that_fit():
    import fcntl
    import struct
    import termios

    from rich.text import Text

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    words, shown = [*POLICYPORT, "inspect", "policy"], b""
    with subprocess.Popen(
        words, stdout=terminal, stderr=terminal, env=env, cwd=TESTDATA / "cartpole"
    ):
        os.close(terminal)
        with suppress(OSError):  # Linux ends a pty with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    progress, _, page = shown.decode().partition("\x1b[1mpolicy")
    lines = [Text.from_ansi(line).plain for line in page.splitlines()]
    assert "Reading" in progress
    assert "Action       int64 () from 0 to 1" in lines
    assert max(map(len, lines)) <= 60
