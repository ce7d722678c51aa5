import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from policyport import PolicyError
from policyport.evaluation import comparison
from policyport.evaluation.comparison import Comparison, Result
from policyport.evaluation.playing import play
from policyport.evaluation.plotting import draw
from policyport.tf.derivation import Deriver
from tests.cli.replay import LENGTHS, Replay, spaces
from tests.savedmodel.folders import SHARD, rewrite

CARTPOLE = "testdata/cartpole/policy"
POLICIES = "testdata/tf2.15.1/learner/policies"
RECORDED = {20: "expected_checkpoint.npz", 40: "expected.npz"}


@pytest.fixture(scope="module")
def learner():
    return Replay("tf2.15.1/learner")


def scores(done):
    return [(each["train_step"], each["mean_return"]) for each in done.document["results"]]


def test_a_trained_policy_balances_the_pole(cli):
    done = cli(f"evaluate {CARTPOLE} --env CartPole-v1 --episodes 3")
    assert (done.status, done.err) == (0, "")
    assert done.out.splitlines() == [
        "CartPole-v1, 3 episodes from seed 0",
        f"Policy       {CARTPOLE}",
        "Weights      train step 800, saved with the policy",
        "Mean return  500.00 (standard error 0.00)",
        "Mean length  500.0 steps",
    ]


def test_the_document_of_one_policy(cli, learner):
    flags = f"--env {learner.id} --episodes 5 --seed 3 --checkpoint 20 --json"
    returns = learner.recorded_returns(RECORDED[20])[3:]
    assert cli(f"evaluate {POLICIES}/greedy_policy {flags}").document == {
        "env": learner.id,
        "seed": 3,
        "episodes": 5,
        "mean_return": pytest.approx(returns.mean()),
        "standard_error": pytest.approx(returns.std(ddof=1) / 5**0.5),
        "mean_length": pytest.approx(np.mean(LENGTHS[3:])),
        "path": f"{POLICIES}/greedy_policy",
        "weights": f"{POLICIES}/checkpoints/policy_checkpoint_0000000020",
        "train_step": 20,
    }


def test_exports_play_beside_their_source_with_their_own_weights(cli, learner):
    source = f"{POLICIES}/greedy_policy"
    cli(f"convert {source} -o p.tflite")
    cli(f"export-serving {source} -o served")
    line = f"evaluate {source} p.tflite served --env {learner.id} --episodes 8 --checkpoint 20"
    expected = [(step, learner.recorded_returns(RECORDED[step]).mean()) for step in (20, 40, 40)]
    assert scores(cli(line, "--json")) == expected
    table = cli(line).out.splitlines()[2:]
    assert table[2].split()[:4] == ["p.tflite", "exported", "40", f"{expected[1][1]:.2f}"]
    assert len(set(map(len, table))) == 1


def test_checkpoints_are_ranked(cli, learner):
    line = f"evaluate {POLICIES}/policy --env {learner.id} --episodes 8 --checkpoint all"
    means = {step: learner.recorded_returns(file).mean() for step, file in RECORDED.items()}
    ranked = sorted(means.items(), key=lambda item: -item[1])
    assert means[20] != means[40]
    assert scores(cli(line, "--deterministic", "--json")) == ranked
    flags = f"-o policy.tflite --checkpoint {ranked[0][0]} --deterministic"
    assert cli(line, "--deterministic").rows["Next"] == [
        f"policyport convert {POLICIES}/policy {flags}"
    ]


def test_a_damaged_checkpoint_is_passed_over(cli, learner):
    policies = Path(shutil.copytree(POLICIES, "policies"))
    rewrite(policies / "checkpoints/policy_checkpoint_0000000040" / SHARD, lambda data: data[:50])
    flags = f"--env {learner.id} --episodes 8 --checkpoint all --json"
    done = cli(f"evaluate policies/greedy_policy {flags}")
    assert (done.status, scores(done)) == (1, [(20, learner.recorded_returns(RECORDED[20]).mean())])
    assert "policy_checkpoint_0000000040' cannot be used" in done.document["problems"][0]


