"""The specs and sizes that most cases share."""

import tensorflow as tf
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

Bounded = tensor_spec.BoundedTensorSpec
time_step_spec = time_step.time_step_spec

BATCH = 8
OBS_DIM = 6
N_ACTIONS = 4
HIDDEN = (24, 16)

OBS = tf.TensorSpec([OBS_DIM], tf.float32, name="observation")
MASKED_OBS = {
    "state": tf.TensorSpec([OBS_DIM], tf.float32, name="state"),
    "mask": Bounded([N_ACTIONS], tf.int32, 0, 1, name="mask"),
}
DISCRETE64 = Bounded((), tf.int64, 0, N_ACTIONS - 1, name="action")
DISCRETE32 = Bounded((), tf.int32, 0, N_ACTIONS - 1, name="action")
CONTINUOUS = Bounded((3,), tf.float32, [-1.0, -2.0, 0.0], [1.0, 2.0, 3.0], name="action")

# String observations are drawn from these. The last two are in no vocabulary.
WORDS = ["red", "green", "blue", "café", "unheard of", ""]
VOCABULARY = WORDS[:-2]


def split_mask(observation):
    return observation["state"], observation["mask"]


def batched(specs):
    return tf.nest.map_structure(
        lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype, spec.name), specs
    )
