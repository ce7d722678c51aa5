"""Sonnet networks, saved the way Acme's Snapshotter saves them.

A snapshot has no signatures. Its root is a revived type, "acme_snapshot", with a traced __call__,
the network's variables in two tuples and, if it is recurrent, `initial_state(batch_size)`.
"""

import tensorflow as tf
from tensorflow.python.saved_model import revived_types

from ..function_case import record_function
from ..q_function import as_features
from ..randomness import random_observation, randomise, rng_for
from ..registry import saved_by
from ..spaces import BATCH, N_ACTIONS, OBS, batched
from .modules import diagonal_normal, save_returning_distribution, write_recording
from .observations import vector


class Snapshot(tf.Module):
    @tf.function
    def __call__(self, *args, **kwargs):
        return self._module(*args, **kwargs)


revived_types.register_revived_type(
    "acme_snapshot",
    lambda value: isinstance(value, Snapshot),
    [revived_types.VersionedTypeRegistration(lambda _: Snapshot(), 1, 1, 1, setter=setattr)],
)


def sonnet():
    import sonnet  # Only some stacks have it.

    return sonnet


def build(name, network, specs, *state):
    network(random_observation(specs, BATCH, rng_for(name)), *state)
    randomise(network.variables, rng_for(name, "weights"), 2.0)


def save(network, inputs, wrap=lambda result: result):
    root = Snapshot()
    root._module = tf.function(lambda *args: wrap(network(*args)))
    root._variables = network.variables
    root._trainable_variables = network.trainable_variables
    root.__call__.get_concrete_function(*inputs)
    if hasattr(network, "initial_state"):
        root.initial_state = tf.function(network.initial_state)
        root.initial_state.get_concrete_function(tf.TensorSpec((), tf.int32))
    tf.saved_model.save(root, "policy")


def write_feed_forward(name, built):
    specs, network = built
    build(name, network, specs)
    save(network, [batched(specs)])
    record_function(name, "snapshot", lambda given, state: (network(given), state), specs=specs)


def write_recurrent(name, network):
    state = network.initial_state(BATCH)
    build(name, network, OBS, state)
    state_specs = tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:]), state)
    save(network, batched([OBS, state_specs]))
    record_function(name, "snapshot", network, state)


def write_stochastic(name, network):
    build(name, network, OBS)
    how = save_returning_distribution(lambda wrap: save(network, [batched(OBS)], wrap))
    write_recording(name, network, returned_via=how)


@saved_by(write_feed_forward)
def snapshot_actor():
    snt = sonnet()
    torso = [snt.Linear(8), snt.LayerNorm(-1, create_scale=True, create_offset=True), tf.tanh]
    return OBS, snt.Sequential([*torso, snt.Linear(3), tf.tanh])


@saved_by(write_feed_forward)
def snapshot_nested_observation():
    snt = sonnet()
    network = snt.Sequential([as_features, snt.nets.MLP([8, N_ACTIONS]), lambda q: tf.argmax(q, 1)])
    return {"position": vector(), "velocity": vector()}, network


@saved_by(write_recurrent)
def snapshot_recurrent():
    snt = sonnet()
    return snt.DeepRNN([snt.Linear(8), tf.nn.relu, snt.LSTM(5), snt.GRU(4), snt.Linear(3)])


@saved_by(write_stochastic)
def snapshot_distribution():
    snt = sonnet()
    return snt.Sequential([snt.nets.MLP([8, 4]), lambda h: diagonal_normal(h[:, :2], h[:, 2:])])
