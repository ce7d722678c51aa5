"""Saves a sweep of distributions and bijectors with an old stack, beside what that stack computes.

    python generate_distributions.py distributions          the selection kept in this repository
    python generate_distributions.py OUT_DIR --all          every case that the stack can save

Run it in an environment made from `stacks/`. It writes `OUT_DIR/tf<version>/model`, a module with
one function per case, and `expected.npz`: the input `x`, and `<case>/<statistic>` for each case.
"""

import argparse
import collections
import functools
import importlib
import os
import shutil

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow.python import framework
from tensorflow.python.saved_model import nested_structure_coder

tfb, tfd, linalg = tfp.bijectors, tfp.distributions, tf.linalg

X = np.random.RandomState(0).normal(size=(2, 3)).astype(np.float32)
LOWER = [[2.0, 0.0, 0.0], [0.5, 1.0, 0.0], [-0.5, 0.5, 3.0]]
STATISTICS = ("mode", "mean", "stddev", "probs_parameter", "entropy")


# Each case maps `x`, of shape (batch, 3), to a distribution. These derive valid parameters from it.
def positive(x):
    return tf.exp(x) + 2.5


def unit(x):
    return tf.nn.l2_normalize(x, axis=-1)


def tril(x):
    return linalg.diag(positive(x)) + LOWER


def column(x):
    return x[..., None]


def normal(x):
    return tfd.Normal(x, positive(x))


def vector(x):
    return tfd.MultivariateNormalDiag(x, tf.sigmoid(x))


def agents(module, name):
    return getattr(importlib.import_module("tf_agents." + module), name)


def unlisted(module, name):
    """A distribution that some releases leave out of `tfp.distributions`."""
    package = "tensorflow_probability.python.distributions."
    return getattr(importlib.import_module(package + module), name)


def each(names, make):
    """Cases for classes whose constructors take the same arguments."""
    return {name: (lambda x, name=name: make(name, x)) for name in names.split()}


