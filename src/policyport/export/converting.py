"""`convert`: plan, write and verify a file for one of the targets."""

from dataclasses import replace
from pathlib import Path

from policyport.errors import InputError, SourceError
from policyport.export.checking import Check
from policyport.export.plan import plan_export
from policyport.export.report import Micro, Report, make_report, with_tensors
from policyport.formats import Target
from policyport.runtime.exported import FileBackend
from policyport.runtime.saved import SavedBackend
from policyport.schema.options import ExportOptions
from policyport.targets.artifact import Artifact, Job
from policyport.verification.exports import Verification


def write_file(
    source: SavedBackend, target: Target, options: ExportOptions, drafts: list[Path], folder: Path
) -> Report:
    """`drafts` are the model and its side files, which will be published in `folder`."""
    model, *side_files = drafts
    artifact, backend, verification = _convert(source, target, options, model.stem)
    model.write_bytes(artifact.content)
    for path in side_files:
        path.write_text(artifact.side_files[path.suffix])
    report = make_report(model, backend.target.name, source, verification)
    report = with_tensors(report, backend.manifest, backend.file_engine.stored_dtypes)
    if size := artifact.arena_size:
        report = replace(
            report, micro=Micro(folder / drafts[1].name, folder / drafts[2].name, size)
        )
    return replace(
        report,
        path=folder / model.name,
        ops=dict(artifact.ops),
        oldest_runtime=artifact.oldest_runtime,
    )


def _convert(
    source: SavedBackend, target: Target, options: ExportOptions, name: str, shares: bool = False
) -> tuple[Artifact, FileBackend, Verification]:
    options = replace(options, batch_size=target.batch_size or options.batch_size)
    program, manifest = plan_export(source, options, portable=True, keeps_variables=shares)
    check = Check(source, manifest, options)
    calibration = check.calibration_inputs() if options.quantize == "int8" else []
    job = Job(manifest, name, options.quantize, calibration)
    artifact = target.part("writer").write(program, job)
    try:
        backend = FileBackend(str(target.suffix), artifact.content, source.shown, options.seed)
    except (SourceError, InputError) as error:
        cause = str(error.__cause__ or error)
        raise target.part("ops").SUPPORT.refusal((), program, cause) from error
    verification = check.run_file(backend)
    if artifact.device:
        verification = check.run([artifact.device], backend)
    return artifact, backend, verification


def on_engine(source: SavedBackend, target: Target, seed: int | None) -> FileBackend:
    """The source converted in memory, to act as it does on TensorFlow."""
    _, backend, _ = _convert(source, target, ExportOptions(seed=seed), "policy", shares=True)
    held = backend.manifest.initial_state[len(source.interface.states) :]
    # Anew, because verifying has used up the start of the seeded stream.
    return FileBackend(**backend.parts() | {"held": held})
