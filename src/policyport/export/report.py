"""What an exporter tells its caller."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from policyport.array_spec import ArraySpec
from policyport.interface import FAILED_CHECK
from policyport.manifest import Manifest
from policyport.runtime.file_engine import FileEngine
from policyport.runtime.saved_backend import SavedBackend
from policyport.verification.exports import Verification


@dataclass(frozen=True)
class Micro:
    """What TFLite Micro needs beside the model."""

    source: Path
    header: Path
    arena_size: int
    """In bytes, as measured on this machine's 64-bit build, with reference kernels."""


@dataclass(frozen=True)
class Serving:
    """How to serve a version and call it."""

    version: int
    model_name: str
    config: Path
    sample_request: Path
    docker_run: str
    curl: str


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
    path: Path,
    format: str,
    source: SavedBackend,
    manifest: Manifest | None,
    verification: Verification,
    ops: Mapping[str, int] | None = None,
) -> Report:
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    size = sum(file.stat().st_size for file in files)
    facts = (path, format, size, source.model.weights.origin, source.train_step(), verification)
    if manifest is None:
        return Report(*facts)
    interface = manifest.interface
    return Report(
        *facts,
        signature=manifest.signature,
        inputs={key: interface.inputs[name] for name, key in manifest.inputs.items()},
        outputs={key: interface.outputs[name] for name, key in manifest.outputs.items()},
        batch_size=manifest.batch_size,
        stochastic=manifest.stochastic,
        ops=dict(ops or {}),
    )


def with_file_facts(
    report: Report, engine: FileEngine, oldest_runtime: str | None = None
) -> Report:
    """With the tensors and types that the file really has, which a target may have narrowed."""
    reported = {FAILED_CHECK: ArraySpec((), np.dtype("int32"))} if engine.manifest.checks else {}
    dtypes = iter(engine.stored_dtypes)
    inputs, outputs = (
        {key: replace(spec, dtype=next(dtypes, spec.dtype)) for key, spec in specs.items()}
        for specs in (report.inputs, report.outputs)
    )
    return replace(report, inputs=inputs, outputs=outputs | reported, oldest_runtime=oldest_runtime)
