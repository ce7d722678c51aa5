"""Models that offer one serving signature: Keras models, and TF 1 graphs laid out as RLlib's."""

import numpy as np
import tensorflow as tf

from ..function_case import record_function
from ..randomness import random_weights, randomise, rng_for
from ..registry import saved_by
from ..spaces import BATCH, N_ACTIONS, OBS, OBS_DIM
from .observations import vector

tf1 = tf.compat.v1
layers = tf.keras.layers
CELL = 5


def write_keras(name, built):
    specs, model = built
    randomise(model.variables, rng_for(name, "weights"), 1.2)
    model.save("policy", save_format="tf")
    record_function(name, "signature", lambda given, state: (model(given), state), specs=specs)


@saved_by(write_keras)
def keras_model():
    hidden = layers.Dense(8, "relu", input_shape=[OBS_DIM])
    return OBS, tf.keras.Sequential([hidden, layers.Dense(3, "tanh")])


@saved_by(write_keras)
def keras_two_inputs():
    inputs = {key: tf.keras.Input([2], name=key) for key in ("goal", "position")}
    steer = layers.Dense(3, "tanh")(layers.Concatenate()(list(inputs.values())))
    return {key: vector() for key in inputs}, tf.keras.Model(inputs, steer)


class RllibGraph:
    """A greedy policy in a TF 1 graph, with the placeholders and keys of RLlib's export_model."""

    def __init__(self, rng, recurrent):
        self._rng = rng
        self.inputs = {
            "observations": tf1.placeholder(tf.float32, [None, OBS_DIM], "obs"),
            "prev_action": tf1.placeholder(tf.int64, [None], "prev_actions"),
            "prev_reward": tf1.placeholder(tf.float32, [None], "prev_rewards"),
            "is_training": tf1.placeholder_with_default(False, (), "is_training"),
            "timestep": tf1.placeholder_with_default(np.int64(0), (), "timestep"),
        }
        self.states_in, self.states_out = [], []
        hidden = tf.tanh(self._dense(self.inputs["observations"], 8, "fc_1"))
        if recurrent:
            hidden = self._lstm(hidden)
        logits = self._dense(hidden, N_ACTIONS, "fc_out")
        self.action = tf.argmax(logits, axis=1)
        self.outputs = {
            "actions_0": self.action,
            "action_dist_inputs": logits,
            "action_logp": tf.zeros_like(logits[:, 0]),
            "vf_preds": self._dense(hidden, 1, "value_out")[:, 0],
        }
        # RLlib keys state by tensor name, such as "default_policy/state_in_0:0".
        self.inputs.update((tensor.name, tensor) for tensor in self.states_in)
        self.outputs.update((tensor.name, tensor) for tensor in self.states_out)

    def _dense(self, inputs, units, name):
        kernel = random_weights((int(inputs.shape[1]), units), self._rng, 2.0).astype(np.float32)
        return tf.matmul(inputs, tf1.Variable(kernel, name=name, use_resource=False))

    def _lstm(self, features):
        lengths = self.inputs["seq_lens"] = tf1.placeholder(tf.int32, [None], "seq_lens")
        self.states_in = [
            tf1.placeholder(tf.float32, [None, CELL], f"state_in_{index}") for index in range(2)
        ]
        sequences = tf.reshape(features, [tf.shape(lengths)[0], -1, 8])
        lstm = layers.LSTM(CELL, return_sequences=True, return_state=True)
        mask = tf.sequence_mask(lengths)
        outputs, *self.states_out = lstm(sequences, mask=mask, initial_state=self.states_in)
        return tf.reshape(outputs, [-1, CELL])


def write_rllib(name, recurrent):
    with tf.Graph().as_default(), tf1.variable_scope("default_policy"):
        tf1.set_random_seed(1)
        graph = RllibGraph(rng_for(name, "weights"), recurrent)
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
        signature = tf1.saved_model.predict_signature_def(graph.inputs, graph.outputs)
        builder = tf1.saved_model.Builder("policy")
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()

    def step(observation, state):
        feed = {graph.inputs["observations"]: observation.numpy()}
        if recurrent:
            feed.update(zip(graph.states_in, state))
            feed[graph.inputs["seq_lens"]] = np.ones(BATCH)
        return session.run((graph.action, graph.states_out), feed)

    zeros = [np.zeros((BATCH, CELL), np.float32) for _ in graph.states_in]
    record_function(name, "rllib", step, zeros)


@saved_by(write_rllib)
def rllib_feed_forward():
    return False


@saved_by(write_rllib)
def rllib_recurrent():
    return True
