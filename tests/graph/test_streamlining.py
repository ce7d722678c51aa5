"""What streamlining removes, what it must leave alone, and that the function stays the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policyport.graph.masks import mask_inputs
from policyport.graph.ops import cast, const, op
from tests.graph.graphs import assert_same_function, build, ops, streamline, weight


def rows_of(x):
    return op("StridedSlice", op("Shape", x), [0], [1], [1], shrink_axis_mask=1)


def uniform_like(x):
    return op("RandomUniform", op("Shape", x), dtype=np.dtype("float32"))


def index_of(x):
    return op("ArgMax", x, 1, output_type=np.dtype("int32"))


def assert_unchanged(graph, streamlined):
    for rows in (1, 3, 7):
        x = np.random.default_rng(rows).normal(size=(rows, 3))
        assert_same_function(streamlined, graph, x)


REMOVED = {
    "a broadcast to its own shape": (lambda x: op("BroadcastTo", x, op("Shape", x)), []),
    "neutral operands": (lambda x: op("Mul", op("AddV2", x, op("ZerosLike", x)), 1), []),
    "a round trip of reshapes": (
        lambda x: op("Squeeze", op("Tanh", op("ExpandDims", x, 1)), squeeze_dims=(1,)),
        ["Tanh"],
    ),
    "a known choice": (
        lambda x: op("SelectV2", op("Equal", op("Rank", x), 2), x, op("Neg", x)),
        [],
    ),
    "a clip that an index cannot reach": (lambda x: op("Minimum", index_of(x), 2), ["ArgMax"]),
    "a duplicate": (lambda x: op("AddV2", op("Exp", x), op("Exp", x)), ["Exp", "AddV2"]),
}
KEPT = {
    "a clip that an index can reach": (lambda x: op("Minimum", index_of(x), 1), "Minimum"),
    "zero minus x": (lambda x: op("Sub", 0, x), "Sub"),
    "zeros that broadcast": (lambda x: op("AddV2", x, const(np.zeros((2, 1, 1), "f"))), "AddV2"),
    "a reversal": (lambda x: op("StridedSlice", x, [0, 2], [99, -4], [1, -1]), "StridedSlice"),
    "a real transpose": (lambda x: op("Transpose", x, [1, 0]), "Transpose"),
    "a sum over the batch": (lambda x: op("Sum", x, 0, keep_dims=True), "Sum"),
    "the batch size as a value": (
        lambda x: op("Mul", x, cast(rows_of(x), np.dtype("float32"))),
        "Shape",
    ),
    "a shape that follows values": (
        lambda x: op("Size", op("Where", op("Greater", x, 9))),
        "Where",
    ),
    "a rare branch": (lambda x: op("SelectV2", op("Greater", x, 100), 0, x), "SelectV2"),
}


@pytest.mark.parametrize(("function", "left"), REMOVED.values(), ids=REMOVED)
def test_it_removes(function, left):
    streamlined = streamline(build(function))
    assert ops(streamlined) == left
    assert_unchanged(build(function), streamlined)


@pytest.mark.parametrize(("function", "kept"), KEPT.values(), ids=KEPT)
def test_it_leaves_alone(function, kept):
    streamlined = streamline(build(function))
    assert kept in ops(streamlined)
    assert_unchanged(build(function), streamlined)


def test_two_draws_stay_two():
    graph = build(lambda x: op("Sub", uniform_like(x), uniform_like(x)))
    assert ops(streamline(graph)).count("RandomUniform") == 2


def test_a_weight_is_no_constant_whatever_its_value():
    graph = build(lambda x: op("Mul", x, weight("scale", 1.0)))
    assert ops(streamline(graph)) == ["Mul"]


STEPS = [
    lambda x: op("ExpandDims", x, 0),
    lambda x: op("ExpandDims", x, -1),
    lambda x: op("Reshape", x, [-1]),
    lambda x: op("Reshape", x, [-1, 3]),
    lambda x: op("Transpose", op("Reshape", x, [3, -1]), [1, 0]),
    lambda x: op("Tanh", x),
    lambda x: op("AddV2", x, op("OnesLike", x)),
    lambda x: op("Mul", x, const([[1.0]])),
    lambda x: op("Mul", op("Reshape", x, [-1, 3]), [1, 2, 3]),
    lambda x: op("AddV2", op("Reshape", x, [-1, 1]), [0, 0, 0]),
    lambda x: op("Pack", [x]),
    lambda x: op("ConcatV2", [x, op("ZerosLike", x)], 0),
    lambda x: op("Select", op("Greater", x, 0), x, op("Fill", op("Shape", x), 2.0)),
]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=5))
def test_any_chain_keeps_its_function(steps):
    def chain(x):
        for step in steps:
            x = step(x)
        return x

    assert_unchanged(build(chain), streamline(build(chain)))


@pytest.mark.parametrize(("floor", "is_mask"), [(-np.inf, True), (-3e38, True), (-1.0, False)])
def test_a_mask_is_known_by_its_use(floor, is_mask):
    graph = build(
        lambda x: index_of(op("SelectV2", cast(x, np.dtype("bool")), const([1.0, 2, 3]), floor))
    )
    assert mask_inputs(streamline(graph)) == ({"observation": 3} if is_mask else {})