DISTRIBUTIONS = {
    **each(
        "Cauchy DoublesidedMaxwell Gumbel HalfCauchy Laplace LogLogistic LogNormal Logistic "
        "LogitNormal Moyal Normal SinhArcsinh VonMises",
        lambda name, x: getattr(tfd, name)(x, tf.sigmoid(x)),
    ),
    **each(
        "Beta ExpGamma ExpInverseGamma Gamma InverseGamma InverseGaussian Kumaraswamy "
        "NoncentralChi2 Pareto SigmoidBeta Skellam Weibull",
        lambda name, x: getattr(tfd, name)(positive(x), positive(-x)),
    ),
    **each(
        "Chi Chi2 Dirichlet Exponential HalfNormal Horseshoe PlackettLuce Poisson Zipf",
        lambda name, x: getattr(tfd, name)(positive(x)),
    ),
    **each(
        "Bernoulli Categorical ContinuousBernoulli Deterministic Empirical Geometric "
        "OneHotCategorical ProbitBernoulli VectorDeterministic",
        lambda name, x: getattr(tfd, name)(x),
    ),
    **each(
        "Binomial ExpRelaxedOneHotCategorical Multinomial NegativeBinomial RelaxedBernoulli "
        "RelaxedOneHotCategorical",
        lambda name, x: getattr(tfd, name)(3.0, logits=x),
    ),
    **each(
        "ExponentiallyModifiedGaussian GeneralizedNormal TwoPieceNormal",
        lambda name, x: getattr(tfd, name)(x, positive(x), positive(-x)),
    ),
    **each(
        "GeneralizedExtremeValue GeneralizedPareto",
        lambda name, x: getattr(tfd, name)(x, positive(x), 0.2),
    ),
    **each("HalfStudentT StudentT", lambda name, x: getattr(tfd, name)(5.0, x, positive(x))),
    **each(
        "TruncatedCauchy TruncatedNormal", lambda name, x: getattr(tfd, name)(x, 1.0, -1.0, 2.0)
    ),
    **each(
        "PowerSpherical VonMisesFisher",
        lambda name, x: getattr(tfd, name)(unit(x), positive(x[:, 0])),
    ),
    **each("CholeskyLKJ LKJ", lambda name, x: getattr(tfd, name)(3, positive(x))),
    **each(
        "OrderedLogistic StoppingRatioLogistic",
        lambda name, x: getattr(tfd, name)(tf.constant([-1.0, 0.5]), x),
    ),
    "BatchBroadcast": lambda x: tfd.BatchBroadcast(normal(x), [4, 1, 1]),
    "BatchConcat": lambda x: tfd.BatchConcat([normal(x[:2]), normal(-x[:2])], axis=1),
    "BatchReshape": lambda x: tfd.BatchReshape(normal(x[0]), [3, 1]),
    "Bates": lambda x: tfd.Bates(3.0, x, x + 2),
    "BetaBinomial": lambda x: tfd.BetaBinomial(5.0, positive(x), positive(-x)),
    "BetaQuotient": lambda x: tfd.BetaQuotient(positive(x), 2.0, 4.0, 3.0),
    "Blockwise": lambda x: tfd.Blockwise([vector(x), vector(-x)]),
    "Categorical_probs": lambda x: tfd.Categorical(probs=tf.nn.softmax(x), dtype=tf.int64),
    "DeterminantalPointProcess": lambda x: tfd.DeterminantalPointProcess(positive(x), tf.eye(3)),
    "DirichletMultinomial": lambda x: tfd.DirichletMultinomial(5.0, positive(x)),
    "FiniteDiscrete": lambda x: tfd.FiniteDiscrete(tf.constant([1.0, 2.0, 4.0]), x),
    "GammaGamma": lambda x: tfd.GammaGamma(positive(x), positive(-x), 2.0),
    "Gamma_log_rate": lambda x: tfd.Gamma(positive(x), log_rate=x),
    "GeneralizedGamma": lambda x: unlisted("generalized_gamma", "GeneralizedGamma")(
        positive(x), 2.0, 1.5
    ),
    "HiddenMarkovModel": lambda x: tfd.HiddenMarkovModel(
        tfd.Categorical(x), tfd.Categorical(tril(x)), normal(x), num_steps=4
    ),
    "Independent": lambda x: tfd.Independent(normal(x), 1),
    "Independent_default_rank": lambda x: tfd.Independent(normal(x)),
    "IncrementLogProb": lambda x: tfp.experimental.distributions.IncrementLogProb(x),
    "Inflated": lambda x: tfd.Inflated(normal(x), inflated_loc_logits=x),
    "JohnsonSU": lambda x: tfd.JohnsonSU(x, positive(x), x, 1.0),
    "JointDistributionNamed": lambda x: tfd.JointDistributionNamed(
        collections.OrderedDict([("b", normal(x)), ("a", tfd.Exponential(positive(x)))])
    ),
    "JointDistributionNamedAutoBatched": lambda x: tfd.JointDistributionNamedAutoBatched(
        {"b": normal(x), "a": normal(-x)}, batch_ndims=1
    ),
    "JointDistributionSequential": lambda x: tfd.JointDistributionSequential(
        [normal(x), tfd.Exponential(positive(x))]
    ),
    "JointDistributionSequentialAutoBatched": lambda x: tfd.JointDistributionSequentialAutoBatched(
        [normal(x), normal(-x)], batch_ndims=1
    ),
    "LambertWDistribution": lambda x: tfd.LambertWDistribution(normal(x), x, 2.0, 0.1),
    "LambertWNormal": lambda x: tfd.LambertWNormal(x, positive(x), 0.1),
    "LinearGaussianStateSpaceModel": lambda x: tfd.LinearGaussianStateSpaceModel(
        2, tf.eye(3), vector(x), tf.eye(3), vector(-x), vector(x)
    ),
    "Masked": lambda x: tfd.Masked(normal(x), x > 0),
    "MatrixNormalLinearOperator": lambda x: tfd.MatrixNormalLinearOperator(
        tril(x), linalg.LinearOperatorDiag(positive(x)), linalg.LinearOperatorDiag(positive(-x))
    ),
    "MatrixTLinearOperator": lambda x: tfd.MatrixTLinearOperator(
        5.0, tril(x), linalg.LinearOperatorDiag(positive(x)), linalg.LinearOperatorIdentity(3)
    ),
    "Mixture": lambda x: tfd.Mixture(tfd.Categorical(x[:, :2]), [vector(x), vector(-x)]),
    "MixtureSameFamily": lambda x: tfd.MixtureSameFamily(
        tfd.Categorical(x), tfd.Independent(normal(tril(x)), 1)
    ),
    "MultivariateNormalDiag": vector,
    "MultivariateNormalDiag_multiplier": lambda x: tfd.MultivariateNormalDiag(
        x, scale_identity_multiplier=positive(x[:, 0])
    ),
    "MultivariateNormalDiag_loc_only": lambda x: tfd.MultivariateNormalDiag(x),
    "MultivariateNormalDiag_kahan": lambda x: tfd.MultivariateNormalDiag(
        x, positive(x), experimental_use_kahan_sum=True
    ),
    "MultivariateNormalDiagPlusLowRank": lambda x: tfd.MultivariateNormalDiagPlusLowRank(
        x, positive(x), scale_perturb_factor=column(x)
    ),
    "MultivariateNormalDiagPlusLowRankCovariance": lambda x: (
        tfd.MultivariateNormalDiagPlusLowRankCovariance(x, positive(x), column(x))
    ),
    "MultivariateNormalFullCovariance": lambda x: tfd.MultivariateNormalFullCovariance(
        x, tf.matmul(tril(x), tril(x), transpose_b=True)
    ),
    "MultivariateNormalLinearOperator": lambda x: tfd.MultivariateNormalLinearOperator(
        x, linalg.LinearOperatorLowerTriangular(tril(x))
    ),
    "MultivariateNormalLinearOperator_blocks": lambda x: tfd.MultivariateNormalLinearOperator(
        scale=linalg.LinearOperatorBlockDiag(
            [linalg.LinearOperatorDiag(positive(x)), linalg.LinearOperatorScaledIdentity(2, 3.0)]
        )
    ),
    "MultivariateNormalPrecisionFactorLinearOperator": lambda x: (
        tfp.experimental.distributions.MultivariateNormalPrecisionFactorLinearOperator(
            x, linalg.LinearOperatorDiag(positive(x))
        )
    ),
    "MultivariateNormalTriL": lambda x: tfd.MultivariateNormalTriL(x, tril(x)),
    "MultivariateStudentTLinearOperator": lambda x: tfd.MultivariateStudentTLinearOperator(
        5.0, x, linalg.LinearOperatorDiag(positive(x))
    ),
    "NormalInverseGaussian": lambda x: tfd.NormalInverseGaussian(x, 1.0, positive(x), 0.5),
    "Normal_float64": lambda x: normal(tf.cast(x, tf.float64)),
    "Normal_validated": lambda x: tfd.Normal(x, positive(x), validate_args=True),
    "Normal_deferred": lambda x: tfd.Normal(x, tfp.util.DeferredTensor(x, tfb.Exp())),
    "Normal_transformed_variable": lambda x: tfd.Normal(x, SCALE),
    "PERT": lambda x: tfd.PERT(x, x + 1, x + 3),
    "Poisson_integers_only": lambda x: tfd.Poisson(positive(x), interpolate_nondiscrete=False),
    "QuantizedDistribution": lambda x: tfd.QuantizedDistribution(normal(x), -2.0, 2.0),
    "Sample": lambda x: tfd.Sample(normal(x), [2]),
    "SphericalUniform": lambda x: tfd.SphericalUniform(3, [2]),
    "Triangular": lambda x: tfd.Triangular(x, x + 3, x + 1),
    "TwoPieceStudentT": lambda x: tfd.TwoPieceStudentT(5.0, x, 1.0, positive(x)),
    "Uniform": lambda x: tfd.Uniform(x, x + 2),
    "VectorExponentialDiag": lambda x: unlisted("vector_exponential_diag", "VectorExponentialDiag")(
        x, positive(x), 2.0
    ),
    "VectorExponentialLinearOperator": lambda x: unlisted(
        "vector_exponential_linear_operator", "VectorExponentialLinearOperator"
    )(x, linalg.LinearOperatorLowerTriangular(tril(x))),
    "WishartLinearOperator": lambda x: tfd.WishartLinearOperator(
        5.0, linalg.LinearOperatorDiag(positive(x))
    ),
    "WishartTriL": lambda x: tfd.WishartTriL(5.0, tril(x)),
    "ZeroInflatedNegativeBinomial": lambda x: tfd.ZeroInflatedNegativeBinomial(
        inflated_loc_logits=x, total_count=3.0, logits=x
    ),
    "Zipf_integers_only": lambda x: tfd.Zipf(
        positive(x), tf.float32, interpolate_nondiscrete=False
    ),
}

