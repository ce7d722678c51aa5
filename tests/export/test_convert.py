"""`convert`'s interface and options, seen from the bare runtimes."""

import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
import tree
from ai_edge_litert.interpreter import Interpreter

from policyport import PolicyError, convert, load_policy, verify
from policyport.errors import VerificationError
from tests.recordings import Recording, assert_close, assert_same

DQN, CARTPOLE = Recording.named("tf2.3.0/dqn_greedy"), Recording.named("cartpole")


def bare(path, key="serving_default"):
    return Interpreter(str(path)).get_signature_runner(key)


def seen(recording, count=400):
    """Observations like the recorded ones."""
    rng = np.random.default_rng(0)

    def vary(leaf):
        rows = leaf[rng.integers(len(leaf), size=count)]
        return rows + rng.normal(0, leaf.std(), rows.shape) if leaf.dtype.kind == "f" else rows

    return tree.map_structure(vary, recording.time_steps[0].observation)


def test_a_bare_interpreter_gives_the_recorded_actions(tmp_path):
    report = convert(DQN.path, tmp_path / "policy.tflite")
    outputs = bare(report.path)(observation=DQN.time_steps[0].observation)

    assert_same(outputs, {"action": DQN.nest("t0/action")}, "outputs")
    assert report.ops == {"FULLY_CONNECTED": 3, "ARG_MAX": 1}


def test_a_bare_onnx_session_gives_the_recorded_actions(tmp_path):
    pytest.importorskip("tf2onnx")
    import onnx
    import onnxruntime

    path = str(convert(DQN.path, tmp_path / "policy.onnx").path)
    session = onnxruntime.InferenceSession(path)
    [action] = session.run(["action"], {"observation": DQN.time_steps[0].observation})

    onnx.checker.check_model(path, full_check=True)
    assert_same(action, DQN.nest("t0/action"), "action")


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        (
            "tf2.1.0/drqn",
            "observation state_0 state_1 step_type",
            "action next_state_0 next_state_1",
        ),
        ("tf2.1.0/ddpg_collect", "observation state_0", "action next_state_0"),
        (
            "tf2.3.0/keys_colliding",
            "observation_a_b observation_a_b_2 observation_a_b_3 observation_a_b_4",
            "action",
        ),
    ],
)
def test_tensor_names(name, inputs, outputs, tmp_path):
    runner = bare(convert(Recording.named(name).path, tmp_path / "policy.tflite").path)
    assert sorted(runner.get_input_details()) == inputs.split()
    assert sorted(runner.get_output_details()) == outputs.split()


@pytest.mark.parametrize("name", [DQN.name, "tf2.0.0/batch4_lstm", "tf2.1.0/ddpg_collect"])
@pytest.mark.parametrize("size", [1, np.int64(6)])
def test_a_fixed_batch_size(name, size, tmp_path):
    recording = Recording.named(name)
    path = convert(recording.path, tmp_path / "policy.tflite", batch_size=size).path

    assert bare(path).get_input_details()["observation"]["shape_signature"][0] == size
    recording.check(load_policy(path), exported=True)


def test_the_original_signature(tmp_path):
    path = convert(DQN.path, tmp_path / "policy.tflite", signature="action").path
    inputs = {f"0/{field}": value for field, value in DQN.time_steps[0]._asdict().items()}

    assert_same(bare(path, "action")(**inputs), {"action": DQN.nest("t0/action")}, "outputs")
    DQN.check(load_policy(path), exported=True)


def test_a_key_that_is_both_input_and_output_in_onnx(tmp_path):
    pytest.importorskip("tf2onnx")
    recording = Recording.named("tf2.3.0/no_nest_paths_lstm")
    report = convert(recording.path, tmp_path / "policy.onnx", signature="action")

    assert sum(key.removeprefix("next_") in report.inputs for key in report.outputs) == 2
    recording.check(load_policy(report.path), exported=True)


