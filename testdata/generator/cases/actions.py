"""Action nests, shapes and distributions."""

import collections

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions.shifted_categorical import ShiftedCategorical
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.network import Network
from tf_agents.policies.actor_policy import ActorPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy

from ..policy_case import Case, policy_case
from ..q_function import greedy_over
from ..spaces import CONTINUOUS, DISCRETE32, OBS, Bounded, time_step_spec

tfd = tfp.distributions
UNIT = Bounded((2,), tf.float32, 0.0, 1.0, name="action")
MULTI_DISCRETE = Bounded((3,), tf.int32, 0, 3, name="action")


class TwoParameterActor(Network):
    """One dense layer, whose two halves go to `head`."""

    def __init__(self, head):
        super().__init__(input_tensor_spec=OBS, state_spec=(), name="TwoParameterActor")
        self._dense = tf.keras.layers.Dense(4)
        self._head = head

    def call(self, observation, step_type=None, network_state=(), training=False):
        return self._head(*tf.split(self._dense(observation), 2, axis=-1)), network_state


class Jitter(getattr(tfd, "AutoCompositeTensorDistribution", tfd.Distribution)):
    """A user's own distribution, which no library can supply at load time."""

    def __init__(self, centre, width, name="Jitter"):
        parameters = {"centre": centre, "width": width, "name": name}
        self.centre, self.width = centre, width
        super().__init__(tf.float32, tfd.FULLY_REPARAMETERIZED, False, True, parameters, name=name)

    @classmethod
    def _parameter_properties(cls, dtype, num_classes=None):
        return dict.fromkeys(["centre", "width"], tfp.util.ParameterProperties(event_ndims=1))

    def _uniform(self):
        return tfd.Independent(tfd.Uniform(self.centre - self.width, self.centre + self.width), 1)

    def _batch_shape(self):
        return self.centre.shape[:-1]

    def _batch_shape_tensor(self):
        return tf.shape(self.centre)[:-1]

    def _event_shape(self):
        return self.centre.shape[-1:]

    def _event_shape_tensor(self):
        return tf.shape(self.centre)[-1:]

    def _sample_n(self, n, seed=None):
        return self._uniform().sample(n, seed=seed)

    def _log_prob(self, value):
        return self._uniform().log_prob(value)

    def _mode(self):
        return tf.identity(self.centre)


def actor(action, network=None, deterministic=False, **options):
    if network is None:
        network = ActorDistributionNetwork(OBS, action, fc_layer_params=())
    policy = ActorPolicy(time_step_spec(OBS), action, network, clip=False)
    policy = GreedyPolicy(policy) if deterministic else policy
    return Case(policy, [network], deterministic, **options)


def with_head(head, action=UNIT):
    return actor(action, TwoParameterActor(lambda a, b: tfd.Independent(head(a, b), 1)))


def positive(raw):
    return tf.nn.softplus(raw) + 0.1


@policy_case
def action_tuple():
    return actor((DISCRETE32, Bounded((), tf.int64, 0, 2, name="gear")))


@policy_case
def action_deep_nest():
    arm = collections.OrderedDict([("wrist", DISCRETE32), ("elbow", DISCRETE32)])
    return actor({"arm": arm, "wheels": [DISCRETE32, UNIT]}, deterministic=True)


@policy_case
def action_offset():
    return greedy_over(OBS, action=Bounded((1,), tf.int32, -2, 2, name="action"))


@policy_case
def action_offset_scalar():
    return greedy_over(OBS, action=Bounded((), tf.int32, 3, 7, name="action"))


@policy_case
def actor_shifted_categorical():
    def head(a, b):
        return ShiftedCategorical(tf.concat([a, b], axis=-1), shift=3)

    return actor(Bounded((), tf.int32, 3, 6, name="action"), TwoParameterActor(head))


@policy_case
def action_multi_discrete():
    return actor(MULTI_DISCRETE)


@policy_case
def action_scalar_continuous():
    return actor(Bounded((), tf.float32, -2.0, 2.0, name="action"))


@policy_case
def action_matrix():
    return actor(Bounded((2, 2), tf.float32, -1.0, 1.0, name="action"), deterministic=True)


@policy_case
def actor_beta():
    return with_head(lambda a, b: tfd.Beta(1 + positive(a), 1 + positive(b)))


@policy_case
def actor_truncated_normal():
    return with_head(lambda a, b: tfd.TruncatedNormal(tf.sigmoid(a), positive(b), 0.0, 1.0))


@policy_case
def actor_bernoulli():
    switches = Bounded((2,), tf.int32, 0, 1, name="action")
    return with_head(lambda a, b: tfd.Bernoulli(logits=a + b), switches)


@policy_case
def actor_own_distribution():
    network = TwoParameterActor(lambda a, b: Jitter(a, positive(b)))
    return actor(UNIT, network, facts={"distribution_is_users": True})


@policy_case
def random_policy():
    return Case(RandomTFPolicy(time_step_spec(OBS), DISCRETE32))


@policy_case
def random_continuous():
    return Case(RandomTFPolicy(time_step_spec(OBS), CONTINUOUS))


@policy_case
def random_multi_discrete():
    uneven = Bounded((2,), tf.int32, [1, -1], [2, 5], name="action")
    return Case(RandomTFPolicy(time_step_spec(OBS), uneven))
