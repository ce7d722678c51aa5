"""The one class that serves every source and every engine."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np

import policyport
from policyport.errors import InputError, UnsupportedError
from policyport.private.autograph import without_autograph
from policyport.runtime import pickles
from policyport.runtime.exported import FileBackend
from policyport.runtime.in_graph import call_in_graph
from policyport.runtime.opening import Backend
from policyport.runtime.stepper import Stepper, as_time_step
from policyport.runtime.traces import make_stepper
from policyport.schema import Nest, PolicyStep, TimeStep, nests
from policyport.schema.symbolic import InGraph, is_symbolic
from policyport.schema.timesteps import Trajectory

if TYPE_CHECKING:
    from policyport.runtime.saved import SavedBackend
    from policyport.savedmodel.checkpoints import CheckpointChoice

_WITH_INFO = "with info"


class Policy:
    """A policy that `load_policy` opened. It is thread-safe, and can be pickled and copied.

    Every call takes one observation or a batch, and answers in kind. State always has a batch
    axis. Results are NumPy values, or tensors while a TensorFlow graph is being built.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._steppers: dict[object, Stepper] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return policyport._restore_policy, (pickles.FORMAT_VERSION, self.backend.parts())

    def __repr__(self) -> str:
        return f"<Policy {self.backend.shown!r}>"

    @without_autograph
    def predict(
        self,
        observation: Nest,
        state: Nest = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Nest, Nest]:
        """Chooses an action, as Stable-Baselines3's `predict` does.

        Args:
            observation: One observation or a batch. A whole time step is accepted too.
            state: What the last call returned. None starts an episode.
            episode_start: For each row, whether its state is to be reset first.
            deterministic: Take the greedy action of a stochastic policy.

        Returns:
            The action, and the state for the next call (None for a feed-forward policy).
        """
        stepper = self._steppers.get(deterministic) or self._stepper(bool(deterministic))
        try:
            return stepper.predict(observation, state, episode_start)
        except InGraph:
            specs = self.action_spec, self.policy_state_spec or None
            arguments = observation, state, episode_start
            batch = self._batch_axes(stepper, observation, specs)
            return call_in_graph(stepper.predict, arguments, specs, batch)

    @without_autograph
    def action(self, time_step: Any, policy_state: Nest = (), seed: Any = None) -> PolicyStep:
        """Takes one step, as a TF-Agents policy does.

        Args:
            time_step: Anything with the fields of a `TimeStep`.
            policy_state: The last step's `state`. A recurrent policy needs it after its first step.
            seed: Settles this one call's draws, so give each step another.
        """
        stepper = self._steppers.get(_WITH_INFO) or self._stepper(_WITH_INFO)
        try:
            return stepper.action(time_step, policy_state, seed)
        except InGraph:
            specs = self.policy_step_spec
            batch = self._batch_axes(stepper, time_step, specs)
            return call_in_graph(stepper.action, (time_step, policy_state, seed), specs, batch)

    @without_autograph
    def distribution(self, time_step: Any, policy_state: Nest = ()) -> PolicyStep:
        """As `action`, but `.action` holds TFP distributions. They always have a batch axis."""
        stepper = self._stepper(False)
        try:
            stepper = stepper.for_call(time_step)
            inputs, _ = stepper.read(time_step, policy_state)
        except InGraph:
            inputs = stepper.pick(time_step, policy_state)
        return self._saved("distribution()", stepper.backend).distribution(inputs)

    @without_autograph
    def get_initial_state(self, batch_size: int | None = None) -> Nest:
        """The state that an episode starts with, for a batch of 1 by default."""
        rows = 1 if batch_size is None else batch_size
        if is_symbolic(rows):
            specs = self.policy_state_spec
            batch = [(None,)] * len(nests.leaves(specs))
            return call_in_graph(self.get_initial_state, (rows,), specs, batch) if batch else specs
        if np.ndim(rows) or np.asarray(rows).dtype.kind not in "iu" or rows < 0:
            raise InputError(f"batch_size: expected a whole number, got {batch_size!r}")
        leaves = self.backend.initial_state(int(rows) or 1)
        return nests.pack(self.policy_state_spec, [leaf[: int(rows)] for leaf in leaves])

    @without_autograph
    def get_train_step(self) -> int | None:
        """The train step of the weights in use: -1 if none was saved, None for other savers."""
        return self.backend.train_step()

    def get_train_step_from_last_restored_checkpoint_path(self) -> int | None:
        """As in TF-Agents: the number that ends the name of the checkpoint last updated from."""
        return getattr(self.backend, "restored_train_step", None)

    @without_autograph
    def get_metadata(self) -> dict[str, Any]:
        """The values that `PolicySaver` was given as `metadata`."""
        return self.backend.metadata()

    @without_autograph
    def variables(self) -> list[Any]:
        """The live `tf.Variable`s. From now on each step reads them afresh, which is slower."""
        return self._saved("variables()", self.backend).variables()

    @property
    def saved_model(self) -> Any:
        """What `tf.saved_model.load` returned. As with `variables`, steps become slower."""
        if isinstance(self.backend, FileBackend):
            raise self._left_behind("saved_model")
        return self.backend.saved_model()

    def update_from_checkpoint(self, checkpoint_path: "CheckpointChoice") -> None:
        """Takes other weights, whole or not at all. It accepts what `load_policy` does."""
        self._saved("update_from_checkpoint()", self.backend).update(checkpoint_path)

    @property
    def time_step_spec(self) -> TimeStep:
        return self.backend.interface.time_step

    @property
    def action_spec(self) -> Nest:
        return self.backend.interface.action

    @property
    def policy_state_spec(self) -> Nest:
        return self.backend.interface.state

    @property
    def info_spec(self) -> Nest:
        return self.backend.interface.info

    @property
    def policy_step_spec(self) -> PolicyStep:
        return PolicyStep(self.action_spec, self.policy_state_spec, self.info_spec)

    @property
    def collect_data_spec(self) -> Trajectory:
        return self.backend.interface.trajectory

    trajectory_spec = collect_data_spec

    def _saved(self, member: str, backend: Backend) -> "SavedBackend":
        if isinstance(backend, FileBackend) or backend.manifest:
            raise self._left_behind(member)
        return backend

    def _left_behind(self, member: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.backend.shown!r} is an export, which holds only the step, so it has no "
            f"{member}.\nLoad the SavedModel that it was made from."
        )

    def _stepper(self, kind: object) -> Stepper:
        with self._lock:
            if kind not in self._steppers:
                options = {"deterministic": kind is True, "with_info": kind == _WITH_INFO}
                self._steppers[kind] = make_stepper(self.backend, **options)
            return self._steppers[kind]

    def _batch_axes(self, stepper: Stepper, given: Any, specs: tuple[Nest, ...]) -> list[Any]:
        """The leading axes of each leaf of `(action, state, ...)`, where the graph knows them."""
        import tensorflow as tf

        time_step = as_time_step(given)
        leaf = stepper.observation.pick(time_step.observation if time_step else given)[0]
        rank = len(nests.leaves(self.time_step_spec.observation)[0].shape)
        shape = tf.convert_to_tensor(leaf).shape
        axes = None if shape.rank is None else tuple(shape[: shape.rank - rank][:1])
        return [
            (1,) if position == 1 and axes == () else axes
            for position, nest in enumerate(specs)
            for _ in nests.leaves(nest)
        ]
