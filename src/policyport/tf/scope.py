"""Runs TensorFlow eagerly and on the CPU, whatever the calling program is in the middle of."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from policyport.private import tensorflow as tf_private


@contextmanager
def eager_on_cpu() -> Iterator[None]:
    """Leaves any `tf.function`, graph or device scope, even with eager execution disabled."""
    with tf.init_scope(), tf_private.eager_mode(), tf.device("/device:CPU:0"):
        yield


@contextmanager
def writing_files() -> Iterator[None]:
    """As `eager_on_cpu`, and a failure such as a full disk is the `OSError` that it should be."""
    try:
        with eager_on_cpu():
            yield
    except tf.errors.OpError as error:
        # TensorFlow writes "<op> <temporary file>; <cause> [Op:<op>]".
        raise OSError(error.message.rpartition("; ")[2].partition(" [Op:")[0]) from error
