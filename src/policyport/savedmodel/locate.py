"""From whatever path the user gives to one policy on the local disk."""

import os
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from policyport.errors import SourceError
from policyport.formats import BY_SUFFIX
from policyport.savedmodel.damage import impostor, sample
from policyport.savedmodel.paths import NamedPath, numbered, reach, readable, search, the_only
from policyport.savedmodel.scratch import Scratch, is_literal, mirror

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
EXPORT_SUFFIXES = tuple(BY_SUFFIX)

_MODEL_FOLDERS = ("variables", "assets", "assets.extra")
_KERAS = (
    "a Keras model, not a SavedModel. Load it with Keras and write a SavedModel with "
    "`model.export(folder)`; for a TF-Agents policy, use `PolicySaver`."
)
_WEIGHTS_ONLY = (
    "a checkpoint: weights with no model (saved_model.pb). Pass the folder that "
    "`PolicySaver.save` wrote, and give these weights as its checkpoint (--checkpoint)."
)
# What people take for a policy, by the name of a file; the first that is present explains.
_LOOKALIKES = {
    "*.h5": _KERAS,
    "*.hdf5": _KERAS,
    "*.keras": _KERAS,
    "policy_specs.pbtxt": "part of a policy that has lost its saved_model.pb. Copy it again.",
    "*.index": _WEIGHTS_ONLY,
    "*.data-*-of-*": _WEIGHTS_ONLY,
    "*.pt": "a PyTorch file. policyport opens TensorFlow policies only.",
    "*.pth": "a PyTorch file. policyport opens TensorFlow policies only.",
    "*.pb": "a lone graph, not a SavedModel: a folder with saved_model.pb and variables/.",
}
_ARCHIVES = ("*.zip", "*.tar", "*.tar.*", "*.tgz")
_EXPECTED = (
    f"Pass a folder with a saved_model.pb, an archive of one, or a {' or '.join(BY_SUFFIX)} file."
)


@dataclass(frozen=True)
class Location:
    """Where a policy is."""

    path: Path
    """A local SavedModel folder, or a `.tflite` or `.onnx` file. If it was unpacked or downloaded,
    it lasts as long as this object."""
    shown: str
    """How to name it to the user."""
    found_at: NamedPath | None = field(default=None, repr=False, compare=False)
    """Where its neighbours are, such as a Learner's checkpoints."""
    _scratch: Scratch | None = field(default=None, repr=False, compare=False)

    @property
    def source_path(self) -> Path:
        """What an export must leave alone: the archive that held the policy, or else `path`."""
        return (self.found_at and self.found_at.archive) or self.path

    @property
    def plain_path(self) -> Path:
        """`path` under a name that TensorFlow takes literally. It lasts as long as this object.

        It may be a copy, so it is for reading only.
        """
        return self.path if is_literal(self.path) else self._mirror.path

    @cached_property
    def _mirror(self) -> Scratch:
        scratch = Scratch()
        mirror(
            filter(lambda entry: _belongs_to_model(entry.name), self.path.iterdir()), scratch.path
        )
        return scratch


def locate(path: str | os.PathLike[str]) -> Location:
    """Finds the one policy at, below or inside `path`."""
    with readable(path):
        found = _find(reach(path))
        if found.path.is_dir():
            local = found.downloaded(_belongs_to_model)
        else:
            local = found.downloaded()
            _refuse_impostor(local)
        return Location(local.local_path, found.shown, found, local.scratch)


def _find(place: NamedPath) -> NamedPath:
    if place.path.is_dir():
        return _find_in_folder(place)
    if not place.path.exists():
        if (place.parent / f"{place.name}.index").path.exists():
            raise SourceError(f"{place.shown!r} is {_WEIGHTS_ONLY}")
        raise SourceError(f"{place.shown!r} does not exist. {_EXPECTED}")
    if place.path.is_file():
        if place.name in (*MODEL_FILES, "policy_specs.pbtxt", "fingerprint.pb"):
            return _find_in_folder(place.parent)
        if place.name.lower().endswith(EXPORT_SUFFIXES):
            return place
        _refuse_impostor(place.downloaded())
    raise _no_policy(place, [place])


def _find_in_folder(root: NamedPath) -> NamedPath:
    others: list[NamedPath] = []

    def holds_model(folder: NamedPath, names: set[str]) -> bool:
        others.extend(folder / name for name in sorted(names))
        return not names.isdisjoint(MODEL_FILES)

    if models := search(root, holds_model):
        return _served_version(root, models) or the_only(models, root, "policies")
    if exports := [o for o in others if o.name.endswith(EXPORT_SUFFIXES) and o.path.is_file()]:
        return the_only(exports, root, "policies")
    raise _no_policy(root, others)


def _served_version(root: NamedPath, models: list[NamedPath]) -> NamedPath | None:
    """The version that TF Serving would take, if the models are those of one Serving base."""
    base = models[0].parent
    if models[0] is root or len(numbered(models, r"(\d+)")) < len(models):
        return None
    if any(model.path.parent != base.path for model in models):
        return None
    # Not the highest *model*: a broken newest version must not pass unnoticed.
    folders = [child for child in base.children() if child.path.is_dir()]
    return _find_in_folder(numbered(folders, r"(\d+)")[-1][1])


def _belongs_to_model(name: str) -> bool:
    return name in _MODEL_FOLDERS or name.endswith((".pb", ".pbtxt"))


def _refuse_impostor(file: NamedPath) -> None:
    if found := impostor(sample(file.local_path)):
        raise SourceError(f"{file.shown!r} {found}")


def _no_policy(root: NamedPath, contents: list[NamedPath]) -> SourceError:
    for place in contents:
        if place is not root and any(fnmatch(place.name, pattern) for pattern in _ARCHIVES):
            return SourceError(f"{root.shown!r} holds no unpacked policy. Try {place.shown!r}.")
    for pattern, explanation in _LOOKALIKES.items():
        for place in contents:
            if fnmatch(place.name, pattern):
                within = "" if place is root else f"{root.shown!r} holds no policy. "
                return SourceError(f"{within}{place.shown!r} is {explanation}")
    return SourceError(f"{root.shown!r} holds no policy. {_EXPECTED}")
