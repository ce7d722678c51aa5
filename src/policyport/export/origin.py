"""What an export is made from: a path or a `Policy`, found before it is opened."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from policyport.errors import InputError
from policyport.runtime.opening import open_backend
from policyport.runtime.policy import Policy
from policyport.source.locate import Location, locate

if TYPE_CHECKING:
    from policyport.runtime.saved_backend import SavedBackend
    from policyport.source.checkpoints import CheckpointChoice


class Origin:
    """Finding is quick, so that a wrong path or an existing output is refused without a wait."""

    def __init__(
        self,
        source: str | os.PathLike[str] | Policy,
        checkpoint: "CheckpointChoice" = None,
        trust: bool = False,
    ) -> None:
        self._source, self._checkpoint, self._trust = source, checkpoint, trust
        if isinstance(source, Policy):
            model = getattr(source.backend, "model", None)
            location, shown = model and model.scan.location, source.backend.shown
        else:
            location = locate(source)
            shown = location.shown
        if location is None or location.path.is_file():
            raise InputError(
                f"{shown!r} is an export, which cannot be the source of another.\n"
                "Give the SavedModel that it was made from."
            )
        self._location: Location = location

    @property
    def path(self) -> Path:
        """What no export may write to."""
        return self._location.source_path

    def open(self, *, allow_untrained: bool = False) -> "SavedBackend":
        from policyport.source.checkpoints import require_trained

        if not isinstance(self._source, Policy):
            backend = open_backend(self._location, self._checkpoint, trust=self._trust)
        else:
            # A copy, so that the caller may go on acting and updating, and keeps its weights.
            backend = self._source.backend.snapshot()  # type: ignore[attr-defined]
            if self._checkpoint is not None:
                backend.update(self._checkpoint)
        from policyport.runtime.saved_backend import SavedBackend

        assert isinstance(backend, SavedBackend)
        if not allow_untrained:
            require_trained(backend.model.weights)
        return backend
