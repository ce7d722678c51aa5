"""Each lowering computes what TensorFlow's own op does."""

import numpy as np
import pytest

from policyport.formats import TARGETS
from policyport.graph.ops import cast, const, op
from policyport.graph.pipeline import lower
from policyport.tf import kernels
from tests.graph.graphs import assert_same_function, build, ops, run, streamline
from tests.recordings import assert_same_distribution

FOR_LITERT, FOR_MICRO, FOR_ONNX = (
    TARGETS[name].part("ops").SUPPORT.lowerings for name in ("tflite", "micro", "onnx")
)
WIDE = np.float32([[-200, -9, -3], [-0.5, 0, 1e-3], [1, 4, 200]])
INSIDE = np.float32([[1e-30, 1e-4, 0.02], [0.3, 0.5, 0.7], [0.9, 0.999, 0.25]])


def unary(name):
    return lambda x: op(name, x)


def diagonal_matrix(x):
    return op("MatrixDiagV3", x, 0, -1, -1, 0)


EXACT = {
    **{name: (unary(name), WIDE) for name in ["Softplus", "Softsign", "Selu", "Erf", "Erfc"]},
    **{name: (unary(name), INSIDE) for name in ("Ndtri", "Erfinv", "Atanh", "Expm1", "Log1p")},
    **{
        name: (unary(name), INSIDE - 0.6)
        for name in ("Acos", "Asin", "Atan", "Cosh", "Sinh", "Tan")
    },
    **{name: (unary(name), [[np.nan, -np.inf, 1]]) for name in ("IsFinite", "IsInf", "IsNan")},
    "DivNoNan": (lambda x: op("DivNoNan", 1, x), WIDE),
    "MulNoNan": (lambda x: op("MulNoNan", op("Log", op("Abs", x)), x), WIDE),
    "Xlogy": (lambda x: op("Xlogy", x, op("Abs", x)), WIDE),
    "Xlog1py": (lambda x: op("Xlog1py", x, op("Sub", op("Abs", x), 1)), WIDE),
    "Xdivy": (lambda x: op("Xdivy", x, x), WIDE),
    "Bucketize": (lambda x: op("Bucketize", x, boundaries=(-3.0, 0.0, 4.0)), WIDE),
    "DiagPart": (lambda x: op("DiagPart", op("MatMul", x, x, transpose_b=True)), WIDE),
    "MatrixDiagV3": (diagonal_matrix, WIDE),
    "MatrixDiagPart": (lambda x: op("MatrixDiagPart", diagonal_matrix(x)), WIDE),
    "MatMul": (lambda x: op("MatMul", x, diagonal_matrix(op("Sum", x, 0))), WIDE),
    "Abs": (lambda x: op("Abs", cast(x, np.dtype("int64"))), WIDE),
    "SparseSoftmaxCrossEntropyWithLogits": (
        lambda x: op("SparseSoftmaxCrossEntropyWithLogits", x, op("ArgMin", x, 1)),
        WIDE,
    ),
    "FloorDiv": (lambda x: op("FloorDiv", cast(x, np.dtype("int32")), [3, -2, 7]), WIDE),
    "FloorMod": (lambda x: op("FloorMod", cast(x, np.dtype("int32")), [3, -2, 7]), WIDE),
    "MatrixSolve": (
        lambda x: op(
            "MatrixSolve", const(INSIDE + np.eye(3, dtype="f")), op("Transpose", x, [1, 0])
        ),
        WIDE,
    ),
    "OneHot": (lambda x: op("OneHot", op("ArgMax", x, 1), 3, 2.0, -1.0), WIDE),
    "Tile": (lambda x: op("Tile", x, [2, 12]), WIDE),
    "Minimum": (lambda x: op("Minimum", x, 1), WIDE),
    "GreaterEqual": (lambda x: op("GreaterEqual", x, 1), WIDE),
    "Mul": (lambda x: op("Mul", x, 0), WIDE),
}


