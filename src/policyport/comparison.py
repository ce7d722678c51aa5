"""Plays several policies, or all of a Learner's checkpoints, on the same episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from policyport.errors import SourceError
from policyport.evaluation import Score, make_env, play
from policyport.manifest import SERVING_FILE
from policyport.runtime.backend import Backend
from policyport.runtime.opening import open_backend
from policyport.runtime.policy import Policy
from policyport.source.checkpoints import list_checkpoints
from policyport.source.locate import Location, locate
from policyport.source.scan import scan

EVERY_CHECKPOINT = "all"


@dataclass(frozen=True)
class Result(Score):
    path: str
    weights: str
    """A checkpoint's path, "saved", or "exported"."""
    train_step: int | None


@dataclass(frozen=True)
class Comparison:
    env: str
    seed: int
    results: tuple[Result, ...]
    """In the order of the paths, or the best first where checkpoints are ranked."""
    problems: tuple[str, ...]
    """Why each checkpoint that was passed over could not be played."""


class Contest:
    """Making one is quick, so that a wrong path or environment is refused without a wait."""

    def __init__(self, paths: Sequence[str], env: str, checkpoint: str | None = None) -> None:
        self._env, self._is_ranking = env, checkpoint == EVERY_CHECKPOINT
        locations = [locate(path) for path in paths]
        # Beside a SavedModel, an export plays with the only weights that it has.
        has_source = not all(map(_is_export, locations))
        self._entries = [
            (place, [None] if has_source and _is_export(place) else _choices(place, checkpoint))
            for place in locations
        ]
        make_env(env).close()

    @property
    def size(self) -> int:
        """How many sets of weights will play."""
        return sum(len(choices) for _, choices in self._entries)

    @property
    def sources(self) -> list[Path]:
        """What nothing may write to."""
        return [location.source_path for location, _ in self._entries]

    def run(
        self,
        episodes: int,
        *,
        seed: int = 0,
        deterministic: bool = False,
        trust: bool = False,
        on_progress: Callable[[int], None] = lambda ended: None,
    ) -> Comparison:
        """`seed` seeds the episodes and each policy's draws."""
        score = partial(play, seed=seed, deterministic=deterministic, on_progress=on_progress)
        results, problems = [], []
        for location, choices in self._entries:
            is_series = self._is_ranking and not _is_export(location)
            first = "saved" if is_series else choices[0]
            backend = open_backend(location, first, seed=seed, trust=trust)
            for choice in choices:
                try:
                    if is_series:
                        backend.update(choice)
                except SourceError as error:  # Training may still be writing it.
                    problems.append(str(error))
                    on_progress(episodes)
                    continue
                # A new `Policy` starts the seeded draws afresh.
                found = score(Policy(backend), self._env, episodes)
                results.append(_result(found, location, backend))
        if not results:
            raise SourceError(problems[-1])
        if self._is_ranking:
            results.sort(key=lambda result: (-result.mean_return, -(result.train_step or 0)))
        return Comparison(self._env, seed, tuple(results), tuple(problems))


def _is_export(location: Location) -> bool:
    return location.path.is_file() or (location.path / SERVING_FILE).is_file()


def _choices(location: Location, checkpoint: str | None) -> list[str | int | None]:
    if checkpoint != EVERY_CHECKPOINT:
        return [checkpoint]
    found = [] if _is_export(location) else list_checkpoints(scan(location))
    if not found:
        raise SourceError(
            f"There is no checkpoints/policy_checkpoint_<step> beside {location.shown!r} to rank."
            "\nGive a policy in a Learner's policies/ folder, or leave out --checkpoint."
        )
    return [each.train_step for each in found]


def _result(score: Score, location: Location, backend: Backend) -> Result:
    model = None if _is_export(location) else getattr(backend, "model", None)
    weights = model.weights if model else None
    # A checkpoint's own counter is -1 if the saver was given none; its name still tells.
    step = weights.train_step if weights and not weights.is_saved else backend.train_step()
    origin = weights.origin if weights else "exported"
    return Result(**vars(score), path=location.shown, weights=origin, train_step=step)
