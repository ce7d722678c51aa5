"""A small Q network of the kind that users write themselves."""

import numpy as np
import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy

from .policy_case import Case
from .spaces import DISCRETE64, time_step_spec


def as_features(observation):
    """Every leaf of a batch, as float32 columns side by side."""
    columns = [
        tf.reshape(tf.cast(leaf, tf.float32), [-1, int(np.prod(leaf.shape.as_list()[1:]))])
        for leaf in tf.nest.flatten(observation)
    ]
    return tf.concat(columns, axis=1)


class QFunction(Network):
    """observation -> encode -> layers -> one value per action."""

    def __init__(self, specs, n_actions, encode, layers):
        super().__init__(input_tensor_spec=specs, state_spec=(), name="QFunction")
        self._encode = encode
        self._stack = [*layers, tf.keras.layers.Dense(n_actions)]

    def create_variables(self, input_tensor_spec=None, **kwargs):
        """TF-Agents' own draws a random input, which it cannot do for bool or int8."""
        zeros = tf.nest.map_structure(
            lambda spec: tf.zeros([1, *spec.shape], spec.dtype), self.input_tensor_spec
        )
        values, _ = self.call(zeros)
        self.built = True
        return tf.TensorSpec(values.shape[1:])

    def call(self, observation, step_type=None, network_state=(), training=False):
        hidden = self._encode(observation)
        for layer in self._stack:
            hidden = layer(hidden)
        return hidden, network_state


def greedy(specs, network, action=DISCRETE64, **options):
    """The case of a greedy policy over any Q network."""
    policy = GreedyPolicy(QPolicy(time_step_spec(specs), action, network))
    return Case(policy, [network], deterministic=True, **options)


def greedy_over(specs, encode=as_features, layers=(), action=DISCRETE64, **options):
    """The case of a greedy policy over a QFunction."""
    n_actions = int(action.maximum - action.minimum) + 1
    return greedy(specs, QFunction(specs, n_actions, encode, layers), action, **options)
