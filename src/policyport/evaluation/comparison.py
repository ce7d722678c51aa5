"""Plays several policies, or all of a Learner's checkpoints, on the same episodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from policyport.errors import PolicyError, SourceError, UnsupportedError
from policyport.evaluation.playing import Score, check_fit, make_env, play
from policyport.runtime.opening import Backend, open_backend
from policyport.runtime.policy import Policy
from policyport.savedmodel.checkpoints import list_checkpoints
from policyport.savedmodel.locate import Location, locate
from policyport.savedmodel.scan import scan
from policyport.schema.manifest import SERVING_FILE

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


@dataclass(frozen=True)
class _Entry:
    location: Location
    choices: Sequence[str | int | None]
    """The weights to play with."""
    is_series: bool = False


class Evaluation:
    """Making one is quick, so that a wrong path or environment is refused without a wait."""

    def __init__(self, paths: Sequence[str], env: str, checkpoint: str | None = None) -> None:
        self._env, self._is_ranking = env, checkpoint == EVERY_CHECKPOINT
        locations = [locate(path) for path in paths]
        # Beside a SavedModel, an export plays with the only weights that it has.
        has_source = not all(map(_is_export, locations))
        self._entries = [
            _entry(place, None if has_source and _is_export(place) else checkpoint)
            for place in locations
        ]
        make_env(env).close()

    @property
    def size(self) -> int:
        """How many sets of weights will play."""
        return sum(len(entry.choices) for entry in self._entries)

    @property
    def sources(self) -> list[Path]:
        """What nothing may write to."""
        return [entry.location.source_path for entry in self._entries]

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
        score = partial(play, env=self._env, seed=seed, deterministic=deterministic)
        # All are opened first, so that a misfit is not found after the others have played.
        backends = [self._open(entry, seed, deterministic, trust) for entry in self._entries]
        results, problems = [], []
        for entry, backend in zip(self._entries, backends, strict=True):
            for choice in entry.choices:
                try:
                    if entry.is_series:
                        Policy(backend).update_from_checkpoint(choice)
                    with _naming(entry.location, choice if entry.is_series else None):
                        # A new `Policy` starts the seeded draws afresh.
                        found = score(Policy(backend), episodes=episodes, on_progress=on_progress)
                    results.append(_result(found, entry.location, backend))
                except PolicyError as error:
                    if not entry.is_series:
                        raise
                    # Training may still be writing this checkpoint, or may have diverged.
                    problems.append(str(error))
                    on_progress(episodes)
        if not results:
            raise SourceError(problems[-1])
        if self._is_ranking:
            results.sort(key=lambda result: (-result.mean_return, -(result.train_step or 0)))
        return Comparison(self._env, seed, tuple(results), tuple(problems))

    def _open(self, entry: _Entry, seed: int, deterministic: bool, trust: bool) -> Backend:
        weights = "saved" if entry.is_series else entry.choices[0]
        backend = open_backend(entry.location, weights, seed=seed, trust=trust)
        with _naming(entry.location):
            check_fit(Policy(backend), self._env)
            try:
                backend.engine(deterministic=deterministic, with_info=False)
            except UnsupportedError:
                if deterministic:
                    raise
                # A step that runs only as it was saved takes no seed. Its episodes still do.
                return open_backend(entry.location, weights, trust=trust)
        return backend


@contextmanager
def _naming(location: Location, train_step: str | int | None = None) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        when = "" if train_step is None else f" at train step {train_step}"
        raise type(error)(f"{location.shown!r}{when} cannot be played.\n{error}") from error


def _is_export(location: Location) -> bool:
    return location.path.is_file() or (location.path / SERVING_FILE).is_file()


def _entry(location: Location, checkpoint: str | None) -> _Entry:
    if checkpoint != EVERY_CHECKPOINT:
        return _Entry(location, [checkpoint])
    found = [] if _is_export(location) else list_checkpoints(scan(location))
    if not found:
        raise SourceError(
            f"There is no checkpoints/policy_checkpoint_<step> beside {location.shown!r} to rank."
            "\nGive a policy in a Learner's policies/ folder, or leave out --checkpoint."
        )
    return _Entry(location, [each.train_step for each in found], is_series=True)


def _result(score: Score, location: Location, backend: Backend) -> Result:
    model = None if _is_export(location) else getattr(backend, "model", None)
    weights = model.weights.source if model else None
    # A checkpoint's own counter is -1 if the saver was given none; its name still tells.
    step = weights.train_step if weights and not weights.is_saved else backend.train_step()
    origin = weights.origin if weights else "exported"
    return Result(**vars(score), path=location.shown, weights=origin, train_step=step)
