"""From a command line to an exit status."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import typer

from policyport.cli.commands import app
from policyport.cli.terminal import STDERR, STDOUT, Terminal, divert

WRONG_USAGE = 2

# Typer exports only this subclass, whether it bundles Click or depends on it.
_UsageError: Any = typer.BadParameter.__base__


def main() -> NoReturn:
    status = run(sys.argv[1:])
    # Destructors and exit handlers log too.
    with open(os.devnull, "wb") as nowhere:
        divert(nowhere.fileno(), STDOUT, STDERR)
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and leaves the process's streams and signal handlers as they were."""
    try:
        status = app(list(arguments) or ["--help"], "policyport", standalone_mode=False)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "policyport"
        message = f"{error.format_message()}\nSee `{command} --help`."
        Terminal(as_json="--json" in arguments).fail("UsageError", message)
        return WRONG_USAGE
    return (status or 0) if arguments else WRONG_USAGE
