"""A SavedModel that has been checked and loaded, with the weights that it now has."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from policyport.loading.forks import claim_tensorflow, refuse_if_forked
from policyport.loading.side_files import graph_file, read_side_files, write_files
from policyport.loading.upgrade_record import before_upgrade
from policyport.source.checkpoints import CheckpointChoice, Weights, choose_weights
from policyport.source.diagnose import check_files, file_problems
from policyport.source.guard import refuse_unsafe
from policyport.source.locate import Location
from policyport.source.places import Place
from policyport.source.protos import SavedModel
from policyport.source.scan import Scan, scan
from policyport.source.scratch import Scratch

if TYPE_CHECKING:
    import tensorflow as tf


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
        variables: The variables that the restored functions capture, by checkpoint key.
        weights: Where their values last came from.
        repairs: What had to be edited for this TensorFlow to load it.
        side_files: Its assets and spec files, by their paths within its folder.
        lock: Held during an update. Hold it to read several variables of one set of weights.
    """

    def __init__(
        self, scanned: Scan, stored_graph: SavedModel, weights: Weights, *, trusted: bool
    ) -> None:
        self.scan = scanned
        self.side_files: Mapping[str, bytes] = read_side_files(scanned)

        claim_tensorflow()
        from policyport.loading.restoring import restore

        edited = scanned.model is not stored_graph
        self._restored = restore(scanned, self.side_files, differs_from_disk=edited)
        self.root: Any = self._restored.root
        self.variables: dict[str, tf.Variable] = self._restored.weights.variables
        self.weights = weights
        self.repairs = self._restored.repairs
        self.trusted = trusted
        self.lock = threading.RLock()
        self._stored_graph = stored_graph
        self._travelled: Weights | None = None
        if not weights.is_saved:
            self._apply(weights)

    def update(self, checkpoint: CheckpointChoice) -> None:
        """Replaces the weights. They are checked first, and applied whole or not at all."""
        refuse_if_forked()
        self._apply(self._choose(checkpoint))

    def table_version(self) -> int:
        with self.lock:
            return self._restored.weights.table_version()

    @contextmanager
    def sparing_tables(self) -> Iterator[None]:
        """Undoes what the block does to mutable lookup tables."""
        with self.lock:
            before, version = self._tensors(), self.table_version()
            try:
                yield
            finally:
                if self.table_version() != version:
                    self._restored.weights.assign(before)

    def write(self, folder: Path) -> None:
        """Writes the SavedModel as it was found, but with the variables' present values."""
        self.write_as(folder, self._stored_graph, self.side_files)

    def write_as(self, folder: Path, graph: SavedModel, side_files: Mapping[str, bytes]) -> None:
        """Writes the present weights with an edited graph and side files."""
        from policyport.loading.live_weights import save_variables

        tensors = self._tensors()
        write_files(folder, {**side_files, **graph_file(graph)})
        if tensors:
            save_variables(tensors, folder)

    def fingerprint(self) -> str:
        """A SHA-256 of the graph, its assets and the variables' present values.

        It is the same for a copy, an upgrade, and another folder with the same contents.
        """
        from policyport.loading.repairs import repair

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

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple["_Parcel"]]:
        refuse_if_forked()
        scratch = Scratch()
        with self.lock:
            self.write(scratch.path)
            weights = self.weights
        paths = (path for path in scratch.path.rglob("*") if path.is_file())
        location = self.scan.location
        parcel = _Parcel(
            files={path.relative_to(scratch.path).as_posix(): path.read_bytes() for path in paths},
            home=replace(location.found_at or Place(location.path, location.shown), scratch=None),
            weights={name: getattr(weights, name) for name in _WEIGHTS_LABELS},
            trusted=self.trusted,
        )
        return _unpack, (parcel,)

    def _apply(self, weights: Weights) -> None:
        from policyport.loading.live_weights import read_tensors

        tensors = read_tensors(weights)
        with self.lock:
            self._restored.weights.assign(tensors)
            self.weights = weights

    def _tensors(self) -> "dict[str, tf.Tensor]":
        refuse_if_forked()
        with self.lock:
            return self._restored.weights.current()

    def _choose(self, checkpoint: CheckpointChoice) -> Weights:
        weights = choose_weights(self.scan, checkpoint)
        if self._travelled is None or not weights.is_saved:
            return weights
        # A copy's own variables/ hold what travelled. The saved weights stayed at home.
        if checkpoint != "saved" or not self.scan.variables:
            return self._travelled
        home = self.scan.location.found_at
        assert home is not None
        return replace(choose_weights(self.scan, str(home.path)), origin="saved", is_saved=True)


def _content(tensor: "tf.Tensor") -> bytes:
    if tensor.dtype.name == "variant":  # such as an iterator's position, which has no stable form
        return b""
    values = np.asarray(tensor)
    return repr(values.tolist()).encode() if tensor.dtype.name == "string" else values.tobytes()


_WEIGHTS_LABELS = ("origin", "train_step", "is_saved", "presumed_untrained")


@dataclass(frozen=True)
class _Parcel:
    """A pickled model."""

    files: dict[str, bytes]
    home: Place
    """Where it was first found, and where "latest" still looks for checkpoints."""
    weights: dict[str, Any]
    trusted: bool


def _unpack(parcel: _Parcel) -> Model:
    refuse_if_forked()
    scratch = Scratch()
    write_files(scratch.path, parcel.files)
    location = Location(scratch.path, parcel.home.shown, parcel.home, scratch)
    model = load_model(location, "saved", trust=parcel.trusted)
    model.weights = model._travelled = replace(model.weights, **parcel.weights)
    return model
