"""Draws are fresh unless a seed is given, although the saver baked one in."""

import pickle

import numpy as np
import pytest

from tests.recordings import Recording

STOCHASTIC = ["tf2.1.0/sac_actor", "tf2.11.1/dqn_collect", "tf2.4.1/module_mvn_diag"]


def draws(policy, recording):
    observation = recording.time_steps[0].observation
    single = [policy.predict(observation[0])[0] for _ in range(200)]
    return np.concatenate([single, policy.predict(observation.repeat(25, axis=0))[0]])


def test_a_seed_was_baked_in():
    from policyport.savedmodel.locate import locate
    from policyport.savedmodel.scan import scan

    library = scan(locate(Recording.named(STOCHASTIC[0]).path)).meta_graph.graph_def.library
    nodes = (node for function in library.function for node in function.node_def)
    assert any(node.attr["seed"].i for node in nodes if "seed2" in node.attr)


@pytest.mark.parametrize("name", STOCHASTIC)
def test_each_load_draws_afresh(opened, name):
    assert np.any(draws(*opened(name)) != draws(*opened(name)))


@pytest.mark.parametrize("name", STOCHASTIC)
def test_a_seed_repeats_the_draws(opened, name):
    assert np.all(draws(*opened(name, seed=0)) == draws(*opened(name, seed=0)))
    assert np.any(draws(*opened(name, seed=0)) != draws(*opened(name, seed=1)))


def test_a_change_of_batch_size_does_not_restart_the_stream(opened):
    policy, recording = opened(STOCHASTIC[0], seed=0)
    observation = recording.time_steps[0].observation[:1]
    sizes = [*range(1, 12)] * 2
    firsts = {policy.predict(observation.repeat(n, axis=0))[0][0].tobytes() for n in sizes}
    assert len(firsts) == len(sizes)


def test_copies_draw_apart(opened):
    policy, recording = opened(STOCHASTIC[0])
    pickled = pickle.dumps(policy)
    assert np.any(
        draws(pickle.loads(pickled), recording) != draws(pickle.loads(pickled), recording)
    )
