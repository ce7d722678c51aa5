import pickle
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from policyport.errors import UnsupportedError
from policyport.tf.type_specs.distributions import UnavailableClassError, working_distributions
from policyport.tf.type_specs.registration import decode_structure
from tests.specs.sweep import ROOT, Sweep, stacked

every_case = pytest.mark.parametrize(
    ("sweep", "case"),
    [
        pytest.param(sweep, case, id=f"{sweep.folder.name}-{case}")
        for sweep in Sweep.all(ROOT)
        for case in sweep.cases
    ],
)


def rebuild(signature, tensors):
    packed = tf.nest.pack_sequence_as(decode_structure(signature), tensors, expand_composites=True)
    return working_distributions(packed)


@every_case
def test_restored_function_returns_the_recorded_distribution(sweep, case):
    returned = getattr(sweep.module, case)(sweep.x)
    distribution = working_distributions(returned)

    assert isinstance(distribution, tfd.Distribution)
    assert distribution is returned or not isinstance(distribution, tf.__internal__.CompositeTensor)
    sweep.assert_recorded(case, sweep.statistics(case, distribution))


@every_case
def test_flat_tensors_rebuild_the_recorded_distribution_while_tracing(sweep, case):
    @tf.function(autograph=False)
    def run(x):
        distribution = rebuild(sweep.output_signature(case), sweep.flat_outputs(case, x))
        return sweep.statistics(case, distribution), distribution.sample()

    statistics, sample = run(sweep.x)
    sweep.assert_recorded(case, statistics)
    assert stacked(sample).shape == sweep.recorded(case)["probe"].shape


@pytest.mark.parametrize(
    ("case", "event_shape"),
    [("Independent", [3]), ("MixtureSameFamily", [3]), ("bijector_Reshape", [3, 1])],
)
def test_ranks_saved_as_tensors_are_static_while_tracing(case, event_shape):
    function = getattr(Sweep.of("tf2.4.1").module, case).concrete_functions[0]
    shapes = []

    @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    def run(x):
        shapes.append(working_distributions(function(x)).event_shape)

    run.get_concrete_function()
    assert shapes == [event_shape]


def test_gradients_reach_the_input():
    sweep = Sweep.of("tf2.4.1")
    x = sweep.x
    with tf.GradientTape() as tape:
        tape.watch(x)
        mean = sweep.module.Independent(x).mean()
    np.testing.assert_array_equal(tape.gradient(mean, x), np.ones_like(x))


def test_other_leaves_pass_through():
    nest = {"a": (tfd.Normal(0.0, 1.0), ()), "b": tf.zeros(2)}
    result = working_distributions(nest)
    assert result["a"][0] is nest["a"][0]
    assert result["b"] is nest["b"]


NORMAL = {"loc": 0, "scale": 9}


@pytest.mark.parametrize(
    ("stack", "case", "class_name", "offsets"),
    [
        ("tf2.4.1", "distribution", "__main__.Homemade", NORMAL),
        ("tf2.4.1", "nested", "__main__.Homemade", NORMAL),
        ("tf2.4.1", "early_auto_composite", "_GeneratedCTTypeSpec", NORMAL),
        ("tf2.6.0", "type_spec", "homemade.BoxSpec", {"tensors": 0}),
        ("tf2.8.4", "distribution", "__main__.Homemade", NORMAL),
        ("tf2.8.4", "nested", "__main__.Homemade", NORMAL),
        ("tf2.8.4", "extension_type", "homemade.Pair", {"second": 0, "first": 1}),
        ("tf2.8.4", "type_spec", "homemade.BoxSpec", {"tensors": 0}),
    ],
)
def test_unknown_class_blocks_only_its_own_distribution(stack, case, class_name, offsets):
    sweep = Sweep.of(stack)
    raw, sibling = getattr(sweep.module, f"homemade_{case}")(sweep.x)
    np.testing.assert_array_equal(sibling, 2 * sweep.x)

    with pytest.raises(AttributeError, match="was not rebuilt"):
        raw.mode()
    with pytest.raises(UnsupportedError, match=class_name) as raised:
        working_distributions({"action": raw})

    error = pickle.loads(pickle.dumps(raised.value))
    assert error.class_name == class_name
    for name, offset in offsets.items():
        assert repr(name) in str(error)
        np.testing.assert_array_equal(np.squeeze(error.parameters[name]), sweep.x + offset)


@pytest.mark.parametrize(("stack", "module"), [("tf2.4.1", "program1"), ("tf2.8.4", "program2")])
def test_the_programs_own_class_is_used(stack, module):
    sweep = Sweep.of(stack)
    signature = sweep.output_signature("homemade_nested")
    # A module name of its own keeps the class from other tests.
    signature.ParseFromString(signature.SerializeToString().replace(b"__main__", module.encode()))
    tensors = tf.function(lambda x: sweep.flat_outputs("homemade_nested", x), autograph=False)
    homemade = type(tfd.Normal)("Homemade", (tfd.Normal,), {"__module__": module})

    distribution, _ = rebuild(signature, tensors(sweep.x))

    assert type(distribution.distribution) is homemade
    np.testing.assert_array_equal(distribution.mean(), sweep.x)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("this", "Anything"),
        ("builtins", "dict"),
        ("tensorflow.python.module.module", "Module"),
        ("tensorflow_probability.python.distributions.kullback_leibler", "kl_divergence"),
        ("tf_agents.distributions.utils", "tf"),
        ("policyport.tf.type_specs.stand_ins", "_own_arguments"),
    ],
)
def test_a_saved_name_imports_and_calls_nothing(module, name):
    signature = Sweep.of("tf2.2.0").output_signature("Gamma")
    state = signature.type_spec_value.type_state.tuple_value.values
    saved_module, saved_name = state[1].tuple_value.values
    saved_module.string_value, saved_name.string_value = module, name

    with pytest.raises(UnavailableClassError, match="no such class"):
        rebuild(signature, [tf.ones(3), tf.ones(3)])
    assert "this" not in sys.modules


def test_an_argument_that_today_has_no_meaning_is_reported_not_dropped():
    signature = Sweep.of("tf2.2.0").output_signature("Gamma")
    constants = signature.type_spec_value.type_state.tuple_value.values[3].dict_value
    constants.fields["skew"].float64_value = 2

    with pytest.raises(UnavailableClassError, match=r"(?s)Gamma.*'skew': 2\.0"):
        rebuild(signature, [tf.ones(3), tf.ones(3)])