def test_the_original_signature_keeps_its_info(tmp_path):
    recording = Recording.named("tf2.13.1/ppo_discrete_collect")
    path = convert(recording.path, tmp_path / "policy.tflite", signature="action").path
    inputs = {f"0/{field}": value for field, value in recording.time_steps[0]._asdict().items()}

    logits = bare(path, "action")(**inputs)["info/dist_params/logits"]

    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert_close(chances, recording.nest("t0/dist/_/probs"), "probabilities")


@pytest.mark.parametrize("name", ["tf2.1.0/sac_actor", "tf2.11.1/dqn_collect"])
def test_bare_interpreters_draw_apart(name, tmp_path):
    recording = Recording.named(name)
    path = convert(recording.path, tmp_path / "policy.tflite").path
    observation = recording.time_steps[0].observation.repeat(100, axis=0)
    one, other = (bare(path)(observation=observation)["action"] for _ in range(2))
    assert np.any(one != other)


def test_the_greedy_policy(tmp_path):
    recording = Recording.named("tf2.5.3/boltzmann")
    report = convert(recording.path, tmp_path / "policy.tflite", deterministic=True)
    outputs = bare(report.path)(observation=recording.time_steps[0].observation)

    assert not report.stochastic
    assert_same(outputs["action"], recording.nest("t0/dist/_/mode"), "action")


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8"])
@pytest.mark.parametrize("name", ["tf2.3.0/dqn_masked", "tf2.1.0/sac_actor", "tf2.1.0/drqn"])
def test_quantising_keeps_the_actions(name, mode, tmp_path):
    recording = Recording.named(name)
    observations, path = seen(recording), tmp_path / "policy.tflite"

    report = convert(recording.path, path, quantize=mode, observations=observations)

    assert report.verification.agreement >= 0.9
    assert verify(recording.path, path, observations=observations).verification.agreement >= 0.9


