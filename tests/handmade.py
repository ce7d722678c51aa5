"""Saves small hand-written policies, and opens them on each route."""

import numpy as np
import pytest
import tensorflow as tf

from policyport import convert, export_serving, load_policy

FILES = ["p.tflite", "p.onnx"]
ROUTES = ["predict", *FILES, "serving"]


def spec(*shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def save(folder, function, *traces, **kept):
    """A module whose `__call__` has a trace for each spec, or tuple of arguments."""
    module = tf.Module()
    for name, value in kept.items():
        setattr(module, name, value)
    module.__call__ = tf.function(function, autograph=False)
    for trace in traces:
        module.__call__.get_concrete_function(*(trace if isinstance(trace, tuple) else [trace]))
    tf.saved_model.save(module, str(folder / "policy"))
    return folder / "policy"


def on_route(path, route, **options):
    if route == "predict":
        return load_policy(path)
    if route.endswith(".onnx"):
        pytest.importorskip("tf2onnx")
    write = export_serving if route == "serving" else convert
    return load_policy(write(path, path.parent / route, **options).path)


def assert_acts_as_saved(policy, path, batches):
    restored, state = tf.saved_model.load(str(path)), None
    for batch in batches:
        action, state = policy.predict(batch, state)
        expected = restored.__call__(batch).numpy()
        assert action.shape == expected.shape
        np.testing.assert_allclose(action, expected, rtol=1e-4, atol=1e-4)
