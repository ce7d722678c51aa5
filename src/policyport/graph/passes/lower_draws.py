"""Builds every draw from the two that all runtimes have: standard uniform and standard normal.

It must not fire on an integer range too wide for a float32 to pick from evenly, or on a
stateless op that is not `freshly_seeded`.
"""

from dataclasses import replace

import numpy as np

from policyport.graph.dtypes import BOOL, FLOAT32, INT32
from policyport.graph.gaussian import normal_cdf, normal_quantile
from policyport.graph.ir import Node, Program, Tensor, walk_with_bodies
from policyport.graph.kernels import Kernels
from policyport.graph.ops import cast, const, op, uniform_value
from policyport.graph.passes.unchain_seeds import freshly_seeded

_WIDEST_RANGE = 2**16
_GAMMA_TRIALS = 8
"""Each is accepted 95 times in 100 or more, so all fail less than once in 10^10."""


def lower_draws(program: Program, kernels: Kernels) -> Program:
    """`program` must be streamlined."""
    fresh = freshly_seeded(program.results, kernels)
    chosen = {node for node in walk_with_bodies(program.results) if node.is_draw or node in fresh}
    checks = dict(program.checks)
    for node in program.nodes:
        if node.op == "RandomUniformInt" and any(t.value is None for t in node.inputs[1:]):
            span = op("Sub", node.inputs[2], node.inputs[1])
            fits = op("LogicalAnd", op("Greater", span, 0), op("LessEqual", span, _WIDEST_RANGE))
            checks[f"{node.origin}: an export draws from 1 to {_WIDEST_RANGE} integers"] = fits
    return replace(program, checks=checks).rewrite(_lower, in_bodies=True, only=chosen)


def take_both_branches(program: Program) -> Program:
    """Of an `If` that draws, where both give one shape. The shapes must be noted.

    LiteRT prepares a branch each time that it is taken, which restarts a seeded draw in it.
    """
    return program.rewrite(_select_among_branches, in_bodies=True)


def _select_among_branches(node: Node) -> list[Tensor] | None:
    if node.op != "If" or not node.is_draw or len(node.shapes) < len(node.dtypes):
        return None
    if node.inputs[0].shape != ():
        return None
    arms = (node.bodies[name].inline(node.inputs[1:]) for name in ("then_branch", "else_branch"))
    return [op("SelectV2", cast(node.inputs[0], BOOL), *pair) for pair in zip(*arms, strict=True)]


def _lower(node: Node) -> Tensor | None:
    match node.op:
        case "RandomUniformInt":
            return _integer(*node.inputs)
        case "Multinomial" if uniform_value(node.inputs[1]) == 1:
            return _categorical(node.inputs[0], node.dtypes[0])
        case "TruncatedNormal":
            low, high = const(-2, node.dtypes[0]), const(2, node.dtypes[0])
            return _truncated(node.inputs[0], low, high)
        case "StatelessParameterizedTruncatedNormal" | "ParameterizedTruncatedNormal":
            return _parameterized(node)
        case "RandomGamma":
            counts, alpha = cast(node.inputs[0], INT32), node.inputs[1]
            return _gamma(op("ConcatV2", [counts, op("Shape", alpha)], 0), alpha)
        case "StatelessRandomGammaV2" | "StatelessRandomGammaV3":
            return _gamma(cast(node.inputs[0], INT32), node.inputs[-1])
    return None


def _uniform(shape: Tensor, dtype: np.dtype = FLOAT32) -> Tensor:
    return op("RandomUniform", cast(shape, INT32), dtype=dtype)


def _integer(shape: Tensor, low: Tensor, high: Tensor) -> Tensor | None:
    if low.value is not None and high.value is not None:
        if int(high.value) - int(low.value) > _WIDEST_RANGE:
            return None
        span = const(float(high.value - low.value))
    else:
        span = cast(op("Sub", high, low), FLOAT32)
    # The product is never negative, so the cast rounds it down.
    offset = cast(op("Mul", _uniform(shape), span), low.dtype)
    return op("AddV2", offset, low)


def _categorical(logits: Tensor, dtype: np.dtype) -> Tensor:
    """The Gumbel-max trick. A draw of exactly 0 would lose to a masked-out action."""
    uniform = op("Maximum", _uniform(op("Shape", logits), logits.dtype), 1e-30)
    # Large logits would round the noise away.
    logits = op("Sub", logits, op("Max", logits, 1, keep_dims=True))
    scores = op("Sub", logits, op("Log", op("Neg", op("Log", uniform))))
    return op("Reshape", op("ArgMax", scores, 1, output_type=dtype), [-1, 1])


def _truncated(shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """By the inverse CDF, mirrored so that the interval leans into the accurate lower tail."""
    sign = op("SelectV2", op("Greater", op("AddV2", low, high), 0.0), const(-1, low.dtype), 1)
    start, end = (normal_cdf(op("Mul", bound, sign)) for bound in (low, high))
    share = op("AddV2", start, op("Mul", _uniform(shape, low.dtype), op("Sub", end, start)))
    return op("Minimum", op("Maximum", op("Mul", normal_quantile(share), sign), low), high)


def _gamma(shape: Tensor, alpha: Tensor) -> Tensor:
    """Marsaglia and Tsang's rejection sampler (2000), with all its trials made at once."""
    is_small = op("Less", alpha, 1)
    d = op("Sub", op("SelectV2", is_small, op("AddV2", alpha, 1), alpha), 1 / 3)
    trials = op("ConcatV2", [const([_GAMMA_TRIALS]), shape], 0)
    normal = op("RandomStandardNormal", trials, dtype=alpha.dtype)
    root = op("Maximum", op("AddV2", op("Mul", normal, op("Rsqrt", op("Mul", d, 9))), 1), 1e-10)
    cube = op("Mul", op("Square", root), root)
    excess = op("Mul", d, op("AddV2", op("Sub", 1, cube), op("Log", cube)))
    threshold = op("Exp", op("AddV2", op("Mul", op("Square", normal), 0.5), excess))
    accepted = op("Less", _uniform(trials, alpha.dtype), threshold)
    # Any accepted trial will do, so long as its value has no say in the choice.
    lots = op("SelectV2", accepted, op("AddV2", _uniform(trials, alpha.dtype), 1), 0)
    chosen = op("Max", op("SelectV2", op("GreaterEqual", lots, op("Max", lots, 0)), cube, 0), 0)
    boost = op("Pow", op("Sub", 1, _uniform(shape, alpha.dtype)), op("RealDiv", 1, alpha))
    return op("Maximum", op("Mul", op("Mul", d, chosen), op("SelectV2", is_small, boost, 1)), 1e-37)


def _parameterized(node: Node) -> Tensor | None:
    shape, parameters = node.inputs[0], node.inputs[-4:]
    if node.op == "ParameterizedTruncatedNormal":
        # Its parameters line up with the leading axis.
        if not shape.shape:
            return None
        parameters = tuple(op("Reshape", p, [-1] + [1] * (shape.shape[0] - 1)) for p in parameters)
    mean, stddev, *bounds = parameters
    low, high = (op("RealDiv", op("Sub", bound, mean), stddev) for bound in bounds)
    value = op("AddV2", mean, op("Mul", stddev, _truncated(shape, low, high)))
    return op("Minimum", op("Maximum", value, bounds[0]), bounds[1])
