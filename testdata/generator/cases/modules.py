"""Plain modules whose __call__ returns a distribution. A case maps network outputs to it."""

import shutil

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from ..randomness import random_observation, random_weights, rng_for
from ..recorder import SAMPLES, Recorder, distribution_status, write_facts
from ..registry import saved_by
from ..spaces import BATCH, N_ACTIONS, OBS, OBS_DIM, batched

tfd = tfp.distributions
OUTPUTS = 21


class DistributionModule(tf.Module):
    def __init__(self, head, wrap, rng):
        super().__init__()
        self._head, self._wrap = head, wrap
        self.w0, self.b0, self.w1, self.b1 = [
            tf.Variable(random_weights(shape, rng, 1.0).astype(np.float32))
            for shape in [(OBS_DIM, 24), (24,), (24, OUTPUTS), (OUTPUTS,)]
        ]

    def original(self, observation):
        hidden = tf.tanh(tf.matmul(observation, self.w0) + self.b0)
        return self._head(tf.matmul(hidden, self.w1) + self.b1)

    @tf.function(input_signature=[batched(OBS)])
    def __call__(self, observation):
        return self._wrap(self.original(observation))


def save_returning_distribution(save):
    """Calls `save(wrap)`, where `wrap` makes a distribution returnable. Says which way worked."""
    try:
        save(lambda distribution: distribution)
    except Exception:  # Releases refuse a plain distribution with all kinds of errors.
        shutil.rmtree("policy", ignore_errors=True)
        save(tfp.experimental.as_composite)
        return "as_composite"
    return "direct"


def write_recording(name, distribute, **facts):
    observation = random_observation(OBS, BATCH, rng_for(name, "inputs"))
    recorder = Recorder()
    recorder.put("t0/observation", observation)
    recorder.put_distributions("t0", distribute(observation))
    recorder.put("samples/action", distribute(observation[:1]).sample(SAMPLES)[:, 0])
    recorder.save("expected.npz")
    status = distribution_status("policy", "__call__")
    write_facts(
        name,
        recorder,
        kind="module",
        deterministic=False,
        batch_size=BATCH,
        distribution_status=status,
        **facts,
    )


def write(name, head):
    def module(wrap):
        return DistributionModule(head, wrap, rng_for(name, "weights"))

    how = save_returning_distribution(lambda wrap: tf.saved_model.save(module(wrap), "policy"))
    write_recording(name, module(None).original, returned_via=how)


module_case = saved_by(write)


def diagonal_normal(loc, raw_scale):
    return tfd.Independent(tfd.Normal(loc, 0.5 * tf.nn.softplus(raw_scale) + 0.05), 1)


@module_case
def module_independent_normal():
    return lambda h: diagonal_normal(h[:, :3], h[:, 3:6])


@module_case
def module_mvn_diag():
    return lambda h: tfd.MultivariateNormalDiag(h[:, :3], tf.nn.softplus(h[:, 3:6]) + 0.05)


@module_case
def module_categorical():
    return lambda h: tfd.Categorical(logits=h[:, :N_ACTIONS])


@module_case
def module_tanh_transformed():
    return lambda h: tfd.TransformedDistribution(
        diagonal_normal(h[:, :3], h[:, 3:6]), tfp.bijectors.Tanh()
    )


@module_case
def module_mixture():
    return lambda h: tfd.MixtureSameFamily(
        tfd.Categorical(logits=h[:, :3]),
        diagonal_normal(tf.reshape(h[:, 3:12], [-1, 3, 3]), tf.reshape(h[:, 12:], [-1, 3, 3])),
    )
