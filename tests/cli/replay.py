"""A Gymnasium environment that shows a policy what an old release was shown."""

import itertools
from collections.abc import Mapping

import numpy as np
import pytest
import tree

from tests.recordings import Recording

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces

# The fourth recorded step restarts some rows. Unequal lengths leave rows idle in a batch.
LENGTHS = (3, 3, 2, 3, 1, 3, 2, 3)
_numbers = itertools.count()


class Replay:
    """Registers the environment as `id`. The episode with the seed `i` replays row `i` of a case.

    A step pays `reward`, or by default the sum of its action.
    """

    def __init__(self, case, action_space=None, *, reward=None):
        self.recording = Recording.named(case)
        self.rows = self.recording.facts["batch_size"]
        self.action_space = spaces.Discrete(4) if action_space is None else action_space
        self.reward = reward
        self.taken = {}
        self.id = f"Replay{next(_numbers)}-v0"
        gymnasium.register(self.id, lambda: _Env(self), disable_env_checker=True)

    def recorded_actions(self, file="expected.npz"):
        """For each row, the actions that the old release took."""
        recording = Recording(self.recording.folder, file)
        return [
            np.array([recording.nest(f"t{step}/action")[row] for step in range(LENGTHS[row])])
            for row in range(self.rows)
        ]

    def recorded_returns(self, file="expected.npz"):
        return np.array([actions.sum() for actions in self.recorded_actions(file)])


class _Env(gymnasium.Env):
    def __init__(self, replay):
        self._replay, self._time_steps = replay, replay.recording.time_steps
        self.observation_space = _space(self._time_steps[0].observation)
        self.action_space = replay.action_space

    def reset(self, *, seed=None, options=None):
        self._row = seed % self._replay.rows
        self._taken = self._replay.taken[seed] = []
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self._taken.append(action)
        reward = self._replay.reward or sum(map(np.sum, tree.flatten(action)))
        return self._observe(), float(reward), len(self._taken) == LENGTHS[self._row], False, {}

    def _observe(self):
        batch = self._time_steps[len(self._taken)].observation
        row = tree.map_structure(lambda leaf: leaf[self._row], batch)
        return row.decode() if isinstance(row, bytes) else row


def _space(batch):
    if isinstance(batch, Mapping):
        return spaces.Dict({key: _space(item) for key, item in batch.items()})
    if isinstance(batch, list | tuple):
        return spaces.Tuple(map(_space, batch))
    if batch.dtype == object:
        return spaces.Text(100)
    return spaces.Box(-100, 100, batch.shape[1:], batch.dtype)
