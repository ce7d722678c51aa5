"""TF-Agents' own distributions and bijectors, which compute what the originals did.

Constructors take the arguments that TF-Agents saved. Each argument is also an attribute, from
which TFP derives the type spec that lets a `tf.function` return the object.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import bijectors as tfb
from tensorflow_probability import distributions as tfd


class DeterministicWithLogProb(tfd.Deterministic):
    """A greedy action. Its log-probability is float32 even where the action is an integer."""

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.cast(self.prob(x), tf.float32))


class MaskedCategorical(tfd.Categorical):
    """A categorical distribution that never draws a class whose mask is zero."""

    def __init__(
        self,
        logits: tf.Tensor,
        mask: tf.Tensor,
        probs: None = None,
        dtype: tf.DType = tf.int32,
        force_probs_to_zero_outside_support: bool = False,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        neg_inf: float | None = -1e10,
        name: str = "MaskedCategorical",
    ) -> None:
        parameters = _own_arguments(locals())
        logits = tf.convert_to_tensor(logits)
        self.mask, self.neg_inf = tf.cast(mask, tf.bool), neg_inf
        floor = tf.constant(logits.dtype.min if neg_inf is None else neg_inf, logits.dtype)
        super().__init__(
            logits=tf.where(self.mask, logits, floor),
            probs=probs,
            dtype=dtype,
            force_probs_to_zero_outside_support=force_probs_to_zero_outside_support,
            validate_args=validate_args,
            allow_nan_stats=allow_nan_stats,
            name=name,
        )
        self._parameters = parameters

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> Any:
        vector = tfp.util.ParameterProperties(event_ndims=1)
        return {"logits": vector, "mask": vector}

    def _entropy(self) -> tf.Tensor:
        terms = self.probs_parameter() * tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.where(self.mask, terms, tf.zeros_like(terms)), axis=-1)


class ShiftedCategorical(tfd.Categorical):
    """A categorical distribution whose first class is `shift` instead of zero."""

    def __init__(
        self,
        logits: tf.Tensor | None = None,
        probs: tf.Tensor | None = None,
        dtype: tf.DType = tf.int32,
        force_probs_to_zero_outside_support: bool = False,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        shift: int | tf.Tensor = 0,
        name: str = "ShiftedCategorical",
    ) -> None:
        parameters = _own_arguments(locals())
        self.shift = shift
        super().__init__(**{key: value for key, value in parameters.items() if key != "shift"})
        self._parameters = parameters

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> Any:
        return tfd.Categorical.parameter_properties(dtype, num_classes)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        return super()._sample_n(n, seed) + tf.cast(self.shift, self.dtype)

    def _mode(self) -> tf.Tensor:
        return super()._mode() + tf.cast(self.shift, self.dtype)

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        return super()._log_prob(x - tf.cast(self.shift, x.dtype))

    def _cdf(self, x: tf.Tensor) -> tf.Tensor:
        return super()._cdf(x - tf.cast(self.shift, x.dtype))

    def _sample_control_dependencies(self, x: tf.Tensor) -> list[Any]:
        return super()._sample_control_dependencies(x - tf.cast(self.shift, x.dtype))


class GumbelSoftmax(tfd.RelaxedOneHotCategorical):
    """A relaxed one-hot distribution that also has a mode, and scores exact one-hot vectors."""

    def __init__(
        self,
        temperature: tf.Tensor,
        logits: tf.Tensor | None = None,
        probs: tf.Tensor | None = None,
        dtype: tf.DType = tf.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "GumbelSoftmax",
        one_hot_dtype: tf.DType | None = None,
    ) -> None:
        super().__init__(temperature, logits, probs, validate_args, allow_nan_stats, name)
        # `self.dtype` is that of the samples, so the argument needs a second name to be rebuilt.
        self.one_hot_dtype = one_hot_dtype or dtype

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> Any:
        return tfd.RelaxedOneHotCategorical.parameter_properties(dtype, num_classes)

    def convert_to_one_hot(self, samples: tf.Tensor) -> tf.Tensor:
        classes = tf.shape(samples)[-1]
        return tf.one_hot(tf.argmax(samples, axis=-1), classes, dtype=self.one_hot_dtype)

    def _mode(self) -> tf.Tensor:
        return self.convert_to_one_hot(self.logits_parameter())

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        if x.dtype == self.dtype:
            return super()._log_prob(x + 1e-10)  # the density is infinite on the simplex's edge
        log_probs = tf.nn.log_softmax(self.logits_parameter())
        return tf.reduce_sum(tf.cast(x, self.dtype) * log_probs, axis=-1)


class Tanh(tfb.Tanh):
    """A tanh whose inverse stays finite at -1 and 1, which saturated actions reach."""

    _LARGEST = 0.99999997  # float32's last value below 1

    def _inverse(self, y: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(y, -self._LARGEST, self._LARGEST)
        return tf.atanh(tf.where(tf.abs(y) > 1, y, inside))


class SquashToSpecNormal(tfd.AutoCompositeTensorDistribution):
    """A normal distribution pressed by tanh into the bounds of `spec`.

    As in TF-Agents, `mode`, `mean` and `stddev` are the normal's own, squashed. They are not the
    moments of the samples.
    """

    def __init__(
        self,
        distribution: tfd.Distribution,
        spec: tf.TensorSpec,
        validate_args: bool = False,
        name: str = "SquashToSpecNormal",
    ) -> None:
        parameters = _own_arguments(locals())
        self.input_distribution = self._distribution = distribution
        self.spec = spec
        self.action_means = np.asarray((spec.maximum + spec.minimum) / 2, np.float32)
        self.action_magnitudes = np.asarray((spec.maximum - spec.minimum) / 2, np.float32)
        self._squash = tfb.Chain(
            [tfb.Shift(self.action_means), tfb.Scale(self.action_magnitudes), Tanh()]
        )
        self._squashed = tfd.TransformedDistribution(distribution, self._squash)
        super().__init__(
            dtype=distribution.dtype,
            reparameterization_type=distribution.reparameterization_type,
            validate_args=validate_args,
            allow_nan_stats=distribution.allow_nan_stats,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: tf.DType, num_classes: int | None = None) -> Any:
        return {"distribution": tfp.util.BatchedComponentProperties()}

    def _event_shape(self) -> tf.TensorShape:
        return self._squashed.event_shape

    def _event_shape_tensor(self) -> tf.Tensor:
        return self._squashed.event_shape_tensor()

    def _call_sample_n(self, sample_shape: tf.Tensor, seed: Any) -> tf.Tensor:
        # Returns the very tensor that the bijectors cached: its log-probability is then exact.
        return self._squashed.sample(sample_shape, seed)

    def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
        return self._squashed.log_prob(x)

    def _mode(self) -> tf.Tensor:
        return self._squash.forward(self.input_distribution.mode())

    def _mean(self) -> tf.Tensor:
        return self._mode()

    def _stddev(self) -> tf.Tensor:
        return self.action_magnitudes * tf.tanh(self.input_distribution.stddev())

    def _kl_divergence(self, other: "SquashToSpecNormal") -> tf.Tensor:
        """One invertible map applied to both sides leaves the divergence as it was."""
        if not (
            np.all(self.action_means == other.action_means)
            and np.all(self.action_magnitudes == other.action_magnitudes)
        ):
            raise ValueError("The two distributions are squashed into different bounds.")
        return self.input_distribution.kl_divergence(other.input_distribution)


def _own_arguments(constructor_locals: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in constructor_locals.items() if k not in ("self", "__class__")}
