"""Measures the smallest arena in which TFLite Micro runs a model.

The interpreter may crash when its arena is too small, so each trial is a process of its own,
forked from a fresh one that has no TensorFlow in it.
"""

import os
import subprocess
import sys
from bisect import bisect_left
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

RUNTIME = "tflite_micro.python.tflite_micro.runtime"
_ALIGNMENT = 16
_LARGEST = 2**28


@dataclass(frozen=True)
class Arena:
    size: int | None
    """None if the model does not run at all."""
    log: str


def measure_arena(content: bytes) -> Arena:
    # From the package's own parent, so that no module in the user's folder is imported.
    done = subprocess.run(
        [sys.executable, "-m", __name__],
        input=content,
        capture_output=True,
        cwd=Path(__file__).parents[3],
    )
    # Older builds of Micro print to standard output too.
    size = int(done.stdout.split()[-1]) if done.returncode == 0 else None
    return Arena(size, done.stderr.decode(errors="replace"))


def _main() -> None:
    content, runtime = sys.stdin.buffer.read(), import_module(RUNTIME)

    def fits(size: int) -> bool:
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            runtime.Interpreter.from_bytes(content, arena_size=size).invoke()
            os._exit(0)
        finally:
            os._exit(1)

    if not fits(_LARGEST):
        sys.exit(1)
    sizes = range(0, _LARGEST, _ALIGNMENT)
    # The spare bytes let the interpreter align an arena that the program did not.
    print(sizes[bisect_left(sizes, True, key=fits)] + _ALIGNMENT)


if __name__ == "__main__":
    _main()
