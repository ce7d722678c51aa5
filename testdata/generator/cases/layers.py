"""Networks beyond dense layers and one LSTM."""

import tensorflow as tf
from tf_agents.networks.network import Network
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork
from tf_agents.policies.epsilon_greedy_policy import EpsilonGreedyPolicy

from ..policy_case import Case, policy_case
from ..q_function import greedy, greedy_over
from ..spaces import DISCRETE64, N_ACTIONS, OBS, Bounded

layers = tf.keras.layers
HISTORY = tf.TensorSpec([5, 3], tf.float32, name="observation")


class GruNetwork(Network):
    def __init__(self):
        super().__init__(OBS, [tf.TensorSpec([6], tf.float32, "memory")], name="GruNetwork")
        self._cell = layers.GRUCell(6)
        self._values = layers.Dense(N_ACTIONS)

    def call(self, observation, step_type=None, network_state=(), training=False):
        memory, _ = self._cell(observation, network_state)
        return self._values(memory), [memory]


def lstm_network(*sizes):
    return QRnnNetwork(
        OBS, DISCRETE64, input_fc_layer_params=(), lstm_size=sizes, output_fc_layer_params=()
    )


def sequential(recurrent_layer):
    from tf_agents.networks.sequential import Sequential

    network = Sequential([recurrent_layer, layers.Dense(N_ACTIONS)], input_spec=OBS)
    return greedy(OBS, network, gain=2.0)


def over_history(*stack):
    return greedy_over(HISTORY, tf.identity, [*stack, layers.Flatten()], gain=1.5)


@policy_case
def stacked_lstm():
    return greedy(OBS, lstm_network(6, 5), gain=3.0)


@policy_case
def lstm_epsilon_greedy():
    case = greedy(OBS, lstm_network(6))
    return Case(EpsilonGreedyPolicy(case.policy.wrapped_policy, 0.3), case.networks, gain=2.0)


@policy_case
def gru():
    return greedy(OBS, GruNetwork(), gain=2.0)


@policy_case
def gru_unrolled():
    from tf_agents.keras_layers.dynamic_unroll_layer import DynamicUnroll

    return sequential(DynamicUnroll(layers.GRUCell(6)))


@policy_case
def sequential_lstm():
    return sequential(layers.LSTM(6, return_sequences=True, return_state=True))


@policy_case
def sequential_gru():
    return sequential(layers.GRU(6, return_sequences=True, return_state=True))


@policy_case
def lstm_over_history():
    return over_history(layers.LSTM(6))


@policy_case
def conv1d_pooling():
    return over_history(layers.Conv1D(4, 2, padding="causal", activation="elu"), layers.MaxPool1D())


@policy_case
def attention():
    class SelfAttention(layers.MultiHeadAttention):
        def __call__(self, tokens):
            return super().__call__(tokens, tokens)

    return over_history(SelfAttention(num_heads=2, key_dim=3))


@policy_case
def embedding():
    items = Bounded([3], tf.int32, 0, 19, name="observation")
    return greedy_over(items, tf.identity, [layers.Embedding(20, 4), layers.Flatten()], gain=3.0)


@policy_case
def batch_norm():
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.LeakyReLU()]
    return greedy_over(OBS, layers=stack, checkpoint=True)


@policy_case
def conv_batch_norm():
    image = tf.TensorSpec([6, 6, 2], tf.float32, name="observation")
    stack = [layers.SeparableConv2D(3, 3), layers.BatchNormalization(), layers.Flatten()]
    return greedy_over(image, tf.identity, stack)


@policy_case
def layer_norm():
    return greedy_over(OBS, layers=[layers.Dense(8), layers.LayerNormalization(), layers.ReLU()])


@policy_case
def dropout():
    return greedy(OBS, QNetwork(OBS, DISCRETE64, fc_layer_params=(8,), dropout_layer_params=[0.5]))


@policy_case
def permanent_dropout():
    """Dropout that stays on while acting, as in dropout Thompson sampling."""
    rates = [{"rate": 0.5, "permanent": True}]
    case = greedy(OBS, QNetwork(OBS, DISCRETE64, fc_layer_params=(16,), dropout_layer_params=rates))
    return Case(case.policy, case.networks, gain=2.0, random_distribution=True)
