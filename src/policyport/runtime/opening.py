"""From a located policy to the backend that its format calls for."""

from typing import TYPE_CHECKING

from policyport.errors import InputError, require_whole_number
from policyport.manifest import SERVING_FILE
from policyport.runtime.backend import Backend
from policyport.runtime.file_backend import FileBackend
from policyport.source.locate import Location
from policyport.source.places import readable

if TYPE_CHECKING:
    from policyport.source.checkpoints import CheckpointChoice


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

    from policyport.loading.model import load_model

    model = load_model(location, checkpoint, trust=trust)
    # Only now, so that damaged files are refused without waiting for TensorFlow.
    from policyport.runtime.saved_backend import SavedBackend
    from policyport.runtime.serving_backend import ServingBackend

    kind = ServingBackend if SERVING_FILE in model.side_files else SavedBackend
    return kind(model, seed, device)
