"""What TFP and TF-Agents saved once and today's TFP no longer has.

These tables come from comparing the constructors of TFP 0.10 to 0.25 and TF-Agents 0.4 to 0.19.
They leave out classes that could never be saved. Classes that merely moved need no entry.
"""

TFP_PACKAGES = ("tfp", "tensorflow_probability")

# A model that was loaded with stand-ins and saved again names them by this package.
STAND_IN_PACKAGES = ("tf_agents", "policyport")

AGENTS_CLASSES = (
    *("DeterministicWithLogProb", "GumbelSoftmax", "MaskedCategorical", "ShiftedCategorical"),
    *("SquashToSpecNormal", "Tanh"),
)

# Class: its replacement in `tf/type_specs/retired.py`.
REMOVED_CLASSES = {
    "Affine": "affine",  # after 0.13
    "AffineLinearOperator": "affine_linear_operator",
    "AffineScalar": "affine_scalar",
    "VectorExponentialDiag": "vector_exponential_diag",  # after 0.15
    "VectorExponentialLinearOperator": "VectorExponentialLinearOperator",
    "Ordered": "ordered",  # after 0.16
}

# Class: arguments that it lost. `retired.py` carries over those that changed the distribution.
DROPPED_ARGUMENTS = {
    "ContinuousBernoulli": ("lims",),
    "IncrementLogProb": ("reparameterization_type",),
    "Mixture": ("use_static_graph",),
    "MultivariateNormalDiag": ("scale_identity_multiplier",),
    "Poisson": ("interpolate_nondiscrete",),
    "ScaleMatvecLinearOperatorBlock": ("allow_event_shape_broadcasting",),
    "Zipf": ("interpolate_nondiscrete",),
}
