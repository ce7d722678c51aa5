"""Plays a policy in a Gymnasium environment."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from policyport import nests
from policyport.errors import InputError
from policyport.extras import import_extra
from policyport.nests import Nest
from policyport.runtime.inputs import reader
from policyport.runtime.policy import Policy
from policyport.spaces import action_fitter, require_observation_fits
from policyport.timesteps import FIRST, MID, TimeStep

_MOST_AT_ONCE = 32
_STEP_LIMIT = 10_000
"""For an environment that has no time limit of its own."""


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
            returns[wave] += np.where(tick.playing, tick.reward, 0)
            lengths[wave] += tick.playing
            if tick.ended.any():
                on_progress(int(tick.ended.sum()))
    error = float(returns.std(ddof=1) / math.sqrt(episodes)) if episodes > 1 else None
    return Score(episodes, float(returns.mean()), error, float(lengths.mean()))


def collect_observations(
    policy: Policy, env: str, count: int, seed: int, deterministic: bool
) -> Nest:
    """A batch of at least `count` that the policy meets, episode after episode."""
    spec, runs, at_once = policy.time_step_spec.observation, [], 8
    pick = reader("observation", spec).pick
    while sum(len(run[0]) for run in runs) < count:
        ticks = list(_ticks(policy, env, at_once, seed + len(runs), deterministic))
        playing = np.stack([tick.playing for tick in ticks], axis=1)
        steps = zip(*(pick(tick.observation) for tick in ticks), strict=True)
        leaves = [np.stack(leaf, axis=1) for leaf in steps]
        runs += [[leaf[row][playing[row]] for leaf in leaves] for row in range(at_once)]
    return nests.pack(spec, map(np.concatenate, zip(*runs, strict=True)))


def _ticks(
    policy: Policy, env_id: str, count: int, seed: int, deterministic: bool
) -> Iterator[_Tick]:
    """Plays one episode in each of `count` environments. Those that end early idle on."""
    with closing(_make(env_id, count)) as envs:
        fit = action_fitter(policy.action_spec, envs.single_action_space, env_id)
        require_observation_fits(
            policy.time_step_spec.observation, envs.single_observation_space, env_id
        )
        observation, _ = envs.reset(seed=seed)
        time_step, state = TimeStep(FIRST, None, None, observation), None
        playing = np.ones(count, bool)
        while playing.any():
            action, state = policy.predict(time_step, state, deterministic=deterministic)
            observation, reward, terminated, truncated, _ = envs.step(fit(action))
            ended = playing & (terminated | truncated)
            yield _Tick(time_step.observation, reward, playing, ended)
            playing = playing & ~ended
            # An idle row repeats a playing one: a final observation may allow no action at all.
            rows = np.where(playing, np.arange(count), playing.argmax())
            time_step = TimeStep(MID, reward, None, nests.map_leaves(itemgetter(rows), observation))


def _make(env_id: str, count: int) -> Any:
    gymnasium = import_extra("gymnasium", "gym")
    try:
        with closing(gymnasium.make(env_id)) as env:
            limit = env.spec.max_episode_steps or _STEP_LIMIT
        return gymnasium.make_vec(env_id, count, "sync", max_episode_steps=limit)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(
            f"Gymnasium cannot make {env_id!r}: {error}\n"
            "For an environment of your own, name its module too: my_package:MyEnv-v0."
        ) from error
