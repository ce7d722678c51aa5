"""Pickles that earlier releases wrote, from tf2.3.0/dqn_greedy with its checkpoint."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import policyport
from policyport import PolicyError, load_policy
from tests.recordings import Recording

RECORDING = Recording.named("tf2.3.0/dqn_greedy")
OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (200, 6)).astype("float32")


@pytest.mark.parametrize("kind", ["saved", "tflite", "serving"])
@pytest.mark.parametrize("version", [0, 1])
def test_an_earlier_pickle_opens_whole(version, kind):
    path = Path(__file__).with_name(f"pickles_format_{version}") / f"{kind}.pickle"
    policy = pickle.loads(path.read_bytes())
    source = load_policy(RECORDING.path, RECORDING.path.with_name("checkpoint"))
    expected = source.predict(OBSERVATIONS)[0]
    assert (expected != load_policy(RECORDING.path).predict(OBSERVATIONS)[0]).any()
    for each in (policy, pickle.loads(pickle.dumps(policy))):
        np.testing.assert_array_equal(each.predict(OBSERVATIONS)[0], expected)
        assert each.get_train_step() == source.get_train_step()
        assert each.action_spec == source.action_spec


@pytest.mark.parametrize("engine", ["tensorflow", "litert"])
def test_a_pickle_names_one_function(engine):
    policy = load_policy(Recording.named("tf2.1.0/ddpg_collect").path, engine=engine)
    opcodes = pickletools.genops(pickle.dumps(policy, protocol=3))
    assert [name for code, name, _ in opcodes if code.name == "GLOBAL"] == [
        "policyport _restore_policy"
    ]


def test_a_pickle_from_a_later_release_is_refused():
    with pytest.raises(PolicyError, match="Upgrade policyport"):
        policyport._restore_policy(2, {})
