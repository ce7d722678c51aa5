"""What each target says of its ops is true, and `inspect` and `convert` agree on it."""

import pytest
import tensorflow as tf

from policyport import convert
from policyport.errors import UnsupportedError
from policyport.formats import TARGETS
from policyport.graph.outline import step_dependence
from policyport.inspection.description import inspect_policy
from policyport.savedmodel.locate import locate
from policyport.savedmodel.savers import recognise
from policyport.savedmodel.scan import scan
from tests.handmade import save, spec

raw = tf.raw_ops
UNARY = "Abs Elu Exp LeakyRelu Neg Relu Relu6 Sigmoid Softmax Softplus Square Tanh"
BINARY = "Add AddV2 Maximum Minimum Mul RealDiv Sub"


def network(x):
    y, image = tf.abs(x) + 1, tf.reshape(x, [-1, 2, 2, 1])
    inside = (x > -1) & (x < 2) & (x >= -0.5) & (x != 0.25)
    parts = [
        *(getattr(raw, name)(**{_operand(name): tf.tanh(x)}) for name in UNARY.split()),
        *(getattr(raw, name)(x=x, y=y) for name in BINARY.split()),
        *(tf.math.log(y), tf.sqrt(y), tf.math.rsqrt(y), *tf.split(x, 2, 1)),
        *(reduce(x, 1, keepdims=True) for reduce in (tf.reduce_max, tf.reduce_mean, tf.reduce_sum)),
        tf.nn.bias_add(x @ tf.eye(4, 2), [1.0, 2]),
        tf.where(inside, x, tf.zeros_like(x)),
        raw.Select(condition=x == y, x=tf.fill(tf.shape(x), 2.0), y=x),
        tf.cast(tf.expand_dims(tf.argmax(x, 1), 1), tf.float32),
        tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), [1, 4])),
        tf.squeeze(tf.nn.max_pool2d(image, 2, 1, "VALID"), [1, 2]),
        tf.nn.conv2d(image, tf.ones([2, 2, 1, 2]), 1, "VALID")[:, 0, 0],
        tf.reshape(tf.transpose(tf.stack([x, y], 1), [0, 2, 1]), [-1, 8]),
        tf.tile(tf.slice(x, [0, 1], [-1, 2]), [1, 2]),
    ]
    return tf.concat(parts, 1)


def _operand(name):
    return "logits" if name == "Softmax" else "features" if name[-2:] in ("lu", "u6", "us") else "x"


def anything_common(x):
    rows, total = tf.shape(x)[0], tf.reduce_sum(x, 1, keepdims=True)
    squares = raw.MatrixDiag(diagonal=x) + tf.linalg.diag(x)
    parts = [
        network(x),
        tf.einsum("bi,bij->bj", tf.tanh(x), squares) + raw.DiagPart(input=tf.eye(4)),
        tf.gather(x, tf.range(4) // 2, axis=1),
        tf.reduce_prod(tf.tanh(x), 1, keepdims=True),
        x + tf.tensor_scatter_nd_update(tf.zeros(4), [[1]], [2.0]),
        tf.while_loop(lambda i, _: i < rows % 3, lambda i, t: (i + 1, t / 2), (0, total))[1],
    ]
    draws = [
        tf.random.normal([rows]),
        tf.random.uniform([rows]),
        tf.cast(tf.random.uniform([rows], 0, 3, tf.int32), tf.float32),
        tf.cast(tf.random.categorical(tf.tanh(x), 1)[:, 0], tf.float32),
    ]
    return tf.concat(parts, 1), tf.stack(draws, 1)


def export(path, name, folder):
    target = TARGETS[name]
    pytest.importorskip(target.package or "ai_edge_litert")
    convert(path, folder / f"p{target.suffix}", **({target.flag: True} if target.flag else {}))


@pytest.mark.parametrize(
    ("name", "step"), [("tflite", anything_common), ("onnx", anything_common), ("micro", network)]
)
def test_a_target_runs_every_op_that_it_claims(name, step, tmp_path):
    path = save(tmp_path, step, spec(None, 4))
    scanned = scan(locate(path))
    ops = step_dependence(scanned, recognise(scanned)).ops
    assert TARGETS[name].part("ops").SUPPORT.runs - ops == set()
    export(path, name, tmp_path)


@pytest.mark.parametrize("name", ["tflite", "onnx", "micro"])
def test_what_inspect_names_as_an_obstacle_is_refused(name, tmp_path):
    path = save(tmp_path, lambda x: tf.random.poisson([], tf.abs(x)), spec(None, 4))
    assert [
        o for o in inspect_policy(path).obstacles if name in o.exports and "Poisson" in o.reason
    ]
    with pytest.raises(UnsupportedError, match="RandomPoisson"):
        export(path, name, tmp_path)


def test_inspect_does_not_vouch_for_an_op_that_no_target_lists(tmp_path):
    path = save(tmp_path, lambda x: tf.math.zeta(x * x + 2, 1.0), spec(None, 4))
    [unknown] = inspect_policy(path).unknowns
    assert (unknown.exports, unknown.reason) == (("tflite", "micro", "onnx"), "Zeta")
    with pytest.raises(UnsupportedError, match="Zeta"):
        export(path, "tflite", tmp_path)
