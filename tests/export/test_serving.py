"""What goes with a Serving version. tests/test_recordings.py runs versions on the C++ loader."""

import csv
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from policyport import PolicyError, export_serving, load_policy, upgrade
from tests.recordings import Recording, assert_same

DQN = Recording.named("tf2.3.0/dqn_greedy")


def test_versions_count_up_and_are_never_replaced(tmp_path):
    checkpoint = DQN.folder / "checkpoint"
    first = export_serving(DQN.path, tmp_path, model_version=9)
    second = export_serving(DQN.path, tmp_path, checkpoint=checkpoint)
    with pytest.raises(PolicyError, match="9"):
        export_serving(DQN.path, tmp_path, model_version=9, force=True)

    assert sorted(tmp_path.iterdir()) == [second.path, first.path]
    assert second.path.name == "10"
    DQN.check(load_policy(first.path), exported=True)
    DQN.weights[checkpoint].check_outputs(load_policy(tmp_path), exported=True)


def test_side_files_and_commands_hold_any_path(tmp_path):
    base = tmp_path / 'it\'s "é", $(x) run[1]'
    report = export_serving(DQN.path, base)
    serving = report.serving

    [model] = text_format.Parse(
        serving.config.read_text(), ModelServerConfig()
    ).model_config_list.config
    assert (model.name, model.base_path) == ("it_s_x_run_1", str(base))
    docker, curl = shlex.split(serving.docker_run), shlex.split(serving.curl)
    [mount] = csv.reader([docker[docker.index("--mount") + 1]])
    assert mount[1:3] == [f"source={base}", "target=/models/it_s_x_run_1"]
    assert curl[2:] == [
        f"@{serving.sample_request}",
        "http://localhost:8501/v1/models/it_s_x_run_1:predict",
    ]
    assert np.shape(json.loads(serving.sample_request.read_text())["instances"]) == (1, 6)


def test_warm_up_requests_are_prediction_logs(tmp_path):
    path = export_serving(DQN.path, tmp_path).path / "assets.extra/tf_serving_warmup_requests"
    logs = map(PredictionLog.FromString, tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
    shapes = {tf.make_ndarray(log.predict_log.request.inputs["observation"]).shape for log in logs}
    assert shapes == {(1, 6), (8, 6)}


def test_the_greedy_policy(tmp_path):
    recording = Recording.named("tf2.5.3/boltzmann")
    export_serving(recording.path, tmp_path, deterministic=True)
    action, _ = load_policy(tmp_path).predict(recording.time_steps[0].observation)
    assert_same(action, recording.nest("t0/dist/_/mode"), "action")


def test_large_weights_are_stored_once(tmp_path):
    weights = np.random.default_rng(0).normal(size=(2048, 1024)).astype("f")
    root = tf.Module()
    root.weights = tf.Variable(weights)
    root.__call__ = tf.function(
        lambda x: x @ root.weights, [tf.TensorSpec((None, 2048))], autograph=False
    )
    tf.saved_model.save(root, str(tmp_path / "policy"))

    report = export_serving(tmp_path / "policy", tmp_path / "base")

    assert report.size < 1.1 * weights.nbytes
    assert_same(load_policy(report.path).predict(np.eye(2048)[5])[0], weights[5], "action")


def test_replicas_draw_apart_through_every_signature(tmp_path):
    recording = Recording.named("tf2.1.0/sac_actor")
    path, step = export_serving(recording.path, tmp_path).path, recording.time_steps[0]

    def replica():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
            return [
                session.run(
                    each.outputs["action"].name,
                    {t.name: getattr(step, k.split("/")[-1]) for k, t in each.inputs.items()},
                )
                for each in (signatures["serving_default"], signatures["action"])
            ]

    assert np.all(np.any(np.not_equal(replica(), replica()), axis=(1, 2)))


@pytest.mark.parametrize(
    "keys", [("arm.speed", "arm/angle"), ("pos/x", "pos0"), ("2d", "angle")], ids=str
)
def test_keys_that_tensorflow_sorts_in_another_order(keys, tmp_path):
    """It sorts a signature's arguments after it has made identifiers of them."""
    root, specs = tf.Module(), [tf.TensorSpec((None, 1), name=key) for key in keys]
    root.act = tf.function(lambda tens, ones: {"action": 10 * tens + ones}, specs, autograph=False)
    tf.saved_model.save(root, str(tmp_path / "policy"), {"act": root.act})
    observation = dict(zip(keys, np.float32([[[4]], [[2]]]), strict=True))

    path = export_serving(tmp_path / "policy", tmp_path / "base").path

    for source in (tmp_path / "policy", path):
        assert load_policy(source).predict(observation)[0] == 42
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        act = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def["act"]
        feeds = {act.inputs[key].name: value for key, value in observation.items()}
        assert session.run(act.outputs["action"].name, feeds) == 42


def test_bare_tools_open_it(tmp_path):
    path = export_serving(DQN.path, tmp_path).path
    program = (
        "import sys, tensorflow as tf; from tensorflow.python.tools import saved_model_cli;"
        "print(sorted(tf.saved_model.load(sys.argv[1]).signatures));"
        "assert 'tensorflow_probability' not in sys.modules;"
        "sys.argv[1:] = ['show', '--all', '--dir', sys.argv[1]]; saved_model_cli.main()"
    )

    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)

    assert "['action', 'get_initial_state', 'get_metadata', 'get_train_step', 'serving_d" in printed
    assert "inputs['observation'] tensor_info" in printed
    assert "N/A" not in printed


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
@pytest.mark.parametrize("write", [export_serving, upgrade])
def test_a_write_that_fails_inside_tensorflow(write, tmp_path):
    import resource

    policy, limits = load_policy(DQN.path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(PolicyError, match=r"/out' cannot be written: File too large\.$"):
            write(policy, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())
