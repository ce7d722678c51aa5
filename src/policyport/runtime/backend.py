"""What a `Policy` needs from whatever it was opened from."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from policyport.engine import Arrays, Engine
from policyport.errors import UnsupportedError
from policyport.interface import Interface
from policyport.manifest import Manifest
from policyport.timesteps import PolicyStep

if TYPE_CHECKING:
    from policyport.source.checkpoints import CheckpointChoice


class Backend(ABC):
    shown: str
    """How to name it to the user."""
    engine_name: str
    restored_train_step: int | None = None
    """The number at the end of the path that `update` was last given."""

    @property
    @abstractmethod
    def interface(self) -> Interface: ...

    @property
    @abstractmethod
    def saver(self) -> str: ...

    @property
    def batch_size(self) -> int | None:
        """Of a trace."""
        return None

    @abstractmethod
    def engine(self, *, deterministic: bool, with_info: bool) -> Engine: ...

    @abstractmethod
    def initial_state(self, rows: int) -> Arrays:
        """Each leaf, in an array that the caller may keep."""

    def traces(self) -> list["Backend"]:
        """Where the observation chooses among several functions: one backend for each."""
        return []

    @abstractmethod
    def train_step(self) -> int | None: ...

    @abstractmethod
    def metadata(self) -> dict[str, Any]: ...

    @abstractmethod
    def distribution(self, inputs: dict[str, Any]) -> PolicyStep: ...

    @abstractmethod
    def variables(self) -> list[Any]: ...

    @abstractmethod
    def saved_model(self) -> Any: ...

    @abstractmethod
    def update(self, checkpoint: "CheckpointChoice") -> None: ...


class ExportBackend(Backend):
    """An export holds the step and a manifest, and nothing else."""

    manifest: Manifest

    def initial_state(self, rows: int) -> Arrays:
        return [leaf.repeat(rows, axis=0) for leaf in self.manifest.initial_state]

    def train_step(self) -> int | None:
        return self.manifest.train_step

    def metadata(self) -> dict[str, Any]:
        return dict(self.manifest.metadata)

    def distribution(self, inputs: dict[str, Any]) -> PolicyStep:
        raise self._left_behind("distribution()")

    def variables(self) -> list[Any]:
        raise self._left_behind("variables()")

    def update(self, checkpoint: "CheckpointChoice") -> None:
        raise self._left_behind("update_from_checkpoint()")

    def _left_behind(self, member: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.shown!r} is an export, which holds only the step, so it has no {member}.\n"
            "Load the SavedModel that it was made from."
        )
