"""The passes that take draws out, or give each row its own."""

from dataclasses import replace

import numpy as np
import pytest

from policyport import PolicyError
from policyport.graph.ops import cast, const, op
from policyport.graph.passes.freeze import freeze
from policyport.graph.passes.lift_state import lift_state
from policyport.graph.passes.reseed import reseed
from policyport.graph.pipeline import greedy
from policyport.tf import kernels
from tests.graph.graphs import build, ops, run, streamline, weight, writing

X = np.float32([[0.1, 0.7, 0.2], [0.9, 0.0, 0.4]])
WEIGHTS = {"noise": np.float32([5, 5, 5]), "count": np.float32(0)}


def normal(shape):
    return op("RandomStandardNormal", shape, dtype=np.dtype("float32"))


def uniform(shape):
    return op("RandomUniform", shape, dtype=np.dtype("float32"))


def epsilon_greedy(x):
    best = op("ArgMax", x, 1)
    anything = op("RandomUniformInt", op("Shape", best), const(0, np.dtype("int64")), 3)
    return op("SelectV2", op("Less", uniform(op("Shape", best)), 0.9), anything, best)


def remembered_noise(x):
    noise = op("AddV2", op("Mul", weight("noise", WEIGHTS["noise"]), 0.5), normal([3]))
    return writing("noise", noise, op("AddV2", x, noise))


def mixture(x):
    return op("GatherV2", normal(op("Shape", x)), op("Multinomial", x, 1), 1, batch_dims=1)


def dropout(x):
    return op("Mul", x, cast(op("GreaterEqual", uniform(op("Shape", x)), 0.3), np.dtype("float32")))


def gumbel_max(x):
    noise = op("Log", op("Neg", op("Log", uniform(op("Shape", x)))))
    return op("ArgMax", op("Sub", x, noise), 1)


def inverse_cdf(x):
    draw = op("Reshape", uniform(op("Shape", op("Sum", x, 1))), [-1, 1])
    return op("Sum", cast(op("Greater", draw, op("Cumsum", x, 1)), np.dtype("int32")), 1)


def sticky(x):
    choice = op("Reshape", op("Multinomial", x, 1), [-1])
    return op(
        "SelectV2", op("Less", uniform(op("Shape", choice)), 0.05), op("ArgMin", x, 1), choice
    )


def best_candidate(x):
    candidates = normal(op("Shape", x))
    return op("GatherV2", candidates, op("ArgMax", op("Mul", candidates, x), 1), 1, batch_dims=1)


def remembered(update):
    def step(x):
        noise = weight("noise", WEIGHTS["noise"])
        return writing("noise", update(noise, normal([3])), op("AddV2", x, noise))

    return step


NO_GREEDY = {
    "mixture": mixture,
    "dropout": dropout,
    "uniform noise": lambda x: op("AddV2", x, uniform(op("Shape", x))),
    "no preference": lambda x: op("Multinomial", op("ZerosLike", x), 1),
    "inverse CDF": inverse_cdf,
    "sticky": sticky,
    "best candidate": best_candidate,
    "folded noise": lambda x: op("Abs", op("AddV2", x, normal(op("Shape", x)))),
    "merged classes": lambda x: op("FloorMod", op("Multinomial", x, 1), 2),
    "clipped classes": lambda x: op("Minimum", op("Multinomial", x, 1), 1),
    "a table with twins": lambda x: op("GatherV2", [0, 7, 7], op("Multinomial", x, 1), 0),
    "unequal noise": lambda x: op(
        "ArgMax", op("AddV2", x, op("Mul", x, normal(op("Shape", x)))), 1
    ),
    "drawn around a mean": remembered(lambda old, draw: op("AddV2", draw, 5)),
    "a random walk": remembered(lambda old, draw: op("AddV2", old, draw)),
    "a counted seed": lambda x: counted_seed(x),
}
GREEDY = {
    "Gumbel-max": (gumbel_max, [1, 0]),
    "a table": (lambda x: op("GatherV2", [5, 6, 7], op("Multinomial", x, 1), 0), [[6], [5]]),
    "Gaussian": (lambda x: op("Tanh", op("AddV2", x, normal(op("Shape", x)))), np.tanh(X)),
    "categorical": (lambda x: op("Multinomial", x, 1), [[1], [0]]),
    "Bernoulli": (lambda x: op("Less", uniform(op("Shape", x)), x), X > 0.5),
    "mostly exploring": (epsilon_greedy, [1, 0]),
    "remembered noise": (remembered_noise, X),
}


