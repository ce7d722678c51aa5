"""What the quantised gate must not pass, and the runtimes in the field that a file must suit."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from policyport import convert, export_serving, load_policy
from policyport.errors import VerificationError
from policyport.targets.tflite.flatbuffer import unpack
from tests.handmade import normal, save, spec
from tests.recordings import Recording

CARTPOLE, SEEN = Recording.named("cartpole").path, normal(500, 4) / 10
OLD_PYTHON = os.environ.get("POLICYPORT_OLD_PYTHON")


def test_a_file_that_loses_the_rare_action(tmp_path):
    weights, bias = tf.Variable([[0, 1], [1e-2, 1e-2]]), tf.Variable([1.55, 0])
    step = lambda x: tf.argmax(x @ weights + bias, 1)  # noqa: E731
    path = save(tmp_path, step, spec(None, 2), weights=weights, bias=bias)
    x = np.stack([normal(2000), np.linspace(0, 5e3, 2000)[::-1]], 1)

    with pytest.raises(VerificationError, match=r"0.0% of the \d+ steps in which action is 1"):
        convert(path, tmp_path / "p.tflite", quantize="int8", observations=x)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_policy_that_works_far_from_the_drawn_observations(is_hidden, tmp_path):
    weights, centre = normal(4, 3), np.float32([7001.7, 6998.3, 7001.9, 7002.1])

    def step(x):
        return tf.argmax(x @ weights - centre @ weights if is_hidden else (x - centre) @ weights, 1)

    with pytest.raises(VerificationError, match="observations from real use"):
        convert(save(tmp_path, step, spec(None, 4)), tmp_path / "p.tflite", quantize="float16")


def test_drawn_observations_that_bring_out_every_action_will_do(tmp_path):
    assert (
        convert(CARTPOLE, tmp_path / "p.tflite", quantize="float16").verification.agreement > 0.99
    )


def test_a_greedy_export_can_be_quantised(tmp_path):
    path, options = Recording.named("tf2.5.3/boltzmann").path, {"observations": normal(400, 6)}
    report = convert(path, tmp_path / "p.tflite", deterministic=True, quantize="float16", **options)
    assert report.verification.agreement > 0.95


@pytest.mark.parametrize("quantize", ["dynamic", "int8"])
def test_a_dense_layer_has_one_scale(quantize, tmp_path):
    report = convert(CARTPOLE, tmp_path / "p.tflite", quantize=quantize, observations=SEEN)
    tensors = unpack(report.path.read_bytes()).subgraphs[0].tensors
    scales = [t.quantization.scale for t in tensors if t.quantization]

    assert {len(scale) for scale in scales if scale is not None} == {1}
    assert tuple(map(int, report.oldest_runtime.split()[-1].split("."))) <= (2, 15, 0)


def test_a_report_gives_the_files_own_types(tmp_path):
    pytest.importorskip("tflite_micro")
    assert convert(CARTPOLE, tmp_path / "p.tflite", micro=True).outputs["action"].dtype == np.int32


def test_observations_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save(tmp_path / "seen.npy", SEEN)
    assert convert(CARTPOLE, "~/p.tflite", observations="~/seen.npy").verification.rows > 500


@pytest.mark.skipif(not OLD_PYTHON, reason="needs TensorFlow 2.15 and TFLite Micro of March 2024")
def test_old_runtimes_act_as_the_newest_do(tmp_path):
    files = {
        "float": {},
        "float16": {"quantize": "float16"},
        "dynamic": {"quantize": "dynamic"},
        "int8": {"quantize": "int8"},
        "micro_float": {"micro": True},
        "micro_int8": {"micro": True, "quantize": "int8"},
    }
    for name, options in files.items():
        convert(CARTPOLE, tmp_path / f"{name}.tflite", observations=SEEN, **options)
    export_serving(CARTPOLE, tmp_path / "serving")
    np.save(tmp_path / "seen.npy", SEEN)

    script = Path(__file__).with_name("old_runtimes.py")
    subprocess.run([OLD_PYTHON, script], cwd=tmp_path, check=True)
    actions = json.loads((tmp_path / "actions.json").read_text())

    assert actions.keys() == {*files, "serving"}
    for name, old in actions.items():
        export = tmp_path / (name if name == "serving" else f"{name}.tflite")
        assert np.mean(old == load_policy(export).predict(SEEN)[0]) > 0.98, name