def test_a_checkpoint_that_fails_in_play_is_passed_over(cli, learner, monkeypatch):
    def diverge(policy, **options):
        if policy.get_train_step() == 20:
            raise PolicyError("action is not finite.")
        return play(policy, **options)

    monkeypatch.setattr(comparison, "play", diverge)
    done = cli(f"evaluate {POLICIES}/greedy_policy --env {learner.id} --checkpoint all --json")
    assert (done.status, [step for step, _ in scores(done)]) == (1, [40])
    assert done.err.endswith("' at train step 20 cannot be played.\naction is not finite.\n")


def test_the_seed_fixes_a_policys_draws(cli):
    action = spaces.Dict(continuous=spaces.Box(-1, 1, (2,)), discrete=spaces.Discrete(4))
    replay = Replay("tf2.3.0/ppo_nested_action", action)
    line = f"evaluate {replay.recording.path} {replay.recording.path} --env {replay.id} --json"
    first, second = scores(cli(line))
    assert first == second
    # Eight seeds on, the episodes are the same and only the draws differ.
    assert scores(cli(line, "--seed", 8))[0] != first


def test_a_step_that_takes_no_seed_still_plays(cli, learner, monkeypatch):
    from policyport.tf.importing import UntraceableError

    def untraceable(self, *arguments, **options):
        raise UntraceableError("it holds a loop")

    monkeypatch.setattr(Deriver, "derive", untraceable)
    done = cli(f"evaluate {POLICIES}/greedy_policy --env {learner.id} --episodes 8 --json")
    assert done.document["mean_return"] == learner.recorded_returns().mean()


def test_a_misfit_is_named_before_any_policy_plays(cli):
    replay = Replay("tf2.15.1/learner")
    done = cli(f"evaluate {POLICIES}/policy {CARTPOLE} --env {replay.id}")
    assert (done.status, done.out, replay.taken) == (1, "", {})
    assert done.err.startswith(f"Error: '{CARTPOLE}' cannot be played.\nThe policy does not fit")
    assert "The environment gives float32 (6,) from -100 to 100" in done.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--checkpoint all", "no checkpoints/policy_checkpoint_<step> beside"),
        ("--plot curve.gif", "must end in one of .png, .svg, .pdf"),
        ("--plot policy/curve.png", "never written to"),
        ("--plot old.png", "Pass --force"),
    ],
)
def test_refusals_come_before_the_work(cli, flags, cause):
    pytest.importorskip("matplotlib")
    replay = Replay("cartpole", spaces.Discrete(2))
    shutil.copytree(CARTPOLE, "policy")
    Path("old.png").touch()
    done = cli(f"evaluate policy --env {replay.id} {flags}")
    assert (done.status, replay.taken) == (1, {})
    assert cause in done.err


def test_plot(cli, learner, monkeypatch):
    pytest.importorskip("matplotlib")
    line = f"evaluate {POLICIES}/policy --env {learner.id} --checkpoint all --plot curve.png"
    assert cli(line).rows["Plot"] == ["curve.png"]
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(os.listdir()) == ["curve.png", "testdata"]
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[gym]" in cli(line, "--force").err


def test_the_curve_runs_in_train_order_and_names_stay_text(tmp_path):
    pytest.importorskip("matplotlib")
    results = [
        Result(5, mean, 1.0, 9.0, path, "saved", step)
        for path, step, mean in [("_a$\\x$", 40, 7), ("_a$\\x$", 20, 3), ("b\x1b\udcff", -1, 5)]
    ]
    figure = draw(Comparison("Env-v0", 0, tuple(results), ()))
    curve, level = figure.axes[0].lines
    assert (curve.get_xydata().tolist(), level.get_ydata()) == ([[20, 3], [40, 7]], [5, 5])
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["_a$\\x$", r"'b\x1b\udcff'"]
    figure.savefig(tmp_path / "curve.svg")
    assert "\x1b" not in (tmp_path / "curve.svg").read_text()
