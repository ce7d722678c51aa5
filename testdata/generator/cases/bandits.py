"""Contextual and multi-armed bandits. Each agent is imported late: old releases lack some."""

import numpy as np
import tensorflow as tf
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.networks.q_network import QNetwork

from ..agents import adam
from ..policy_case import Case, policy_case
from ..randomness import rng_for
from ..spaces import DISCRETE32, HIDDEN, N_ACTIONS, OBS, OBS_DIM, Bounded, time_step_spec

PER_ARM_OBS = {
    "global": tf.TensorSpec([3], tf.float32),
    "per_arm": tf.TensorSpec([N_ACTIONS, 2], tf.float32),
}


def train(agent, count=40, **experience):
    """One update on random experience, of which `experience` replaces fields."""
    agent.initialize()
    rng = rng_for("noise")
    noise = tf.nest.map_structure(
        lambda spec: tf.cast(rng.normal(size=[count, 1, *spec.shape.as_list()]), spec.dtype),
        getattr(agent, "training_data_spec", agent.collect_data_spec),
    )
    experience.setdefault("action", tf.constant(rng.randint(N_ACTIONS, size=(count, 1)), tf.int32))
    agent.train(noise._replace(**experience))
    return agent.policy


def train_on_linear_rewards(agent, count=40):
    rng = rng_for("bandit")
    observation = rng.normal(size=(count, 1, OBS_DIM)).astype(np.float32)
    action = rng.randint(N_ACTIONS, size=(count, 1)).astype(np.int32)
    theta = 0.4 * rng.normal(size=(N_ACTIONS, OBS_DIM))
    reward = (observation * theta[action]).sum(-1) + 0.1 * rng.normal(size=(count, 1))
    return train(
        agent,
        count,
        observation=tf.constant(observation),
        action=tf.constant(action),
        reward=tf.constant(reward, tf.float32),
    )


def linucb(specs=OBS, **options):
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent

    return LinearUCBAgent(time_step_spec(specs), DISCRETE32, alpha=0.5, **options)


def epsilon_greedy(specs, network, **options):
    from tf_agents.bandits.agents.neural_epsilon_greedy_agent import NeuralEpsilonGreedyAgent

    agent = NeuralEpsilonGreedyAgent(
        time_step_spec(specs), DISCRETE32, network, optimizer=adam(), epsilon=0.3, **options
    )
    agent.initialize()
    return Case(agent.policy, [network], facts={"epsilon": 0.3})


@policy_case
def bandit_linucb():
    return Case(train_on_linear_rewards(linucb()), deterministic=True)


@policy_case
def bandit_linucb_float64():
    agent = linucb(dtype=tf.float64, add_bias=True, emit_policy_info=("predicted_rewards_mean",))
    return Case(train_on_linear_rewards(agent), deterministic=True)


@policy_case
def bandit_linucb_eigen():
    return Case(train_on_linear_rewards(linucb(use_eigendecomp=True)), deterministic=True)


@policy_case
def bandit_linucb_per_arm():
    return Case(train(linucb(PER_ARM_OBS, accepts_per_arm_features=True)), deterministic=True)


@policy_case
def bandit_lints():
    from tf_agents.bandits.agents.linear_thompson_sampling_agent import LinearThompsonSamplingAgent

    agent = LinearThompsonSamplingAgent(time_step_spec(OBS), DISCRETE32)
    return Case(train_on_linear_rewards(agent), random_distribution=True)


@policy_case
def bandit_neural_eps_greedy():
    return epsilon_greedy(OBS, QNetwork(OBS, DISCRETE32, fc_layer_params=HIDDEN))


@policy_case
def bandit_neural_per_arm():
    from tf_agents.bandits.networks import global_and_arm_feature_network as towers

    specs = {**PER_ARM_OBS, "num_actions": Bounded((), tf.int32, 2, N_ACTIONS)}
    network = towers.create_feed_forward_common_tower_network(specs, (4,), (4,), (8,))
    return epsilon_greedy(specs, network, accepts_per_arm_features=True)


@policy_case
def bandit_neural_linucb():
    from tf_agents.bandits.agents.neural_linucb_agent import NeuralLinUCBAgent

    encoder = EncodingNetwork(OBS, fc_layer_params=(5,), activation_fn=tf.tanh)
    agent = NeuralLinUCBAgent(
        time_step_spec(OBS),
        DISCRETE32,
        encoding_network=encoder,
        encoding_network_num_train_steps=0,
        encoding_dim=5,
        optimizer=adam(),
    )
    return Case(train_on_linear_rewards(agent), [encoder], deterministic=True)


@policy_case
def bandit_bernoulli_ts():
    from tf_agents.bandits.policies.bernoulli_thompson_sampling_policy import (
        BernoulliThompsonSamplingPolicy,
    )

    policy = BernoulliThompsonSamplingPolicy(
        time_step_spec(Bounded((), tf.int32, 0, 1, name="observation")),
        DISCRETE32,
        alpha=[tf.Variable(wins) for wins in (2.0, 5.0, 1.0, 9.0)],
        beta=[tf.Variable(losses) for losses in (3.0, 4.0, 1.0, 11.0)],
    )
    # The policy cannot be traced for a free batch size.
    return Case(policy, random_distribution=True, saver_options={"batch_size": 4})


@policy_case
def bandit_exp3():
    from tf_agents.bandits.agents.exp3_agent import Exp3Agent

    agent = Exp3Agent(time_step_spec(OBS), DISCRETE32, learning_rate=1.0)
    return Case(train(agent, count=4))
