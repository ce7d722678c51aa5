"""Weights stay current, and memory starts and lasts as the source's does."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

from policyport import PolicyError, TimeStep, convert, load_policy
from tests.handmade import ROUTES, normal, on_route, save, spec
from tests.recordings import Recording

DQN = Recording.named("tf2.3.0/dqn_greedy")


def tabular(folder, values):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.0] * 3)
    table.insert(np.int64([1, 2, 3]), values)
    bias = tf.Variable([0.0] * 3)

    def step(place):
        return tf.argmax(table.lookup(place) + bias, 1)

    return save(folder, step, spec(None, dtype=tf.int64), table=table, bias=bias)


def test_a_lookup_table_follows_updates_and_inserts(tmp_path):
    policy = load_policy(tabular(tmp_path / "a", np.eye(3, dtype="f")))
    assert policy.predict([1, 2, 3])[0].tolist() == [0, 1, 2]

    policy.update_from_checkpoint(tabular(tmp_path / "b", np.eye(3, dtype="f")[::-1]))
    assert policy.predict([1, 2, 3])[0].tolist() == [2, 1, 0]

    handle = policy.saved_model.table.resource_handle
    tf.raw_ops.LookupTableInsertV2(table_handle=handle, keys=np.int64([3]), values=[[0.0, 9, 0]])
    exported = load_policy(convert(policy, tmp_path / "p.tflite").path)
    for each in (policy, pickle.loads(pickle.dumps(policy)), exported):
        assert each.predict([1, 2, 3])[0].tolist() == [2, 1, 1]


def test_loading_leaves_variables_alone(tmp_path):
    count = tf.Variable(0.0)

    def step(x):
        return tfp.distributions.Normal(x + count.assign_add(1), 1.0)

    policy = load_policy(save(tmp_path, step, spec(None, 4), count=count))
    assert policy.action_spec.shape == (4,)
    assert policy.variables()[0].numpy() == 0


def with_initial_state(folder, initial):
    start = tf.function(initial, input_signature=[spec(dtype=tf.int32)], autograph=False)
    arguments = spec(None, 4), spec(None, dtype=tf.int32)
    return save(folder, lambda x, head: (x[:, 0], head), arguments, initial_state=start)


def test_a_random_initial_state_is_drawn_for_each_row_and_episode(tmp_path):
    path = with_initial_state(tmp_path, lambda n: tf.random.uniform([n], 0, 10**6, tf.int32, 5))
    policy = load_policy(path)
    _, state = policy.predict(normal(20, 4))
    _, later = policy.predict(normal(20, 4), state, episode_start=np.arange(20) < 10)

    assert len({*state, *later[:10]}) > 25
    assert later[10:].tolist() == state[10:].tolist()
    one, same, other = (load_policy(path, seed=s).get_initial_state(9).tolist() for s in (1, 1, 2))
    assert one == same != other
    with pytest.raises(PolicyError, match="initial state is random"):
        convert(path, tmp_path / "p.tflite")


def test_an_initial_state_that_differs_by_row(tmp_path):
    path = with_initial_state(tmp_path, tf.range)
    assert load_policy(path).predict(normal(3, 4))[1].tolist() == [0, 1, 2]
    with pytest.raises(PolicyError, match="differs by row"):
        convert(path, tmp_path / "p.tflite")


def keras_2(path, rows):
    model = tf_keras.Sequential(
        [tf_keras.layers.LSTM(8, stateful=True, batch_input_shape=(rows, 1, 4))]
    )
    model.save(path)
    return model


def keras_3(path, rows):
    keras = pytest.importorskip("keras", minversion="3")
    layers = [keras.Input(batch_shape=(rows, 1, 4)), keras.layers.GRU(8, stateful=True)]
    model = keras.Sequential(layers)
    model.export(path, verbose=False)
    return model


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("make", "rows"), [(keras_2, 1), (keras_3, 2)])
def test_a_stateful_keras_layer_is_the_policys_state(make, rows, route, tmp_path):
    model, x = make(str(tmp_path / "policy"), rows), normal(1, 1, 4)
    first, second = (np.asarray(model(x.repeat(rows, 0)))[0] for _ in range(2))
    policy = on_route(tmp_path / "policy", route)

    actions, state = policy.predict(x.repeat(3, 0))
    later, _ = policy.predict(x.repeat(3, 0), state, episode_start=[False, True, False])

    np.testing.assert_allclose(actions, [first] * 3, atol=1e-5)
    np.testing.assert_allclose(later, [second, first, second], atol=1e-5)


def counting(folder):
    count = tf.Variable(0.0)
    return save(folder, lambda x: x + count.assign_add(1), spec(None, 1), count=count)


def test_an_export_of_a_used_policy_starts_as_it_was_loaded_or_assigned(tmp_path):
    policy = load_policy(counting(tmp_path))

    def exported_first_action():
        path = convert(policy, tmp_path / "p.tflite", force=True).path
        return load_policy(path).predict([0.0])[0]

    assert [policy.predict([0.0])[0] for _ in range(3)] == [1, 2, 3]
    assert exported_first_action() == 1
    policy.variables()[0].assign(50)
    assert policy.predict([0.0])[0] == 51
    assert exported_first_action() == 51


@pytest.mark.parametrize("engine", ["tensorflow", "litert", "onnx"])
def test_every_engine_remembers_alike(engine, tmp_path):
    if engine == "onnx":
        pytest.importorskip("tf2onnx")
    total = tf.Variable(0.0)
    path = save(tmp_path, lambda x: x + total.assign_add(tf.reduce_sum(x)), spec(None), total=total)
    policy = load_policy(path, engine=engine)

    assert policy.predict(1.0) == (2, None)
    assert policy.predict([1.0, 2.0], episode_start=True)[0].tolist() == [5, 6]
    assert pickle.loads(pickle.dumps(policy)).predict(0.0)[0] == 4


def test_an_export_takes_one_set_of_weights_while_another_thread_updates(tmp_path):
    policy, observations = load_policy(DQN.path), DQN.time_steps[0].observation
    valid = [recording.nest("t0/action").tolist() for recording in DQN.weights.values()]
    with ThreadPoolExecutor(1) as pool:
        export = pool.submit(convert, policy, tmp_path / "p.tflite")
        while not export.done():
            for checkpoint in DQN.weights:
                policy.update_from_checkpoint(checkpoint)

    assert load_policy(export.result().path).predict(observations)[0].tolist() in valid


def test_a_seed_for_one_call(opened):
    policy, recording = opened("tf2.1.0/sac_actor")
    time_step = TimeStep(1, 0.0, 1.0, recording.time_steps[0].observation)
    one, same, other = (policy.action(time_step, seed=s).action.tolist() for s in (1, 1, (1, 2)))

    assert one == same != other
    assert policy.action(time_step).action.tolist() != one


def test_the_train_step_in_the_last_checkpoints_name():
    policy = load_policy(Recording.named("tf2.15.1/learner").path, "saved")
    steps = [policy.get_train_step_from_last_restored_checkpoint_path()]
    for checkpoint in (20, "saved"):
        policy.update_from_checkpoint(checkpoint)
        steps.append(policy.get_train_step_from_last_restored_checkpoint_path())
    assert steps == [None, 20, None]


LATER_SESSION = """
import sys, threading, tensorflow as tf, policyport
tf.compat.v1.disable_eager_execution()
policyport.load_policy(sys.argv[1]).predict([0.0] * 6)
both = threading.Barrier(2, timeout=20)
meetings = [tf.compat.v1.py_func(lambda: both.wait() >= 0, [], tf.bool) for _ in range(2)]
config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=3)
assert tf.compat.v1.Session(config=config).run(meetings) == [True, True]
"""


def test_a_later_session_keeps_its_threads():
    subprocess.run([sys.executable, "-c", LATER_SESSION, DQN.path], check=True)
