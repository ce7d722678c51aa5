"""Policies that users write themselves, wrappers, and info outputs."""

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.policies import tf_policy
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.trajectories.policy_step import PolicyStep

from ..agents import dqn
from ..policy_case import Case, policy_case
from ..spaces import CONTINUOUS, DISCRETE32, N_ACTIONS, OBS, Bounded, time_step_spec

TFPolicy = getattr(tf_policy, "TFPolicy", None) or tf_policy.Base


class Scripted(TFPolicy):
    """Scores the actions with one dense layer, then leaves the decision to `decide`."""

    def __init__(self, decide, action_spec=DISCRETE32, **specs):
        super().__init__(time_step_spec(OBS), action_spec, **specs)
        self.score = tf.keras.layers.Dense(N_ACTIONS)
        self._decide = decide

    def _variables(self):  # TF-Agents 0.3 requires it.
        return self.score.variables

    def _action(self, time_step, policy_state, seed=None):
        return self._decide(self.score(time_step.observation), time_step, policy_state)

    def _distribution(self, time_step, policy_state):
        raise NotImplementedError


def scripted(decide, **specs):
    policy = Scripted(decide, **specs)
    return Case(policy, [policy.score], deterministic=True)


def best(scores):
    return tf.argmax(scores, axis=1, output_type=tf.int32)


@policy_case
def action_offset_vector():
    def decide(scores, step, state):
        return PolicyStep(best(scores)[:, None] - 2, state, ())

    return scripted(decide, action_spec=Bounded((1,), tf.int32, -2, 1, name="action"))


@policy_case
def reads_reward():
    def decide(scores, step, state):
        bonus = tf.stack([step.reward, -step.reward, 100 * (1 - step.discount), 0 * step.reward], 1)
        return PolicyStep(best(scores + bonus), state, ())

    return scripted(decide)


@policy_case
def reads_step_type():
    def decide(scores, step, state):
        return PolicyStep(best(tf.where(step.is_first()[:, None], -scores, scores)), state, ())

    return scripted(decide)


@policy_case
def counts_in_variable():
    calls = tf.Variable(0, trainable=False)

    def decide(scores, step, state):
        return PolicyStep((best(scores) + calls.assign_add(1)) % N_ACTIONS, state, ())

    policy = Scripted(decide)
    policy.calls = calls
    return Case(policy, [policy.score], deterministic=True, written=lambda: [(calls, 5)])


@policy_case
def state_of_mixed_dtypes():
    # Of one rank, since old releases reset every leaf as if it had the first one's.
    specs = {
        "steps": tf.TensorSpec([1], tf.int32),
        "flipped": tf.TensorSpec([1], tf.bool),
        "total": tf.TensorSpec([N_ACTIONS], tf.float32),
    }

    def decide(scores, step, state):
        total = state["total"] + (1 - 2 * tf.cast(state["flipped"], tf.float32)) * scores
        after = {"steps": state["steps"] + 1, "flipped": ~state["flipped"], "total": total}
        return PolicyStep((best(total) + state["steps"][:, 0]) % N_ACTIONS, after, ())

    return scripted(decide, policy_state_spec=specs)


@policy_case
def state_starting_at_one():
    class Optimist(Scripted):
        def _get_initial_state(self, batch_size):
            return tf.ones([batch_size, N_ACTIONS])

    def decide(scores, step, state):
        return PolicyStep(best(state * scores), state + scores, ())

    policy = Optimist(decide, policy_state_spec=tf.TensorSpec([N_ACTIONS], tf.float32))
    return Case(policy, [policy.score], deterministic=True)


@policy_case
def info_outputs():
    specs = {"scores": tf.TensorSpec([N_ACTIONS], tf.float32), "top": tf.TensorSpec((), tf.float32)}

    def decide(scores, step, state):
        return PolicyStep(best(scores), state, {"scores": scores, "top": tf.reduce_max(scores, 1)})

    return scripted(decide, info_spec=specs)


@policy_case
def checks_numerics():
    def decide(scores, step, state):
        tf.debugging.assert_less(scores, 1e6)
        return PolicyStep(best(tf.debugging.check_numerics(scores, "scores")), state, ())

    return scripted(decide)


@policy_case
def samples_top_two():
    def decide(scores, step, state):
        top = tf.math.top_k(scores, 2)
        choice = tfp.distributions.Categorical(top.values).sample()
        return PolicyStep(tf.gather(top.indices, choice, batch_dims=1), state, ())

    policy = Scripted(decide)
    return Case(policy, [policy.score], gain=0.5)


@policy_case
def emits_log_probability():
    agent, networks = dqn(epsilon_greedy=0.3, emit_log_probability=True)
    return Case(agent.collect_policy, networks, facts={"epsilon": 0.3})


@policy_case
def smoothed_actions():
    from tf_agents.policies.temporal_action_smoothing import TemporalActionSmoothing

    network = ActorNetwork(OBS, CONTINUOUS, fc_layer_params=(8,))
    policy = TemporalActionSmoothing(ActorPolicy(time_step_spec(OBS), CONTINUOUS, network), 0.6)
    return Case(policy, [network], deterministic=True)
