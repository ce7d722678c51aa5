"""The policies that are timed: stock TF-Agents at ordinary sizes, seeded and untrained."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents import agents, networks, policies
from tf_agents.agents.ddpg import actor_network, critic_network
from tf_agents.agents.sac import tanh_normal_projection_network
from tf_agents.networks import actor_distribution_network, actor_distribution_rnn_network
from tf_agents.specs import BoundedTensorSpec, TensorSpec
from tf_agents.trajectories import time_step_spec

_HIDDEN = (64, 64)
_SENSORS = TensorSpec((17,), tf.float32)
_TORQUES = BoundedTensorSpec((6,), tf.float32, -1, 1)
_ACROBOT = TensorSpec((6,), tf.float32)


def _choice(count: int) -> Any:
    return BoundedTensorSpec((), tf.int64, 0, count - 1)


def _greedy(observation: Any, action: Any, network: Any, **options: Any) -> Any:
    scores = policies.q_policy.QPolicy(time_step_spec(observation), action, network, **options)
    return policies.GreedyPolicy(scores)


def _dqn(observation: Any, actions: int, layers: tuple[int, ...], **options: Any) -> Any:
    action = _choice(actions)
    network = networks.q_network.QNetwork(observation, action, fc_layer_params=layers, **options)
    return _greedy(observation, action, network)


def _masked_dqn() -> Any:
    action = _choice(9)
    observation = {"board": TensorSpec((27,), tf.float32), "legal": TensorSpec((9,), tf.int32)}
    network = networks.q_network.QNetwork(observation["board"], action, fc_layer_params=_HIDDEN)
    splitter = itemgetter("board", "legal")
    return _greedy(
        observation, action, network, observation_and_action_constraint_splitter=splitter
    )


def _drqn() -> Any:
    action = _choice(5)
    network = networks.q_rnn_network.QRnnNetwork(
        _SENSORS, action, input_fc_layer_params=(64,), lstm_size=(64,), output_fc_layer_params=(64,)
    )
    return _greedy(_SENSORS, action, network)


def _epsilon_greedy() -> Any:
    return policies.EpsilonGreedyPolicy(_dqn(_SENSORS, 5, _HIDDEN).wrapped_policy, 0.1)


def _ppo() -> Any:
    actor = actor_distribution_network.ActorDistributionNetwork(
        _SENSORS, _TORQUES, fc_layer_params=_HIDDEN, activation_fn=tf.tanh
    )
    value = networks.value_network.ValueNetwork(_SENSORS, fc_layer_params=_HIDDEN)
    return _ppo_collector(_TORQUES, actor, value)


def _recurrent_ppo() -> Any:
    sizes = {"input_fc_layer_params": (64,), "lstm_size": (64,), "output_fc_layer_params": (64,)}
    action = _choice(5)
    actor = actor_distribution_rnn_network.ActorDistributionRnnNetwork(_SENSORS, action, **sizes)
    value = networks.value_rnn_network.ValueRnnNetwork(_SENSORS, **sizes)
    return _ppo_collector(action, actor, value)


def _ppo_collector(action: Any, actor: Any, value: Any) -> Any:
    agent = agents.PPOClipAgent(
        time_step_spec(_SENSORS), action, _adam(), actor, value, normalize_observations=True
    )
    return agent.collect_policy


def _sac() -> Any:
    actor = actor_distribution_network.ActorDistributionNetwork(
        _SENSORS,
        _TORQUES,
        fc_layer_params=_HIDDEN,
        continuous_projection_net=tanh_normal_projection_network.TanhNormalProjectionNetwork,
    )
    specs = time_step_spec(_SENSORS), _TORQUES
    return agents.SacAgent(*specs, _critic(), actor, _adam(), _adam(), _adam()).policy


def _ddpg_ou() -> Any:
    actor = actor_network.ActorNetwork(_SENSORS, _TORQUES, fc_layer_params=_HIDDEN)
    specs = time_step_spec(_SENSORS), _TORQUES
    return agents.DdpgAgent(*specs, actor, _critic(), ou_stddev=0.2, ou_damping=0.15).collect_policy


def _atari() -> Any:
    return _dqn(
        # TF-Agents samples below the maximum plus one, which NumPy 2 would wrap from 255 to 0.
        BoundedTensorSpec((84, 84, 4), tf.uint8, 0, 254),
        18,
        (512,),
        conv_layer_params=((32, 8, 4), (64, 4, 2), (64, 3, 1)),
        preprocessing_layers=tf.keras.layers.Rescaling(1 / 255),
    )


def _critic() -> Any:
    return critic_network.CriticNetwork((_SENSORS, _TORQUES), joint_fc_layer_params=_HIDDEN)


def _adam() -> Any:
    return tf.compat.v1.train.AdamOptimizer()


_BUILDERS: dict[str, Callable[[], Any]] = {
    "dqn": partial(_dqn, _ACROBOT, 3, _HIDDEN),
    "masked_dqn": _masked_dqn,
    "drqn": _drqn,
    "epsilon_greedy": _epsilon_greedy,
    "ppo": _ppo,
    "recurrent_ppo": _recurrent_ppo,
    "sac": _sac,
    "ddpg_ou": _ddpg_ou,
    "atari": _atari,
    "dqn_50mb": partial(_dqn, TensorSpec((256,), tf.float32), 10, (2000,) * 4),
    "dqn_500mb": partial(_dqn, TensorSpec((256,), tf.float32), 10, (4200,) * 8),
}


def save(name: str, folder: Path) -> None:
    tf.keras.utils.set_random_seed(0)
    policy = _BUILDERS[name]()
    # A global seed would be baked into the saved random ops.
    tf.random.set_seed(None)
    saver = policies.PolicySaver(policy, train_step=tf.Variable(1000, dtype=tf.int64))
    saver.save(str(folder))