def lowered(graph, target=None):
    return lower(streamline(graph), kernels, target or {})


@pytest.mark.parametrize("name", EXACT)
def test_an_op_is_spelled_out(name):
    function, x = EXACT[name]
    own = {n: rule for n, rule in (FOR_LITERT | FOR_MICRO | FOR_ONNX).items() if n == name}
    result = lowered(build(function), own)

    assert name not in ops(result)
    assert_same_function(result, build(function), x, rtol=2e-5, atol=2e-6)


FOR_LITERT, FOR_MICRO, FOR_ONNX = (
    TARGETS[name].part("ops").SUPPORT.lowerings for name in ("tflite", "micro", "onnx")
)
SMALL = np.float32([[1e-30, -1e-12, 1e-7], [-3e-4, 0.01, -0.24], [0.26, -0.6, 0.9]])


@pytest.mark.parametrize("name", ["Log1p", "Expm1", "Atanh", "Sinh", "Erf"])
def test_small_values_keep_their_digits(name):
    graph, exact = build(unary(name)), build(unary(name), dtype="float64")
    np.testing.assert_allclose(run(lowered(graph, FOR_LITERT), SMALL), run(exact, SMALL), 1e-5)


@pytest.mark.parametrize("name", ["Softplus", "Sigmoid"])
def test_a_tail_keeps_its_digits(name):
    x = [[-80, -40, -20], [-9, -4, -1]]
    graph, exact = build(unary(name)), build(unary(name), dtype="float64")
    np.testing.assert_allclose(run(lowered(graph, FOR_ONNX), x), run(exact, x), 1e-5)


def test_float64_is_narrowed_inside_and_kept_at_the_edges():
    graph = build(lambda x: op("Maximum", op("Tanh", x), np.finfo("d").min), dtype="float64")
    result = lowered(graph)

    assert {n.dtypes[0] for n in result.nodes if n.op in ("Tanh", "Maximum")} == {
        np.dtype("float32")
    }
    assert_same_function(result, graph, WIDE)


def fresh_seed():
    return op("RandomUniformInt", [2], const(0), const(2**31 - 1))


def truncated(x, low, high):
    return op(
        "StatelessParameterizedTruncatedNormal", op("Shape", x), fresh_seed(), x, 2, low, high
    )


DRAWS = {
    "integers": lambda x: op("RandomUniformInt", op("Shape", x), const(-2), const(3)),
    "categorical": lambda x: op("Multinomial", op("Log", x), 1),
    "truncated": lambda x: op("TruncatedNormal", op("Shape", x), dtype=np.dtype("float32")),
    "truncated far above the mean": lambda x: truncated(x, 14, 16),
    "truncated around the mean": lambda x: truncated(x, -1, 9),
    "gamma": lambda x: op("RandomGamma", const([], np.dtype("int32")), x),
    "stateless gamma": lambda x: op("StatelessRandomGammaV2", op("Shape", x), fresh_seed(), x),
}


@pytest.mark.parametrize("function", DRAWS.values(), ids=DRAWS)
def test_a_draw_keeps_its_distribution(function):
    x = np.tile([0.3, 1, 6], (20_000, 1))
    result = lowered(build(function))

    assert {n.op for n in result.nodes if n.is_draw} <= {"RandomUniform", "RandomStandardNormal"}
    assert_same_distribution(run(result, x), run(build(function), x))


def test_a_stateless_op_with_a_fixed_seed_is_no_draw():
    graph = build(lambda x: op("StatelessRandomGammaV2", op("Shape", x), [1, 2], x))
    assert "StatelessRandomGammaV2" in ops(lowered(graph))


def test_a_range_too_wide_for_float32_stays():
    graph = build(
        lambda x: op("AddV2", cast(fresh_seed(), np.dtype("float32")), op("Sum", x, [0, 1]))
    )
    assert "RandomUniformInt" in ops(lowered(graph))
