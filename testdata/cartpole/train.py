"""Trains a DQN on CartPole-v1, saves it, and records its actions at the start of episodes.

Run from the repository's root on the tf2.3.0 stack: python -m testdata.cartpole.train
"""

import os
import shutil
from pathlib import Path

import gym
import numpy as np
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.trajectories.time_step import TimeStep
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils import common

from ..generator.policy_case import Case, record
from ..generator.randomness import FIRST, MID
from ..generator.recorder import class_path, distribution_status, write_facts
from ..generator.spaces import BATCH, Bounded, time_step_spec

EPISODE_STEPS = 500
ENVIRONMENTS = 16
ROUNDS = 6000


def make_env(seed):
    env = gym.make("CartPole-v1")
    env.seed(seed)
    return env


def make_agent():
    space = make_env(0).observation_space
    observation = Bounded(space.shape, tf.float32, space.low, space.high, name="observation")
    action = Bounded((), tf.int64, 0, 1, name="action")
    agent = DqnAgent(
        time_step_spec(observation),
        action,
        QNetwork(observation, action, fc_layer_params=(64, 32)),
        tf.keras.optimizers.Adam(2e-3),
        epsilon_greedy=0.15,
        target_update_period=25,
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=0.99,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    return agent


def time_step(observations, step_type=MID):
    rows = tf.shape(observations)[:1]
    return TimeStep(tf.fill(rows, step_type), tf.ones(rows), tf.ones(rows), observations)


def actor(policy):
    step = common.function(lambda observations: policy.action(time_step(observations)).action)
    return lambda observations: step(tf.constant(np.float32(observations))).numpy()


def play(act, seeds):
    """The observations of one episode per seed, or None as soon as the pole falls in any."""
    envs = [make_env(seed) for seed in seeds]
    history = [[env.reset() for env in envs]]
    for _ in range(EPISODE_STEPS - 1):
        results = [env.step(action) for env, action in zip(envs, act(history[-1]))]
        if any(done for _, _, done, _ in results):
            return None
        history.append([observation for observation, _, _, _ in results])
    return np.float32(history)


def train(agent):
    """Trains until the greedy policy balances twenty whole episodes. Returns their observations."""

    @common.function
    def learn(observations, actions, alive):
        def pair(column):
            return tf.stack([column, column], axis=1)

        mid = tf.fill([tf.size(actions), 2], MID)
        reward = tf.ones_like(pair(alive))
        agent.train(Trajectory(mid, observations, pair(actions), (), mid, reward, pair(alive)))

    explore, exploit = actor(agent.collect_policy), actor(agent.policy)
    envs = [make_env(seed) for seed in range(ENVIRONMENTS)]
    current = [env.reset() for env in envs]
    replay = []
    rng = np.random.RandomState(0)
    for round_ in range(1, ROUNDS + 1):
        for index, (env, action) in enumerate(zip(envs, explore(current))):
            observation, _, done, info = env.step(action)
            alive = not done or info.get("TimeLimit.truncated", False)
            replay.append((np.float32([current[index], observation]), action, np.float32(alive)))
            current[index] = env.reset() if done else observation
        batch = [replay[index] for index in rng.randint(len(replay), size=256)]
        learn(*(tf.constant(np.array(column)) for column in zip(*batch)))
        if round_ % 100 == 0:
            history = play(exploit, range(100, 120))
            if history is not None:
                return history
    raise RuntimeError("the policy did not learn to balance")


def main():
    tf.random.set_seed(0)
    agent = make_agent()
    history = train(agent)

    os.chdir(Path(__file__).parent)
    shutil.rmtree("policy", ignore_errors=True)
    PolicySaver(agent.policy, train_step=agent.train_step_counter).save("policy")
    steps = [
        time_step(tf.constant(history[index, :BATCH]), MID if index else FIRST)
        for index in range(4)
    ]
    recorder = record(Case(agent.policy, deterministic=True), steps)
    recorder.save("expected.npz")
    write_facts(
        "cartpole",
        recorder,
        kind="tf_agents",
        deterministic=True,
        batch_size=BATCH,
        train_step=int(agent.train_step_counter.numpy()),
        policy_class=class_path(agent.policy),
        distribution_status=distribution_status("policy", "distribution"),
    )


if __name__ == "__main__":
    main()
