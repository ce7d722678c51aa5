"""Asks TensorFlow about one op: what it gives for constants, and the shapes that it promises."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from policyport import tf_private
from policyport.graph.emitting import encode_attrs
from policyport.graph.ir import Node
from policyport.graph.ops import MOVING
from policyport.loading.scope import eager_on_cpu

_SMALL = 256


def compute(node: Node, arrays: Sequence[Any]) -> list[np.ndarray] | None:
    """None if the op fails, as it may in a branch that is never taken."""
    inputs = [
        np.asarray(array, tensor.dtype.as_numpy_dtype)
        for array, tensor in zip(arrays, node.inputs, strict=True)
    ]
    return _execute(node, inputs)


def move(node: Node, arrays: Sequence[Any], values: Sequence[Any]) -> list[np.ndarray] | None:
    """Where a `MOVING` op puts the entries of `arrays`, which may be any objects.

    None unless its other inputs are among the constant `values`.
    """
    inputs = list(values)
    entries: list[Any] = []
    for position in range(len(inputs))[MOVING[node.op]]:
        array = arrays[position]
        positions = np.arange(len(entries), len(entries) + array.size, dtype=np.int32)
        inputs[position] = positions.reshape(array.shape)
        entries += array.flat
    if any(array is None for array in inputs):
        return None
    attrs = node.attrs | {"Tparams" if node.op == "GatherV2" else "T": tf.int32}
    numbers = _execute(replace(node, attrs=attrs, dtypes=(tf.int32,) * len(node.dtypes)), inputs)
    return numbers and [
        np.array(entries, object)[each.ravel()].reshape(each.shape) for each in numbers
    ]


def _execute(node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    try:
        with eager_on_cpu():
            results = tf_private.execute(node.op, arrays, node.attrs, len(node.dtypes))
    except tf.errors.OpError:
        return None
    return [np.asarray(r, d.as_numpy_dtype) for r, d in zip(results, node.dtypes, strict=True)]


def static_shapes(node: Node, shapes: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """By the op's registered shape function. None is an unknown size or rank."""
    with tf.Graph().as_default() as graph:
        inputs = [
            tf.constant(value, tensor.dtype)
            if value is not None and value.size <= _SMALL
            else tf.compat.v1.placeholder(tensor.dtype, shape)
            for tensor, shape, value in zip(node.inputs, shapes, values, strict=True)
        ]
        try:
            made = graph.create_op(node.op, inputs, attrs=encode_attrs(node))
        except ValueError:
            return [None] * len(node.dtypes)
    return [None if t.shape.rank is None else tuple(t.shape) for t in made.outputs]
