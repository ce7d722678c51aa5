"""The commands that write nothing, from start to exit."""

import json
import math
from collections.abc import Iterator

from benchmarks import workspace
from benchmarks.processes import Run, best_runs, policyport, python
from benchmarks.results import Failure, Figure, Row, Table
from benchmarks.workspace import find

_INSPECT = Table("`policyport inspect`", "s", "`saved_model_cli show --all`")
_EVALUATE = Table("`policyport evaluate`", "s", "`policy_loader` in a loop")
_OTHERS = Table("Other commands", "s")
_ENV = "Acrobot-v1"

_LOOP = """
import sys, gymnasium
from tf_agents.policies import policy_loader
from tf_agents.trajectories import restart, transition
policy, env = policy_loader.load(sys.argv[1]), gymnasium.make(sys.argv[2])
episodes, total = int(sys.argv[3]), 0
for seed in range(episodes):
    time_step, ended = restart(env.reset(seed=seed)[0]), False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy.action(time_step).action)
        time_step, ended = transition(observation, reward), terminated or truncated
        total += reward
print(total / episodes)
"""


def run(quick: bool) -> Iterator[Row]:
    workspace.prepare(["dqn"], "litert")
    yield from map(_inspect, ["dqn"] if quick else ["dqn", "recurrent_ppo"])
    yield from _evaluate(2 if quick else 10)
    helped = best_runs({"help": lambda: policyport("--help")}, 5)["help"]
    yield Row(_OTHERS, "`--help`", helped.seconds)
    verify = {"verify": lambda: policyport("verify", find("dqn"), find("dqn", "litert"))}
    yield Row(_OTHERS, "`verify` of dqn's `.tflite`", best_runs(verify, 1)["verify"].seconds)


def _inspect(name: str) -> Row:
    workspace.prepare([name])
    show = "-m", "tensorflow.python.tools.saved_model_cli", "show", "--all", "--dir"
    launchers = {
        "ours": lambda: policyport("inspect", find(name)),
        "peer": lambda: python(*show, find(name)),
    }
    ours, peer = best_runs(launchers, 3).values()
    return Row(_INSPECT, name, ours.seconds, peer.seconds, 10)


def _evaluate(episodes: int) -> Iterator[Row]:
    options = "--env", _ENV, "--episodes", episodes, "--seed", 0, "--json"
    launchers = {
        "peer": lambda: python("-c", _LOOP, find("dqn"), _ENV, episodes, tf_agents=True),
        "TensorFlow": lambda: policyport("evaluate", find("dqn"), *options),
        "LiteRT": lambda: policyport("evaluate", find("dqn", "litert"), *options),
    }
    runs = best_runs(launchers, 1)
    peer = runs.pop("peer")
    for engine, ours in runs.items():
        case = f"{episodes} episodes of {_ENV} on {engine}"
        yield Row(_EVALUATE, case, _seconds_if_alike(ours, peer), peer.seconds)


def _seconds_if_alike(ours: Run, peer: Run) -> Figure:
    """Acrobot's return counts its steps, and the times compare only if both took as many."""
    if ours.output and peer.output:
        returns = json.loads(ours.output)["mean_return"], float(peer.output)
        if not math.isclose(*returns, rel_tol=0.05):
            return Failure("the mean return is {}, and the peer's {}".format(*returns))
    return ours.seconds
