"""TensorFlow's answers to what the passes ask about one op: see `graph.kernels.Kernels`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.graph.ir import Node
from policyport.private import tensorflow as tf_private
from policyport.tf.emitting import encode_attrs, tf_dtype, type_enum
from policyport.tf.scope import eager_on_cpu

_SMALL = 256


def compute(node: Node, arrays: Sequence[Any]) -> list[np.ndarray] | None:
    plain = [type_enum(v) if isinstance(v, np.dtype) else v for v in tf.nest.flatten(node.attrs)]
    attrs = tf.nest.pack_sequence_as(node.attrs, plain)
    try:
        with eager_on_cpu():
            results = tf_private.execute(node.op, arrays, attrs, len(node.dtypes))
    except tf.errors.OpError:
        return None
    return list(map(np.asarray, results, node.dtypes))


def static_shapes(node: Node, shapes: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    with tf.Graph().as_default() as graph:
        inputs = [
            tf.constant(value, tf_dtype(tensor.dtype))
            if value is not None and value.size <= _SMALL
            else tf.compat.v1.placeholder(tf_dtype(tensor.dtype), shape)
            for tensor, shape, value in zip(node.inputs, shapes, values, strict=True)
        ]
        try:
            made = graph.create_op(node.op, inputs, attrs=encode_attrs(node))
        except ValueError:
            return [None] * len(node.dtypes)
    return [None if t.shape.rank is None else tuple(t.shape) for t in made.outputs]
