"""What a target's writer takes beside the program, and what it gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from policyport.schema import Batch, Manifest
from policyport.targets.file_engine import FileEngine


@dataclass(frozen=True)
class Job:
    manifest: Manifest
    name: str
    """The file's, without its suffix."""
    quantize: str | None = None
    calibration: Iterable[Batch] = ()


@dataclass(frozen=True)
class Artifact:
    content: bytes
    ops: Mapping[str, int]
    oldest_runtime: str | None
    side_files: Mapping[str, str] = field(default_factory=dict)
    """Their texts, by suffix."""
    device: FileEngine | None = None
    """The file on the runtime that it is meant for, if `load_policy` uses another."""
    arena_size: int | None = None


@dataclass(frozen=True)
class Serving:
    """How to serve a version and call it."""

    version: int
    model_name: str
    config: Path
    sample_request: Path
    docker_run: str
    curl: str
