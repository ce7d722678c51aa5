"""SAC, TD3 and DDPG."""

import numpy as np
import tensorflow as tf
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.ddpg.ddpg_agent import DdpgAgent
from tf_agents.agents.sac.sac_agent import SacAgent
from tf_agents.agents.td3.td3_agent import Td3Agent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.policies.greedy_policy import GreedyPolicy

from ..agents import adam
from ..policy_case import Case, policy_case
from ..spaces import CONTINUOUS, HIDDEN, OBS, time_step_spec


def with_critic(agent_class, actor, **options):
    agent = agent_class(
        time_step_spec(OBS),
        CONTINUOUS,
        actor_network=actor,
        critic_network=CriticNetwork((OBS, CONTINUOUS), joint_fc_layer_params=(16,)),
        actor_optimizer=adam(),
        critic_optimizer=adam(),
        **options,
    )
    agent.initialize()
    return agent


def sac():
    from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork

    actor = ActorDistributionNetwork(
        OBS,
        CONTINUOUS,
        fc_layer_params=HIDDEN,
        continuous_projection_net=TanhNormalProjectionNetwork,
    )
    # A low gain keeps tanh away from saturation, where log_prob is ill-conditioned.
    return with_critic(SacAgent, actor, alpha_optimizer=adam()), {"networks": [actor], "gain": 0.7}


def noisy(agent_class, **options):
    actor = ActorNetwork(OBS, CONTINUOUS, fc_layer_params=HIDDEN)
    return with_critic(agent_class, actor, **options), {"networks": [actor], "gain": 1.0}


@policy_case
def sac_actor():
    agent, options = sac()
    return Case(agent.policy, **options)


@policy_case
def sac_greedy():
    agent, options = sac()
    return Case(GreedyPolicy(agent.policy), deterministic=True, **options)


@policy_case
def td3_actor():
    agent, options = noisy(Td3Agent)
    return Case(agent.policy, deterministic=True, **options)


@policy_case
def td3_collect():
    agent, options = noisy(Td3Agent, exploration_noise_std=0.2)
    return Case(agent.collect_policy, facts={"noise_stddev": 0.2}, **options)


@policy_case
def ddpg_collect():
    process = {"ou_stddev": 0.2, "ou_damping": 0.15}
    agent, options = noisy(DdpgAgent, **process)
    policy = agent.collect_policy
    noise = np.array([0.25, -0.3, 0.15], np.float32)
    return Case(
        policy,
        written=lambda: [(each._x, noise) for each in tf.nest.flatten(policy._ou_process)],
        facts={**process, "saved_ou_state": noise.tolist()},
        **options,
    )
