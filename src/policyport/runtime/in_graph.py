"""Lets a policy be called while a TensorFlow graph is being built."""

from collections.abc import Callable
from typing import Any

from policyport.schema import ArraySpec, Nest, nests


def call_in_graph(
    function: Callable[..., Nest], arguments: tuple[Any, ...], specs: Nest, batch: Nest
) -> Nest:
    """Adds an op that calls `function`, so that a graph gets the same checks, seeds and weights.

    `specs` describes the result, and `batch` holds each leaf's leading axes, or None.
    """
    import tensorflow as tf

    flat = tf.nest.flatten(arguments)
    positions = [index for index, leaf in enumerate(flat) if tf.is_tensor(leaf)]

    def run(*arrays: Any) -> list[Any]:
        given = dict(enumerate(flat)) | dict(zip(positions, arrays, strict=True))
        return nests.leaves(function(*tf.nest.pack_sequence_as(arguments, list(given.values()))))

    leaves: list[ArraySpec] = nests.leaves(specs)
    tensors = tf.numpy_function(
        run, [flat[index] for index in positions], [tf.as_dtype(spec.dtype) for spec in leaves]
    )
    tensors = tf.nest.flatten(tensors)
    for tensor, axes, spec in zip(tensors, batch, leaves, strict=True):
        tensor.set_shape(None if axes is None else (*axes, *spec.shape))
    return nests.pack(specs, tensors)
