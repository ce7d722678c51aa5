"""The tensors of a checkpoint, as the loaded model now holds them."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import SourceError
from policyport.loading.reference_variables import HANDLE_SUFFIX
from policyport.loading.scope import eager_on_cpu, writing_files
from policyport.source.bundle import Bundle
from policyport.source.checkpoints import Weights
from policyport.source.scan import Scan
from policyport.source.scratch import Scratch, is_literal, mirror


class LiveWeights:
    """Reads and replaces a loaded model's weights by checkpoint key. The caller locks."""

    def __init__(self, scan: Scan, root: Any) -> None:
        is_tf1 = not scan.meta_graph.HasField("object_graph_def")
        owners = (_owners_by_name if is_tf1 else _owners_by_path)(scan, root)
        self.variables = {key: o for key, o in owners.items() if isinstance(o, tf.Variable)}
        self._tables = {
            key.removesuffix("-keys"): owner
            for key, owner in owners.items()
            if key.endswith("-keys") and hasattr(owner, "resource_handle")
        }
        # What no variable holds: the object graph, mutable tables, an optimizer's state.
        self._others: dict[str, tf.Tensor] = {}
        self._exported: dict[str, tf.Tensor] = {}
        self._table_changes = 0
        with eager_on_cpu():
            # TensorFlow leaves the tables of TF 2.2 and earlier empty, and passes over the
            # metadata if a policy checkpoint was copied onto variables/.
            restored = {key for key, v in self.variables.items() if v.is_initialized()}
            if scan.bundle:
                self._put(_read(scan.bundle, {k: k for k in scan.bundle.entries.keys() - restored}))

    def current(self) -> dict[str, tf.Tensor]:
        """Every tensor, sorted by key. They share the variables' memory, yet never change."""
        self.table_version()
        with eager_on_cpu():
            values = {key: variable.value() for key, variable in self.variables.items()}
        return dict(sorted((values | self._others).items()))

    def table_version(self) -> int:
        """A number that grows whenever a mutable table's contents change, by whatever means."""
        for stem in self._tables:
            contents = self._export(stem)
            if not all(np.array_equal(t, self._exported[key]) for key, t in contents.items()):
                self._others |= contents
                self._exported |= contents
                self._table_changes += 1
        return self._table_changes

    def _export(self, stem: str) -> dict[str, tf.Tensor]:
        keys = f"{stem}-keys", f"{stem}-values"
        with eager_on_cpu():
            contents = tf.raw_ops.LookupTableExportV2(
                table_handle=self._tables[stem].resource_handle,
                Tkeys=self._others[keys[0]].dtype,
                Tvalues=self._others[keys[1]].dtype,
            )
            # A dense table hands out its own buffers, which it goes on writing to.
            return {key: tf.raw_ops.DeepCopy(x=t) for key, t in zip(keys, contents, strict=True)}

    def assign(self, tensors: dict[str, tf.Tensor]) -> None:
        """Sets the given tensors: all of them or, after any exception, none."""
        before = self.current()
        with eager_on_cpu():
            try:
                self._put(tensors)
            except BaseException:
                self._put({key: before[key] for key in tensors})
                raise

    def _put(self, tensors: dict[str, tf.Tensor]) -> None:
        for key, tensor in tensors.items():
            if key in self.variables:
                self.variables[key].assign(tensor, read_value=False)
            else:
                self._others[key] = tensor
        for stem, table in self._tables.items():
            if f"{stem}-keys" in tensors:
                tf.raw_ops.LookupTableImportV2(
                    table_handle=table.resource_handle,
                    keys=tf.raw_ops.DeepCopy(x=tensors[f"{stem}-keys"]),
                    values=tf.raw_ops.DeepCopy(x=tensors[f"{stem}-values"]),
                )
                self._exported |= self._export(stem)
                self._table_changes += 1


def save_variables(tensors: dict[str, tf.Tensor], folder: Path) -> None:
    """Writes the `variables/` of the SavedModel in `folder`."""
    with writing_files():
        tf.raw_ops.SaveV2(
            prefix=bytes(folder.absolute() / "variables" / "variables"),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )


def read_tensors(weights: Weights) -> dict[str, tf.Tensor]:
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
    nodes = scan.meta_graph.object_graph_def.nodes
    # Of two children with one name, the checkpoint knows the first.
    edges = [{c.local_name: c.node_id for c in reversed(node.children)} for node in nodes]
    objects = _live_objects(edges, root)

    def follow(node: int, name: str) -> int:
        return edges[node].get(name, node)  # A table's path ends in the name of one of its tensors.

    return {key: objects.get(reduce(follow, v.path, 0)) for key, v in scan.variables.items()}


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
