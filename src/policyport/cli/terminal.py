"""Writes to the user's streams. Whatever a name holds, it arrives as plain text."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TextIO

from rich.console import Console
from rich.text import Text

from policyport.errors import ExportError

STDOUT, STDERR = 1, 2
_LABEL_WIDTH = 13
_NARROWEST = 30


@dataclass(frozen=True)
class Row:
    """A label, with lines that are aligned beside it. It is left out if it has none."""

    label: str
    lines: Sequence[str]
    style: str = ""
    wrap: bool = True
    """False for what must stay copyable."""


@dataclass(frozen=True)
class Line:
    """A line across the page, never wrapped."""

    text: str = ""
    style: str = ""


Page = Iterable[Row | Line]


@dataclass(frozen=True)
class Terminal:
    as_json: bool
    out: int = STDOUT
    err: int = STDERR
    width: int | None = None
    """None unless the output is a terminal."""

    def answer(self, document: Any, page: Page) -> None:
        """Prints one of the two."""
        if self.as_json:
            from policyport.schema.strict_json import dumps

            lines = [Text(dumps(document, indent=2))]
        else:
            lines = [line for part in page for line in _lay_out(part, self.width)]
        try:
            _write(self.out, lines)
        except OSError as error:
            raise ExportError(f"Standard output cannot be written: {error.strerror}.") from error

    def fail(self, kind: str, message: str) -> None:
        self.complain(message)
        if self.as_json:
            document = {"error": {"type": kind, "message": message}}
            with suppress(OSError):  # It may be the very failure.
                _write(self.out, [Text(json.dumps(document, indent=2))])

    def complain(self, message: str) -> None:
        first, *rest = map(printable, message.split("\n"))
        with suppress(OSError):  # There is nowhere left to say so.
            _write(self.err, [Text.assemble(("Error: ", "bold red"), first), *map(Text, rest)])


def printable(text: str) -> str:
    """Control characters, and the bytes of a path that do not decode, become escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def encoding() -> str:
    """`sys.stdout` is None in a process that began without one."""
    return getattr(sys.stdout, "encoding", None) or "utf-8"


def text_stream(descriptor: int) -> TextIO:
    """Closing it leaves `descriptor` open."""
    return open(descriptor, "w", encoding=encoding(), errors="backslashreplace", closefd=False)


def divert(target: int, *descriptors: int) -> None:
    """Whatever is written to `descriptors` from now on, by C++ too, goes where `target` leads."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    for descriptor in descriptors:
        os.dup2(target, descriptor)


def _lay_out(part: Row | Line, width: int | None) -> Iterator[Text]:
    if isinstance(part, Line):
        yield Text(printable(part.text), part.style)
        return
    label = part.label
    for line in map(printable, part.lines):
        for piece in _wrapped(line, width) if width and part.wrap else [line]:
            yield Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), (piece, part.style))
            label = ""


def _wrapped(line: str, width: int) -> list[str]:
    """At spaces only, so that a path or a flag stays whole."""
    room = max(width - _LABEL_WIDTH, _NARROWEST)
    return textwrap.wrap(
        line, room, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def _write(descriptor: int, lines: list[Text]) -> None:
    # A reader that has left, as `head` does, changes nothing about the command's outcome.
    with suppress(BrokenPipeError), text_stream(descriptor) as stream:
        console = Console(file=stream, soft_wrap=True)
        with console.capture() as captured:
            console.print(*lines, sep="\n")
        stream.write(captured.get())
