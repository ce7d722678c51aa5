"""Tells from a file's bytes, or its name, what is wrong with it."""

import re
from pathlib import Path, PureWindowsPath

RESTORE = "Copy it again from where it was saved."

_SAMPLE_SIZE = 1 << 20
_AS_TEXT = "Copy it again as binary; for Git, mark the folder `-text` in .gitattributes."
_IMPOSTORS = {
    rb"\Z": f"is empty. {RESTORE}",
    rb"version https://git-lfs": (
        "is a Git LFS pointer, not the file itself. Run `git lfs pull` in a clone of the "
        "repository; a downloaded archive of it holds only the pointers."
    ),
    rb"(\.\./)*(\.git)?/annex/objects/": "is a git-annex pointer. Run `git annex get`.",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not the file itself. Download the raw file.",
}


def sample(path: Path) -> bytes:
    """Enough of a file's start to tell what it is."""
    with path.open("rb") as file:
        return file.read(_SAMPLE_SIZE)


def leaves_folder(name: str) -> bool:
    """Whether joining `name` to a folder could lead outside it, on any system."""
    path = PureWindowsPath(name)  # knows drives, and both kinds of slash
    return bool(path.anchor) or ".." in path.parts


def impostor(data: bytes) -> str | None:
    """Completes "The file ..." if these bytes only stand where the file should be."""
    return next((text for start, text in _IMPOSTORS.items() if re.match(start, data)), None)


def explain_damage(data: bytes, *, missing: int = 0, otherwise: str = "is damaged") -> str:
    """Completes "The file ..." for a binary file that is known to be bad.

    Args:
        data: The file, or a sample of it.
        missing: How many bytes it is shorter than it should be, where that is known.
        otherwise: What to say when the bytes show no particular accident.
    """
    if found := impostor(data):
        return found
    # By chance, one line feed in 256 follows a carriage return.
    if data.count(b"\n") == data.count(b"\r\n") > 0:
        return f"had its line ends converted to CRLF, as if it were text. {_AS_TEXT}"
    if data.count("\N{REPLACEMENT CHARACTER}".encode()) > 3:
        return f"was re-encoded, as if it were text. {_AS_TEXT}"
    if 0 < missing <= len(data) // 1000 and b"\r\n" not in data:
        return (
            f"is {missing:,} byte(s) short: it was truncated, or had its line ends converted to "
            f"LF. {_AS_TEXT}"
        )
    if missing > 0:
        return f"is truncated: {missing:,} byte(s) are missing. {RESTORE}"
    return f"{otherwise}. {RESTORE}"
