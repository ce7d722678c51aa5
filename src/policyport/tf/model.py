"""A SavedModel that has been checked and loaded, with the weights that it now has."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from policyport.savedmodel.checkpoints import CheckpointChoice, WeightSource, choose_weights
from policyport.savedmodel.diagnose import check_files, file_problems
from policyport.savedmodel.guard import refuse_unsafe
from policyport.savedmodel.locate import Location
from policyport.savedmodel.paths import NamedPath
from policyport.savedmodel.protos import SavedModel
from policyport.savedmodel.remote import RemotePath, is_remote
from policyport.savedmodel.scan import Scan, scan
from policyport.savedmodel.scratch import Scratch
from policyport.savedmodel.side_files import graph_file, read_side_files, write_files
from policyport.savedmodel.upgrade_record import before_upgrade
from policyport.tf.forks import claim_tensorflow, refuse_if_forked

if TYPE_CHECKING:
    import tensorflow as tf

_SOURCE_LABELS = ("origin", "train_step", "is_saved", "presumed_untrained")


def load_model(
    location: Location, checkpoint: CheckpointChoice = None, *, trust: bool = False
) -> "Model":
    """Loads the SavedModel at `location` on the CPU, with the weights that `checkpoint` names.

    Whatever the files alone show to be wrong is refused before TensorFlow is imported.

    Args:
        trust: Load it even if it can touch files, the network or Python.
    """
    refuse_if_forked()
    stored = scan(location)
    original = before_upgrade(stored)
    if file_problems(original):  # It leaves large weights to TensorFlow's faster checksums.
        check_files(original)
    if not trust:
        refuse_unsafe(original)
    return Model(original, stored.model, choose_weights(original, checkpoint), trusted=trust)


class Model:
    """A loaded SavedModel. Nothing it does needs the source folder, except choosing weights there.

    Attributes:
        scan: The model without repairs, and with its type specs even if an upgrade took them out.
        root: What `tf.saved_model.load` returned.
        repairs: What had to be edited for this TensorFlow to load it.
        side_files: Its assets and spec files, by their paths within its folder.
    """

    def __init__(
        self, scanned: Scan, stored_graph: SavedModel, weights: WeightSource, *, trusted: bool
    ) -> None:
        self.scan = scanned
        self.side_files: Mapping[str, bytes] = read_side_files(scanned)

        claim_tensorflow()
        from policyport.tf.restoring import restore

        edited = scanned.model is not stored_graph
        self._restored = restore(scanned, self.side_files, differs_from_disk=edited)
        self.root: Any = self._restored.root
        self.weights, self.repairs = self._restored.weights, self._restored.repairs
        self._stored_graph, self.trusted = stored_graph, trusted
        self._unpickled: WeightSource | None = None
        self.weights.source = weights
        if not weights.is_saved:
            self.weights.load(weights)

    def update(self, checkpoint: CheckpointChoice) -> None:
        """Replaces the weights. They are checked first, and applied whole or not at all."""
        refuse_if_forked()
        self.weights.load(self._choose(checkpoint))

    def write(self, folder: Path) -> None:
        """Writes the SavedModel as it was found, but with the variables' present values."""
        self.write_as(folder, self._stored_graph, self.side_files)

    def write_as(self, folder: Path, graph: SavedModel, side_files: Mapping[str, bytes]) -> None:
        """Writes the present weights with an edited graph and side files."""
        from policyport.tf.weights import save_variables

        tensors = self._tensors()
        write_files(folder, {**side_files, **graph_file(graph)})
        if tensors:
            save_variables(tensors, folder)

    def fingerprint(self) -> str:
        """A SHA-256 of the graph, its assets and the variables' present values.

        It is the same for a copy, an upgrade, and another folder with the same contents.
        """
        from policyport.tf.repairs.applying import repair

        tensors = self._tensors()
        # An upgrade keeps its repairs to the ops, so those are hashed as they run.
        graph = repair(self.scan.model).model if self.repairs else self.scan.model
        digest = hashlib.sha256(graph.SerializeToString(deterministic=True))
        for name in sorted(self.side_files):
            if name.startswith("assets/"):
                digest.update(hashlib.sha256(self.side_files[name]).digest())
        for key, tensor in tensors.items():
            digest.update(repr((key, tensor.dtype.name, tensor.shape.as_list())).encode())
            digest.update(_content(tensor))
        return digest.hexdigest()

    def parts(self) -> dict[str, Any]:
        """The model with its present weights, in Python's own types. Pickles hold this."""
        refuse_if_forked()
        scratch = Scratch()
        with self.weights.lock:
            self.write(scratch.path)
            source = self.weights.source
        paths = (path for path in scratch.path.rglob("*") if path.is_file())
        location = self.scan.location
        home = location.found_at or NamedPath(location.path, location.shown)
        return {
            "files": {p.relative_to(scratch.path).as_posix(): p.read_bytes() for p in paths},
            # Where it was first found, and where "latest" still looks for checkpoints.
            "home": (str(home.path), home.shown, home.archive and str(home.archive)),
            "weights": {name: getattr(source, name) for name in _SOURCE_LABELS},
            "trusted": self.trusted,
        }

    @staticmethod
    def from_parts(parts: Mapping[str, Any]) -> "Model":
        refuse_if_forked()
        scratch = Scratch()
        write_files(scratch.path, parts["files"])
        path, shown, archive = parts["home"]
        path = RemotePath(path) if is_remote(path) else Path(path)
        home = NamedPath(path, shown, archive and Path(archive))
        location = Location(scratch.path, shown, home, scratch)
        model = load_model(location, "saved", trust=parts["trusted"])
        model.weights.source = model._unpickled = replace(model.weights.source, **parts["weights"])
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_parts, (self.parts(),)

    def _tensors(self) -> "dict[str, tf.Tensor]":
        refuse_if_forked()
        return self.weights.tensors()

    def _choose(self, checkpoint: CheckpointChoice) -> WeightSource:
        weights = choose_weights(self.scan, checkpoint)
        if self._unpickled is None or not weights.is_saved:
            return weights
        # A copy's variables/ hold the pickled weights. The saved ones are in the original folder.
        if checkpoint != "saved" or not self.scan.variables:
            return self._unpickled
        home = self.scan.location.found_at
        assert home is not None
        return replace(choose_weights(self.scan, str(home.path)), origin="saved", is_saved=True)


def _content(tensor: "tf.Tensor") -> bytes:
    if tensor.dtype.name == "variant":  # such as an iterator's position, which has no stable form
        return b""
    values = np.asarray(tensor)
    return repr(values.tolist()).encode() if tensor.dtype.name == "string" else values.tobytes()
