import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow_probability import distributions as tfd

from policyport.savedmodel.locate import locate
from policyport.savedmodel.protos import StructuredValue
from policyport.savedmodel.scan import scan
from policyport.tf.type_specs.registration import decode_structure, register
from tests.recordings import TOLERANCE, Recording
from tests.specs.sweep import Sweep


def run_fresh(scenario):
    command = [sys.executable, "-m", "tests.specs.fresh_process", scenario]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def test_in_a_process_that_has_only_tensorflow():
    run_fresh("only_tensorflow")


@pytest.mark.skipif(not importlib.util.find_spec("tf_agents"), reason="needs tf-agents")
@pytest.mark.parametrize("scenario", ["agents_before", "agents_after"])
def test_beside_tf_agents(scenario):
    run_fresh(scenario)


def test_stock_converter_opens_a_registered_policy():
    recording = Recording.named("tf2.3.0/dqn_greedy")
    path = recording.folder / "policy"
    register(scan(locate(path)))

    converter = tf.lite.TFLiteConverter.from_saved_model(str(path), signature_keys=["action"])
    act = Interpreter(model_content=converter.convert()).get_signature_runner("action")

    inputs = {name: recording.arrays[f"t0/{name[2:]}"] for name in act.get_input_details()}
    np.testing.assert_array_equal(act(**inputs)["action"], recording.arrays["t0/action"])


def test_a_signature_returns_its_distribution():
    recording = Recording.named("tf2.5.3/module_tanh_transformed")
    path = recording.folder / "policy"
    register(scan(locate(path)))

    module = tf.saved_model.load(str(path))
    outputs = module.signatures["serving_default"](tf.constant(recording.arrays["t0/observation"]))

    log_prob = outputs["output_0"].log_prob(recording.arrays["t0/dist/_/probe"])
    np.testing.assert_allclose(log_prob, recording.arrays["t0/dist/_/log_prob"], **TOLERANCE)


def test_specs_that_were_not_scanned_fail_as_before():
    sweep = Sweep.of("tf2.2.0")
    register(sweep.scan)
    other = sweep.output_signature("Gamma")
    other.type_spec_value.type_spec_class_name = "_AnotherSpec"
    proto = tf.__internal__.saved_model.encode_structure(None)
    proto.ParseFromString(other.SerializeToString())

    with pytest.raises(ValueError, match="not supported by this version"):
        tf.__internal__.saved_model.decode_proto(proto)


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_current_model_keeps_tfps_own_specs(tmp_path):
    spec = tf.type_spec_from_value(tfd.Normal(tf.zeros(3), tf.ones(3)))
    module = tf.Module()
    module.mean = tf.function(lambda normal: normal.mean(), [spec], autograph=False)
    tf.saved_model.save(module, str(tmp_path), signatures={})

    register(scan(locate(tmp_path)))
    mean = tf.saved_model.load(str(tmp_path)).mean

    assert mean.input_signature == (spec,)
    np.testing.assert_array_equal(mean(tfd.Normal([1.0, 2.0, 3.0], tf.ones(3))), [1, 2, 3])


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_loaded_model_can_be_saved_again(tmp_path):
    sweep, cases = Sweep.of("tf2.4.1"), ["agents_DeterministicWithLogProb", "VectorExponentialDiag"]
    kept = tf.Module()
    for case in [*cases, "homemade_nested"]:
        setattr(kept, case, getattr(sweep.module, case))
    tf.saved_model.save(kept, str(tmp_path), signatures={})

    register(scan(locate(tmp_path)))
    again = tf.saved_model.load(str(tmp_path))

    for case in cases:
        sweep.assert_recorded(case, sweep.statistics(case, getattr(again, case)(sweep.x)))
    np.testing.assert_array_equal(again.homemade_nested(sweep.x)[1], 2 * sweep.x)


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_registered_and_built_in_types_are_left_to_tensorflow():
    class Reading(tf.experimental.ExtensionType):
        __name__ = "tests.Reading"
        value: tf.Tensor

    specs = (
        tf.type_spec_from_value(Reading(1.0)),
        tf.RaggedTensorSpec([2, None]),
        tf.SparseTensorSpec([3]),
    )
    encoded = tf.__internal__.saved_model.encode_structure(specs).SerializeToString()

    assert decode_structure(StructuredValue.FromString(encoded)) == specs
