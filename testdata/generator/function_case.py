"""Records a deterministic model that is not a TF-Agents policy."""

import numpy as np
import tensorflow as tf

from .randomness import FIRST, random_steps, rng_for
from .recorder import Recorder, write_facts
from .spaces import BATCH, OBS


def record_function(name, kind, step, initial_state=(), specs=OBS):
    """`step` maps (observation, state) to (action, state). Rows that start an episode are reset."""
    recorder = Recorder()
    state = initial_state
    for index, time_step in enumerate(random_steps(specs, BATCH, rng_for(name, "inputs"))):
        first = time_step.step_type.numpy()[:, None] == FIRST
        state = tf.nest.map_structure(
            lambda start, carried, first=first: np.where(first, start, carried),
            initial_state,
            state,
        )
        action, state = step(time_step.observation, state)
        recorder.put_time_step(f"t{index}", time_step)
        recorder.put(f"t{index}/action", action)
        recorder.put_flat(f"t{index}/state", state)
    recorder.save("expected.npz")
    write_facts(name, recorder, kind=kind, deterministic=True, batch_size=BATCH)
