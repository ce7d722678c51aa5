import numpy as np
import pytest

from policyport import ArraySpec, load_policy
from policyport.errors import InputError
from policyport.evaluation import playing as evaluation
from policyport.evaluation.playing import collect_observations, make_env, play
from policyport.evaluation.spaces import action_fitter, observation_picker
from tests.cli.replay import LENGTHS, Replay, gymnasium, spaces
from tests.recordings import TOLERANCE

FOUR_CHOICES = ArraySpec((), "int64", 0, 3)


@pytest.mark.parametrize(
    ("case", "action_space"),
    [
        ("tf2.1.0/drqn", None),
        ("tf2.0.0/batch4_lstm", None),
        ("tf2.3.0/dqn_masked", None),
        ("tf2.1.0/obs_deep_nest", None),
        ("tf2.1.0/table_vocabulary_file", None),
        ("tf2.0.0/action_offset", spaces.Discrete(5, start=-2)),
        ("tf2.3.0/snapshot_recurrent", spaces.Box(-np.inf, np.inf, (3,))),
    ],
)
def test_the_environment_gets_the_actions_that_the_old_release_took(case, action_space):
    replay = Replay(case, action_space)
    play(load_policy(replay.recording.path), replay.id, replay.rows)
    for row, expected in enumerate(replay.recorded_actions()):
        np.testing.assert_allclose(np.ravel(replay.taken[row]), expected.ravel(), **TOLERANCE)


@pytest.mark.parametrize(("reward", "action"), [(1000, 0), (-1000, 1)])
def test_the_policy_is_told_the_last_reward(reward, action):
    # It adds the reward to the score of action 0, and takes it from that of action 1.
    replay = Replay("tf2.0.0/reads_reward", reward=reward)
    play(load_policy(replay.recording.path), replay.id, 1)
    assert replay.taken[0] == [replay.recorded_actions()[0][0], action, action]


def test_the_score_over_more_episodes_than_play_at_once():
    replay, ended = Replay("tf2.1.0/drqn"), []
    policy = load_policy(replay.recording.path)
    score = play(policy, replay.id, 43, seed=5, on_progress=ended.append)
    rows = np.arange(5, 48) % replay.rows
    returns = replay.recorded_returns()[rows]
    assert sorted(replay.taken) == list(range(5, 48))
    assert score.episodes == sum(ended) == 43
    assert score.mean_return == pytest.approx(returns.mean())
    assert score.standard_error == pytest.approx(returns.std(ddof=1) / 43**0.5)
    assert score.mean_length == pytest.approx(np.array(LENGTHS)[rows].mean())
    assert play(policy, replay.id, 1).standard_error is None


def test_continuous_actions_are_clipped_to_the_space():
    low, high = np.float32([0.1, -0.2, 0.5]), np.float32([0.4, 0.2, 1.5])
    replay = Replay("tf2.6.5/td3_actor", spaces.Box(low, high))
    play(load_policy(replay.recording.path), replay.id, replay.rows)
    recorded = np.concatenate(replay.recorded_actions())
    assert (recorded < low).any()
    assert (recorded > high).any()
    taken = np.concatenate([replay.taken[row] for row in range(replay.rows)])
    np.testing.assert_allclose(taken, np.clip(recorded, low, high), **TOLERANCE)


def test_a_choice_that_the_environment_lacks_is_never_clipped():
    replay = Replay("tf2.1.0/drqn", spaces.Discrete(3))  # TF 2.1 saved no bounds
    with pytest.raises(InputError, match=r"chose the action 3\n.* takes int64 \(\) from 0 to 2"):
        play(load_policy(replay.recording.path), replay.id, replay.rows)


def test_collected_observations_are_whole_episodes():
    replay = Replay("tf2.3.0/dqn_greedy")
    found = collect_observations(load_policy(replay.recording.path), replay.id, 21, 0, False)
    steps = replay.recording.time_steps
    rows = [steps[t].observation[row] for row, length in enumerate(LENGTHS) for t in range(length)]
    np.testing.assert_array_equal(found, rows * 2)


@pytest.mark.parametrize(
    ("spec", "space"),
    [
        (FOUR_CHOICES, spaces.Discrete(3)),
        (FOUR_CHOICES, spaces.Discrete(5)),
        (FOUR_CHOICES, spaces.Discrete(4, start=1)),
        (FOUR_CHOICES, spaces.Box(0, 3, ())),
        (FOUR_CHOICES, spaces.Text(4)),
        (FOUR_CHOICES, spaces.Tuple([spaces.Discrete(4)])),
        ((FOUR_CHOICES, FOUR_CHOICES), spaces.OneOf([spaces.Discrete(4)] * 2)),
        (ArraySpec((), "float32"), spaces.Discrete(4)),
        (ArraySpec((2,), "float32"), spaces.Box(-1, 1, (3,))),
        ({"a": FOUR_CHOICES, "b": FOUR_CHOICES}, spaces.Dict(a=spaces.Discrete(4))),
    ],
)
def test_actions_that_do_not_fit(spec, space):
    with pytest.raises(InputError, match=r"does not fit 'Env-v0'.\n  The policy acts with"):
        action_fitter(spec, space, "Env-v0")


@pytest.mark.parametrize(
    ("spec", "space", "action"),
    [
        (ArraySpec((), "float32"), spaces.Box(-1, 1, (1,), np.float64), [0.5]),
        (ArraySpec((2,), "int32", 0, [2, 4]), spaces.MultiDiscrete([3, 5]), [2, 4]),
        (ArraySpec((2,), "int32", 0, 1), spaces.MultiBinary(2), [1, 0]),
    ],
)
def test_actions_take_the_shape_and_dtype_of_the_space(spec, space, action):
    (fitted,) = action_fitter(spec, space, "Env-v0")(np.reshape(action, (1, *spec.shape)))
    assert (fitted.tolist(), fitted.dtype) == (action, space.dtype)


@pytest.mark.parametrize(
    ("spec", "space"),
    [
        (ArraySpec((4,), "float32"), spaces.Box(-1, 1, (3,))),
        (ArraySpec((4,), "int32"), spaces.Box(-1, 1, (4,))),
        (ArraySpec((), "float32"), spaces.Text(4)),
        (ArraySpec((), object), spaces.Discrete(4)),
        ({"a": FOUR_CHOICES}, spaces.Dict(b=spaces.Discrete(4))),
        (FOUR_CHOICES, spaces.Sequence(spaces.Discrete(4))),
    ],
)
def test_observations_that_do_not_fit(spec, space):
    with pytest.raises(InputError, match=r"The policy observes .*\n  The environment gives"):
        observation_picker(spec, space, "Env-v0")


def test_an_environment_without_a_time_limit_is_given_one(monkeypatch):
    monkeypatch.setattr(evaluation, "_STEP_LIMIT", 7)
    gymnasium.register("Endless-v0", gymnasium.spec("Pendulum-v1").entry_point)
    env = make_env("Endless-v0")
    env.reset(seed=0)
    assert [env.step([0.0])[3] for _ in range(7)] == [False] * 6 + [True]


@pytest.mark.parametrize("name", ["Unheard-v0", "no_such_module:Env-v0"])
def test_an_unknown_environment(name):
    with pytest.raises(InputError, match=rf"cannot make '{name}'.*\n.*my_package:MyEnv-v0"):
        make_env(name)
