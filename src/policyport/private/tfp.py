"""Works around a fault that would keep one of today's TFP classes from being built at all."""

import inspect
from functools import cache
from types import SimpleNamespace

import numpy as np


@cache
def patch_tfp() -> None:
    """Lets `Pad`, and so `SoftmaxCentered`, go on passing `newshape`, which NumPy 2.4 removed."""
    from tensorflow_probability.python.bijectors import pad

    if "newshape" not in inspect.signature(np.reshape).parameters:
        reshape = {"reshape": lambda array, newshape: np.reshape(array, newshape)}
        pad.np = SimpleNamespace(**vars(np) | reshape)
