"""Help, wrong usage and failures: what every command shares."""

import os
import re
import shlex
import signal
import sys

import pytest
import typer

import policyport
from policyport.cli.commands import app

COMMANDS = ("inspect", "convert", "export-serving", "upgrade", "verify", "evaluate")
POLICY = "testdata/cartpole/policy"


def test_version(cli):
    done = cli("--version")
    assert (done.status, done.out) == (0, f"policyport {policyport.__version__}\n")


def test_no_arguments_list_the_commands(cli):
    done = cli("")
    listed = re.findall(r"^  (\S+) .*[^.]\.$", done.out.partition("Commands:")[2], re.MULTILINE)
    assert (done.status, tuple(listed)) == (2, COMMANDS)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_that_parse(cli, command):
    done = cli(f"{command} --help")
    examples = re.findall(r"^    policyport (.*)", done.out, re.MULTILINE)
    assert (done.status, len(examples) >= 2) == (0, True)
    for name, *arguments in map(shlex.split, examples):
        assert name == (command or name)
        typer.main.get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("export", "No such command 'export'"),
        ("inspect", "Missing argument"),
        ("inspect x --fast", "--fast"),
        ("convert x", "Missing option '--output'"),
        ("convert -o x.tflite", "give one policy"),
        ("convert x --saved_model_dir y -o x.tflite", "give one policy"),
        ("convert x -o x.tflite --quantize int4", "'int4' is not one of"),
        ("evaluate x --env E --episodes 0", "--episodes"),
    ],
)
def test_wrong_usage(cli, line, cause):
    done = cli(line)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert done.err.endswith(" --help`.\n")
    assert cli(line, "--json").document["error"]["type"] == "UsageError"


@pytest.mark.parametrize(
    "line",
    [
        "inspect gone",
        "convert gone -o x.tflite",
        "export-serving gone -o x",
        "upgrade gone -o x",
        f"verify {POLICY} gone",
        "evaluate gone --env CartPole-v1",
    ],
)
def test_bad_input(cli, line):
    done = cli(line)
    assert (done.status, done.out, os.listdir()) == (1, "", ["testdata"])
    assert re.fullmatch(r"Error: 'gone' does not exist\. Pass a folder .*\n", done.err)
    message = done.err.removeprefix("Error: ").rstrip()
    assert cli(line, "--json").document == {"error": {"type": "SourceError", "message": message}}


@pytest.mark.parametrize("error", [RuntimeError("odd\nfault"), SystemExit("odd fault")])
def test_tracebacks_and_logs_need_verbose(cli, monkeypatch, error):
    def fail(*arguments, **options):
        os.write(1, b"native output\n")
        os.write(2, b"native log\n")
        raise error

    monkeypatch.setattr(policyport, "upgrade", fail)
    quiet, verbose = cli("upgrade x -o y"), cli("upgrade x -o y --verbose --json")
    assert (quiet.status, quiet.out) == (1, "")
    assert quiet.err.splitlines() == [
        f"Error: Unexpected {type(error).__name__}: odd fault",
        "Run it again with --verbose to see where it came from.",
    ]
    assert verbose.err.startswith("native output\nnative log\nTraceback")
    assert verbose.document["error"]["type"] == type(error).__name__


def test_a_repeated_signal_does_not_cut_the_clean_up_short(cli, monkeypatch):
    cleaned, handler = [], signal.getsignal(signal.SIGTERM)

    def work(*arguments, **options):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned.append(True)

    monkeypatch.setattr(policyport, "upgrade", work)
    monkeypatch.setattr("policyport.cli.session._UNWINDING_SECONDS", 3600)
    done = cli("upgrade x -o y --json")
    assert (done.status, done.document["error"]["type"], cleaned) == (143, "Interrupted", [True])
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize(
    ("line", "module", "extra"),
    [
        (f"convert {POLICY} -o x.onnx", "tf2onnx", "onnx"),
        (f"convert {POLICY} -o x.tflite --micro", "tflite_micro", "micro"),
        (f"convert {POLICY} -o x.tflite --env CartPole-v1", "gymnasium", "gym"),
        (f"evaluate {POLICY} --env CartPole-v1", "gymnasium", "gym"),
    ],
)
def test_a_missing_extra_names_its_install_command(cli, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    done = cli(line)
    assert (done.status, os.listdir()) == (1, ["testdata"])
    assert re.search(rf"pip install \S*\[{extra}\]", done.err)
