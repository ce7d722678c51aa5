"""What surrounds each command: silence, signals, progress, and failures in a few lines."""

import logging
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import typer

from policyport.cli.terminal import STDERR, STDOUT, Terminal, divert, text_stream
from policyport.errors import PolicyError

FAILED = 1
_KILLED_BY = 128  # plus the signal's number, as shells report it
_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_UNWINDING_SECONDS = 1


@contextmanager
def session(*, as_json: bool, verbose: bool) -> Iterator[Terminal]:
    """Yields the only way to the user's streams. Any failure within ends as a `typer.Exit`."""
    width = _terminal_width()
    with _own_streams(verbose) as (out, err), _interruptions() as received:
        terminal = Terminal(as_json, out, err, width)
        try:
            yield terminal
        except typer.Exit:
            raise
        except BaseException as error:  # An environment's code may even call sys.exit.
            if verbose:
                traceback.print_exc()
            # Not by the exception's class: an interrupted import can end in any.
            if received:
                terminal.fail("Interrupted", "Interrupted.")
                raise typer.Exit(_KILLED_BY + received[0]) from error
            terminal.fail(type(error).__name__, _explain(error, verbose))
            raise typer.Exit(FAILED) from error


@contextmanager
def progress(
    terminal: Terminal, doing: str, total: int | None = None
) -> Iterator[Callable[[int], None]]:
    """A spinner or, with `total`, a bar that the yielded function advances. On a terminal only."""
    if not os.isatty(terminal.err):
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    with text_stream(terminal.err) as stream:
        console = Console(file=stream)
        spinner = bars.SpinnerColumn("line" if console.options.ascii_only else "dots")
        counted = (bars.BarColumn(), bars.MofNCompleteColumn()) if total else ()
        with bars.Progress(
            *(spinner, bars.TextColumn(doing), *counted, bars.TimeElapsedColumn()),
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            # It would scramble the log.
            disable=os.path.sameopenfile(terminal.err, STDERR),
        ) as display:
            yield partial(display.advance, display.add_task(doing, total=total))


def _terminal_width() -> int | None:
    """Before the streams are copied: Windows tells the size of the standard ones only."""
    try:
        return os.get_terminal_size(STDOUT).columns
    except (OSError, ValueError):
        return None


def _explain(error: BaseException, verbose: bool) -> str:
    if isinstance(error, PolicyError):
        return str(error)
    cause = " ".join(str(error).split())[:300]
    remedy = "" if verbose else "\nRun it again with --verbose to see where it came from."
    return f"Unexpected {type(error).__name__}: {cause}{remedy}"


@contextmanager
def _own_streams(verbose: bool) -> Iterator[tuple[int, int]]:
    """Yields copies of both streams. All else that is printed is dropped, or goes to the log."""
    with ExitStack() as stack:
        out, err = os.dup(STDOUT), os.dup(STDERR)
        for copy, original in ((out, STDOUT), (err, STDERR)):
            stack.callback(os.close, copy)
            stack.callback(divert, copy, original)
        if verbose:
            log, handler = logging.getLogger("policyport"), logging.StreamHandler()
            stack.callback(log.setLevel, log.level)
            stack.callback(log.removeHandler, handler)
            # TensorFlow gives the root logger a handler, which would repeat each line.
            stack.callback(setattr, log, "propagate", log.propagate)
            log.propagate = False
            log.setLevel(logging.DEBUG)
            log.addHandler(handler)
        sink = err if verbose else stack.enter_context(open(os.devnull, "wb")).fileno()
        divert(sink, STDOUT, STDERR)
        yield out, err


@contextmanager
def _interruptions() -> Iterator[list[int]]:
    """Each signal unwinds the command, which removes its drafts. Yields those seen."""
    received: list[int] = []
    deaf_until = 0.0

    def interrupt(number: int, frame: Any) -> None:
        nonlocal deaf_until
        # `timeout` signals twice, and the second must not cut the clean-up short.
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _UNWINDING_SECONDS
            received.append(number)
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received
