"""Each pass is broken on purpose, in a way that it could really go wrong. No file may appear."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import tensorflow as tf

from policyport import convert
from policyport.errors import VerificationError
from policyport.graph.ops import const, op
from tests.handmade import normal, on_route, save, spec

W = normal(4, 4)


def on(name, rule):
    """Follows the real pass with a rule for one op."""
    return lambda real: (
        lambda *arguments, **options: real(*arguments, **options).rewrite(
            lambda node: rule(node) if node.op == name else None
        )
    )


def negated(node):
    return op("Neg", replace(node).output)


def noisy(x):
    return x @ W + tf.random.normal(tf.shape(x)) / 3


def chosen(x):
    return tf.random.categorical(2 * tf.tanh(x), 1)[:, 0]


def seeded_twice(x):
    seed = tf.random.uniform([2], 0, 2**31 - 1, tf.int32)
    one = tf.random.stateless_normal(tf.shape(x), seed)
    return x + one - tf.reshape(tf.random.stateless_normal([tf.size(x)], seed), tf.shape(x))


def checked(x):
    tf.debugging.assert_less(x, 50.0)
    return x


def by_batch(x):
    return x + tf.cast(tf.shape(x)[0] // 100, tf.float32)


def counted(x):
    return x + KEPT["count"].assign_add(1)


def looked_up(x):
    return KEPT["table"].lookup(tf.argmax(x, 1))


def sigmoid_of_half(node):
    return op("Sigmoid", op("Mul", node.inputs[0], 0.5))


KEPT = {
    "count": tf.Variable(0.0),
    "table": tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(np.int64([0, 1, 3]), np.float32([5, 6, 7])), -1
    ),
}
GREEDY = {"deterministic": True}
# The step, where the pass is looked up, how it is broken, and the export's options.
BREAKS = {
    "fold_shapes": (by_batch, "graph.pipeline", on("FloorDiv", lambda n: const(0)), {}),
    "remove_no_ops": (
        lambda x: tf.minimum(x, 100),
        "graph.pipeline",
        on("Minimum", lambda node: node.inputs[0]),
        {},
    ),
    "merge_duplicates": (
        lambda x: x + tf.random.normal(tf.shape(x)) - tf.random.normal(tf.shape(x)),
        "graph.pipeline",
        on("Sub", lambda node: node.inputs[0].node.inputs[0]),
        {},
    ),
    "sink_reshapes": (tf.tanh, "graph.pipeline", on("Tanh", sigmoid_of_half), {}),
    "freshly_seeded": (
        seeded_twice,
        "graph.passes.unchain_seeds",
        lambda real: lambda *arguments: Everything(),
        {},
    ),
    "embed_tables": (looked_up, "graph.pipeline", on("SelectV2", lambda n: n.inputs[1]), {}),
    "derandomise": (chosen, "graph.pipeline", on("Tanh", negated), GREEDY),
    "derandomise, continuous": (noisy, "graph.pipeline", on("MatMul", negated), GREEDY),
    "lift_state": (
        counted,
        "graph.pipeline",
        on("AddV2", lambda node: node.inputs[0] if node.inputs[1].value is not None else None),
        {},
    ),
    "fix_batch_size": (tf.tanh, "graph.pipeline", on("Tanh", negated), {"batch_size": 3}),
    "freeze": (
        counted,
        "graph.pipeline",
        on("Const", lambda n: const(n.attrs["value"] * 2) if n.dtypes[0].kind == "f" else None),
        {},
    ),
    "lower_draws": (chosen, "graph.pipeline", on("Log", lambda node: node.inputs[0]), {}),
    "lower_ops": (
        lambda x: tf.argmax(tf.nn.softplus(x), 1),
        "graph.pipeline",
        lambda real: lambda graph, lowerings: real(graph, {"Softplus": plain_softplus}),
        {},
    ),
    "narrow_types": (
        lambda x: x @ W,
        "graph.pipeline",
        on("Const", lambda node: const(node.attrs["value"].astype("e").astype("f"))),
        {},
    ),
    "take_both_branches": (
        lambda x: tf.cond(tf.random.uniform([]) < 0.2, lambda: noisy(x), lambda: x),
        "graph.pipeline",
        on("SelectV2", lambda node: node.inputs[2]),
        {},
    ),
    "report_checks": (
        checked,
        "targets.tflite.writer",
        on("SelectV2", lambda node: op("Mul", replace(node).output, 0)),
        {},
    ),
}


class Everything:
    def __contains__(self, node):
        return True


def plain_softplus(node):
    return op("Log", op("AddV2", op("Exp", op("Minimum", node.inputs[0], 80)), 1))


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_pass_is_caught(name, tmp_path, monkeypatch):
    step, module, spoil, options = BREAKS[name]
    path = save(tmp_path, step, spec(None, 4), **KEPT)
    target = f"policyport.{module}.{name.partition(',')[0]}"
    real = getattr(import_module(f"policyport.{module}"), name.partition(",")[0])
    if name != "freshly_seeded":  # TFLite has no stateless ops.
        convert(path, tmp_path / "right.tflite", **options)

    monkeypatch.setattr(target, spoil(real))
    with pytest.raises(VerificationError):
        convert(path, tmp_path / "wrong.tflite", **options)
    assert not (tmp_path / "wrong.tflite").exists()


def test_streams_that_are_not_separated_are_caught(tmp_path, monkeypatch):
    def step(x):
        return tf.stack([tf.random.uniform(tf.shape(x)[:1]) for _ in range(3)], 1)

    monkeypatch.setattr("policyport.targets.onnx.writer.separate_streams", lambda graph: graph)
    with pytest.raises(VerificationError, match="vary together"):
        on_route(save(tmp_path, step, spec(None, 4)), "p.onnx")


def test_seeds_that_are_not_cleared_are_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "policyport.graph.pipeline.reseed",
        on("RandomStandardNormal", lambda node: op("Fill", node.inputs[0], 0.3))(
            lambda graph, *_: graph
        ),
    )
    with pytest.raises(VerificationError, match="draws of action"):
        convert(save(tmp_path, noisy, spec(None, 4)), tmp_path / "p.tflite")
