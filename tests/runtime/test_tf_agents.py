"""As a replacement for TF-Agents' `policy_loader.load`. These need the `agents` extra."""

import numpy as np
import pytest
import tree

from policyport import load_policy, upgrade
from tests.recordings import Recording, assert_same

pytest.importorskip("tf_agents")

from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import suite_gym
from tf_agents.environments.batched_py_environment import BatchedPyEnvironment
from tf_agents.environments.random_py_environment import RandomPyEnvironment
from tf_agents.metrics.py_metrics import AverageReturnMetric
from tf_agents.policies import policy_loader
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import TimeStep


def test_cartpole_under_the_py_driver():
    env, metric = suite_gym.load("CartPole-v1"), AverageReturnMetric()
    env.seed(0)
    policy = load_policy(Recording.named("cartpole").path)

    PyDriver(env, policy, [metric], max_episodes=2).run(env.reset())

    assert metric.result() == 500


def test_a_recurrent_policy_drives_as_policy_loader_does(tmp_path):
    source = Recording.named("tf2.1.0/drqn").path
    upgrade(source, tmp_path / "upgraded")

    def actions(policy, batched=False):
        spec = BoundedArraySpec((6,), np.float32, -3, 3)
        env, seen = RandomPyEnvironment(spec, episode_end_probability=0.2, seed=1), []
        env = BatchedPyEnvironment([env], multithreading=False) if batched else env
        PyDriver(env, policy, [seen.append], max_steps=40).run(
            env.reset(), policy.get_initial_state(1)
        )
        return np.array([step.action for step in seen])

    theirs = actions(policy_loader.load(str(tmp_path / "upgraded")))
    assert len(set(theirs)) > 1
    assert_same(actions(load_policy(source)), theirs, "actions")
    assert_same(actions(load_policy(source), batched=True), theirs[:, None], "batched actions")


@pytest.mark.parametrize("name", ["tf2.3.0/dqn_greedy", "tf2.15.1/dqn_with_metadata"])
def test_policy_loader_opens_an_upgrade(name, tmp_path):
    recording = Recording.named(name)
    upgrade(recording.path, tmp_path / "upgraded")
    ours, theirs = load_policy(recording.path), policy_loader.load(str(tmp_path / "upgraded"))
    time_step = TimeStep(*tree.map_structure(lambda leaf: leaf[0], recording.time_steps[0]))

    assert theirs.action(time_step).action == recording.nest("t0/action")[0]
    assert ours.action(time_step).action == recording.nest("t0/action")[0]
    assert ours.get_train_step() == theirs.get_train_step()
    assert ours.action_spec.maximum == theirs.action_spec.maximum
    assert len(ours.variables()) == len(theirs.variables())
