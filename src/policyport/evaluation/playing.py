"""Plays a policy in a Gymnasium environment."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from policyport.errors import InputError
from policyport.evaluation.spaces import action_fitter, observation_picker
from policyport.extras import import_extra
from policyport.runtime.policy import Policy
from policyport.schema import Nest, TimeStep, nests
from policyport.schema.timesteps import FIRST, MID

_MOST_AT_ONCE = 32
_COLLECTING_AT_ONCE = 8
_STEP_LIMIT = 10_000
"""For an environment that has no time limit of its own."""
_OWN_ENVIRONMENT = (
    "For an environment of your own, name the module that registers it: my_package:MyEnv-v0. "
    "That must be installed, or on PYTHONPATH."
)


@dataclass(frozen=True)
class Score:
    episodes: int
    mean_return: float
    standard_error: float | None
    """Of `mean_return`; None after a single episode."""
    mean_length: float


@dataclass(frozen=True)
class _Tick:
    """One step of several episodes side by side."""

    observation: Nest
    reward: np.ndarray
    playing: np.ndarray
    ended: np.ndarray


def play(
    policy: Policy,
    env: str,
    episodes: int,
    *,
    seed: int = 0,
    deterministic: bool = False,
    on_progress: Callable[[int], None] = lambda ended: None,
) -> Score:
    """Episode `i` has the seed `seed + i`, so that any two policies face the same episodes."""
    returns, lengths = np.zeros(episodes), np.zeros(episodes)
    for first in range(0, episodes, _MOST_AT_ONCE):
        wave = slice(first, min(first + _MOST_AT_ONCE, episodes))
        for tick in _ticks(policy, env, wave.stop - first, seed + first, deterministic):
            returns[wave] += tick.reward
            lengths[wave] += tick.playing
            if tick.ended.any():
                on_progress(int(tick.ended.sum()))
    error = float(returns.std(ddof=1) / math.sqrt(episodes)) if episodes > 1 else None
    return Score(episodes, float(returns.mean()), error, float(lengths.mean()))


def collect_observations(
    policy: Policy, env: str, count: int, seed: int, deterministic: bool
) -> Nest:
    """A batch of at least `count` that the policy meets, episode after episode."""
    episodes: list[list[np.ndarray]] = []
    while sum(len(episode[0]) for episode in episodes) < count:
        ticks = list(_ticks(policy, env, _COLLECTING_AT_ONCE, seed + len(episodes), deterministic))
        playing = np.stack([tick.playing for tick in ticks], axis=1)
        steps = zip(*(nests.leaves(tick.observation) for tick in ticks), strict=True)
        leaves = [np.stack(leaf, axis=1) for leaf in steps]
        episodes += [[leaf[row][kept] for leaf in leaves] for row, kept in enumerate(playing)]
    joined = map(np.concatenate, zip(*episodes, strict=True))
    return nests.pack(policy.time_step_spec.observation, joined)


def check_fit(policy: Policy, env_id: str) -> None:
    """Raises at once what `play` would raise about the environment's spaces."""
    with closing(make_env(env_id)) as env:
        observation_picker(policy.time_step_spec.observation, env.observation_space, env_id)
        action_fitter(policy.action_spec, env.action_space, env_id)


def make_env(env_id: str) -> Any:
    """An environment whose episodes are sure to end."""
    gymnasium = import_extra("gymnasium", "gym")
    try:
        env = gymnasium.make(env_id)
    except Exception as error:  # It runs the environment's own module and constructor.
        is_unknown = isinstance(error, gymnasium.error.UnregisteredEnv | ModuleNotFoundError)
        remedy = f"\n{_OWN_ENVIRONMENT}" if is_unknown else ""
        raise InputError(f"Gymnasium cannot make {env_id!r}: {error}{remedy}") from error
    return env if env.spec.max_episode_steps else gymnasium.wrappers.TimeLimit(env, _STEP_LIMIT)


def _ticks(
    policy: Policy, env_id: str, count: int, seed: int, deterministic: bool
) -> Iterator[_Tick]:
    """Plays one episode in each of `count` environments, with one call to the policy per step.

    A row that has ended repeats its last observation, so that the batch keeps its size. Gymnasium's
    vector environments would restart it, and then need legal actions for an episode that nobody
    counts.
    """
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(make_env(env_id))) for _ in range(count)]
        specs = policy.time_step_spec
        leaves_of = observation_picker(specs.observation, envs[0].observation_space, env_id)
        fit = action_fitter(policy.action_spec, envs[0].action_space, env_id)
        takes_reward = getattr(specs.reward, "shape", None) == ()
        latest = [leaves_of(env.reset(seed=seed + row)[0]) for row, env in enumerate(envs)]

        def batch() -> Nest:
            return nests.pack(specs.observation, map(np.stack, zip(*latest, strict=True)))

        time_step, state = TimeStep(FIRST, None, None, batch()), None
        playing = np.ones(count, bool)
        while playing.any():
            action, state = policy.predict(time_step, state, deterministic=deterministic)
            actions, reward, ended = fit(action), np.zeros(count), np.zeros(count, bool)
            for row in np.flatnonzero(playing):
                chosen = nests.map_leaves(itemgetter(row), actions)
                observation, reward[row], terminated, truncated, _ = envs[row].step(chosen)
                ended[row] = terminated or truncated
                if not ended[row]:  # A final observation may allow no action at all.
                    latest[row] = leaves_of(observation)
            yield _Tick(time_step.observation, reward, playing, ended)
            playing = playing & ~ended
            time_step = TimeStep(MID, reward if takes_reward else None, None, batch())
