"""The one owner of a loaded model's weights: variables, mutable tables and the rest."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import SourceError
from policyport.private.tensorflow import shared_array
from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.checkpoints import WeightSource
from policyport.savedmodel.object_graph import edges_of, node_at
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.scratch import Scratch, is_literal, mirror
from policyport.schema import Batch
from policyport.tf.repairs.reference_variables import HANDLE_SUFFIX
from policyport.tf.scope import eager_on_cpu, writing_files


class Weights:
    """By checkpoint key. Reading variables costs more than a step, so steps use `arrays`.

    Attributes:
        source: Where the values last came from.
        lock: Held during each change. Hold it to read several values of one set of weights.
        arrays: The variables and tables. Each change replaces it whole, so no step sees half.
        written: What steps wrote, and the `tf.Variable`s and `arrays` do not have yet.
        is_shared: The caller holds the `tf.Variable`s, and may assign to them at any time.
        table_version: Grows whenever a mutable table's contents change.
    """

    source: WeightSource

    def __init__(self, scan: Scan, root: Any) -> None:
        self.lock = threading.RLock()
        self.arrays: Batch = {}
        self.written: Batch = {}
        self.is_shared, self.table_version = False, 0
        # For each variable that steps wrote: its value before them, and what they last wrote.
        self._before_steps: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        is_tf1 = not scan.meta_graph.HasField("object_graph_def")
        owners = (_owners_by_name if is_tf1 else _owners_by_path)(scan, root)
        self.variables = {key: o for key, o in owners.items() if isinstance(o, tf.Variable)}
        self.tables = {
            key.removesuffix("-keys"): owner
            for key, owner in owners.items()
            if key.endswith("-keys") and hasattr(owner, "resource_handle")
        }
        # What no variable holds: the object graph, mutable tables, an optimizer's state.
        self._others: dict[str, tf.Tensor] = {}
        self._exported: dict[str, tf.Tensor] = {}
        with eager_on_cpu():
            # TensorFlow leaves the tables of TF 2.2 and earlier empty, and passes over the
            # metadata if a policy checkpoint was copied onto variables/.
            restored = {key for key, v in self.variables.items() if v.is_initialized()}
            if scan.bundle:
                self._put(_read(scan.bundle, {k: k for k in scan.bundle.entries.keys() - restored}))
        self.read()

    def current(self) -> Batch:
        return self.read() if self.is_shared else self.arrays

    def read(self) -> Batch:
        """Brings `arrays` up to date with whatever else has changed the variables or tables."""
        with self.lock, eager_on_cpu():
            tensors = self.tensors()
            live = {key: tensors[key] for key in self.variables} | self._exported
            for stem, table in self.tables.items():
                handle = table.resource_handle
                live[f"{stem}-size"] = tf.raw_ops.LookupTableSizeV2(table_handle=handle)
            self.arrays = {
                k: np.asarray(shared_array(t), t.dtype.as_numpy_dtype) for k, t in live.items()
            }
            return self.arrays

    def tensors(self) -> dict[str, tf.Tensor]:
        """A checkpoint's, sorted. They share the variables' memory, yet never change."""
        with self.lock, eager_on_cpu():
            self.flush()
            for contents in map(self._export, self.tables):
                if not all(np.array_equal(t, self._exported[key]) for key, t in contents.items()):
                    self._others |= contents
                    self._exported |= contents
                    self.table_version += 1
            values = {key: variable.value() for key, variable in self.variables.items()}
            return dict(sorted((values | self._others).items()))

    def write(self, values: Batch) -> None:
        """For a step, which holds the lock."""
        for key, value in values.items():
            self._before_steps[key] = self._unstepped(key), value
        self.written.update(values)
        if self.is_shared:
            self.flush()

    def flush(self) -> None:
        with self.lock, eager_on_cpu():
            for key, value in self.written.items():
                self.variables[key].assign(value, read_value=False)
            self.arrays, self.written = self.arrays | self.written, {}

    def share(self) -> None:
        with self.lock:
            self.flush()
            self.is_shared = True

    def before_steps(self) -> Batch:
        """The written variables as they were last loaded or assigned, whatever steps did since."""
        with self.lock:
            self.current()
            return {key: self._unstepped(key) for key in self._before_steps}

    def load(self, source: WeightSource) -> None:
        tensors = _read_source(source)
        with self.lock:
            self.assign(tensors)
            self.source = source

    def assign(self, tensors: dict[str, Any]) -> None:
        """Sets the given tensors: all of them or, after any exception, none."""
        with self.lock, eager_on_cpu():
            before = self.tensors()
            try:
                self._put(tensors)
            except BaseException:
                self._put({key: before[key] for key in tensors})
                raise
            self.read()

    @contextmanager
    def sparing_tables(self) -> Iterator[None]:
        """Undoes what the block does to mutable tables."""
        with self.lock:
            before, version = self.tensors(), self.table_version
            try:
                yield
            finally:
                self.read()
                if self.table_version != version:
                    self.assign({key: before[key] for key in self._exported})

    def _unstepped(self, key: str) -> np.ndarray:
        if key in self.written:
            return self._before_steps[key][0]
        now = self.arrays[key]
        before, last = self._before_steps.get(key, (now, now))
        return before if np.array_equal(now, last) else now

    def _export(self, stem: str) -> dict[str, tf.Tensor]:
        keys = f"{stem}-keys", f"{stem}-values"
        contents = tf.raw_ops.LookupTableExportV2(
            table_handle=self.tables[stem].resource_handle,
            Tkeys=self._others[keys[0]].dtype,
            Tvalues=self._others[keys[1]].dtype,
        )
        # A dense table hands out its own buffers, which it goes on writing to.
        return {key: tf.raw_ops.DeepCopy(x=t) for key, t in zip(keys, contents, strict=True)}

    def _put(self, tensors: dict[str, tf.Tensor]) -> None:
        for key, tensor in tensors.items():
            if key in self.variables:
                self.variables[key].assign(tensor, read_value=False)
            else:
                self._others[key] = tensor
        for stem, table in self.tables.items():
            if f"{stem}-keys" in tensors:
                tf.raw_ops.LookupTableImportV2(
                    table_handle=table.resource_handle,
                    keys=tf.raw_ops.DeepCopy(x=tensors[f"{stem}-keys"]),
                    values=tf.raw_ops.DeepCopy(x=tensors[f"{stem}-values"]),
                )
                self._exported |= self._export(stem)
                self.table_version += 1


def save_variables(tensors: dict[str, tf.Tensor], folder: Path) -> None:
    """Writes the `variables/` of the SavedModel in `folder`."""
    with writing_files():
        tf.raw_ops.SaveV2(
            prefix=bytes(folder.absolute() / "variables" / "variables"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )


def _read_source(weights: WeightSource) -> dict[str, tf.Tensor]:
    """`weights.read()` by TensorFlow's reader, which makes no copy on the way."""
    if weights.bundle is None:
        return {}
    with eager_on_cpu():
        try:
            return _read(weights.bundle, weights.keys)
        except tf.errors.OpError as error:
            weights.read()  # names the damage
            raise SourceError(
                f"Checkpoint {weights.origin!r} cannot be read: {error.message[:200]!r}\n"
                "If it was being written, try again."
            ) from error


