"""Elementary functions from `Exp` and `Log`, accurate near zero and free of needless overflow.

Near zero the plain formulas cancel, so a Taylor series takes over. The usual tricks, such as
dividing by `(1 + x) - 1`, would not survive a converter that simplifies arithmetic.
"""

import math
from collections.abc import Sequence

from policyport.graph.ir import Tensor
from policyport.graph.ops import op

_NEAR_ZERO = 0.25


def horner(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The polynomial with these coefficients, the constant first."""
    *lower, second, highest = coefficients
    result = op("AddV2", op("Mul", x, highest), second)
    for coefficient in reversed(lower):
        result = op("AddV2", op("Mul", result, x), coefficient)
    return result


def odd_series_near_zero(x: Tensor, coefficients: Sequence[float], elsewhere: Tensor) -> Tensor:
    return _near_zero(x, op("Mul", x, horner(coefficients, op("Square", x))), elsewhere)


def log1p(x: Tensor) -> Tensor:
    return _near_zero(x, _log1p_series(x, _terms(x, 4)), op("Log", op("AddV2", x, 1)))


def softplus(x: Tensor) -> Tensor:
    small = op("Exp", op("Neg", op("Abs", x)))
    return op("AddV2", op("Relu", x), _log1p_series(small, _terms(x, 7)))


def expm1(x: Tensor) -> Tensor:
    series = horner([1 / math.factorial(n + 1) for n in range(_terms(x, 6))], x)
    return _near_zero(x, op("Mul", x, series), op("Sub", op("Exp", x), 1))


def sigmoid(x: Tensor) -> Tensor:
    return op("RealDiv", 1, op("AddV2", op("Exp", op("Neg", x)), 1))


def selu(x: Tensor) -> Tensor:
    """The constants of Klambauer et al. (2017), in the formula of TensorFlow's kernel."""
    negative = op("Mul", op("Sub", op("Exp", op("Minimum", x, 0)), 1), 1.7580993408473768)
    return op("AddV2", op("Mul", op("Relu", x), 1.0507009873554805), negative)


def atanh(x: Tensor) -> Tensor:
    plain = op("Mul", op("Log", op("RealDiv", op("AddV2", x, 1), op("Sub", 1, x))), 0.5)
    return odd_series_near_zero(x, [1 / (2 * n + 1) for n in range(_terms(x, 5))], plain)


def cosh(x: Tensor) -> Tensor:
    return op("AddV2", _half_exp(x), _half_exp(op("Neg", x)))


def sinh(x: Tensor) -> Tensor:
    plain = op("Sub", _half_exp(x), _half_exp(op("Neg", x)))
    terms = [1 / math.factorial(2 * n + 1) for n in range(_terms(x, 3))]
    return odd_series_near_zero(x, terms, plain)


def _half_exp(x: Tensor) -> Tensor:
    """It is still finite a little beyond where the exponential overflows."""
    root = op("Exp", op("Mul", x, 0.5))
    return op("Mul", op("Mul", root, 0.5), root)


def _log1p_series(x: Tensor, count: int) -> Tensor:
    """Twice the inverse hyperbolic tangent of `x / (2 + x)`, which converges quickly up to 1."""
    ratio = op("RealDiv", x, op("AddV2", x, 2))
    return op("Mul", ratio, horner([2 / (2 * n + 1) for n in range(count)], op("Square", ratio)))


def _near_zero(x: Tensor, series: Tensor, elsewhere: Tensor) -> Tensor:
    return op("SelectV2", op("Less", op("Abs", x), _NEAR_ZERO), series, elsewhere)


def _terms(x: Tensor, for_float32: int) -> int:
    return for_float32 * (3 if x.dtype.name == "float64" else 1)
