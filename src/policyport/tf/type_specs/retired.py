"""What TFP's removed classes and dropped arguments meant, in today's terms."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd

Arguments = dict[str, Any]


def update(class_name: str, arguments: Arguments, dropped: list[str]) -> Arguments:
    """The arguments that make today's class act as the saved one did."""
    updated = {name: value for name, value in arguments.items() if name not in dropped}
    for name in dropped:
        if arguments[name] is not None and name in _SUCCESSORS:
            updated |= _SUCCESSORS[name](arguments[name], updated)
    if class_name == "TransformedVariable":
        updated["initial_value"] = None  # required, yet `pretransformed_input` takes its place
    return updated


def _fold_multiplier(multiplier: tf.Tensor, others: Arguments) -> Arguments:
    return {"scale_diag": _diagonal(others.get("loc"), others.get("scale_diag"), multiplier)}


def _invert_interpolation(interpolate: bool, others: Arguments) -> Arguments:
    successor = "force_probs_to_zero_outside_support"
    return {successor: not interpolate} if others.get(successor) is None else {}


# Dropped argument: (its value, the other arguments) -> arguments to set. The rest had no effect on
# the distribution, or only on rounding.
_SUCCESSORS: dict[str, Callable[[Any, Arguments], Arguments]] = {
    "scale_identity_multiplier": _fold_multiplier,
    "interpolate_nondiscrete": _invert_interpolation,
}


def _diagonal(like: tf.Tensor | None, diagonal: tf.Tensor | None, multiplier: Any) -> tf.Tensor:
    """`diagonal + multiplier`; ones if both are absent. `like` gives the size and the dtype."""
    if diagonal is None:
        like = tf.convert_to_tensor(like)
        fill = tf.ones if multiplier is None else tf.zeros
        diagonal = fill(like.shape[-1] or tf.shape(like)[-1:], like.dtype)
    diagonal = tf.convert_to_tensor(diagonal)
    if multiplier is None:
        return diagonal
    return diagonal + tf.convert_to_tensor(multiplier, diagonal.dtype)[..., tf.newaxis]


def _shifted(shift: tf.Tensor | None, *scales: tfb.Bijector | None) -> tfb.Bijector:
    steps = [None if shift is None else tfb.Shift(shift), *scales]
    return tfb.Chain([step for step in steps if step is not None])


def affine_scalar(
    shift: tf.Tensor | None = None,
    scale: tf.Tensor | None = None,
    log_scale: tf.Tensor | None = None,
    **_options: Any,
) -> tfb.Bijector:
    is_scaled = scale is not None or log_scale is not None
    return _shifted(shift, tfb.Scale(scale, log_scale) if is_scaled else None)


def affine_linear_operator(
    shift: tf.Tensor | None = None,
    scale: tf.linalg.LinearOperator | None = None,
    adjoint: bool = False,
    **_options: Any,
) -> tfb.Bijector:
    return _shifted(shift, scale and tfb.ScaleMatvecLinearOperator(scale, adjoint))


def affine(
    shift: tf.Tensor | None = None,
    scale_identity_multiplier: tf.Tensor | None = None,
    scale_diag: tf.Tensor | None = None,
    scale_tril: tf.Tensor | None = None,
    scale_perturb_factor: tf.Tensor | None = None,
    scale_perturb_diag: tf.Tensor | None = None,
    adjoint: bool = False,
    **_options: Any,
) -> tfb.Bijector:
    """Scales by `multiplier * I + diag + tril + factor @ perturb_diag @ factor.T`."""
    if scale_tril is not None:
        parts = [tf.linalg.diag_part(scale_tril), *([] if scale_diag is None else [scale_diag])]
        diagonal = _diagonal(None, sum(parts), scale_identity_multiplier)
        below = tf.linalg.set_diag(scale_tril, tf.zeros_like(parts[0]))
        scale = tf.linalg.LinearOperatorLowerTriangular(below + tf.linalg.diag(diagonal))
    elif scale_diag is not None or scale_perturb_factor is not None:
        column = (
            None if scale_perturb_factor is None else tf.gather(scale_perturb_factor, 0, axis=-1)
        )
        diagonal = _diagonal(column, scale_diag, scale_identity_multiplier)
        scale = tf.linalg.LinearOperatorDiag(diagonal)
    else:
        return affine_scalar(shift, scale_identity_multiplier)
    if scale_perturb_factor is not None:
        scale = tf.linalg.LinearOperatorLowRankUpdate(
            scale, scale_perturb_factor, scale_perturb_diag
        )
    return affine_linear_operator(shift, scale, adjoint)


class VectorExponentialLinearOperator(tfd.TransformedDistribution):
    """`loc + scale @ x`, where the entries of `x` are independent unit exponentials."""

    def __init__(
        self,
        loc: tf.Tensor | None = None,
        scale: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "VectorExponentialLinearOperator",
    ) -> None:
        parameters = dict(locals())
        self.loc, self.scale = loc, scale
        unit = tfd.Exponential(tf.ones([], scale.dtype), allow_nan_stats=allow_nan_stats)
        super().__init__(
            tfd.Sample(unit, scale.domain_dimension_tensor()),
            affine_linear_operator(loc, scale),
            validate_args=validate_args,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> Any:
        return tfd.MultivariateNormalLinearOperator.parameter_properties(dtype, num_classes)

    def _mode(self) -> tf.Tensor:
        return self.bijector.forward(tf.zeros_like(self.mean()))

    def _covariance(self) -> tf.Tensor:
        covariance = self.scale.matmul(self.scale.to_dense(), adjoint_arg=True)
        return covariance + tf.zeros_like(self.mean())[..., tf.newaxis]

    def _variance(self) -> tf.Tensor:
        return tf.linalg.diag_part(self._covariance())

    def _stddev(self) -> tf.Tensor:
        return tf.sqrt(self._variance())


def vector_exponential_diag(
    loc: tf.Tensor | None = None,
    scale_diag: tf.Tensor | None = None,
    scale_identity_multiplier: tf.Tensor | None = None,
    **options: Any,
) -> tfd.Distribution:
    diagonal = _diagonal(loc, scale_diag, scale_identity_multiplier)
    return VectorExponentialLinearOperator(loc, tf.linalg.LinearOperatorDiag(diagonal), **options)


def ordered(**_options: Any) -> tfb.Bijector:
    return tfb.Invert(tfb.Ascending())