# Each of these transforms `vector(x)`.
BIJECTORS = {
    **each(
        "Ascending CorrelationCholesky Cumsum DiscreteCosineTransform Exp Expm1 FillScaleTriL "
        "FillTriangular GumbelCDF Identity IteratedSigmoidCentered MoyalCDF NormalCDF Pad "
        "Reciprocal Sigmoid Sinh SoftmaxCentered Softplus Softsign Tanh",
        lambda name, x: getattr(tfb, name)(),
    ),
    **each(
        "Scale ScaleMatvecDiag Shift SinhArcsinh Softfloor",
        lambda name, x: getattr(tfb, name)(tf.sigmoid(x)),
    ),
    # These need positive inputs.
    **each(
        "FrechetCDF Log Log1p RayleighCDF Square WeibullCDF",
        lambda name, x: tfb.Chain([getattr(tfb, name)(), tfb.Softplus()]),
    ),
    **each(
        "GompertzCDF KumaraswamyCDF ShiftedGompertzCDF",
        lambda name, x: tfb.Chain([getattr(tfb, name)(2.0, 0.5), tfb.Sigmoid()]),
    ),
    # These need triangular matrices.
    **each(
        "CholeskyOuterProduct CholeskyToInvCholesky MatrixInverseTriL",
        lambda name, x: tfb.Chain([getattr(tfb, name)(), tfb.FillScaleTriL()]),
    ),
    "Affine_shift": lambda x: tfb.Affine(x),
    "Affine_multiplier": lambda x: tfb.Affine(x, 2.0),
    # Affine's scales could be saved only as Python values.
    "Affine_diag": lambda x: tfb.Affine(x, 2.0, [1.0, 2.0, 3.0]),
    "Affine_tril": lambda x: tfb.Affine(x, 2.0, [1.0, 2.0, 3.0], LOWER, adjoint=True),
    "Affine_low_rank": lambda x: tfb.Affine(
        scale_tril=LOWER, scale_perturb_factor=LOWER, scale_perturb_diag=[1.0, 2.0, 3.0]
    ),
    "Affine_low_rank_only": lambda x: tfb.Affine(scale_perturb_factor=LOWER),
    "AffineLinearOperator": lambda x: tfb.AffineLinearOperator(
        x, linalg.LinearOperatorLowerTriangular(tril(x))
    ),
    "AffineScalar": lambda x: tfb.AffineScalar(x, positive(x)),
    "AffineScalar_log_scale": lambda x: tfb.AffineScalar(log_scale=x),
    "Blockwise": lambda x: tfb.Blockwise([tfb.Exp(), tfb.Tanh()], [1, 2]),
    "Chain": lambda x: tfb.Shift(x)(tfb.Scale(positive(x))(tfb.Tanh())),
    "GeneralizedExtremeValueCDF": lambda x: tfb.GeneralizedExtremeValueCDF(x, 3.0, 0.1),
    "GeneralizedPareto": lambda x: tfb.GeneralizedPareto(x, 2.0, 0.2),
    "Householder": lambda x: tfb.Householder(x),
    "Invert": lambda x: tfb.Invert(tfb.Sinh()),
    "JointMap": lambda x: tfb.Chain(
        [
            tfb.Invert(tfb.Split([1, 2])),
            tfb.JointMap([tfb.Exp(), tfb.Tanh()]),
            tfb.Restructure([1, 0]),
            tfb.Split([2, 1]),
        ]
    ),
    "LambertWTail": lambda x: tfb.LambertWTail(x, 2.0, 0.1),
    "MatvecLU": lambda x: tfb.MatvecLU(tril(x)[0], tf.constant([2, 0, 1])),
    "Ordered": lambda x: tfb.Invert(tfb.Ordered()),
    "Permute": lambda x: tfb.Permute([2, 0, 1]),
    "Power": lambda x: tfb.Chain([tfb.Power(2.0), tfb.Softplus()]),
    "PowerTransform": lambda x: tfb.PowerTransform(0.1),
    "RationalQuadraticSpline": lambda x: tfb.RationalQuadraticSpline(
        tf.constant([0.5, 1.5]), tf.constant([1.2, 0.8]), tf.constant([2.0])
    ),
    "Reshape": lambda x: tfb.Reshape([3, 1], [3]),
    "ScaleMatvecLU": lambda x: tfb.ScaleMatvecLU(tril(x)[0], tf.constant([2, 0, 1])),
    "ScaleMatvecLinearOperator": lambda x: tfb.ScaleMatvecLinearOperator(
        linalg.LinearOperatorFullMatrix(tril(x))
    ),
    "ScaleMatvecLinearOperatorBlock": lambda x: tfb.Chain(
        [
            tfb.Invert(tfb.Split([1, 2])),
            tfb.ScaleMatvecLinearOperatorBlock(
                linalg.LinearOperatorBlockDiag(
                    [linalg.LinearOperatorDiag(positive(part)) for part in (x[:, :1], x[:, 1:])]
                )
            ),
            tfb.Split([1, 2]),
        ]
    ),
    "ScaleMatvecTriL": lambda x: tfb.ScaleMatvecTriL(tril(x)),
    "Scale_log_scale": lambda x: tfb.Scale(log_scale=x),
    "Sigmoid_bounded": lambda x: tfb.Sigmoid(x, x + 3),
    "SoftClip": lambda x: tfb.SoftClip(-3.0, 3.0),
    "Softplus_hinge": lambda x: tfb.Softplus(positive(x)),
    "TransformDiagonal": lambda x: tfb.TransformDiagonal(tfb.Exp())(tfb.FillTriangular()),
    "Transpose": lambda x: tfb.Transpose([1, 0])(tfb.Reshape([3, 1], [3])),
    "Transpose_rightmost": lambda x: tfb.Transpose(rightmost_transposed_ndims=2)(
        tfb.FillTriangular()
    ),
    "UnitVector": lambda x: tfb.UnitVector(),
}

