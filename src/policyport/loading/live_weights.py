"""The tensors of a checkpoint, as the loaded model now holds them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.loading.reference_variables import HANDLE_SUFFIX
from policyport.loading.scope import eager_on_cpu
from policyport.source.scan import Scan


class LiveWeights:
    """Reads and replaces a loaded model's weights by checkpoint key. The caller does the locking."""

    def __init__(self, scan: Scan, root: Any) -> None:
        is_tf1 = not scan.meta_graph.HasField("object_graph_def")
        self.variables = (_variables_by_name if is_tf1 else _variables_by_path)(scan, root)
        # What no variable holds: the object graph, mutable tables, an optimizer's slots.
        entries = scan.bundle.entries if scan.bundle else {}
        dtypes = {key: entry.dtype for key, entry in entries.items() if key not in self.variables}
        self._others = _restore(_prefix(scan.location.plain_path), dtypes) if dtypes else {}

    def current(self) -> dict[str, tf.Tensor]:
        """Every tensor, sorted by key. They share the variables' memory, yet never change."""
        with eager_on_cpu():
            values = {key: variable.value() for key, variable in self.variables.items()}
        return dict(sorted((values | self._others).items()))

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Sets the given variables: all of them or, after any exception, none."""
        with eager_on_cpu():
            before = {key: self.variables[key].value() for key in arrays}
            try:
                self._put(arrays)
            except BaseException:
                self._put(before)
                raise

    def _put(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.variables[key].assign(value, read_value=False)


def save_variables(tensors: dict[str, tf.Tensor], folder: Path) -> None:
    """Writes the `variables/` of the SavedModel in `folder`."""
    with eager_on_cpu():
        tf.raw_ops.SaveV2(
            prefix=_prefix(folder),
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=list(tensors.values()),
        )


def _restore(prefix: bytes, dtypes: dict[str, str]) -> dict[str, tf.Tensor]:
    with eager_on_cpu():
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=list(dtypes),
            shape_and_slices=[""] * len(dtypes),
            dtypes=[tf.as_dtype(name) for name in dtypes.values()],
        )
    return dict(zip(dtypes, tensors, strict=True))


def _prefix(folder: Path) -> bytes:
    return bytes(folder / "variables" / "variables")


def _variables_by_name(scan: Scan, root: Any) -> dict[str, tf.Variable]:
    named = {v.name.removesuffix(":0").removesuffix(HANDLE_SUFFIX): v for v in root.variables}
    return {key: named[key] for key in scan.variables if key in named}


def _variables_by_path(scan: Scan, root: Any) -> dict[str, tf.Variable]:
    @cache
    def children(path: tuple[str, ...]) -> dict[str, Any]:
        return tf.train.TrackableView.children(find(path))

    def find(path: tuple[str, ...]) -> Any:
        return children(path[:-1])[path[-1]] if path else root

    return {key: find(variable.path) for key, variable in scan.variables.items()}
