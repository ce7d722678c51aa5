"""The passes that take draws out, or give each row its own."""

import numpy as np
import pytest
import tensorflow as tf

from policyport import PolicyError
from policyport.graph.ops import cast, const, op
from policyport.graph.passes.derandomise import derandomise
from policyport.graph.passes.freeze import freeze
from policyport.graph.passes.lift_state import lift_state
from policyport.graph.passes.reseed import reseed, unchain_seeds
from policyport.graph.streamlining import streamline
from tests.graph.graphs import build, ops, run, weight, writing

X = np.float32([[0.1, 0.7, 0.2], [0.9, 0.0, 0.4]])
WEIGHTS = {"noise": np.float32([5, 5, 5]), "count": np.float32(0)}


def normal(shape):
    return op("RandomStandardNormal", shape, dtype=tf.float32)


def uniform(shape):
    return op("RandomUniform", shape, dtype=tf.float32)


def epsilon_greedy(x):
    best = op("ArgMax", x, 1)
    anything = op("RandomUniformInt", op("Shape", best), const(0, tf.int64), 3)
    return op("SelectV2", op("Less", uniform(op("Shape", best)), 0.9), anything, best)


def remembered_noise(x):
    noise = op("AddV2", op("Mul", weight("noise", WEIGHTS["noise"]), 0.5), normal([3]))
    return writing("noise", noise, op("AddV2", x, noise))


def mixture(x):
    return op("GatherV2", normal(op("Shape", x)), op("Multinomial", x, 1), 1, batch_dims=1)


def dropout(x):
    return op("Mul", x, cast(op("GreaterEqual", uniform(op("Shape", x)), 0.3), tf.float32))


GREEDY = {
    "Gaussian": (lambda x: op("Tanh", op("AddV2", x, normal(op("Shape", x)))), np.tanh(X)),
    "categorical": (lambda x: op("Multinomial", x, 1), [[1], [0]]),
    "Bernoulli": (lambda x: op("Less", uniform(op("Shape", x)), x), X > 0.5),
    "mostly exploring": (epsilon_greedy, [1, 0]),
    "remembered noise": (remembered_noise, X),
}


@pytest.mark.parametrize(("function", "expected"), GREEDY.values(), ids=GREEDY)
def test_the_greedy_action(function, expected):
    graph = derandomise(streamline(build(function), WEIGHTS))
    np.testing.assert_allclose(run(graph, X), expected, 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        mixture,
        dropout,
        lambda x: op("AddV2", x, uniform(op("Shape", x))),
        lambda x: op("Multinomial", op("ZerosLike", x), 1),
    ],
    ids=["mixture", "dropout", "uniform noise", "no preference"],
)
def test_no_greedy_action(function):
    with pytest.raises(PolicyError, match="cannot be derived exactly"):
        derandomise(streamline(build(function), {}))


def test_a_written_variable_becomes_state_for_each_row():
    graph = lift_state(streamline(build(remembered_noise), WEIGHTS))
    state = np.repeat([[0.0], [100.0]], 3, axis=1).repeat(2000, axis=0)

    action, next_state = run(graph, np.ones((4000, 3)), state)

    assert list(graph.outputs) == ["action", "next_state_0"]
    np.testing.assert_allclose(action, next_state + 1)
    np.testing.assert_allclose((next_state - state / 2).std(axis=0), 1, atol=0.1)


def test_a_counter_that_no_action_reads_is_dropped():
    graph = build(lambda x: writing("count", op("AddV2", weight("count", 0.0), 1), x))
    assert list(lift_state(streamline(graph, WEIGHTS)).outputs) == ["action"]


def test_a_variable_that_mixes_rows_needs_a_batch_of_one():
    def running_sum(x):
        total = op("AddV2", weight("count", 0.0), op("Sum", x, [0, 1]))
        return writing("count", total, op("Mul", x, total))

    with pytest.raises(PolicyError, match="--batch-size 1"):
        lift_state(streamline(build(running_sum), WEIGHTS))
    graph = lift_state(streamline(build(running_sum, batch_size=1), WEIGHTS))
    np.testing.assert_allclose(run(freeze(graph, WEIGHTS), X[:1], [2])[0], 3 * X[:1], 1e-6)


def test_baked_seeds_are_cleared_or_replaced():
    baked = build(lambda x: op("RandomUniform", op("Shape", x), dtype=tf.float32, seed=7, seed2=7))
    seeded = reseed(baked, np.random.SeedSequence(1))

    assert np.all(run(baked, X) == run(baked, X))
    assert np.any(run(reseed(baked), X) != run(reseed(baked), X))
    assert np.all(run(seeded, X) == run(seeded, X))
    assert np.any(run(seeded, X) != run(baked, X))


def test_only_a_seed_that_renews_makes_a_draw():
    def stateless(seed):
        return build(lambda x: op("StatelessRandomNormal", op("Shape", x), seed))

    fresh = op("RandomUniformInt", [2], const(0), const(99))
    assert ops(unchain_seeds(stateless(fresh))) == ["Shape", "RandomStandardNormal"]
    assert ops(unchain_seeds(stateless([1, 2]))) == ["Shape", "StatelessRandomNormal"]