class Wide(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(np.random.default_rng(0).normal(size=(512, 128)).astype("f"))

    @tf.function(input_signature=[tf.TensorSpec((None, 512))])
    def __call__(self, x):
        return x @ self.weights


@pytest.mark.parametrize(
    ("mode", "bytes_each"), [(None, 4), ("float16", 2), ("dynamic", 1), ("int8", 1)]
)
def test_quantising_shrinks_the_weights(mode, bytes_each, tmp_path):
    tf.saved_model.save(Wide(), str(tmp_path / "policy"))
    observations = np.random.default_rng(0).uniform(size=(400, 512))
    report = convert(
        tmp_path / "policy", tmp_path / "p.tflite", quantize=mode, observations=observations
    )
    assert round(report.size / (512 * 128)) == bytes_each


def test_poor_agreement_fails_unless_the_threshold_is_lowered(tmp_path):
    observations = seen(DQN)
    observations[0] *= 1000  # One outlier leaves no resolution for the rest.
    options = {"quantize": "int8", "observations": observations}

    with pytest.raises(VerificationError, match=r"(?s)90% are needed.*--min-agreement"):
        convert(DQN.path, tmp_path / "policy.tflite", **options)
    report = convert(DQN.path, tmp_path / "policy.tflite", min_agreement=0.1, **options)

    assert 0.1 <= report.verification.agreement < 0.9


def test_with_an_environment_the_gate_is_the_return(tmp_path):
    pytest.importorskip("gymnasium")
    options = {"quantize": "int8", "env": "CartPole-v1"}
    found = convert(CARTPOLE.path, tmp_path / "policy.tflite", **options).verification
    assert found.source_return == 500
    assert found.export_return >= 450

    broken = load_policy(CARTPOLE.path)
    broken.variables()[-1].assign([100, 0])
    convert(broken, tmp_path / "broken.tflite", **options)
    with pytest.raises(VerificationError, match="where the source returns 500"):
        verify(CARTPOLE.path, tmp_path / "broken.tflite", env="CartPole-v1")


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize("name", [DQN.name, "tf2.2.0/dqn_conv", "tf2.1.0/drqn"])
def test_micro(name, quantize, tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    recording = Recording.named(name)
    options = {"quantize": quantize, "observations": seen(recording)}
    report = convert(recording.path, tmp_path / "policy.tflite", micro=True, **options)
    interpreter = runtime.Interpreter.from_file(
        str(report.path), arena_size=report.micro.arena_size
    )

    def first_action(observation):
        for index, spec in enumerate(report.inputs.values()):
            interpreter.set_input(spec.filled(1) if index else observation[None], index)
        interpreter.invoke()
        return interpreter.get_output(0)[0]

    actions = [first_action(observation) for observation in recording.time_steps[0].observation]
    assert np.sum(actions != recording.nest("t0/action")) <= (1 if quantize else 0)


@pytest.mark.skipif(not shutil.which("gcc"), reason="compiles the C array")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_c_array_is_the_file(language, tmp_path):
    pytest.importorskip("tflite_micro")
    report = convert(DQN.path, tmp_path / '2 "*é.tflite', micro=True)
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n"
        "static char arena[POLICY_2_ARENA_SIZE + POLICY_2_INPUT_OBSERVATION];\n"
        "int main(void) { fwrite(policy_2_model, 1, policy_2_model_len, stdout); return *arena; }"
    )
    sources = ["-include", report.micro.header, "main.c", report.micro.source]
    subprocess.run(["gcc", "-Wall", "-Werror", "-x", language, *sources], cwd=tmp_path, check=True)

    assert subprocess.check_output(tmp_path / "a.out") == report.path.read_bytes()


def test_micro_takes_discrete_observations_that_fit_32_bits(tmp_path):
    pytest.importorskip("tflite_micro")
    root = tf.Module()
    root.__call__ = tf.function(
        lambda x: tf.one_hot(x, 4), [tf.TensorSpec([None], tf.int64)], autograph=False
    )
    tf.saved_model.save(root, str(tmp_path / "policy"))
    policy = load_policy(convert(tmp_path / "policy", tmp_path / "p.tflite", micro=True).path)

    assert policy.predict(2)[0].tolist() == [0, 0, 1, 0]
    with pytest.raises(PolicyError, match="4294967298 does not fit int32"):
        policy.predict(2**32 + 2)


def test_micro_refuses_draws(tmp_path):
    pytest.importorskip("tflite_micro")
    with pytest.raises(PolicyError, match=r"(?s)RandomStandardNormal, from .*--deterministic"):
        convert(Recording.named("tf2.1.0/sac_actor").path, tmp_path / "p.tflite", micro=True)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("p.pb", {}, "must end in .tflite or .onnx"),
        ("p.tflite", {"batch_size": 0}, "from 1 up"),
        ("p.tflite", {"quantize": "int8"}, "--observations FILE or --env ID"),
        ("p.tflite", {"quantize": "int4"}, "expected one of"),
        ("p.tflite", {"seed": -3}, "from 0 up"),
        ("p.onnx", {"micro": True}, "for .tflite files only"),
        ("p.tflite", {"signature": "train"}, "not 'train'"),
    ],
)
def test_bad_options(output, options, message, tmp_path):
    with pytest.raises(PolicyError, match=message):
        convert(DQN.path, tmp_path / output, **options)
    assert not any(tmp_path.iterdir())


def test_a_learners_newest_checkpoint_is_exported(tmp_path):
    recording = Recording.named("tf2.15.1/learner")
    report = convert(recording.path, tmp_path / "policy.tflite")
    assert (report.train_step, report.weights[-10:]) == (40, "0000000040")

    orphan = shutil.copytree(recording.path, tmp_path / "greedy_policy")
    with pytest.raises(PolicyError, match="--checkpoint saved"):
        convert(orphan, tmp_path / "untrained.tflite")
    assert convert(orphan, tmp_path / "untrained.tflite", checkpoint="saved").train_step == 0


def test_nothing_is_replaced_without_force(tmp_path):
    path = tmp_path / "policy.tflite"
    path.write_bytes(b"mine")
    with pytest.raises(PolicyError, match="--force"):
        convert(DQN.path, path)
    assert path.read_bytes() == b"mine"

    convert(DQN.path, path, force=True)
    DQN.check(load_policy(path), exported=True)
