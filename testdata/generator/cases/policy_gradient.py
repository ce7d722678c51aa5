"""PPO and REINFORCE."""

import tensorflow as tf
from tf_agents.agents.ppo.ppo_agent import PPOAgent
from tf_agents.agents.reinforce.reinforce_agent import ReinforceAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.actor_distribution_rnn_network import ActorDistributionRnnNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.networks.value_rnn_network import ValueRnnNetwork

from ..agents import adam
from ..policy_case import Case, policy_case
from ..spaces import (
    CONTINUOUS,
    DISCRETE32,
    DISCRETE64,
    HIDDEN,
    N_ACTIONS,
    OBS,
    Bounded,
    time_step_spec,
)


def ppo(action, recurrent=False):
    """Returns the agent and the options of its case."""
    if recurrent:
        sizes = dict.fromkeys(
            ["input_fc_layer_params", "lstm_size", "output_fc_layer_params"], (16,)
        )
        actor = ActorDistributionRnnNetwork(OBS, action, **sizes)
        value = ValueRnnNetwork(OBS, **sizes)
    else:
        actor = ActorDistributionNetwork(
            OBS, action, fc_layer_params=HIDDEN, activation_fn=tf.keras.activations.tanh
        )
        value = ValueNetwork(OBS, fc_layer_params=HIDDEN)
    agent = PPOAgent(
        time_step_spec(OBS),
        action,
        optimizer=adam(),
        actor_net=actor,
        value_net=value,
        normalize_observations=True,
    )
    agent.initialize()
    return agent, {"networks": [actor, value], "normaliser": agent._observation_normalizer}


@policy_case
def ppo_discrete_collect():
    agent, options = ppo(DISCRETE32)
    return Case(agent.collect_policy, **options)


@policy_case
def ppo_continuous_collect():
    agent, options = ppo(CONTINUOUS)
    return Case(agent.collect_policy, checkpoint=True, **options)


@policy_case
def ppo_continuous_greedy():
    agent, options = ppo(CONTINUOUS)
    return Case(agent.policy, deterministic=True, **options)


@policy_case
def ppo_rnn_collect():
    agent, options = ppo(CONTINUOUS, recurrent=True)
    return Case(agent.collect_policy, gain=1.8, **options)


@policy_case
def ppo_nested_action():
    agent, options = ppo(
        {
            "discrete": Bounded((), tf.int32, 0, N_ACTIONS - 1, name="discrete"),
            "continuous": Bounded((2,), tf.float32, -1.0, 1.0, name="continuous"),
        }
    )
    return Case(agent.collect_policy, **options)


@policy_case
def reinforce():
    actor = ActorDistributionNetwork(OBS, DISCRETE64, fc_layer_params=HIDDEN)
    agent = ReinforceAgent(time_step_spec(OBS), DISCRETE64, actor_network=actor, optimizer=adam())
    agent.initialize()
    return Case(agent.collect_policy, [actor])