AGENTS = {
    "DeterministicWithLogProb": lambda x: agents(
        "policies.greedy_policy", "DeterministicWithLogProb"
    )(tf.argmax(x, axis=-1)),
    "GumbelSoftmax": lambda x: agents("distributions.gumbel_softmax", "GumbelSoftmax")(2.0, x),
    "MaskedCategorical": lambda x: agents("distributions.masked", "MaskedCategorical")(x, x < 1.5),
    "ShiftedCategorical": lambda x: agents(
        "distributions.shifted_categorical", "ShiftedCategorical"
    )(x, shift=2),
    "SquashToSpecNormal": lambda x: agents("distributions.utils", "SquashToSpecNormal")(
        tfd.Normal(x, tf.sigmoid(x)),
        agents("specs", "BoundedTensorSpec")([3], tf.float32, [-1.0, 0.0, 2.0], 3.0),
    ),
    "Tanh": lambda x: tfd.TransformedDistribution(
        vector(x), agents("distributions.tanh_bijector_stable", "Tanh")()
    ),
    **each(
        "CosinePenalizedPlackettLuce NoPenaltyPlackettLuce",
        lambda name, x: agents("bandits.policies.ranking_policy", name)(tril(x), 2, positive(x)),
    ),
}

SCALE = tfp.util.TransformedVariable([1.0, 2.0, 3.0], tfb.Softplus())


