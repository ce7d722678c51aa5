"""Every policy in testdata, on every route, against what its own release computed."""

import subprocess
import sys

import numpy as np
import pytest
import tree

from policyport import PolicyError, convert, export_serving, load_policy, upgrade
from tests.recordings import TESTDATA, Recording, assert_close, assert_same_distribution

ALL = Recording.all()
PARSES_EXAMPLES = "tf2.0.0/input_fn_example"
every_recording = pytest.mark.parametrize("recording", ALL, ids=str)


@every_recording
def test_load(recording):
    recording.check(load_policy(recording.path))


@every_recording
@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_convert(recording, suffix, tmp_path):
    if suffix == ".onnx":
        pytest.importorskip("tf2onnx")
    output = tmp_path / f"policy{suffix}"
    if recording.name == PARSES_EXAMPLES:
        with pytest.raises(PolicyError, match=r"(?s)ParseExample, from .*export-serving"):
            convert(recording.path, output)
        assert not any(tmp_path.iterdir())
        return

    report = convert(recording.path, output)

    assert "CUSTOM" not in report.ops
    recording.check(load_policy(output), exported=True)


@every_recording
def test_upgrade(recording, tmp_path):
    upgrade(recording.path, tmp_path / "upgraded")
    recording.check(load_policy(tmp_path / "upgraded"))


@pytest.mark.skipif(sys.platform != "linux", reason="opens TensorFlow's shared libraries by name")
@pytest.mark.parametrize("share", range(4))
def test_serving(share, tmp_path):
    arguments = []
    for index, recording in enumerate(ALL[share::4]):
        version = export_serving(recording.path, tmp_path / str(index)).path
        recording.check(load_policy(version.parent), exported=True)
        arguments += [recording.folder, version]

    subprocess.run(
        [sys.executable, "-m", "tests.served", *arguments], check=True, cwd=TESTDATA.parent
    )


@pytest.mark.parametrize(
    "name",
    [
        "tf2.13.1/ppo_discrete_collect",
        "tf2.3.0/ppo_nested_action",
        "tf2.5.3/boltzmann",
        "tf2.2.0/module_categorical",
        "tf2.6.0/module_independent_normal",
    ],
)
def test_the_greedy_action_is_the_recorded_mode(name):
    recording = Recording.named(name)
    modes = [array for key, array in sorted(recording.arrays.items()) if _is_first_mode(key)]

    action, _ = load_policy(recording.path).predict(
        recording.time_steps[0].observation, deterministic=True
    )

    assert_close(tree.flatten(action), modes, "action")


def _is_first_mode(key):
    return key.startswith("t0/dist/") and key.endswith("/mode")


@pytest.mark.parametrize(
    "name", ["tf2.1.0/sac_actor", "tf2.1.0/ppo_continuous_collect", "tf2.4.1/td3_collect"]
)
def test_the_greedy_action_is_the_median_draw_where_no_distribution_was_saved(name):
    recording = Recording.named(name)
    draws = recording.nest("samples/action")

    action, _ = load_policy(recording.path).predict(
        recording.time_steps[0].observation[0], deterministic=True
    )

    # Half of 4,000 draws lie on either side, to within six standard errors.
    assert np.all((draws < action - 1e-5).mean(axis=0) < 0.55)
    assert np.all((draws > action + 1e-5).mean(axis=0) < 0.55)


@pytest.mark.parametrize(
    "name",
    ["tf2.11.1/dqn_collect", "tf2.0.0/masked_epsilon_greedy", "tf2.8.4/bandit_neural_eps_greedy"],
)
def test_the_greedy_action_of_epsilon_greedy_is_its_commonest(name):
    recording = Recording.named(name)
    observation = tree.map_structure(lambda leaf: leaf[0], recording.time_steps[0].observation)

    action, _ = load_policy(recording.path).predict(observation, deterministic=True)

    assert action == np.bincount(recording.nest("samples/action")).argmax()


@pytest.mark.parametrize(
    "name", ["tf2.1.0/actor_beta", "tf2.3.0/module_mixture", "tf2.8.4/random_policy"]
)
def test_a_greedy_action_that_cannot_be_derived_is_refused(name):
    recording = Recording.named(name)
    with pytest.raises(PolicyError, match="greedy action cannot be derived"):
        load_policy(recording.path).predict(recording.time_steps[0].observation, deterministic=True)


def test_the_checks_notice_other_weights():
    recording = Recording.named("tf2.3.0/dqn_greedy")
    with pytest.raises(AssertionError, match=r"t./action differs"):
        recording.check(load_policy(recording.path, recording.folder / "checkpoint"))


@pytest.mark.parametrize(
    "spoil",
    [lambda d: d + 0.3 * d.std(), lambda d: 1.5 * d, lambda d: np.repeat(d[:, :1], 2, axis=1)],
    ids=["shifted", "wider", "one stream"],
)
def test_the_checks_notice_other_draws(spoil):
    ours, theirs = np.random.default_rng(0).normal(size=(2, 4000, 2))
    assert_same_distribution(ours, theirs)
    with pytest.raises(AssertionError, match="draws differ"):
        assert_same_distribution(spoil(ours), theirs)
