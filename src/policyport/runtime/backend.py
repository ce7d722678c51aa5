"""What a `Policy` needs from whatever it was opened from."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from policyport.errors import UnsupportedError
from policyport.interface import Interface
from policyport.runtime.engine import Arrays, Engine
from policyport.timesteps import PolicyStep

if TYPE_CHECKING:
    from policyport.source.checkpoints import CheckpointChoice


class Backend(ABC):
    """The optional parts raise: an export holds the step and nothing else."""

    shown: str
    """How to name it to the user."""
    engine_name: str

    @property
    @abstractmethod
    def interface(self) -> Interface: ...

    @property
    @abstractmethod
    def saver(self) -> str: ...

    @abstractmethod
    def engine(self, *, deterministic: bool, with_info: bool) -> Engine: ...

    @abstractmethod
    def initial_state(self) -> Arrays:
        """One row of each leaf."""

    @abstractmethod
    def train_step(self) -> int | None: ...

    @abstractmethod
    def metadata(self) -> dict[str, Any]: ...

    def distribution(self, inputs: dict[str, Any]) -> PolicyStep:
        raise self._left_behind("distribution()")

    def variables(self) -> list[Any]:
        raise self._left_behind("variables()")

    def saved_model(self) -> Any:
        raise self._left_behind("saved_model")

    def update(self, checkpoint: "CheckpointChoice") -> None:
        raise self._left_behind("update_from_checkpoint()")

    def _left_behind(self, member: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.shown!r} is an export, which holds only the step, so it has no {member}.\n"
            "Load the SavedModel that it was made from."
        )
