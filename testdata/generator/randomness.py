"""Reproducible weights and inputs."""

import zlib

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from .spaces import OBS_DIM, WORDS

FIRST, MID = 0, 1
MIXED = [MID, FIRST, MID, MID, FIRST, FIRST, MID, FIRST]

# Raw observations of normalised policies are far from N(0, 1), so that losing the normaliser
# changes the outputs.
RAW_MEAN = np.array([3.0, -2.0, 0.5, 10.0, -0.2, 1.0])
RAW_STD = np.array([2.0, 0.5, 1.0, 4.0, 0.1, 3.0])


def rng_for(*parts):
    return np.random.RandomState(zlib.crc32(repr(parts).encode()) & 0x7FFFFFFF)


def random_weights(shape, rng, gain):
    if len(shape) < 2:
        return 0.2 * rng.normal(size=shape)
    return gain * rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1]))


def randomise(variables, rng, gain):
    for variable in variables:
        if not isinstance(variable, tf.Variable):  # Keras lists lookup tables as weights.
            continue
        weights = random_weights(tuple(variable.shape.as_list()), rng, gain)
        if "moving_variance" in variable.name or "gamma" in variable.name:
            weights = np.exp(weights)
        variable.assign(weights.astype(variable.dtype.as_numpy_dtype))


def feed_normaliser(normaliser, rng):
    mean = RAW_MEAN + 0.3 * RAW_STD * rng.normal(size=OBS_DIM)
    for _ in range(3):
        data = mean + RAW_STD * rng.normal(size=(64, OBS_DIM))
        normaliser.update(tf.constant(data, tf.float32), outer_dims=[0])


def _random_array(spec, batch, rng):
    shape = [batch, *spec.shape.as_list()]
    if spec.dtype == tf.string:
        return np.array(WORDS, object)[rng.randint(len(WORDS), size=shape)]
    if spec.dtype == tf.bool:
        return rng.randint(2, size=shape)
    if spec.dtype.is_floating:
        return rng.normal(size=shape)
    if spec.shape.rank == 3:  # An image: coloured blocks plus pixel noise.
        blocks = rng.randint(0, 216, size=(batch, 3, 3, 3)).repeat(8, 1).repeat(8, 2)
        return blocks + rng.randint(0, 41, size=shape)
    value = rng.randint(int(spec.minimum), int(spec.maximum) + 1, size=shape)
    if spec.name == "mask":  # At least one action is legal.
        value[np.arange(batch), rng.randint(shape[1], size=batch)] = 1
    return value


def random_observation(specs, batch, rng, raw=False):
    def leaf(spec):
        value = _random_array(spec, batch, rng)
        if raw:
            value = RAW_MEAN + RAW_STD * value
        return tf.constant(value.astype(spec.dtype.as_numpy_dtype))

    return tf.nest.map_structure(leaf, specs)


def random_steps(specs, batch, rng, raw=False):
    """Four consecutive time steps. In the last, some rows start a new episode."""
    steps = []
    for types in ([FIRST] * batch, [MID] * batch, [MID] * batch, MIXED[:batch]):
        first = np.array(types) == FIRST
        steps.append(
            TimeStep(
                step_type=tf.constant(types, tf.int32),
                reward=tf.constant(np.where(first, 0.0, rng.normal(size=batch)), tf.float32),
                discount=tf.constant(np.where(first, 1.0, 0.99), tf.float32),
                observation=random_observation(specs, batch, rng, raw),
            )
        )
    return steps
