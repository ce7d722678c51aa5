"""Each stand-in against its TF-Agents twin, where the recordings do not reach."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from policyport.tf.type_specs import stand_ins
from tests.recordings import TOLERANCE

LOGITS = tf.constant([[0.5, -1.0, 2.0], [3.0, 0.0, -2.0]])
SEED = tf.constant([1, 2])


def twins(module, name, *args, **kwargs):
    original = getattr(pytest.importorskip(f"tf_agents.distributions.{module}"), name)
    return getattr(stand_ins, name)(*args, **kwargs), original(*args, **kwargs)


def assert_agree(pair, *questions):
    for question in questions:
        ours, theirs = map(question, pair)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, **TOLERANCE)


def draws(distribution):
    return distribution.sample(50, seed=SEED)


def test_masked_categorical():
    pair = twins("masked", "MaskedCategorical", LOGITS, [[1, 1, 0], [0, 1, 1]], neg_inf=None)
    assert_agree(pair, draws, lambda d: d.mode(), lambda d: d.entropy(), lambda d: d.prob([2, 1]))


def test_shifted_categorical():
    pair = twins("shifted_categorical", "ShiftedCategorical", LOGITS, shift=-4)
    actions = tf.constant([-4, -3])
    assert_agree(pair, draws, lambda d: d.cdf(actions), lambda d: d.log_prob(actions))


def test_gumbel_softmax():
    pair = twins("gumbel_softmax", "GumbelSoftmax", 0.5, LOGITS, dtype=tf.int64)
    assert_agree(
        pair,
        draws,
        lambda d: d.convert_to_one_hot(draws(d)),
        lambda d: d.log_prob(tf.one_hot([0, 2], 3)),
        lambda d: d._log_prob(d.mode()),
    )


def test_squash_to_spec_normal():
    spec = pytest.importorskip("tf_agents.specs").BoundedTensorSpec([3], tf.float32, -1.0, 3.0)
    pair = twins("utils", "SquashToSpecNormal", tfd.Normal(4 * LOGITS, 2.0), spec)
    assert_agree(
        pair,
        draws,
        lambda d: d.log_prob(draws(d)),
        lambda d: d.log_prob(tf.constant([-1.0, 3.0, 3.5])),
        lambda d: d.kl_divergence(type(d)(tfd.Normal(LOGITS, 1.0), spec)),
        lambda d: d.batch_shape_tensor(),
    )


def test_tanh_inverse_is_finite_at_the_bounds_and_undefined_beyond():
    inverse = stand_ins.Tanh().inverse(tf.constant([-1.0, 1.0, 1.5])).numpy()
    assert np.isfinite(inverse).tolist() == [True, True, False]
