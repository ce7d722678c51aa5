"""Stock TF-Agents agents, as several cases need them."""

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.q_network import QNetwork

from .spaces import DISCRETE64, HIDDEN, OBS, time_step_spec


def adam():
    return tf.compat.v1.train.AdamOptimizer(1e-3)


def dqn(specs=OBS, network=None, **options):
    """Returns the agent and its networks."""
    if network is None:
        network = QNetwork(specs, DISCRETE64, fc_layer_params=HIDDEN)
    options.setdefault("optimizer", adam())
    agent = DqnAgent(time_step_spec(specs), DISCRETE64, q_network=network, **options)
    agent.initialize()
    return agent, [network]
