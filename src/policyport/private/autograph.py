"""AutoGraph's private mark, which can be set without importing TensorFlow."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def without_autograph(function: Function) -> Function:
    """Marks it as `tf.autograph.experimental.do_not_convert` does."""
    function.__dict__["autograph_info__"] = None
    return function
