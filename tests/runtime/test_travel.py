"""A policy in other threads and processes."""

import copy
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import dill
import numpy as np
import pytest

from policyport import Policy, PolicyError, load_policy
from tests.recordings import Recording, assert_same

DQN, ACTOR = Recording.named("tf2.3.0/dqn_greedy"), "tf2.6.5/td3_actor"
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")


@pytest.mark.parametrize("library", [pickle, cloudpickle, dill, copy], ids=lambda m: m.__name__)
def test_a_copy_has_the_current_weights_after_the_source_is_gone(library, tmp_path):
    checkpoint = DQN.folder / "checkpoint"
    policy = load_policy(shutil.copytree(DQN.path, tmp_path / "policy"))
    policy.update_from_checkpoint(checkpoint)
    shutil.rmtree(tmp_path / "policy")

    twin = copy.deepcopy(policy) if library is copy else library.loads(library.dumps(policy))

    DQN.weights[checkpoint].check_outputs(twin)


def test_threads_each_get_their_own_answer(opened):
    policy, recording = opened(ACTOR)
    observations, actions = recording.time_steps[0].observation, recording.nest("t0/action")

    def work(row):
        return [policy.predict(observations[row])[0] for _ in range(1500)]

    with ThreadPoolExecutor(4) as pool:
        for row, results in enumerate(pool.map(work, range(4))):
            assert_same(np.array(results), actions[[row] * len(results)], f"thread {row}")


def test_a_step_never_sees_half_an_update():
    policy, observations = load_policy(DQN.path), DQN.time_steps[0].observation
    valid = {recording.nest("t0/action").tobytes() for recording in DQN.weights.values()}
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        updates = [pool.submit(policy.update_from_checkpoint, path) for path in [*DQN.weights] * 15]
        while not updates[-1].done():
            seen.add(policy.predict(observations)[0].tobytes())

    assert [update.exception() for update in updates] == [None] * 30
    assert seen <= valid


def test_a_spawned_worker():
    observations = DQN.time_steps[0].observation
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        action, _ = pool.apply(Policy.predict, (load_policy(DQN.path), observations))
    assert_same(action, DQN.nest("t0/action"), "action")


def in_forks(work, count):
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def report():
        try:
            results.put(work())
        except PolicyError as error:
            results.put(str(error))

    children = [context.Process(target=report, daemon=True) for _ in range(count)]
    for child in children:
        child.start()
    return [results.get(timeout=60) for _ in children]


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_children_draw_apart_or_are_told_to_spawn(opened):
    policy, recording = opened("tf2.1.0/sac_actor")
    observation = recording.time_steps[0].observation
    policy.predict(observation)

    one, other = in_forks(lambda: policy.predict(observation)[0], 2)

    if hasattr(policy.backend, "model"):
        assert "spawn" in one
    else:
        assert np.any(one != other)


@pytest.mark.parametrize("engine", ["litert", "onnx"])
def test_an_export_runs_without_tensorflow(export, engine):
    program = (
        "import sys, policyport; policy = policyport.load_policy(sys.argv[1]);"
        "print(policy.predict(eval(sys.argv[2]))[0].tolist(), 'tensorflow' in sys.modules)"
    )
    arguments = [export(DQN.name, engine), repr(DQN.time_steps[0].observation.tolist())]

    printed = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)

    assert printed.strip() == f"{DQN.nest('t0/action').tolist()} False"