# Classes that only the saving program has. Their cases return `(object, 2 * x)`.
class Homemade(tfd.Normal):
    pass


@functools.lru_cache(None)
def pair_class():
    class Pair(tf.experimental.ExtensionType):
        __name__ = "homemade.Pair"
        __annotations__ = {"second": tf.Tensor, "label": str, "first": tf.Tensor}

    return Pair


@functools.lru_cache(None)
def box_class():
    class Box(tf.__internal__.CompositeTensor):
        def __init__(self, content):
            self.content = content

        _type_spec = property(lambda self: BoxSpec(tf.TensorSpec.from_tensor(self.content)))

    registry = "type_spec_registry" if hasattr(framework, "type_spec_registry") else "type_spec"
    register = getattr(framework, registry).register

    @register("homemade.BoxSpec")
    class BoxSpec(tf.TypeSpec):
        def __init__(self, content):
            self.content = content

        value_type = Box
        _component_specs = property(lambda self: self.content)

        def _serialize(self):
            return (self.content,)

        def _to_components(self, value):
            return value.content

        def _from_components(self, components):
            return Box(components)

    return Box


def early_auto_composite(x):
    """TFP 0.12 gave its enum to the base spec only; a program had to add each subclass."""
    value = tfp.experimental.auto_composite_tensor(tfd.Normal, omit_kwargs=("name",))(x, x + 9)
    enums = nested_structure_coder._TypeSpecCodec.TYPE_SPEC_CLASS_TO_PROTO
    spec_class = type(value._type_spec)
    enums[spec_class] = enums[spec_class.__base__]
    return value


HOMEMADE = {
    "distribution": lambda x: Homemade(x, x + 9),
    "nested": lambda x: tfd.Independent(Homemade(x, x + 9), 1),
    "extension_type": lambda x: pair_class()(x, "pair", x + 1),
    "type_spec": lambda x: box_class()(x),
    "early_auto_composite": early_auto_composite,
}

