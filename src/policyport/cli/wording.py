"""The phrases and small tables that several pages share."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.cells import cell_len

from policyport.cli.terminal import encoding, printable

_MOST_SHOWN = 6


def columns(rows: Iterable[Sequence[str]], numeric_from: int | None = None) -> list[str]:
    """Aligned lines. Cells from the column `numeric_from` on are aligned to the right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return cell + gap if numeric_from is None or index < numeric_from else gap + cell

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in cells]


def abridged(items: Sequence[str], most: int = _MOST_SHOWN) -> list[str]:
    if len(items) <= most:
        return list(items)
    return [*items[: most - 1], f"and {len(items) - most + 1} more (see --json)"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def weights_used(origin: str, train_step: int | None) -> str:
    names = {"saved": "saved with the policy", "exported": "in the export"}
    step = "no train step" if train_step in (None, -1) else f"train step {train_step}"
    return f"{step}, {names.get(origin, f'from {origin}')}"


def export_command(command: str, source: str, output: str, flags: Sequence[str] = ()) -> str:
    """One that works from here, even if that is inside the source, which is never written to."""
    folder = Path(os.path.realpath(source))
    if Path.cwd().is_relative_to(folder):
        output = os.path.relpath(folder.parent / output)
    return shell_line(["policyport", command, path_argument(source), "-o", output, *flags])


def path_argument(path: str) -> str:
    """Spelled so that it is not taken for a flag."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path


def shell_line(words: Iterable[str]) -> str:
    """A command that can be pasted, even if a word cannot be printed as it is."""
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if word.isprintable() and word.encode(encoding(), "replace").decode(encoding()) == word:
        return shlex.quote(word)
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelled)}'"
