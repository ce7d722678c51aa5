"""The public functions. Each imports what is slow, TensorFlow above all, only once it needs it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from policyport.errors import InputError
from policyport.export.sources import Source
from policyport.formats import BY_ENGINE
from policyport.runtime.exported import FileBackend
from policyport.runtime.opening import open_backend
from policyport.runtime.policy import Policy
from policyport.savedmodel.locate import locate
from policyport.schema.options import CheckOptions, ExportOptions

if TYPE_CHECKING:
    from policyport.export.report import Report
    from policyport.savedmodel.checkpoints import CheckpointChoice

PathLike: TypeAlias = str | os.PathLike[str]

_ENGINES = ("tensorflow", *BY_ENGINE)


def load_policy(
    path: PathLike,
    checkpoint: "CheckpointChoice" = None,
    *,
    seed: int | None = None,
    device: str = "CPU",
    engine: str | None = None,
    trust: bool = False,
) -> Policy:
    """Opens a SavedModel from any release, or anything that policyport exported.

    Args:
        path: The policy, a folder or archive that holds just one, or a TF Serving base.
        checkpoint: A path, a train step, "latest" or "saved". By default, a Learner's newest
            checkpoint, and otherwise the saved weights.
        seed: Makes a stochastic policy's draws repeatable. By default they are fresh.
        device: Where TensorFlow runs the steps, such as "GPU:0".
        engine: "tensorflow", "litert" or "onnx". By default it follows the format; a SavedModel
            is converted and verified in memory for the other two.
        trust: Load a model even if it can touch files, the network or Python.
    """
    if engine is not None and engine not in _ENGINES:
        raise InputError(f"engine: expected one of {', '.join(_ENGINES)}, got {engine!r}.")
    backend = open_backend(locate(path), checkpoint, seed=seed, device=device, trust=trust)
    native = backend.target.engine if isinstance(backend, FileBackend) else "tensorflow"
    if engine in (None, native):
        return Policy(backend)
    if isinstance(backend, FileBackend):
        files = f" or {BY_ENGINE[engine].suffix}" if engine in BY_ENGINE else ""
        raise InputError(
            f"engine={engine!r} runs a SavedModel{files}, which {backend.shown!r} is not."
        )
    from policyport.export.converting import on_engine

    return Policy(on_engine(backend, BY_ENGINE[str(engine)], seed))


def convert(
    source: PathLike | Policy,
    output: PathLike,
    *,
    checkpoint: "CheckpointChoice" = None,
    trust: bool = False,
    force: bool = False,
    **options: Any,
) -> "Report":
    """Writes a `.tflite` or `.onnx` file, by the suffix of `output`, once it has passed its check.

    Args:
        force: Replace an existing file.
        options: The fields of `policyport.schema.options.ExportOptions`.
    """
    from policyport.publishing import publish_files

    path, chosen = Path(output).expanduser(), ExportOptions(**options)
    target = chosen.target_for(path)
    side_files = list(map(path.with_suffix, target.side_suffixes))
    found = Source(source, checkpoint, trust)
    with publish_files([output, *side_files], force=force, source=found.path) as drafts:
        backend = found.open()
        from policyport.export.converting import write_file

        return write_file(backend, target, chosen, drafts, path.parent)


def export_serving(
    source: PathLike | Policy,
    base_dir: PathLike,
    *,
    model_version: int | None = None,
    deterministic: bool = False,
    observations: Any = None,
    checkpoint: "CheckpointChoice" = None,
    seed: int | None = None,
    trust: bool = False,
    force: bool = False,
) -> "Report":
    """Publishes `base_dir/<version>/` for TF Serving, once it has passed its check.

    Args:
        model_version: By default, one above the highest in `base_dir`.
        force: Changes nothing: a version that a server may have loaded is never replaced.
    """
    from policyport.publishing import publish_version

    options = ExportOptions(observations, seed=seed, deterministic=deterministic)
    found = Source(source, checkpoint, trust)
    with publish_version(base_dir, number=model_version, source=found.path) as version:
        backend = found.open()
        from policyport.export.serving import write_version
        from policyport.targets.serving.files import describe_serving

        report = write_version(backend, version, options)
    return replace(report, path=version.path, serving=describe_serving(version))


def upgrade(
    source: PathLike | Policy,
    output: PathLike,
    *,
    checkpoint: "CheckpointChoice" = None,
    trust: bool = False,
    force: bool = False,
) -> "Report":
    """Writes a SavedModel that a bare `tf.saved_model.load` opens.

    Args:
        force: Replace an earlier upgrade. No other folder is ever replaced.
    """
    from policyport.publishing import publish_folder
    from policyport.savedmodel.upgrade_record import is_upgraded

    found = Source(source, checkpoint, trust)
    with publish_folder(output, force=force, source=found.path, is_ours=is_upgraded) as draft:
        backend = found.open()
        from policyport.export.upgrading import write_upgrade

        return replace(write_upgrade(backend, draft), path=Path(output).expanduser())


def verify(
    source: PathLike | Policy,
    export: PathLike,
    *,
    checkpoint: "CheckpointChoice" = None,
    trust: bool = False,
    **options: Any,
) -> "Report":
    """Repeats the check that an export passed when it was written.

    Args:
        options: The fields of `policyport.schema.options.CheckOptions`.

    Raises:
        VerificationError: it does not act as `source` does.
    """
    location, chosen = locate(export), CheckOptions(**options)
    backend = Source(source, checkpoint, trust).open(allow_untrained=True)
    from policyport.export.rechecking import recheck

    # Its real path may be that of an unpacked archive.
    return replace(recheck(backend, location, chosen, trust=trust), path=Path(location.shown))