CASES = {
    **DISTRIBUTIONS,
    **{
        "bijector_" + name: (lambda x, make=make: tfd.TransformedDistribution(vector(x), make(x)))
        for name, make in BIJECTORS.items()
    },
    **{"agents_" + name: make for name, make in AGENTS.items()},
    **{"homemade_" + name: make for name, make in HOMEMADE.items()},
}

# Between them: every generation, removed class, dropped argument and stand-in.
SELECTION = {
    "2.2.0": """Categorical_probs Gamma MultivariateNormalDiag_multiplier Normal_float64
        Poisson_integers_only agents_ShiftedCategorical""",
    "2.4.1": """ContinuousBernoulli Independent MixtureSameFamily Sample VectorExponentialDiag
        Zipf_integers_only agents_DeterministicWithLogProb agents_Tanh bijector_AffineScalar
        bijector_AffineScalar_log_scale bijector_Affine_diag bijector_Affine_low_rank
        bijector_Affine_low_rank_only bijector_Affine_multiplier bijector_Affine_shift
        bijector_Affine_tril bijector_Chain bijector_Reshape bijector_SinhArcsinh
        bijector_SoftmaxCentered homemade_distribution homemade_early_auto_composite
        homemade_nested""",
    "2.6.0": """Mixture MultivariateNormalLinearOperator agents_GumbelSoftmax
        bijector_AffineLinearOperator bijector_Ordered bijector_Permute bijector_Transpose
        homemade_type_spec""",
    "2.8.4": """Beta Independent MultivariateNormalDiag_multiplier MultivariateNormalTriL
        Normal_deferred Normal_transformed_variable Poisson_integers_only SinhArcsinh
        agents_GumbelSoftmax agents_MaskedCategorical agents_ShiftedCategorical bijector_Blockwise
        bijector_Ordered homemade_distribution homemade_extension_type homemade_nested
        homemade_type_spec""",
    "2.13.1": """JointDistributionNamed JointDistributionSequential MultivariateNormalDiag
        MultivariateNormalLinearOperator_blocks MultivariateNormalPrecisionFactorLinearOperator
        Normal_deferred Normal_validated OneHotCategorical agents_DeterministicWithLogProb
        agents_SquashToSpecNormal bijector_SoftmaxCentered""",
}


def as_function(name, make_composite):
    def case(x):
        value = CASES[name](x)
        value = tfp.experimental.as_composite(value) if make_composite else value
        return (value, 2 * x) if name.startswith("homemade_") else value

    return tf.function(case, [tf.TensorSpec([None, 3])], autograph=False)


def saveable_function(name):
    """The case as a function that this stack can save, or None."""
    coder = getattr(nested_structure_coder, "StructureCoder", lambda: nested_structure_coder)()
    for make_composite in (False, True):
        function = as_function(name, make_composite)
        try:
            for value in tf.nest.flatten(function(X)):
                coder.encode_structure(getattr(value, "_type_spec", None))
            return function
        except Exception as error:
            reason = "{}: {}".format(type(error).__name__, " ".join(str(error).split())[:120])
    print("cannot save", name, reason)
    return None


def statistics(distribution):
    """Whatever this release implements, with `log_prob` for one of its own draws."""

    def flat(value):
        parts = [np.asarray(part) for part in tf.nest.flatten(value)]
        return parts[0] if len(parts) == 1 else np.stack(parts)

    def log_prob():
        probe = tf.nest.map_structure(np.asarray, distribution.sample(seed=1))
        found["probe"] = flat(probe)
        return distribution.log_prob(tf.nest.map_structure(tf.constant, probe))

    found = {}
    methods = {name: getattr(distribution, name, None) for name in STATISTICS}
    for name, method in dict(methods, log_prob=log_prob).items():
        try:
            found[name] = flat(method())
        except Exception:
            continue
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir")
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()

    tf.random.set_seed(0)
    module, expected = tf.Module(), {"x": X}
    module.scale = SCALE.variables
    for name in CASES if arguments.all else SELECTION[tf.__version__].split():
        function = saveable_function(name)
        if function is None:
            continue
        setattr(module, name, function)
        if not name.startswith("homemade_"):
            expected.update({name + "/" + k: v for k, v in statistics(function(X)).items()})

    folder = os.path.join(arguments.out_dir, "tf" + tf.__version__)
    shutil.rmtree(folder, ignore_errors=True)
    tf.saved_model.save(module, os.path.join(folder, "model"), signatures={})
    np.savez_compressed(os.path.join(folder, "expected.npz"), **expected)


if __name__ == "__main__":
    main()
