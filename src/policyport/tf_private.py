"""Every use of TensorFlow's private API. `tests/test_tf_private.py` fails when one moves."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry


def eager_mode() -> AbstractContextManager[None]:
    """Executes eagerly, even where the program disabled eager execution."""
    return context.eager_mode()


@cache
def op_definition(op: str) -> Any:
    """The `OpDef` of a registered op, or None."""
    return op_def_registry.get(op)


def session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[[Sequence[Any], None], list[Any]]:
    """Runs a session without its Python wrappers: `call(arrays, None)`. Nothing is checked."""
    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    owner = session._make_callable_from_options(options)
    call = partial(pywrap_tf_session.TF_SessionRunCallable, session._session, owner._handle)
    call.owner = owner  # type: ignore[attr-defined]  # releases the handle when collected
    return call
