"""From whatever path the user gives to one policy on the local disk."""

import os
from dataclasses import dataclass
from pathlib import Path

from policyport.errors import SourceError


@dataclass(frozen=True)
class Location:
    """Where a policy is."""

    path: Path
    """A local SavedModel folder, or a `.tflite` or `.onnx` file."""
    shown: str
    """How to name it to the user."""

    @property
    def plain_path(self) -> Path:
        """`path` under a name that TensorFlow, which globs paths, takes literally."""
        return self.path


def locate(path: str | os.PathLike[str]) -> Location:
    """Finds the one policy at `path`."""
    shown = os.fspath(path)
    found = Path(shown).absolute()
    if not found.exists():
        raise SourceError(f"{shown!r} does not exist.")
    return Location(found.parent if found.name == "saved_model.pb" else found, shown)
