"""Tells that a TensorFlow graph is being built, without importing TensorFlow."""

import sys
from typing import Any


class InGraph(Exception):
    """Raised by whatever first notices that the call belongs in a graph, so that it is redone."""


def is_symbolic(value: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    if tf is None or not tf.is_tensor(value):
        return False
    return tf.is_symbolic_tensor(value) or not tf.executing_eagerly()
