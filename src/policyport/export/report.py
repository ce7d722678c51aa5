"""What an exporter tells its caller."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from policyport.runtime.saved import SavedBackend
from policyport.schema import ArraySpec, Manifest
from policyport.targets.artifact import Serving
from policyport.verification.exports import Verification


@dataclass(frozen=True)
class Micro:
    """What TFLite Micro needs beside the model."""

    source: Path
    header: Path
    arena_size: int
    """In bytes, as measured on this machine's 64-bit build, with reference kernels."""


@dataclass(frozen=True)
class Report:
    path: Path
    format: str
    size: int
    """In bytes."""
    weights: str
    """The path of the checkpoint that was used, or "saved"."""
    train_step: int | None
    verification: Verification
    signature: str | None = None
    inputs: Mapping[str, ArraySpec] = field(default_factory=dict)
    outputs: Mapping[str, ArraySpec] = field(default_factory=dict)
    batch_size: int | None = None
    stochastic: bool | None = None
    ops: Mapping[str, int] = field(default_factory=dict)
    oldest_runtime: str | None = None
    """The first release of the runtime that has the versions of the ops that the file uses."""
    micro: Micro | None = None
    serving: Serving | None = None


def make_report(
    path: Path, format: str, source: SavedBackend, verification: Verification
) -> Report:
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    size = sum(file.stat().st_size for file in files)
    return Report(
        path, format, size, source.weights.source.origin, source.train_step(), verification
    )


def with_tensors(report: Report, manifest: Manifest, stored: Sequence[np.dtype] = ()) -> Report:
    """`stored` are the types that the file really has, which a target may have narrowed."""
    specs, dtypes = manifest.specs, iter(stored)
    inputs, outputs = (
        {key: replace(specs[n], dtype=next(dtypes, specs[n].dtype)) for n, key in keys.items()}
        for keys in (manifest.inputs, manifest.output_keys)
    )
    report = replace(report, inputs=inputs, outputs=outputs, signature=manifest.signature)
    return replace(report, batch_size=manifest.batch_size, stochastic=manifest.stochastic)
