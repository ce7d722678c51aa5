"""The public functions. Each imports what is slow, TensorFlow above all, only once it needs it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from policyport.errors import InputError
from policyport.export.origin import Origin
from policyport.runtime.opening import open_backend
from policyport.runtime.policy import Policy
from policyport.source.locate import locate

if TYPE_CHECKING:
    from policyport.export.report import Report
    from policyport.source.checkpoints import CheckpointChoice

PathLike: TypeAlias = str | os.PathLike[str]

_ENGINES = {
    "tensorflow": "a SavedModel",
    "litert": "a SavedModel or .tflite",
    "onnx": "a SavedModel or .onnx",
}
_SUFFIXES = {"litert": ".tflite", "onnx": ".onnx"}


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
    if engine in (None, backend.engine_name):
        return Policy(backend)
    if backend.engine_name != "tensorflow":
        raise InputError(
            f"engine={engine!r} runs {_ENGINES[engine]}, which {backend.shown!r} is not."
        )
    from policyport.export.converting import convert_in_memory
    from policyport.export.options import ConvertOptions
    from policyport.runtime.file_backend import FileBackend, RememberingBackend
    from policyport.runtime.saved_backend import SavedBackend

    assert isinstance(backend, SavedBackend)
    suffix = _SUFFIXES[engine]
    converted = convert_in_memory(backend, suffix, ConvertOptions(seed=seed), keeps_variables=True)
    remembers = converted.backend.interface.state != backend.interface.state
    # Anew, because verifying has used up the start of the seeded stream.
    kind = RememberingBackend if remembers else FileBackend
    return Policy(kind(suffix, converted.content, backend.shown, seed))


def register_specs(path: PathLike) -> None:
    """Lets a plain `tf.saved_model.load(path)`, or any tool that calls it, open the model."""
    from policyport.loading.register import register_specs

    register_specs(path)


def convert(
    source: PathLike | Policy,
    output: PathLike,
    *,
    deterministic: bool = False,
    batch_size: int | None = None,
    micro: bool = False,
    quantize: str | None = None,
    observations: Any = None,
    env: str | None = None,
    min_agreement: float | None = None,
    signature: str = "serving_default",
    checkpoint: "CheckpointChoice" = None,
    seed: int | None = None,
    trust: bool = False,
    force: bool = False,
) -> "Report":
    """Writes a `.tflite` or `.onnx` file, by the suffix of `output`, once it has passed its check.

    Args:
        deterministic: Export the greedy policy.
        batch_size: Fix the batch axis.
        micro: Write for TFLite Micro, with a `.c` and a `.h` beside the file.
        quantize: "float16", "dynamic" or "int8".
        observations: To verify and calibrate on: a batch, or the path of a `.npy` or `.npz`.
        env: A Gymnasium id to take observations from. A quantised export is judged by its return.
        min_agreement: The share of actions on which a quantised export must agree (0.9).
        signature: "action" keeps TF-Agents' own keys and its info outputs.
        seed: Seeds the check's inputs. The export itself is never seeded.
        force: Replace an existing file.
    """
    from policyport.export.options import ConvertOptions
    from policyport.export.publish import publish_files

    path = Path(output).expanduser()
    options = ConvertOptions(
        deterministic,
        batch_size,
        micro,
        quantize,
        observations,
        env,
        min_agreement,
        signature,
        seed,
    )
    options.check(path)
    paths = [path, *(path.with_suffix(suffix) for suffix in (".c", ".h") if micro)]
    origin = Origin(source, checkpoint, trust)
    with publish_files([output, *paths[1:]], force=force, source=origin.path) as drafts:
        backend = origin.open()
        from policyport.export.converting import convert_in_memory

        converted = convert_in_memory(backend, path.suffix.lower(), options)
        converted.write(drafts)
    return converted.report(paths, backend)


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
    from policyport.export.publish import publish_version

    origin = Origin(source, checkpoint, trust)
    with publish_version(base_dir, number=model_version, source=origin.path) as version:
        backend = origin.open()
        from policyport.export.serving import write_version

        written = write_version(
            backend, version, deterministic=deterministic, observations=observations, seed=seed
        )
    return written.report(version, backend)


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
    from policyport.export.publish import publish_folder
    from policyport.loading.upgrade_record import is_upgraded

    origin = Origin(source, checkpoint, trust)
    with publish_folder(output, force=force, source=origin.path, is_ours=is_upgraded) as draft:
        backend = origin.open()
        from policyport.export.report import make_report
        from policyport.export.upgrading import write_upgrade

        verification = write_upgrade(backend, draft)
    return make_report(Path(output).expanduser(), "upgrade", backend, None, verification)


def verify(
    source: PathLike | Policy,
    export: PathLike,
    *,
    observations: Any = None,
    env: str | None = None,
    min_agreement: float | None = None,
    checkpoint: "CheckpointChoice" = None,
    seed: int | None = None,
    trust: bool = False,
) -> "Report":
    """Repeats the check that an export passed when it was written.

    Raises:
        VerificationError: it does not act as `source` does.
    """
    location = locate(export)
    backend = Origin(source, checkpoint, trust).open(allow_untrained=True)
    from policyport.export.rechecking import recheck

    return recheck(backend, location, observations, env, min_agreement, seed, trust=trust)
