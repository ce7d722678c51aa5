"""Refuses TensorFlow in a process forked after it ran.

A fork copies TensorFlow's thread pools without their threads, so the child would wait for ever.
"""

import ctypes
import os
import weakref

from policyport.errors import UnsupportedError

tensorflow_lost = False
"""True in such a child. A hot path may test `forks.tensorflow_lost` before calling the check."""

_tensorflow_used = False
_finalised_by_tensorflow: weakref.WeakSet[object] = weakref.WeakSet()


def refuse_if_forked() -> None:
    """Raises where running TensorFlow would hang."""
    if tensorflow_lost:
        raise UnsupportedError(
            "This process was forked after a policy was loaded, and TensorFlow does not survive "
            "a fork.\nStart workers with multiprocessing.get_context('spawn'), or fork them "
            "before loading any policy."
        )


def claim_tensorflow() -> None:
    """Call before first running anything in TensorFlow, so that later forks know of it."""
    global _tensorflow_used
    refuse_if_forked()
    _tensorflow_used = True


def never_finalise_in_children(owner: object) -> None:
    """For an object whose `__del__` runs TensorFlow, which would hang a child as it exits."""
    _finalised_by_tensorflow.add(owner)


def _after_fork() -> None:
    global tensorflow_lost
    tensorflow_lost = _tensorflow_used
    for owner in _finalised_by_tensorflow:
        # Only a leaked reference outlasts the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_after_fork)
