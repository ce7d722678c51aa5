import numpy as np
import pytest
import tensorflow as tf

from policyport.errors import UnsupportedError
from policyport.tf.register import register_specs
from tests.loading.acting import assert_acts_as
from tests.recordings import Recording


@pytest.mark.parametrize(
    "name", ["tf2.3.0/dqn_greedy", "tf2.3.0/keys_colliding", "tf2.0.0/batch4_lstm"]
)
def test_a_plain_load_works_afterwards(name):
    recording = Recording.named(name)
    register_specs(recording.path)
    register_specs(recording.path)
    assert_acts_as(tf.saved_model.load(str(recording.path)), recording)


def test_the_stock_converter_works_afterwards():
    recording = Recording.named("tf2.3.0/dqn_greedy")
    register_specs(recording.path)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(recording.path), ["action"])
    run = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    inputs = {f"0/{field}": value for field, value in recording.time_steps[0]._asdict().items()}
    np.testing.assert_array_equal(run(**inputs)["action"], recording.nest("t0/action"))


def test_other_models_keep_their_names():
    register_specs(Recording.named("tf2.3.0/keys_colliding").path)
    other = tf.saved_model.load(str(Recording.named("tf2.2.0/dqn_conv").path))
    _, keywords = other.signatures["action"].structured_input_signature
    assert "0/observation" in keywords


def test_an_export_has_nothing_to_register(tmp_path):
    (tmp_path / "policy.tflite").write_bytes(b"\0\0\0\0TFL3")
    with pytest.raises(UnsupportedError, match="load_policy"):
        register_specs(tmp_path / "policy.tflite")
