"""From a command line to an exit status."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

WRONG_USAGE = 2


def main() -> NoReturn:
    # Nearly every object is a library's, and lives until exit. Searching them for cycles, during
    # the imports and again at the end, would take a quarter of a command's time.
    gc.set_threshold(50_000)
    # Outside a command there is nothing to unwind, and Python's own handler prints a traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from policyport.cli.terminal import STDERR, STDOUT, divert

    # A closed stream's number would go to the next file opened, and the logs with it.
    while (nowhere := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        pass
    status = run(sys.argv[1:])
    divert(nowhere, STDOUT, STDERR)  # Destructors and exit handlers log too.
    gc.freeze()
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and leaves the process's streams and signal handlers as they were."""
    import typer

    from policyport.cli.commands import app
    from policyport.cli.terminal import Terminal

    # Typer exports only this subclass, whether it bundles Click or depends on it.
    usage_error: Any = typer.BadParameter.__base__
    try:
        status = app(list(arguments) or ["--help"], "policyport", standalone_mode=False)
    except usage_error as error:
        command = error.ctx.command_path if error.ctx else "policyport"
        message = f"{error.format_message()}\nSee `{command} --help`."
        Terminal(as_json="--json" in arguments).fail("UsageError", message)
        return WRONG_USAGE
    return (status or 0) if arguments else WRONG_USAGE
