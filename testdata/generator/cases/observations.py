"""Observation nests, keys and dtypes."""

import collections

import tensorflow as tf
from tf_agents.networks.q_network import QNetwork

from ..agents import dqn
from ..policy_case import Case, policy_case
from ..q_function import as_features, greedy, greedy_over
from ..spaces import DISCRETE64, OBS_DIM, Bounded

Pose = collections.namedtuple("Pose", ["position", "heading"])


def vector(name=None):
    return tf.TensorSpec([2], tf.float32, name=name)


def keyed(*keys):
    """Leaves of one shape, so that only the values show a mix-up."""
    return greedy_over({key: vector() for key in keys})


def keyed_without_paths(*keys):
    """For keys that PolicySaver refuses in a signature, where users name each spec instead."""
    specs = {key: vector(f"input_{index}") for index, key in enumerate(keys)}
    return greedy_over(specs, saver_options={"use_nest_path_signatures": False})


@policy_case
def dqn_float64_obs():
    agent, networks = dqn(tf.TensorSpec([OBS_DIM], tf.float64, name="observation"))
    return Case(agent.policy, networks, deterministic=True)


@policy_case
def obs_deep_nest():
    sensors = collections.OrderedDict([("rear", vector()), ("front", [vector(), vector()])])
    return greedy_over({"sensors": sensors, "body": (Pose(vector(), vector()), {"fuel": vector()})})


@policy_case
def obs_ordered_dict():
    return greedy_over(collections.OrderedDict((key, vector(key)) for key in ("z", "a", "m")))


@policy_case
def obs_long_tuple():
    """More than ten leaves: as text, 10 sorts before 2."""
    return greedy_over(tuple(vector() for _ in range(12)))


@policy_case
def obs_list():
    return greedy_over([vector(), vector()])


@policy_case
def obs_namedtuple():
    return greedy_over(Pose(vector(), vector()))


@policy_case
def obs_empty_branch():
    return greedy_over({"position": vector(), "goal": vector(), "extras": {}, "unused": ()})


@policy_case
def obs_unused_leaf():
    return greedy_over({"seen": vector(), "ignored": vector()}, lambda leaves: leaves["seen"])


@policy_case
def obs_preprocessing_layers():
    specs = {"arm/angle": vector(), "camera": tf.TensorSpec([2, 3], tf.float32)}
    network = QNetwork(
        specs,
        DISCRETE64,
        preprocessing_layers={
            "arm/angle": tf.keras.layers.Dense(3),
            "camera": tf.keras.layers.Flatten(),
        },
        preprocessing_combiner=tf.keras.layers.Concatenate(),
        fc_layer_params=(8,),
    )
    return greedy(specs, network, checkpoint=True)


@policy_case
def keys_with_spaces():
    return keyed_without_paths("joint angle", "speed (m/s)", "load %")


@policy_case
def keys_with_punctuation():
    return keyed("arm/angle", "arm.speed", "left-wheel", "3d", "_private")


@policy_case
def keys_non_ascii():
    return keyed_without_paths("größe", "速度", "位置")


@policy_case
def keys_reserved():
    return keyed("class", "lambda", "self", "step_type", "reward", "observation", "state_0")


@policy_case
def keys_integer():
    return keyed(0, 2, 10)


@policy_case
def keys_colliding():
    return keyed("a_b", "a-b", "a.b", "a/b")


@policy_case
def keys_colliding_paths():
    return greedy_over({"a": {"b": vector()}, "a_b": vector()})


@policy_case
def keys_differing_in_case():
    return keyed_without_paths("Speed", "speed", "SPEED")


@policy_case
def keys_capitalised():
    return keyed("Speed", "RGB", "lastAction")


@policy_case
def specs_named_alike():
    return greedy_over({"left": vector("observation"), "right": vector("observation")})


@policy_case
def specs_unnamed():
    return greedy_over(vector(), action=Bounded((), tf.int64, 0, 3))


@policy_case
def obs_scalar():
    def waves(value):
        return tf.stack([tf.sin(3 * value), tf.cos(3 * value)], axis=1)

    return greedy_over(tf.TensorSpec((), tf.float32, name="observation"), waves)


@policy_case
def obs_discrete():
    cell = Bounded((), tf.int64, 0, 15, name="observation")
    return greedy_over(cell, lambda index: tf.one_hot(index, 16), gain=4.0)


@policy_case
def obs_every_dtype():
    specs = {dtype.name: tf.TensorSpec([2], dtype) for dtype in (tf.bool, tf.float16, tf.float64)}
    for dtype in (tf.int8, tf.int16, tf.int32, tf.int64):
        specs[dtype.name] = Bounded([2], dtype, -2, 2)
    specs["uint8"] = Bounded([2], tf.uint8, 0, 2)
    return greedy_over(specs)


@policy_case
def obs_bool():
    return greedy_over(tf.TensorSpec([OBS_DIM], tf.bool, name="observation"), gain=2.0)


@policy_case
def obs_float16():
    return greedy_over(tf.TensorSpec([OBS_DIM], tf.float16, name="observation"))


@policy_case
def obs_int8_board():
    return greedy_over(Bounded([3, 3], tf.int8, -1, 1, name="observation"))


@policy_case
def obs_large_int64():
    """Values that neither int32 nor float32 can hold."""
    clock = Bounded((), tf.int64, 2**53, 2**53 + 1000, name="observation")
    return greedy_over(clock, lambda ticks: as_features(tf.one_hot(ticks % 7, 7)), gain=3.0)
