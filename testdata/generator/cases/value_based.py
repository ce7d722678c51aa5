"""DQN and its relatives."""

import tensorflow as tf
from tf_agents.agents.categorical_dqn.categorical_dqn_agent import CategoricalDqnAgent
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.q_rnn_network import QRnnNetwork

from ..agents import adam, dqn
from ..policy_case import Case, policy_case
from ..spaces import DISCRETE64, HIDDEN, MASKED_OBS, OBS, Bounded, split_mask, time_step_spec


def masked_dqn(**options):
    network = QNetwork(MASKED_OBS["state"], DISCRETE64, fc_layer_params=HIDDEN)
    return dqn(
        MASKED_OBS, network, observation_and_action_constraint_splitter=split_mask, **options
    )


@policy_case
def dqn_greedy():
    agent, networks = dqn()
    return Case(agent.policy, networks, deterministic=True, checkpoint=True)


@policy_case
def dqn_collect():
    agent, networks = dqn(epsilon_greedy=0.3)
    return Case(agent.collect_policy, networks, facts={"epsilon": 0.3})


@policy_case
def dqn_decayed_epsilon():
    step = tf.Variable(600, dtype=tf.int64, trainable=False)
    epsilon = tf.compat.v1.train.polynomial_decay(1.0, step, 1000, end_learning_rate=0.1)
    agent, networks = dqn(epsilon_greedy=epsilon, train_step_counter=step)
    return Case(agent.collect_policy, networks, saver_options={"train_step": step})


@policy_case
def boltzmann():
    agent, networks = dqn(epsilon_greedy=None, boltzmann_temperature=0.7)
    return Case(agent.collect_policy, networks, facts={"temperature": 0.7})


@policy_case
def dqn_masked():
    agent, networks = masked_dqn()
    return Case(agent.policy, networks, deterministic=True)


@policy_case
def masked_epsilon_greedy():
    agent, networks = masked_dqn(epsilon_greedy=0.5)
    return Case(agent.collect_policy, networks, facts={"epsilon": 0.5})


@policy_case
def masked_boltzmann():
    agent, networks = masked_dqn(epsilon_greedy=None, boltzmann_temperature=0.7)
    return Case(agent.collect_policy, networks, facts={"temperature": 0.7})


@policy_case
def c51_greedy():
    network = CategoricalQNetwork(OBS, DISCRETE64, num_atoms=11, fc_layer_params=HIDDEN)
    agent = CategoricalDqnAgent(
        time_step_spec(OBS),
        DISCRETE64,
        categorical_q_network=network,
        optimizer=adam(),
        min_q_value=-5.0,
        max_q_value=5.0,
    )
    agent.initialize()
    return Case(agent.policy, [network], deterministic=True)


@policy_case
def drqn():
    sizes = {"input_fc_layer_params": (16,), "lstm_size": (16,), "output_fc_layer_params": (16,)}
    agent, networks = dqn(network=QRnnNetwork(OBS, DISCRETE64, **sizes))
    return Case(agent.policy, networks, deterministic=True, gain=2.0)


@policy_case
def dqn_conv():
    image = Bounded((24, 24, 3), tf.uint8, 0, 255, name="observation")
    network = QNetwork(
        image,
        DISCRETE64,
        preprocessing_layers=tf.keras.layers.Lambda(lambda x: tf.cast(x, tf.float32) / 127.5 - 1),
        conv_layer_params=[(8, 4, 2), (8, 3, 2)],
        fc_layer_params=(16,),
    )
    agent, networks = dqn(image, network)
    return Case(agent.policy, networks, deterministic=True, gain=1.6)
