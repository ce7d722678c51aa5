"""Shapes are proved for every batch size and input, or left unknown."""

import numpy as np
import pytest

from policyport.graph.ir import BATCH
from policyport.graph.ops import argument, cast, const, make_conditional, make_loop, op
from policyport.graph.passes.fold_shapes import MOST_UNROLLED_NODES
from policyport.graph.rows import keeps_rows_apart
from tests.graph.graphs import assert_same_function, build, ops, run, streamline


def rows_of(x):
    return op("StridedSlice", op("Shape", x), [0], [1], [1], shrink_axis_mask=1)


def first(x, count):
    return op("StridedSlice", x, [0], [count], [1])


def conditional(predicate, x, if_true, if_false):
    inner = argument(0, x.dtype)
    return make_conditional(predicate, [x], [if_true(inner)], [if_false(inner)]).output


def loop(trips, x, body):
    count, limit, inner = (
        argument(0, np.dtype("int32")),
        argument(1, np.dtype("int32")),
        argument(2, x.dtype),
    )
    updates = [op("AddV2", count, 1), limit, body(inner)]
    return make_loop([const(0), trips, x], [op("Less", count, limit)], updates).outputs[2]


def doubled(x):
    return op("ConcatV2", [x, x], 0)


def is_large(x):
    return op("Greater", op("Max", x, [0, 1]), 50)


SHAPES = {
    "a free reshape": (lambda x: op("Reshape", x, [-1]), (3 * BATCH,)),
    "a fixed reshape": (lambda x: op("Reshape", x, op("Pack", [rows_of(x), -1, 1])), (BATCH, 3, 1)),
    "two batches": (doubled, (2 * BATCH, 3)),
    "a batch and a row": (lambda x: op("ConcatV2", [x, first(x, 1)], 0), None),
    "the first row": (lambda x: first(x, 1), (1, 3)),
    "the first rows": (lambda x: first(x, 16), None),
    "a squeeze that may take the batch": (lambda x: op("Squeeze", x), None),
    "all pairs": (lambda x: op("MatMul", x, x, transpose_b=True), (BATCH, BATCH)),
    "an einsum": (lambda x: op("Einsum", [x, x], equation=b"...i,...j->j...i"), (3, BATCH, 3)),
    "a count of values": (lambda x: op("Where", op("Greater", x, 0)), None),
    "branches alike": (lambda x: conditional(is_large(x), x, doubled, doubled), (2 * BATCH, 3)),
    "branches unlike": (lambda x: conditional(is_large(x), x, doubled, lambda y: y), None),
    "a loop that keeps it": (lambda x: loop(rows_of(x), x, lambda y: op("Neg", y)), (BATCH, 3)),
    "a loop that grows": (lambda x: loop(op("FloorDiv", rows_of(x), 50), x, doubled), None),
    "a short loop that grows": (lambda x: loop(const(2), x, doubled), (4 * BATCH, 3)),
}


@pytest.mark.parametrize(("function", "shape"), SHAPES.values(), ids=SHAPES)
def test_a_shape_is_proved_or_unknown(function, shape):
    graph = streamline(build(function))
    assert graph.outputs["action"].shape == shape
    for rows in (1, 4, 70):
        x = np.random.default_rng(rows).normal(size=(rows, 3)) * rows
        assert_same_function(graph, build(function), x)
        assert shape is None or run(graph, x).shape == tuple(max(n, -n * rows) for n in shape)


VALUES = {
    "at least one": (lambda b: op("GreaterEqual", b, 1), True),
    "itself": (lambda b: op("Equal", op("Sub", op("AddV2", b, 5), 5), b), True),
    "no free axis": (lambda b: op("Equal", b, -1), False),
    "a whole ratio": (lambda b: op("FloorDiv", op("Mul", b, 6), op("Mul", b, 2)), 3),
    "the smaller": (lambda b: op("Minimum", b, 1), 1),
    "one": (lambda b: op("Equal", b, 1), None),
    "a threshold": (lambda b: op("Less", b, 1000), None),
    "a cap": (lambda b: op("Minimum", b, 64), None),
    "a team": (lambda b: op("FloorDiv", b, 16), None),
    "a remainder": (lambda b: op("FloorMod", op("Mul", b, 3), 2), None),
    "a square": (lambda b: op("Greater", op("Mul", b, b), 5000), None),
    "a narrow cast": (lambda b: op("Greater", cast(b, np.dtype("int8")), 0), None),
}


@pytest.mark.parametrize(("function", "value"), VALUES.values(), ids=VALUES)
def test_a_value_is_folded_only_if_it_holds_for_every_batch_size(function, value):
    graph = build(lambda x: function(rows_of(x)))
    assert streamline(graph).outputs["action"].value == value
    for rows in (1, 2, 200, 1001):
        assert_same_function(streamline(graph), graph, np.zeros((rows, 3)))


def test_a_known_branch_is_taken_and_an_open_one_stays():
    def choose(limit):
        return lambda x: conditional(op("Less", rows_of(x), limit), x, doubled, lambda y: y)

    assert ops(streamline(build(choose(1)))) == []
    assert "If" in ops(streamline(build(choose(64))))
    assert ops(streamline(build(choose(64), batch_size=8))) == ["ConcatV2"]


def test_nested_loops_share_one_budget():
    def nest(depth):
        return lambda x: loop(const(100), x, nest(depth - 1)) if depth else op("Sin", x)

    graph = streamline(build(nest(3)))
    assert "While" in ops(graph)
    assert len(graph.nodes) < MOST_UNROLLED_NODES
    assert ops(streamline(build(nest(1)))) == ["Sin"] * 100


W = const(np.ones((4, 4), "f"))
ROW_BY_ROW = {
    "a dense layer": (lambda x: op("Relu", op("MatMul", x, W)), True),
    "a choice": (lambda x: op("ArgMax", op("Softmax", x), 1), True),
    "a reshape and back": (lambda x: op("Sum", op("Reshape", x, [4, 2, 2]), -1), True),
    "a product from the left": (lambda x: op("MatMul", W, x), False),
    "a transpose": (lambda x: op("Transpose", x, [1, 0]), False),
    "a sum over rows": (lambda x: op("Sub", x, op("Sum", x, 0, keep_dims=True)), False),
    "a running sum": (lambda x: op("Cumsum", x, 0), False),
    "a reversal": (lambda x: op("StridedSlice", x, [3], [-5], [-1]), False),
    "a bias for each row": (lambda x: op("AddV2", x, const(np.eye(4, dtype="f"))), False),
    "rows as columns": (lambda x: op("AddV2", x, op("Sum", x, 1)), False),
}


@pytest.mark.parametrize(("function", "apart"), ROW_BY_ROW.values(), ids=ROW_BY_ROW)
def test_rows_are_proved_apart(function, apart):
    assert keeps_rows_apart(streamline(build(function, (4,), batch_size=4))) is apart
