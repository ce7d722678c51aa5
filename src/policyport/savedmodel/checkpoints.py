"""Chooses a policy's weights: those saved with it, or a checkpoint's."""

import numbers
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from policyport.errors import InputError, SourceError
from policyport.savedmodel import paths
from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.locate import MODEL_FILES
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.variables import Match, match_variables, read_train_step, top_level_names

CheckpointChoice = str | int | os.PathLike[str] | None

# A TF-Agents Learner writes these once, before training, and from then on only checkpoints.
_LEARNER_POLICIES = ("policy", "greedy_policy", "collect_policy")
_LEARNER_CHECKPOINT = r"policy_checkpoint_(\d+)"
_BUNDLE_FILE = r"(.+)\.(?:index|data-\d+-of-\d+)"


@dataclass(frozen=True)
class Checkpoint:
    """One of the checkpoints that a Learner wrote beside a policy."""

    place: paths.NamedPath = field(repr=False)
    train_step: int

    @property
    def path(self) -> str:
        """As the user would give it, which may be a URL or lead into an archive."""
        return self.place.shown


@dataclass(frozen=True)
class WeightSource:
    """Files whose values are known to fit a policy's variables."""

    origin: str
    """For reports: "saved", or the checkpoint's path."""
    train_step: int | None
    is_saved: bool
    """Whether they are the SavedModel's own `variables/`."""
    presumed_untrained: bool = False
    """They are from train step 0, and were not asked for by name."""
    bundle: Bundle | None = field(default=None, repr=False, compare=False)
    keys: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """For each of the SavedModel's own keys, the bundle's."""
    _keep_alive: object = field(default=None, repr=False, compare=False)

    def read(self) -> dict[str, np.ndarray]:
        """The values, checksums verified, by the SavedModel's own checkpoint keys.

        Every weight is there. A counter or exploration state that the checkpoint lacks is not,
        and keeps its value: a Learner's checkpoints serve its collect policy without having those.
        """
        if self.bundle is None:
            return {}
        with _blaming("The saved weights" if self.is_saved else f"Checkpoint {self.origin!r}"):
            return {own: self.bundle.read(key) for own, key in self.keys.items()}


def list_checkpoints(scan: Scan) -> list[Checkpoint]:
    """The checkpoints in `checkpoints/` beside the policy, oldest first, damaged ones included."""
    with paths.readable(scan.location.shown):
        for policy in _policy_places(scan):
            if (folder := policy.parent / "checkpoints").path.is_dir():
                found = paths.numbered(folder.children(), _LEARNER_CHECKPOINT)
                return [Checkpoint(place, step) for step, place in found]
    return []


def choose_weights(scan: Scan, checkpoint: CheckpointChoice = None) -> WeightSource:
    """Finds the weights that `checkpoint` asks for, and checks that they fit the policy.

    Args:
        checkpoint: A path, a train step, "latest" or "saved". None takes a Learner's newest
            checkpoint if that is later than the policy, and otherwise the saved weights.
    """
    if scan.bundle_problem:
        raise SourceError(f"{scan.location.shown!r} cannot be loaded.\n{scan.bundle_problem}")
    with paths.readable(checkpoint):
        match checkpoint:
            case None:
                return _default_weights(scan)
            case "saved":
                return _saved_weights(scan)
            case "latest":
                return _listed_weights(scan, None)
            case str() if re.fullmatch("[0-9]{1,19}", checkpoint):
                return _listed_weights(scan, int(checkpoint))
            case str() | os.PathLike():
                return _checkpoint_weights(scan, paths.reach(checkpoint))
            case numbers.Integral() if not isinstance(checkpoint, bool):
                return _listed_weights(scan, int(checkpoint))
    raise InputError(
        f'checkpoint: expected a path, a train step, "latest" or "saved", got {checkpoint!r}.'
    )


def require_trained(weights: WeightSource) -> None:
    """Keeps an exporter from shipping a Learner's policy as it was before training."""
    if weights.presumed_untrained:
        raise SourceError(
            "This policy is untrained: it was saved at train step 0, and there is no later "
            "checkpoint in a checkpoints/ folder beside it.\n"
            "Put that folder back, or pass --checkpoint PATH. To export these very weights, pass "
            '--checkpoint saved (checkpoint="saved" in Python).'
        )


def _policy_places(scan: Scan) -> list[paths.NamedPath]:
    """The policy's folder as it was named and, if that is a link, where it really is."""
    place = scan.location.found_at or paths.NamedPath(scan.location.path, scan.location.shown)
    if isinstance(place.path, Path) and place.path.is_symlink():
        return [place, paths.NamedPath(real := place.path.resolve(), str(real))]
    return [place]


def _default_weights(scan: Scan) -> WeightSource:
    saved = _saved_weights(scan)
    # A Learner that resumes writes its policies again at a later step, under the same names.
    names = {place.name for place in _policy_places(scan)}
    if saved.train_step != 0 and names.isdisjoint(_LEARNER_POLICIES):
        return saved
    checkpoints = list_checkpoints(scan)
    if checkpoints and (saved.train_step is None or checkpoints[-1].train_step > saved.train_step):
        try:
            return _checkpoint_weights(scan, checkpoints[-1].place)
        except SourceError as error:
            raise SourceError(
                f"{error}\nThat is the newest checkpoint. To use an earlier one, pass its train "
                "step as the checkpoint."
            ) from error
    return replace(saved, presumed_untrained=saved.train_step == 0)