@pytest.mark.parametrize(("function", "expected"), GREEDY.values(), ids=GREEDY)
def test_the_greedy_action(function, expected):
    graph = greedy(streamline(build(function)), kernels)
    np.testing.assert_allclose(run(graph, X), expected, 1e-6)


@pytest.mark.parametrize("function", NO_GREEDY.values(), ids=NO_GREEDY)
def test_no_greedy_action(function):
    with pytest.raises(PolicyError, match="cannot be derived exactly"):
        greedy(streamline(build(function)), kernels)


def test_a_written_variable_becomes_state_for_each_row():
    graph = lift_state(streamline(build(remembered_noise)))
    state = np.repeat([[0.0], [100.0]], 3, axis=1).repeat(2000, axis=0)

    action, next_state = run(graph, np.ones((4000, 3)), state)

    assert list(graph.outputs) == ["action", "next_state_0"]
    np.testing.assert_allclose(action, next_state + 1)
    np.testing.assert_allclose((next_state - state / 2).std(axis=0), 1, atol=0.1)


def test_a_counter_that_no_action_reads_is_dropped():
    graph = build(lambda x: writing("count", op("AddV2", weight("count", 0.0), 1), x))
    assert list(lift_state(streamline(graph)).outputs) == ["action"]


def test_a_variable_that_mixes_rows_needs_a_batch_of_one():
    def running_sum(x):
        total = op("AddV2", weight("count", 0.0), op("Sum", x, [0, 1]))
        return writing("count", total, op("Mul", x, total))

    with pytest.raises(PolicyError, match="--batch-size 1"):
        lift_state(streamline(build(running_sum)))
    graph = lift_state(streamline(build(running_sum, batch_size=1)))
    np.testing.assert_allclose(
        run(freeze(replace(graph, weights=WEIGHTS)), X[:1], [2])[0], 3 * X[:1], 1e-6
    )


def test_baked_seeds_are_cleared_or_replaced():
    baked = build(
        lambda x: op("RandomUniform", op("Shape", x), dtype=np.dtype("float32"), seed=7, seed2=7)
    )
    seeded = reseed(baked, np.random.SeedSequence(1))

    assert np.all(run(baked, X) == run(baked, X))
    assert np.any(run(reseed(baked), X) != run(reseed(baked), X))
    assert np.all(run(seeded, X) == run(seeded, X))
    assert np.any(run(seeded, X) != run(baked, X))


def fresh_seed(most=2**31 - 1):
    return op("RandomUniformInt", [2], const(0), const(most))


def seeded(x, seed, name="StatelessRandomNormal"):
    return op(name, op("Shape", x), seed)


def split_seed(x):
    seeds = op("StatelessRandomUniformFullInt", [2, 2], fresh_seed(), dtype=np.dtype("int32"))
    one, other = op("Unpack", seeds, num=2).node.outputs
    return op("Sub", seeded(x, one), seeded(x, other))


def shared_seed(x):
    seed = fresh_seed()
    return op("Sub", seeded(x, seed), seeded(x, seed, "StatelessTruncatedNormal"))


def counted_seed(x):
    count = op("AddV2", weight("count", 0), 1)
    return writing("count", count, seeded(x, op("Pack", [count, count])))


def reported_seed(x):
    seed = fresh_seed()
    return {"outputs": {"action": seeded(x, seed), "info": seed}}


SEEDS = {
    "fresh": (lambda x: seeded(x, fresh_seed()), True),
    "split": (split_seed, True),
    "constant": (lambda x: seeded(x, [1, 2]), False),
    "few values": (lambda x: seeded(x, fresh_seed(4)), False),
    "coarsened": (lambda x: seeded(x, op("FloorDiv", fresh_seed(), 2**30)), False),
    "shared": (shared_seed, False),
    "counted": (counted_seed, False),
    "reported": (reported_seed, False),
}


@pytest.mark.parametrize(("function", "is_plain"), SEEDS.values(), ids=SEEDS)
def test_only_a_fresh_and_private_seed_makes_a_plain_draw(function, is_plain):
    assert ("StatelessRandomNormal" not in ops(streamline(build(function)))) is is_plain


def test_noise_stays_shared_where_rows_mix():
    def averaged(x):
        noisy = op("AddV2", x, normal([3]))
        return op("Sub", noisy, op("Mean", noisy, 0, keep_dims=True))

    actions = run(lift_state(streamline(build(averaged))), np.ones((50, 3)))
    np.testing.assert_allclose(actions, 0, atol=1e-5)
