"""Scenarios that depend on what has been imported: `python -m tests.specs.fresh_process NAME`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.framework import type_spec_registry
from tensorflow.python.saved_model import nested_structure_coder

from policyport.savedmodel.type_specs.resolution import describe
from policyport.tf.type_specs.registration import register
from tests.specs.sweep import Sweep


def only_tensorflow():
    for sweep in Sweep.all():
        check_predicted_errors(sweep)

    names = dict(type_spec_registry._NAME_TO_TYPE_SPEC)
    codecs = len(nested_structure_coder._codecs)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(register, [sweep.scan for sweep in Sweep.all()] * 3))
    assert len(nested_structure_coder._codecs) == codecs + 1

    sweeps = [Sweep.of("tf2.8.4"), Sweep.of("tf2.13.1")]
    modules = [sweep.module for sweep in sweeps]
    modules[0].homemade_extension_type(sweeps[0].x)
    assert "tensorflow_probability" not in sys.modules
    assert names == type_spec_registry._NAME_TO_TYPE_SPEC

    for sweep in sweeps:
        check_cases(sweep, sweep.cases)
    assert "tf_agents" not in sys.modules


def agents_before():
    original = import_agents()
    assert type(check_agents_cases()) is original


def agents_after():
    check_agents_cases()
    original = import_agents()
    name = f"{original.__module__}.{original.__name__}_ACTTypeSpec"
    assert type_spec_registry.lookup(name).value_type.fget(None) is original
    check_agents_cases()


def check_predicted_errors(sweep):
    for spec in sweep.scan.type_specs:
        value = struct_pb2.StructuredValue()
        value.type_spec_value.ParseFromString(spec.SerializeToString())
        predicted = describe(spec).bare_load_error
        try:
            nested_structure_coder.decode_proto(value)
        except ValueError as error:
            assert str(error).startswith(predicted), (error, predicted)  # noqa: PT017
        else:
            assert predicted is None, predicted


def check_cases(sweep, cases):
    for case in cases:
        sweep.assert_recorded(case, sweep.statistics(case, getattr(sweep.module, case)(sweep.x)))


def check_agents_cases():
    """Returns the greedy distribution of the newest stack."""
    for sweep in Sweep.all():
        check_cases(sweep, [case for case in sweep.cases if case.startswith("agents_")])
    return Sweep.of("tf2.13.1").module.agents_DeterministicWithLogProb(tf.zeros([1, 3]))


def import_agents():
    import tf_agents

    return tf_agents.policies.greedy_policy.DeterministicWithLogProb


if __name__ == "__main__":
    globals()[sys.argv[1]]()
