"""PolicySaver's options, and saving without it."""

import inspect

import tensorflow as tf
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.trajectories import time_step

from ..agents import dqn
from ..policy_case import Case, policy_case
from ..q_function import greedy, greedy_over
from ..spaces import OBS, OBS_DIM, batched
from .layers import lstm_network
from .observations import vector


class PlainSaver:
    """What users write who have not found PolicySaver: tf.saved_model.save on the policy."""

    def __init__(self, policy):
        self._policy = policy

    def save(self, path):
        policy, action = self._policy, self._policy.action
        policy.action = tf.function(lambda time_step: action(time_step))
        policy.action.get_concrete_function(batched(policy.time_step_spec))
        tf.saved_model.save(policy, path)
        policy.action = action


def greedy_dqn(facts=(), **saver_options):
    agent, networks = dqn()
    return Case(
        agent.policy, networks, deterministic=True, saver_options=saver_options, facts=dict(facts)
    )


def with_input_fn(spec, encode, decode):
    def input_fn(given):
        observation = decode(given)
        rows = tf.shape(observation)[0]
        ones = tf.ones([rows])
        return time_step.TimeStep(tf.ones([rows], tf.int32), 0 * ones, ones, observation), ()

    options = {"input_fn_and_spec": (input_fn, spec)}
    return greedy_over(OBS, saver_options=options, encode_input=encode)


@policy_case
def dqn_batch1():
    return greedy_dqn(batch_size=1)


@policy_case
def batch4():
    return greedy_over(OBS, saver_options={"batch_size": 4})


@policy_case
def batch4_epsilon_greedy():
    agent, networks = dqn(epsilon_greedy=0.3)
    return Case(agent.collect_policy, networks, saver_options={"batch_size": 4})


@policy_case
def batch1_lstm():
    return greedy(OBS, lstm_network(6), gain=3.0, saver_options={"batch_size": 1})


@policy_case
def batch4_lstm():
    return greedy(OBS, lstm_network(6), gain=3.0, saver_options={"batch_size": 4})


@policy_case
def seeded():
    agent, networks = dqn(epsilon_greedy=0.3)
    return Case(agent.collect_policy, networks, saver_options={"seed": 7})


@policy_case
def dqn_no_nest_paths():
    return greedy_dqn(use_nest_path_signatures=False)


@policy_case
def no_nest_paths_nested():
    # The names sort in another order than the paths.
    specs = {"arm": (vector("zeta"), vector("mu")), "base": vector("alpha")}
    return greedy_over(specs, saver_options={"use_nest_path_signatures": False})


@policy_case
def no_nest_paths_lstm():
    options = {"use_nest_path_signatures": False}
    return greedy(OBS, lstm_network(6), gain=3.0, saver_options=options)


@policy_case
def dqn_with_metadata():
    facts = {"train_step": 12345, "metadata": None}
    options = {"train_step": tf.Variable(12345, dtype=tf.int64, trainable=False)}
    if "metadata" in inspect.signature(PolicySaver.__init__).parameters:
        facts["metadata"] = {"env_step": 67890, "avg_return": 19.5}
        options["metadata"] = {
            "env_step": tf.Variable(67890, dtype=tf.int64, trainable=False),
            "avg_return": tf.Variable(19.5, trainable=False),
        }
    return greedy_dqn(facts, **options)


@policy_case
def metadata_with_checkpoint():
    metadata = {"eval/return": 19.5, "goal": [1.0, 2.0]}
    options = {"metadata": {key: tf.Variable(value) for key, value in metadata.items()}}
    return greedy_over(OBS, checkpoint=True, saver_options=options, facts={"metadata": metadata})


@policy_case
def input_fn_dict():
    return with_input_fn(
        {
            "near": tf.TensorSpec([2], tf.float32, "near"),
            "far": tf.TensorSpec([4], tf.float32, "far"),
        },
        encode=lambda observation: {"near": observation[:, :2], "far": observation[:, 2:]},
        decode=lambda given: tf.concat([given["near"], given["far"]], axis=1),
    )


@policy_case
def input_fn_example():
    def serialise(row):
        example = tf.train.Example()
        example.features.feature["sensors"].float_list.value.extend(row)
        return example.SerializeToString()

    features = {"sensors": tf.io.FixedLenFeature([OBS_DIM], tf.float32)}
    return with_input_fn(
        tf.TensorSpec((), tf.string, "example"),
        encode=lambda observation: tf.constant([serialise(row) for row in observation.numpy()]),
        decode=lambda examples: tf.io.parse_example(examples, features)["sensors"],
    )


@policy_case
def plain_save():
    return greedy_over(OBS, saver=PlainSaver)