def _read(bundle: Bundle, keys: dict[str, str]) -> dict[str, tf.Tensor]:
    """The tensors that `keys` maps to, under the keys that it maps from."""
    if not keys:
        return {}
    prefix = bundle.prefix.absolute()
    if not is_literal(prefix.parent):
        scratch = Scratch()
        files = prefix.parent.iterdir()
        mirror((file for file in files if file.name.startswith(f"{prefix.name}.")), scratch.path)
        prefix = scratch.path / prefix.name
    tensors = tf.raw_ops.RestoreV2(
        prefix=bytes(prefix),
        tensor_names=list(keys.values()),
        shape_and_slices=[""] * len(keys),
        dtypes=[tf.as_dtype(bundle.entries[key].dtype) for key in keys.values()],
    )
    return dict(zip(keys, tensors, strict=True))


def _owners_by_name(scan: Scan, root: Any) -> dict[str, Any]:
    named = {v.name.removesuffix(":0").removesuffix(HANDLE_SUFFIX): v for v in root.variables}
    return {key: named.get(key) for key in scan.variables}


def _owners_by_path(scan: Scan, root: Any) -> dict[str, Any]:
    """The variable or table behind each key; None where a repair detached it."""
    edges = edges_of(scan.meta_graph.object_graph_def.nodes)
    objects = _live_objects(edges, root)
    return {key: objects.get(node_at(edges, v.path)) for key, v in scan.variables.items()}


def _live_objects(edges: Sequence[dict[str, int]], root: Any) -> dict[int, Any]:
    """What loading made of each node. It tries every edge, as a named tuple loses its names."""
    objects, visited = {0: root}, [0]
    for parent in visited:
        live = tf.train.TrackableView.children(objects[parent]) if edges[parent] else {}
        for name, child in edges[parent].items():
            if child not in objects and name in live:
                objects[child] = live[name]
                visited.append(child)
    return objects
