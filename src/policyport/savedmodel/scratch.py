"""Temporary folders that do not outlive their use, even when the process is killed."""

import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Hidden and not a number, so that neither TF Serving nor `locate` takes one for a model.
_PREFIX = ".policyport-scratch-"


class Scratch:
    """A new folder in `parent`, removed by `remove`, on collection, or at exit.

    Its owner holds a lock on it, which the system releases however the process ends. So an unlocked
    one was left by a killed run, and making a new one beside it clears it away.
    """

    def __init__(self, parent: Path | None = None) -> None:
        parent = parent or Path(tempfile.gettempdir())
        for leftover in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):  # in use, or not ours
                _remove(leftover, _lock(leftover), os.getpid())
        while True:
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            try:
                lock = _lock(self.path)
            except (BlockingIOError, FileNotFoundError):
                continue  # another process took it for a leftover before it was locked
            except OSError:
                lock = None  # where there are no locks, nobody clears leftovers either
            break
        self.remove = weakref.finalize(self, _remove, self.path, lock, os.getpid())


def is_literal(path: Path) -> bool:
    """TensorFlow globs paths, so it cannot open `run[1]`, and it needs them to be valid UTF-8."""
    return not re.search(r"[*?\[\\\ud800-\udfff]", path.as_posix())


def mirror(entries: Iterable[Path], folder: Path) -> None:
    """Makes files and folders readable in `folder`, without the right to make symbolic links."""
    for entry in entries:
        if entry.is_dir():
            (folder / entry.name).mkdir()
            mirror(entry.iterdir(), folder / entry.name)
        elif entry.is_file():
            try:
                os.link(entry.resolve(), folder / entry.name)
            except OSError:  # another disk, or one without hard links
                shutil.copyfile(entry, folder / entry.name)


def _lock(folder: Path) -> int:
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        folder.stat()  # whoever held the lock before may have removed it
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove(folder: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's folder alone
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)
