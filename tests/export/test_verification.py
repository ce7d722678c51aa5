"""The check that every export passes must fail on each way in which an export can be wrong."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from policyport import convert, export_serving, load_policy, upgrade, verify
from policyport.errors import InputError, VerificationError
from policyport.targets.tflite import writer as tflite
from policyport.targets.tflite.flatbuffer import operator_name, pack, unpack
from policyport.verification import statistics
from tests.handmade import assert_acts_as_saved, normal, on_route, save, spec
from tests.recordings import Recording

DQN = Recording.named("tf2.3.0/dqn_greedy")


def corrupt_a_weight(model):
    graph = model.subgraphs[0]
    layer = [op for op in graph.operators if operator_name(model, op) == "FULLY_CONNECTED"][-1]
    buffer = model.buffers[graph.tensors[layer.inputs[1]].buffer]
    weights = np.frombuffer(bytes(buffer.data), np.float32).copy()
    weights[np.argmax(abs(weights))] *= 0.5
    buffer.data = weights.view(np.uint8)


def swap_states(model):
    action, hidden, cell = model.subgraphs[0].outputs
    model.subgraphs[0].outputs = [action, cell, hidden]


def kill_the_sampler(model):
    """Leaves the op in place, but gives its readers a constant."""
    graph = model.subgraphs[0]
    [draw] = [op for op in graph.operators if operator_name(model, op).startswith("RANDOM")]
    model.buffers.append(schema.BufferT(np.float32([0.3]).view(np.uint8)))
    graph.tensors.append(schema.TensorT([], schema.TensorType.FLOAT32, len(model.buffers) - 1))
    for op in graph.operators:
        op.inputs = [len(graph.tensors) - 1 if i == draw.outputs[0] else i for i in op.inputs]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("tf2.6.5/td3_actor", corrupt_a_weight, "action: .* where the source gives"),
        ("tf2.3.0/dqn_greedy", corrupt_a_weight, "action: .* where the source gives"),
        ("tf2.1.0/drqn", swap_states, "next_state_0: .* where the source gives"),
        ("tf2.1.0/ppo_continuous_collect", kill_the_sampler, "draws of action differ"),
    ],
)
def test_a_wrong_export_is_never_written(name, spoil, message, tmp_path, monkeypatch):
    convert_rightly = tflite.to_model

    def convert_wrongly(*arguments):
        model = convert_rightly(*arguments)
        spoil(model)
        return model

    monkeypatch.setattr(tflite, "to_model", convert_wrongly)
    with pytest.raises(VerificationError, match=message):
        convert(Recording.named(name).path, tmp_path / "policy.tflite")
    assert not any(tmp_path.iterdir())


def test_verify_notices_damage_after_the_fact(tmp_path):
    path = convert(DQN.path, tmp_path / "policy.tflite").path
    assert verify(DQN.path, path).verification.rows > 1000

    model = unpack(path.read_bytes())
    corrupt_a_weight(model)
    path.write_bytes(pack(model))

    with pytest.raises(VerificationError, match="where the source gives"):
        verify(DQN.path, path)


@pytest.mark.parametrize(
    ("write", "output"), [(convert, "p.tflite"), (export_serving, "base"), (upgrade, "upgraded")]
)
def test_verify_tells_weights_apart(write, output, tmp_path):
    checkpoint = DQN.folder / "checkpoint"
    report = write(DQN.path, tmp_path / output, checkpoint=checkpoint)

    assert report.weights == str(checkpoint)
    assert verify(DQN.path, tmp_path / output, checkpoint=checkpoint).format == report.format
    with pytest.raises(VerificationError, match="weights"):
        verify(DQN.path, tmp_path / output)


def test_verify_covers_the_weights_of_the_original_signatures(tmp_path):
    first = export_serving(DQN.path, tmp_path).path
    second = export_serving(DQN.path, tmp_path, checkpoint=DQN.folder / "checkpoint").path
    shutil.copytree(second / "variables", first / "variables", dirs_exist_ok=True)
    with pytest.raises(VerificationError, match="Its signature 'action' gives another"):
        verify(DQN.path, first)


def test_verify_with_its_arguments_swapped(tmp_path):
    path = convert(DQN.path, tmp_path / "policy.tflite").path
    with pytest.raises(InputError, match="cannot be the source"):
        verify(path, DQN.path)


def near_ties(share):
    """In this share of rows, the best two scores differ by rounding alone."""
    weights = tf.Variable(normal(64, 1))

    def step(x):
        forwards, backwards = x @ weights, x[:, ::-1] @ weights[::-1]
        is_close = tf.abs(x[:, :1]) < share * 1.25
        return tf.argmax(tf.concat([forwards, backwards, tf.where(is_close, -1e9, 1e9)], 1), 1)

    return step, {"weights": weights}


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_a_few_ties_pass_and_many_do_not(share, tmp_path):
    step, kept = near_ties(share)
    path, observations = save(tmp_path, step, spec(None, 64), **kept), normal(3000, 64)
    if share < 0.1:
        assert convert(path, tmp_path / "p.tflite", observations=observations).verification.ties
    else:
        with pytest.raises(VerificationError, match="too many for ties"):
            convert(path, tmp_path / "p.tflite", observations=observations)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("step", [lambda x: x[:, 0] > x[:, 1], lambda x: x[:, 0] > 1.7005e9 + 1])
def test_float64_timestamps_are_kept_by_onnx_and_refused_by_tflite(step, given, tmp_path):
    path, x = (
        save(tmp_path, step, spec(None, 2, dtype=tf.float64)),
        1.7005e9 + 30.0 * normal(400, 2).astype("d"),
    )
    options = {"observations": x if given else None}

    with pytest.raises(VerificationError):
        on_route(path, "p.tflite", **options)
    assert np.array_equal(on_route(path, "p.onnx", **options).predict(x)[0], step(x))


def test_a_float64_network_still_converts_to_tflite(tmp_path):
    hidden, last = normal(4, 32).astype("d") / 2, normal(32, 2).astype("d") / 6
    path = save(
        tmp_path, lambda x: tf.tanh(tf.nn.relu(x @ hidden) @ last), spec(None, 4, dtype=tf.float64)
    )
    assert_acts_as_saved(on_route(path, "p.tflite"), path, [normal(9, 4).astype("d")])


def test_draws_on_bare_onnx_runtime_are_independent_from_the_first(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    on_route(save(tmp_path, three_dice, spec(None, 1)), "p.onnx")

    def first_step(seed, rows):
        onnxruntime.set_seed(seed)
        session = onnxruntime.InferenceSession(str(tmp_path / "p.onnx"))
        return session.run(["action"], {"observation": np.zeros((rows, 1), "f")})[0]

    assert np.bincount(first_step(5, 200_000) @ [64, 8, 1], minlength=512).min() > 280
    firsts = np.concatenate([first_step(seed, 1) for seed in range(1, 161)])
    assert min(np.bincount(die, minlength=8).min() for die in firsts.T) > 5


def three_dice(x):
    return tf.stack([tf.random.uniform(tf.shape(x)[:1], 0, 8, tf.int32) for _ in range(3)], 1)


def test_observations_from_files(tmp_path):
    recording = Recording.named("tf2.3.0/dqn_masked")
    policy, observation = load_policy(recording.path), recording.time_steps[0].observation
    np.savez(tmp_path / "whole.npz", **observation)
    np.savez(tmp_path / "part.npz", mask=observation["mask"], other=[])
    np.save(tmp_path / "pickled.npy", observation)

    report = convert(policy, tmp_path / "a.tflite", observations=tmp_path / "whole.npz")

    assert report.verification.largest_error == 0
    for file, message in [("part.npz", "lacks"), ("pickled.npy", "no Python objects")]:
        with pytest.raises(InputError, match=message):
            convert(policy, tmp_path / "b.tflite", observations=tmp_path / file)


SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=(n, 2)),
    "rare exploration": lambda rng, n: (rng.random(n) < 0.02) * rng.integers(4, size=n),
    "three": lambda rng, n: rng.random((n, 3)),
    "clipped": lambda rng, n: rng.normal(size=n).clip(-0.2, 0.2),
}


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_false_alarms_stay_under_their_bound(sampler):
    rng = np.random.default_rng(0)
    alarms = [
        statistics.difference(sampler(rng, 400), sampler(rng, 400), 0.02, 0) for _ in range(200)
    ]
    assert sum(map(bool, alarms)) <= 4


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        ("normal", lambda draws: draws * 1.15),
        ("normal", lambda draws: draws + 0.15),
        ("normal", lambda draws: draws[:, [0, 0]]),
        ("normal", lambda draws: draws[::2].repeat(2, axis=0)),
        ("normal", lambda draws: np.tile(draws[:8000], (2, 1))),
        ("rare exploration", np.zeros_like),
        ("three", lambda u: np.stack([u[:, 0], u[:, 1], (2 * u[:, 1] - u[:, 0]) % 1], 1)),
    ],
    ids=[
        "wider",
        "shifted",
        "one stream",
        "rows share",
        "calls repeat",
        "never explores",
        "in step",
    ],
)
def test_subtly_wrong_draws_are_noticed(kind, spoil):
    rng = np.random.default_rng(0)
    ours, theirs = (SAMPLERS[kind](rng, 16000) for _ in range(2))
    assert statistics.difference(ours, theirs, 1e-8, 1e-4) is None
    assert statistics.difference(spoil(ours), theirs, 1e-8, 1e-4)
