import copy
import dataclasses

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2

from policyport.errors import PolicyError, SourceError
from policyport.savedmodel.protos import StructuredValue
from policyport.savedmodel.type_specs.layouts import read_record
from policyport.savedmodel.type_specs.resolution import describe
from policyport.tf.type_specs.distributions import working_distributions
from policyport.tf.type_specs.registration import decode_structure, register
from policyport.tf.type_specs.saved import SavedSpec
from tests import mutation
from tests.specs.sweep import Sweep


@pytest.mark.parametrize(("version", "length"), [(1, 4), (2, 5), (3, 6), (4, 7)])
def test_every_version_of_the_auto_composite_state(version, length):
    signature = Sweep.of("tf2.8.4").output_signature("Beta")
    state = signature.type_spec_value.type_state.tuple_value.values
    state[0].int64_value = version
    state.add().tuple_value.SetInParent()
    del state[length:]

    beta = tf.nest.pack_sequence_as(
        decode_structure(signature), [tf.constant(3.0), tf.constant(1.0)], expand_composites=True
    )

    assert (beta.concentration0, beta.concentration1) == (3, 1)


def test_a_deferred_tensors_components_follow_its_constructor():
    specs = Sweep.of("tf2.8.4").scan.type_specs
    order = {
        record.class_name: list(record.components)
        for record in map(read_record, specs)
        if record.module == "tfp.util"
    }
    assert order == {
        "DeferredTensor": ["pretransformed_input", "transform_fn"],
        "TransformedVariable": ["bijector", "pretransformed_input"],
    }


def truncate_state(spec):
    del spec.type_state.tuple_value.values[2:]


def replace_components(spec):
    spec.type_state.tuple_value.values[1].string_value = "text"


def miscount(spec):
    spec.num_flat_components = 3


def lose_a_dtype(spec):
    components = spec.type_state.tuple_value.values[1].dict_value
    components.fields["concentration0"].tensor_spec_value.dtype = 999


@pytest.mark.parametrize("damage", [truncate_state, replace_components, miscount, lose_a_dtype])
def test_a_malformed_spec_is_named(damage):
    signature = Sweep.of("tf2.8.4").output_signature("Beta")
    damage(signature.type_spec_value)

    with pytest.raises(SourceError, match=r"Beta_ACTTypeSpec' is malformed"):
        decode_structure(signature)


def small_tensor(spec):
    shape = [] if spec.shape.rank is None else [min(size or 2, 3) for size in spec.shape]
    return tf.ones(shape, spec.dtype if spec.dtype in (tf.int32, tf.int64) else tf.float32)


def open_and_build(scan, spec):
    """Takes `spec` through everything that reads one."""
    describe(spec)
    register(dataclasses.replace(scan, type_specs=(spec,)))
    structure = StructuredValue(type_spec_value=spec)
    decoded = decode_structure(structure)
    if isinstance(decoded, SavedSpec):
        as_loaded = struct_pb2.StructuredValue.FromString(structure.SerializeToString())
        tf.__internal__.saved_model.decode_proto(as_loaded)
    working_distributions(tf.nest.map_structure(small_tensor, decoded, expand_composites=True))


def test_mutated_specs_raise_only_policy_errors():
    scans = [sweep.scan for sweep in Sweep.all()]
    specs = [spec for scan in scans for spec in scan.type_specs]
    specs.sort(key=lambda spec: spec.SerializeToString(deterministic=True))
    outcomes = set()
    for seed, rng in mutation.cases(300):
        spec = copy.deepcopy(rng.choice(specs))
        for _ in range(rng.choice([1, 1, 2, 4])):
            mutation.mutate_message(spec, rng)
        try:
            open_and_build(scans[0], spec)
        except PolicyError as error:
            outcomes.add(type(error).__name__)
        except Exception as error:
            pytest.fail(f"seed {seed}: {error!r}")
        else:
            outcomes.add("built")
    assert outcomes == {"built", "SourceError", "UnavailableClassError"}
