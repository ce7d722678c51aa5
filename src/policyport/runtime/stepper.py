"""One checked step: from the caller's nests, through an engine, and back to nests."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from policyport.errors import InputError, UnsupportedError
from policyport.runtime.opening import Backend
from policyport.runtime.outputs import action_check
from policyport.schema import Arrays, ArraySpec, Nest, PolicyStep, TimeStep, nests
from policyport.schema.readers import BatchSize, LeafReader, mismatch, observation_reader, reader
from policyport.schema.timesteps import FIRST, MID
from policyport.targets.engine import Engine

_CONTAINERS = (tuple, list, dict)
_USUAL = {"reward": 0, "discount": 1}


class Stepper:
    """Everything that does not depend on a call's values is worked out once, here."""

    def __init__(self, backend: Backend, engine: Engine) -> None:
        self.backend, self._engine = backend, engine
        self._interface = interface = backend.interface
        self._run = engine.run_any_batch if engine.batch_size else engine.run
        time_step = interface.time_step
        self.observation = observation_reader("observation", time_step.observation, engine.masks)
        self.state = reader("state", interface.state)
        self.fields = {
            field: reader(field, getattr(time_step, field)) for field in TimeStep._fields[:3]
        }
        self._episode_start = LeafReader("episode_start", ArraySpec((), np.dtype(bool)))

        self._state_count = len(interface.states)
        self._other_inputs = engine.inputs[len(interface.required_inputs) :]
        self._beyond_predict = [
            name
            for name in self._other_inputs
            if name != "step_type" and name not in engine.ignored_inputs
        ]
        self._takes_only_observation = not self._state_count and not self._other_inputs
        self._remembers = self._state_count > 0 or "step_type" in self._other_inputs
        self._others_for_one = [self._others(is_new, 1) for is_new in (False, True)]

        actions = nests.leaves_with_paths(interface.action)
        self._checks = [action_check(nests.spell("action", path), spec) for path, spec in actions]
        self._sole_check = self._checks[0] if isinstance(interface.action, ArraySpec) else None
        self._pack_action, self._pack_state, self._pack_info = map(
            nests.packer, (interface.action, interface.state, interface.info)
        )

    def predict(self, observation: Nest, state: Nest, episode_start: Any) -> tuple[Nest, Nest]:
        try:
            arrays, rows = self.observation.read(observation)
        except InputError as error:
            if time_step := as_time_step(observation):
                return self._predict_from_time_step(time_step, state, episode_start)
            raise self._with_remedy(error, observation, state) from None
        if self._takes_only_observation and episode_start is None and rows != 0:
            return self._action(self._run(arrays, rows or 1), rows), None
        if self._beyond_predict:
            raise UnsupportedError(
                f"This policy's action depends on the {' and '.join(self._beyond_predict)}, which "
                "predict() is not given.\nCall action(TimeStep(...), state) instead."
            )
        count = 1 if rows is None else rows
        is_new = state is None or (self._state_count > 0 and _is_empty(state))
        starts = None if episode_start is None else self._starts(episode_start, rows)
        if self._state_count:
            arrays += self._states(None if is_new else state, rows, starts)
        if starts is None or (is_new and self._state_count):
            arrays += self._others_for_one[is_new] if count == 1 else self._others(is_new, count)
        else:
            arrays += self._others(starts, count)
        outputs = self._run(arrays, count) if count else self._no_outputs()
        return self._action(outputs, rows), self._next_state(outputs) if self._remembers else None

    def action(self, given: Any, state: Nest, seed: Any = None) -> PolicyStep:
        inputs, rows = self.read(given, state)
        arrays = [inputs[name] for name in self._engine.inputs]
        if seed is None or rows == 0:
            outputs = self._run_rows(arrays, rows)
        else:
            outputs = self._engine.seeded(_as_seed(seed)).run_any_batch(arrays, rows or 1)
        info = outputs[len(self._checks) + self._state_count :]
        return PolicyStep(
            self._action(outputs, rows),
            self._next_state(outputs),
            self._pack_info(iter(info if rows is not None else [leaf[0] for leaf in info])),
        )

    def for_call(self, given: Any) -> "Stepper":
        return self

    def read(self, given: Any, state: Nest) -> tuple[dict[str, np.ndarray], BatchSize]:
        """Every input of the interface, from a time step and a state."""
        time_step = as_time_step(given) or TimeStep(MID, None, None, given)
        try:
            arrays, rows = self.observation.read(time_step.observation)
        except InputError as error:
            raise self._with_remedy(error, time_step.observation, state) from None
        fields: Arrays = []
        problems = []
        for field, value in zip(self.fields, time_step, strict=False):
            try:
                fields += self._field(field, value, rows)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n".join(problems))
        if self._state_count:
            starts = fields[0] == FIRST
            if _is_empty(state) and not starts.all():
                raise InputError(
                    "state: missing, although this policy is recurrent and not every step is an "
                    "episode's first.\nPass the state that the last step returned, or "
                    "get_initial_state(batch_size)."
                )
            resets = None if self._interface.resets_state else starts
            arrays += self._states(None if _is_empty(state) else state, rows, resets)
        return dict(zip(self._interface.inputs, arrays + fields, strict=True)), rows

    def pick(self, given: Any, state: Nest) -> dict[str, Any]:
        """As `read`, for batched tensors of a graph, whose values cannot be looked at."""
        time_step = as_time_step(given)
        if time_step is None:
            raise InputError("Inside a graph, distribution() takes a whole, batched time step.")
        readers = [self.observation, self.state, *self.fields.values()]
        parts = zip(readers, (time_step.observation, state, *time_step[:3]), strict=True)
        leaves = [leaf for source, part in parts for leaf in source.pick(part)]
        return dict(zip(self._interface.inputs, leaves, strict=True))

    def _predict_from_time_step(
        self, time_step: TimeStep, state: Nest, episode_start: Any
    ) -> tuple[Nest, Nest]:
        is_new = state is None and self._state_count > 0
        if episode_start is not None or is_new:
            starts = np.asarray(is_new or episode_start, bool)
            time_step = time_step._replace(step_type=np.where(starts, FIRST, time_step.step_type))
        inputs, rows = self.read(time_step, state)
        outputs = self._run_rows([inputs[name] for name in self._engine.inputs], rows)
        return self._action(outputs, rows), self._next_state(outputs) if self._state_count else None

    def _field(self, field: str, value: Any, rows: BatchSize) -> Arrays:
        if value is None and field in _USUAL:
            # As in dm_env's first time step.
            specs = nests.leaves(getattr(self._interface.time_step, field))
            return [spec.filled(_count(rows), _USUAL[field]) for spec in specs]
        return self._per_row(self.fields[field], value, rows, field)

    def _per_row(self, source: Any, value: Any, rows: BatchSize, label: str) -> Arrays:
        """One value without a batch axis stands for every row."""
        arrays, own_rows = source.read(value)
        if own_rows is None:
            return arrays if rows is None else [array.repeat(rows, axis=0) for array in arrays]
        if own_rows != _count(rows):
            raise mismatch({"observation": rows, label: own_rows})
        return arrays

    def _states(self, state: Nest, rows: BatchSize, resets: np.ndarray | None) -> Arrays:
        if not self._state_count:
            return []
        if state is None:
            return self.backend.initial_state(_count(rows))
        arrays, own_rows = self.state.read(state)
        if own_rows != (1 if rows is None else rows) and (own_rows, _count(rows)) != (None, 1):
            raise mismatch({"observation": rows, "state": own_rows})
        if resets is None or True not in resets.tolist():
            return arrays
        return [
            np.where(resets.reshape(-1, *(1,) * (leaf.ndim - 1)), initial, leaf)
            for initial, leaf in zip(self.backend.initial_state(len(resets)), arrays, strict=True)
        ]

    def _starts(self, episode_start: Any, rows: BatchSize) -> np.ndarray:
        return self._per_row(self._episode_start, episode_start, rows, "episode_start")[0]

    def _others(self, starts: np.ndarray | bool, count: int) -> Arrays:
        """What the engine takes beside the observation and the state."""
        specs = self._interface.inputs
        return [
            np.full(count, MID - starts, np.int32)
            if name == "step_type"
            else specs[name].filled(count, name == "discount")
            for name in self._other_inputs
        ]

    def _run_rows(self, arrays: Arrays, rows: BatchSize) -> Arrays:
        return self._no_outputs() if rows == 0 else self._run(arrays, rows or 1)

    def _no_outputs(self) -> Arrays:
        return [self._interface.outputs[name].filled(0) for name in self._engine.outputs]

    def _action(self, outputs: Arrays, rows: BatchSize) -> Nest:
        if self._sole_check:
            self._sole_check(outputs[0])
            return outputs[0][0] if rows is None else outputs[0]
        for check, leaf in zip(self._checks, outputs, strict=False):
            check(leaf)
        return self._pack_action(iter(outputs) if rows is not None else (o[0] for o in outputs))

    def _next_state(self, outputs: Arrays) -> Nest:
        return self._pack_state(iter(outputs[len(self._checks) :]))

    def _with_remedy(self, error: InputError, observation: Nest, state: Nest) -> InputError:
        lines = [str(error)]
        if self._state_count and not _is_empty(state):
            lines += _problems(self.state.read, state)
        if (
            isinstance(observation, tuple)
            and len(observation) == 2
            and type(observation[1]) is dict
        ):
            lines.append("Gymnasium's reset() returns (observation, info): pass the first.")
        else:
            lines.append("policy.time_step_spec.observation describes what this policy takes.")
        return InputError("\n".join(lines))


def as_time_step(value: Any) -> TimeStep | None:
    """Anything with a time step's fields, as attributes or as keys."""
    if hasattr(value, "step_type") and hasattr(value, "observation"):
        return TimeStep._make([getattr(value, field, None) for field in TimeStep._fields])
    if isinstance(value, Mapping) and value.keys() == set(TimeStep._fields):
        return TimeStep(**value)
    return None


def _as_seed(seed: Any) -> int:
    """TensorFlow's seeds may be pairs, and negative."""
    numbers = np.ravel(seed)
    if numbers.dtype.kind not in "iu" or not numbers.size:
        raise InputError(f"seed: expected a whole number or a pair of them, got {seed!r}.")
    return int.from_bytes(numbers.astype("<i8").tobytes(), "little")


def _count(rows: BatchSize) -> int:
    return 1 if rows is None else rows


def _is_empty(state: Nest) -> bool:
    return state is None or (isinstance(state, _CONTAINERS) and not state)


def _problems(read: Callable[[Any], object], value: Any) -> Iterable[str]:
    try:
        read(value)
    except InputError as error:
        return [str(error)]
    return []