def _saved_weights(scan: Scan) -> WeightSource:
    with _blaming("The saved weights"):
        step = read_train_step(scan.bundle) if scan.bundle else None
    keys = {key: key for key in scan.variables}
    return WeightSource(
        "saved", step, True, bundle=scan.bundle, keys=keys, _keep_alive=scan.location
    )


def _listed_weights(scan: Scan, step: int | None) -> WeightSource:
    """The checkpoint beside the policy at `step`, or the newest."""
    checkpoints = list_checkpoints(scan)
    for checkpoint in reversed(checkpoints):
        if step in (None, checkpoint.train_step):
            return _checkpoint_weights(scan, checkpoint.place)
    if step is not None and (saved := _saved_weights(scan)).train_step == step:
        return saved
    if not checkpoints:
        raise SourceError(
            f"There is no checkpoints/policy_checkpoint_<step> beside {scan.location.shown!r}. "
            'Pass the path of a checkpoint, or "saved" for the weights in the policy itself.'
        )
    nearest = sorted(checkpoints, key=lambda c: abs(c.train_step - (step or 0)))[:8]
    steps = ", ".join(map(str, sorted(checkpoint.train_step for checkpoint in nearest)))
    raise SourceError(f"There is no checkpoint at train step {step}. The nearest are at {steps}.")


def _checkpoint_weights(scan: Scan, place: paths.NamedPath) -> WeightSource:
    origin, prefix = _find_bundle(place)
    files = prefix.parent.downloaded(lambda name: name.startswith(f"{prefix.name}."))
    with _blaming(f"Checkpoint {origin.shown!r}"):
        bundle = Bundle(files.local_path / prefix.name)
        step = read_train_step(bundle)
    match = match_variables(scan.meta_graph, bundle)
    _refuse_misfit(match, bundle, origin.shown)
    if step in (None, -1) and (named := paths.numbered([origin], _LEARNER_CHECKPOINT)):
        step = named[0][0]
    keys = {own: match.keys[v] for own, v in scan.variables.items() if v in match.keys}
    return WeightSource(origin.shown, step, False, bundle=bundle, keys=keys, _keep_alive=files)


def _refuse_misfit(match: Match, bundle: Bundle, shown: str) -> None:
    problems = match.problems()
    if match.keys and not problems:
        return
    names = top_level_names(bundle)
    if not any(v.is_weight for v in match.keys) and "model_variables" not in names:
        contents = f" It holds {', '.join(map(repr, names[:8]))}." if names else ""
        raise SourceError(
            f"{shown!r} has none of this policy's weights.{contents}\n"
            "A training checkpoint, as `common.Checkpointer` writes, can be read only by the code "
            "that built the agent. Restore it there, then call `PolicySaver.save_checkpoint`."
        )
    raise SourceError(
        f"Checkpoint {shown!r} belongs to another policy:\n{paths.listing(problems)}\n"
        "Use a checkpoint of the network that this policy was saved with."
    )


def _find_bundle(place: paths.NamedPath) -> tuple[paths.NamedPath, paths.NamedPath]:
    """The checkpoint as the user thinks of it, and the prefix of its files."""
    if not place.path.is_dir():
        if place.name in MODEL_FILES:
            return _find_bundle(place.parent)
        file = re.fullmatch(_BUNDLE_FILE, place.name)
        prefix = place.parent / (file[1] if file else place.name)
        if place.parent.path.is_dir() and prefix in _prefixes(place.parent):
            return prefix, prefix
        raise SourceError(
            f"{place.shown!r} {'is not a checkpoint' if place.path.exists() else 'does not exist'}."
            ' Pass a checkpoint or policy folder, a train step, "latest" or "saved".'
        )
    folders = paths.search(place, _holds_bundle)
    if not folders:
        raise SourceError(
            f"{place.shown!r} holds no checkpoint. Pass a folder that "
            "`PolicySaver.save_checkpoint` or `PolicySaver.save` wrote."
        )
    folder = _newest_of_series(folders, _LEARNER_CHECKPOINT, place)
    if (folder / "variables").path.is_dir() or not (prefixes := _prefixes(folder)):
        return folder, folder / "variables" / "variables"
    prefix = _newest_of_series(prefixes, r".*-(\d+)", place)
    return prefix, prefix


def _holds_bundle(folder: paths.NamedPath, names: set[str]) -> bool:
    if "variables" in names or any(re.fullmatch(_BUNDLE_FILE, name) for name in names):
        return True
    # A Learner's checkpoint counts by its name alone, so that a gutted one is not passed over.
    is_named_so = re.fullmatch(_LEARNER_CHECKPOINT, folder.name) is not None
    return is_named_so and not any((folder / name).path.is_dir() for name in names)


def _prefixes(folder: paths.NamedPath) -> list[paths.NamedPath]:
    files = (re.fullmatch(_BUNDLE_FILE, child.name) for child in folder.children())
    return [folder / name for name in sorted({file[1] for file in files if file})]


def _newest_of_series(
    places: list[paths.NamedPath], pattern: str, root: paths.NamedPath
) -> paths.NamedPath:
    """The last of places that differ only in their number; otherwise there must be just one."""
    series = paths.numbered(places, pattern)
    stems = {str(place.path).rstrip("0123456789") for place in places}
    if len(series) == len(places) and len(stems) == 1:
        return series[-1][1]
    return paths.the_only(places, root, "checkpoints")


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise SourceError(f"{subject} cannot be used.\n{error}") from error
