"""Steps that lean on one awkward op convert, and act as the Python function does."""

import numpy as np
import pytest
import tensorflow as tf

from policyport import convert, export_serving, load_policy
from tests.recordings import assert_same, assert_same_distribution

X = np.random.default_rng(0).normal(size=(5, 12)).astype("f")
LOWER = np.tril(np.ones((12, 12), "f"))


def history(x):
    """A recurrent layer over 96 frames of one observation."""
    frames = tf.transpose(tf.tile(x, [1, 8])[..., None], [1, 0, 2])
    return tf.scan(lambda state, frame: tf.tanh(state / 2 + frame), frames, x[:, :1])[-1]


STEPS = {
    "resize": lambda x: tf.image.resize(tf.cast(tf.reshape(x > 0, (-1, 3, 4, 1)), "uint8"), (2, 5)),
    "solve": lambda x: tf.transpose(tf.linalg.triangular_solve(LOWER, tf.transpose(x))),
    "angles": lambda x: tf.atan(x) + tf.asin(tf.tanh(x)) + tf.tan(x / 4) + tf.sinh(x),
    "symlog": lambda x: tf.sign(x) * tf.math.log1p(abs(x)),
    "negative integers": lambda x: tf.cast(x * 9, "int32") // 4 + tf.cast(x * 9, "int32") % 4,
    "one-hot": lambda x: tf.one_hot(tf.argmax(x, 1), 12, dtype="int32"),
    "history": history,
}


def exported(function, output, tmp_path, shape=(None, 12)):
    if output.endswith(".onnx"):
        pytest.importorskip("tf2onnx")
    root = tf.Module()
    root.__call__ = tf.function(function, [tf.TensorSpec(shape)], autograph=False)
    tf.saved_model.save(root, str(tmp_path / "policy"))
    write = export_serving if output == "serving" else convert
    return load_policy(write(tmp_path / "policy", tmp_path / output).path)


@pytest.mark.parametrize("output", ["p.tflite", "p.onnx"])
@pytest.mark.parametrize("function", STEPS.values(), ids=STEPS)
def test_a_deterministic_step(function, output, tmp_path):
    action, _ = exported(function, output, tmp_path).predict(X)
    assert_same(action, function(tf.constant(X)).numpy(), "action")


def epsilon_greedy_by_hand(x):
    return tf.cond(
        tf.random.uniform([]) < 0.3,
        lambda: tf.random.uniform(tf.shape(x)[:1], 0, 12, "int64"),
        lambda: tf.argmax(x, 1),
    )


@pytest.mark.parametrize("output", ["p.tflite", "p.onnx", "serving"])
def test_one_coin_for_a_whole_batch(output, tmp_path):
    policy = exported(epsilon_greedy_by_hand, output, tmp_path)
    rng = np.random.default_rng(0)
    expected = np.where(rng.random(4000) < 0.3, rng.integers(12, size=4000), X[0].argmax())

    assert_same_distribution(np.array([policy.predict(X[0])[0] for _ in expected]), expected)


@pytest.mark.parametrize("output", ["p.tflite", "p.onnx"])
def test_a_step_that_reads_no_input(output, tmp_path):
    policy = exported(lambda x: tf.random.normal([1]), output, tmp_path, (1, 12))
    actions, _ = policy.predict(np.zeros((4000, 12)))

    assert_same_distribution(actions, np.random.default_rng(0).normal(size=4000).astype("f"))


@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_a_draw_that_an_old_release_scaled_and_shifted(kind, tmp_path):
    scale, shift, draw = np.float32([2, 3]), np.float32([-1, 5]), getattr(tf.random, kind)

    def step(x):
        return tf.raw_ops.Add(x=draw([1, 2]) * scale, y=shift) + x

    actions, _ = exported(step, "p.onnx", tmp_path, (1, 2)).predict(np.zeros((4000, 2)))
    expected = getattr(np.random.default_rng(0), kind)(size=(4000, 2)).astype("f") * scale + shift
    assert_same_distribution(actions, expected)


@pytest.mark.parametrize("output", ["p.tflite", "p.onnx"])
def test_an_observation_of_any_length_keeps_drawing(output, tmp_path):
    def noisy_sum(x):
        return tf.reduce_sum(x, 1) + tf.random.normal(tf.shape(x)[:1], stddev=0.01)

    policy, lengths = exported(noisy_sum, output, tmp_path, (None, None)), [3, 7] * 5
    actions = [policy.predict(np.ones(length))[0] for length in lengths]

    assert np.round(actions).tolist() == lengths
    assert len(set(actions)) > 6
