"""Saves a TF-Agents policy and records what it does."""

import contextlib
import dataclasses
from typing import Any, Callable, Optional, Sequence, Tuple

import numpy as np
import tensorflow as tf
from tf_agents.policies.policy_saver import PolicySaver

from .randomness import feed_normaliser, random_steps, randomise, rng_for
from .recorder import SAMPLES, Recorder, class_path, distribution_status, write_facts
from .registry import saved_by
from .spaces import BATCH


@dataclasses.dataclass(frozen=True)
class Case:
    policy: Any
    networks: Sequence[Any] = ()  # Their weights are randomised.
    deterministic: bool = False
    gain: float = 1.2
    normaliser: Any = None
    checkpoint: bool = False
    saver: Callable = PolicySaver
    saver_options: dict = dataclasses.field(default_factory=dict)
    # The variables that action() writes, each with the value to save.
    written: Callable[[], Sequence[Tuple[tf.Variable, Any]]] = tuple
    # Turns an observation into what the saver's `input_fn` takes.
    encode_input: Optional[Callable] = None
    # distribution() draws random numbers, so its result cannot be recorded.
    random_distribution: bool = False
    facts: dict = dataclasses.field(default_factory=dict)

    @property
    def batch(self):
        return self.saver_options.get("batch_size", BATCH)

    def rewind(self):
        for variable, value in self.written():
            variable.assign(value)

    def run(self, steps):
        """Yields each time step with the state before it and the policy's answer."""
        self.rewind()
        state = self.policy.get_initial_state(self.batch)
        for step in steps:
            result = self.policy.action(step, state)
            yield step, state, result
            state = result.state


def choose_weights(case, steps, *seed):
    """Randomises until a deterministic policy spreads over at least three actions."""
    for attempt in range(200):
        rng = rng_for(seed, attempt)
        for network in case.networks:
            randomise(network.variables, rng, case.gain)
        if case.normaliser is not None:
            feed_normaliser(case.normaliser, rng)
        if not case.deterministic:
            return
        actions = [tf.nest.flatten(result.action)[0] for _, _, result in case.run(steps)]
        _, counts = np.unique(np.concatenate(actions), return_counts=True)
        if len(counts) >= 3 and counts.max() <= 0.6 * counts.sum():
            return
    raise RuntimeError("actions do not vary with the observation")


def record(case, steps):
    recorder = Recorder()
    for index, (step, state, result) in enumerate(case.run(steps)):
        prefix = f"t{index}"
        recorder.put_time_step(prefix, _as_given(case, step))
        recorder.put_flat(f"{prefix}/state", result.state)
        if case.deterministic:
            recorder.put(f"{prefix}/action", result.action)
            recorder.put_flat(f"{prefix}/info", result.info)
        if not case.random_distribution:
            with contextlib.suppress(NotImplementedError):
                recorder.put_distributions(prefix, case.policy.distribution(step, state).action)
    if not case.deterministic:
        _record_samples(case, steps[0], recorder)
    return recorder


def _as_given(case, step):
    if case.encode_input is None:
        return step
    return step._replace(observation=case.encode_input(step.observation))


def _record_samples(case, step, recorder):
    def act(rows):
        tiled = tf.nest.map_structure(lambda tensor: tf.gather(tensor, [0] * rows), step)
        return case.policy.action(tiled, case.policy.get_initial_state(rows)).action

    draws = act(SAMPLES)
    # Gaussian and Ornstein-Uhlenbeck noise are drawn once per call and added to every row.
    shared = all(np.allclose(leaf, leaf[:1], atol=1e-5) for leaf in tf.nest.flatten(draws))
    recorder.facts["noise_shared_across_batch"] = shared
    if not shared:
        recorder.put("samples/action", draws)
        return

    act_once = tf.function(lambda: act(1)[0], autograph=False)

    def afresh():
        case.rewind()
        return act_once()

    recorder.put("samples/action", np.stack([afresh() for _ in range(SAMPLES)]))
    if case.written():
        case.rewind()
        recorder.put("ou_sequence/action", np.stack([act_once() for _ in range(SAMPLES)]))


def steps_for(name, case):
    specs = case.policy.time_step_spec.observation
    return random_steps(specs, case.batch, rng_for(name, "inputs"), case.normaliser is not None)


def write(name, case):
    steps = steps_for(name, case)
    case.policy.action(steps[0], case.policy.get_initial_state(case.batch))  # Builds variables.
    choose_weights(case, steps, name, "weights")
    case.rewind()
    saver = case.saver(case.policy, **case.saver_options)
    saver.save("policy")
    recorder = record(case, steps)
    recorder.save("expected.npz")

    checkpoint = case.checkpoint and hasattr(saver, "save_checkpoint")
    if checkpoint:
        choose_weights(case, steps, name, "checkpoint")
        saver.save_checkpoint("checkpoint")
        record(case, steps).save("expected_checkpoint.npz")

    write_facts(
        name,
        recorder,
        kind="tf_agents" if case.encode_input is None else "input_fn",
        deterministic=case.deterministic,
        batch_size=case.batch,
        fixed_batch_size="batch_size" in case.saver_options,
        checkpoint=checkpoint,
        writes_variables=bool(case.written()),
        policy_class=class_path(case.policy),
        distribution_is_random=case.random_distribution,
        distribution_status=distribution_status("policy", "distribution"),
        **case.facts,
    )


policy_case = saved_by(write)
