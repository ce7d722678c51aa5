"""From starting Python to the first action, and the peak memory on the way."""

from collections.abc import Iterator
from functools import partial

from benchmarks import workspace
from benchmarks.processes import Run, best_runs, python
from benchmarks.results import Row, Table

_TIME = Table("Start to first action", "s", "`policy_loader`")
_MEMORY = Table("Peak memory up to the first action", "bytes", "`policy_loader`")
_ENGINES = (("TensorFlow", "saved", 1), ("LiteRT", "litert", 10), ("ONNX Runtime", "onnx", None))

# Both leave by `os._exit`, because shutting down is no part of starting.
_OURS = """
import os, sys, numpy, policyport
policy = policyport.load_policy(sys.argv[1])
policy.predict(numpy.ones(policy.time_step_spec.observation.shape, "float32"))
os._exit(0)
"""
_PEER = """
import os, sys, numpy
from tf_agents.policies import policy_loader
from tf_agents.trajectories import restart
policy = policy_loader.load(sys.argv[1])
observation = numpy.ones(policy.time_step_spec.observation.shape, "float32")
policy.action(restart(observation), policy.get_initial_state(1))
os._exit(0)
"""


def run(quick: bool) -> Iterator[Row]:
    names, rounds = (["dqn"], 1) if quick else (["dqn", "recurrent_ppo"], 4)
    workspace.prepare(names, "litert", "onnx")
    for name in names:
        launchers = {kind: partial(_start, _OURS, name, kind) for _, kind, _ in _ENGINES}
        runs = best_runs(launchers | {"peer": partial(_start, _PEER, name, "saved")}, rounds)
        for engine, kind, goal in _ENGINES:
            case, ours, peer = f"{name} on {engine}", runs[kind], runs["peer"]
            yield Row(_TIME, case, ours.seconds, peer.seconds, goal)
            yield Row(_MEMORY, case, ours.peak_bytes, peer.peak_bytes, goal)


def _start(script: str, name: str, kind: str) -> Run:
    """Both sides get TF-Agents' Keras 2, since importing Keras 3 takes TensorFlow longer."""
    return python("-c", script, workspace.find(name, kind), tf_agents=True)
