"""The folder that a TF-Agents Learner leaves: untrained SavedModels beside trained checkpoints."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.networks.q_network import QNetwork

from ..agents import dqn
from ..policy_case import Case, choose_weights, record, steps_for
from ..randomness import rng_for
from ..recorder import class_path, distribution_status, write_facts
from ..registry import saved_by
from ..spaces import BATCH, DISCRETE64, N_ACTIONS, OBS, OBS_DIM

GREEDY = "policies/greedy_policy"
INTERVAL = 20


def experience(agent, count=256):
    """Transitions whose reward is the observation's entry for the action taken."""
    rng = rng_for("experience")
    observation = rng.normal(size=(count, 2, OBS_DIM)).astype(np.float32)
    action = rng.randint(N_ACTIONS, size=(count, 2))
    reward = np.take_along_axis(observation, action[..., None], axis=2)[..., 0]
    blank = tf.nest.map_structure(
        lambda spec: tf.zeros([count, 2, *spec.shape], spec.dtype), agent.collect_data_spec
    )
    batch = blank._replace(observation=observation, action=action, reward=reward)
    return tf.data.Dataset.from_tensors((batch, ())).repeat()


def write(name, built):
    from tf_agents.train import Learner, triggers

    agent, networks = built
    case = Case(agent.policy, networks, deterministic=True)
    steps = steps_for(name, case)
    choose_weights(case, steps, name, "weights")
    train_step = agent.train_step_counter
    trigger = triggers.PolicySavedModelTrigger("policies", agent, train_step, INTERVAL)
    record(case, steps).save("expected_saved.npz")

    learner = Learner(
        ".",
        train_step,
        agent,
        lambda: experience(agent),
        triggers=[trigger],
        checkpoint_interval=2 * INTERVAL,
        summary_interval=0,
    )
    weights = {GREEDY: "expected_saved.npz"}
    for expected in ("expected_checkpoint.npz", "expected.npz"):
        learner.run(INTERVAL)
        recorder = record(case, steps)
        recorder.save(expected)
        weights[f"policies/checkpoints/policy_checkpoint_{int(train_step):010d}"] = expected
    for summary in Path().rglob("events.out.*"):
        summary.unlink()

    write_facts(
        name,
        recorder,
        kind="tf_agents",
        deterministic=True,
        batch_size=BATCH,
        policy=GREEDY,
        weights=weights,
        train_step=int(train_step),
        policy_class=class_path(case.policy),
        distribution_status=distribution_status(GREEDY, "distribution"),
    )


@saved_by(write)
def learner():
    return dqn(
        network=QNetwork(OBS, DISCRETE64, fc_layer_params=(8,)),
        optimizer=tf.keras.optimizers.legacy.Adam(0.02),
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
