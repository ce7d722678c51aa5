"""The normal distribution's CDF and its inverse, from ops that every runtime has.

Both are a known asymptote times a polynomial, fitted here to Python's own `erfc` and `inv_cdf`.
In the lower tail they keep their relative accuracy, about 1e-6.
"""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np

from policyport.graph.elementary import horner, odd_series_near_zero
from policyport.graph.ir import Tensor
from policyport.graph.ops import op

_TINY = 1e-37


def normal_cdf(x: Tensor) -> Tensor:
    distance = op("Minimum", op("Abs", x), 14.0)
    t = op("RealDiv", 3.0, op("AddV2", distance, 3.0))
    exponent = op(
        "Sub", _polynomial(_tail_correction, 3 / 17, 1, t), op("Mul", op("Square", distance), 0.5)
    )
    tail = op("Mul", t, op("Exp", exponent))
    return op("SelectV2", op("Less", x, 0.0), tail, op("Sub", 1.0, tail))


def normal_quantile(p: Tensor) -> Tensor:
    tail = op("Maximum", op("Minimum", p, op("Sub", 1.0, p)), _TINY)
    depth = op("Sqrt", op("Mul", op("Log", tail), -2.0))
    correction = _polynomial(_quantile_correction, 1 / 13.1, 1 / 1.17, op("RealDiv", 1.0, depth))
    distance = op("Sub", depth, correction)
    return op("SelectV2", op("Less", p, 0.5), op("Neg", distance), distance)


def erfc(x: Tensor) -> Tensor:
    return op("Mul", normal_cdf(op("Mul", x, -math.sqrt(2))), 2)


def erf(x: Tensor) -> Tensor:
    terms = [2 / math.sqrt(math.pi) / n for n in (1, -3, 10, -42, 216)]
    return odd_series_near_zero(x, terms, op("Sub", 1, erfc(x)))


def erfinv(x: Tensor) -> Tensor:
    """TensorFlow's own kernel loses small values in the same way."""
    return op("Mul", normal_quantile(op("Mul", op("AddV2", x, 1), 0.5)), 0.5**0.5)


def _tail_correction(t: float) -> float:
    distance = 3 / t - 3
    return math.log(math.erfc(distance / math.sqrt(2)) / 2 / t) + distance**2 / 2


def _quantile_correction(inverse_depth: float) -> float:
    depth = 1 / inverse_depth
    return depth + NormalDist().inv_cdf(math.exp(-(depth**2) / 2))


def _polynomial(function: Callable[[float], float], low: float, high: float, x: Tensor) -> Tensor:
    centred = op("Mul", op("Sub", x, (low + high) / 2), 2 / (high - low))
    return horner(_fit(function, low, high), centred)


@cache
def _fit(function: Callable[[float], float], low: float, high: float) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), 12, [low, high])
    return np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
