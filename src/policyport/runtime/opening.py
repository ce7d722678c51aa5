"""From a located policy to the backend that its format calls for."""

from typing import TYPE_CHECKING, TypeAlias

from policyport.errors import InputError, require_whole_number
from policyport.runtime.exported import FileBackend
from policyport.savedmodel.locate import Location
from policyport.savedmodel.paths import readable

if TYPE_CHECKING:
    from policyport.runtime.saved import SavedBackend
    from policyport.savedmodel.checkpoints import CheckpointChoice

Backend: TypeAlias = "SavedBackend | FileBackend"
"""What a `Policy` is opened from. Both give it an interface, engines and an initial state."""


def open_backend(
    location: Location,
    checkpoint: "CheckpointChoice" = None,
    *,
    seed: int | None = None,
    device: str = "CPU",
    trust: bool = False,
) -> Backend:
    require_whole_number("seed", seed, 0)
    if location.path.is_file():
        if checkpoint not in (None, "saved") or device.upper() != "CPU":
            raise InputError(
                f"{location.shown!r} runs on the CPU with the weights that it was exported with.\n"
                "To choose a checkpoint or a device, give the SavedModel instead."
            )
        with readable(location.shown):
            content = location.path.read_bytes()
        return FileBackend(location.path.suffix.lower(), content, location.shown, seed)

    from policyport.tf.model import load_model

    model = load_model(location, checkpoint, trust=trust)
    # Only now, so that damaged files are refused without waiting for TensorFlow.
    from policyport.runtime.saved import SavedBackend

    return SavedBackend(model, seed, device)
