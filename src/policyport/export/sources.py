"""What an export is made from: a path or a `Policy`, found before it is opened."""

import os
from typing import TYPE_CHECKING, Any, cast

from policyport.errors import InputError
from policyport.runtime.exported import FileBackend
from policyport.runtime.opening import open_backend
from policyport.runtime.policy import Policy
from policyport.savedmodel.locate import locate

if TYPE_CHECKING:
    from policyport.runtime.saved import SavedBackend
    from policyport.savedmodel.checkpoints import CheckpointChoice


class Source:
    """Finding is quick, so that a wrong path or an existing output is refused without a wait."""

    def __init__(
        self,
        source: str | os.PathLike[str] | Policy,
        checkpoint: "CheckpointChoice" = None,
        trust: bool = False,
    ) -> None:
        self._checkpoint, self._trust = checkpoint, trust
        self._live = source.backend if isinstance(source, Policy) else None
        if isinstance(self._live, FileBackend):
            raise _not_a_source(self._live.shown)
        self._location = self._live.model.scan.location if self._live else locate(cast(str, source))
        if self._location.path.is_file():
            raise _not_a_source(self._location.shown)
        self.path = self._location.source_path
        """What no export may write to."""

    def open(self, *, allow_untrained: bool = False) -> "SavedBackend":
        from policyport.savedmodel.checkpoints import require_trained

        backend: Any = self._live or open_backend(
            self._location, self._checkpoint, trust=self._trust
        )
        if self._live:
            # A copy, so that the caller may go on acting and updating, and keeps its weights.
            backend = backend.snapshot()
            if self._checkpoint is not None:
                backend.update(self._checkpoint)
        if not allow_untrained:
            require_trained(backend.weights.source)
        return backend


def _not_a_source(shown: str) -> InputError:
    return InputError(
        f"{shown!r} is an export, which cannot be the source of another.\n"
        "Give the SavedModel that it was made from."
    )
