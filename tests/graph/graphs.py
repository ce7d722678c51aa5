"""Tiny hand-built step graphs, and TensorFlow's answer for them."""

from dataclasses import replace

import numpy as np

from policyport import ArraySpec, TimeStep
from policyport.graph import pipeline
from policyport.graph.ir import Node, Program
from policyport.graph.ops import const
from policyport.private.tensorflow import session_callable
from policyport.schema.interface import Interface
from policyport.tf import kernels
from policyport.tf.emitting import Emitted
from policyport.tf.sessions import open_session


def build(function, shape=(3,), dtype="float32", batch_size=None):
    """The graph whose action is `function(observation)`. It may return `writing`."""
    spec = ArraySpec(shape, dtype)
    interface = Interface(TimeStep(None, None, None, spec), action=spec)
    graph = Program(interface, interface.inputs, {}, batch_size)
    result = function(graph.input("observation"))
    return replace(
        graph, **(result if isinstance(result, dict) else {"outputs": {"action": result}})
    )


def streamline(graph):
    return pipeline.streamline(graph, kernels)


def weight(key, value):
    like = const(value)
    return Node("Weight", (), {"key": key}, (like.dtype,), shapes={0: like.shape}).output


def writing(key, value, action):
    return {"outputs": {"action": action}, "writes": {key: value}}


def run(graph, *inputs):
    """Every output, or the only one."""
    emitted = Emitted(graph)
    fetches = [emitted.add_output(tensor) for tensor in graph.outputs.values()]
    step = session_callable(open_session(emitted.graph_def), list(emitted.inputs.values()), fetches)
    results = step(
        [np.asarray(x, s.dtype) for x, s in zip(inputs, graph.inputs.values(), strict=True)], None
    )
    return results if len(results) > 1 else results[0]


def assert_same_function(rewritten, original, x, rtol=1e-6, atol=0.0):
    actual, expected = run(rewritten, x), run(original, x)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol, atol)


def ops(graph):
    return [node.op for node in graph.nodes if node.op not in ("Const", "Input", "Weight")]
