"""Catches what C++ libraries print, which bypasses Python's streams."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR = 2


@contextmanager
def captured_native_output(descriptor: int = _STDERR) -> Iterator[io.StringIO]:
    """Yields a buffer that holds, once the block has ended, what was written to `descriptor`."""
    text = io.StringIO()
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file:
        original = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)
        try:
            yield text
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os.dup2(original, descriptor)
            os.close(original)
            file.seek(0)
            text.write(file.read().decode(errors="replace"))
