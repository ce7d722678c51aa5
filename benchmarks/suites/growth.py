"""Whether memory grows while a policy keeps stepping."""

import resource
from collections.abc import Iterator
from pathlib import Path

import policyport
from benchmarks import workspace
from benchmarks.results import Row, Table, attempt
from benchmarks.samples import sample

_WARM_UP = 10_000
# Engine, kind of file, policy. The quicker engine can afford the richer policy.
_CASES = (("LiteRT", "litert", "recurrent_ppo"), ("TensorFlow", "saved", "ppo"))


def run(quick: bool) -> Iterator[Row]:
    steps = 50_000 if quick else 1_000_000
    table = Table(f"Memory growth over {steps:,} steps", "bytes")
    for engine, kind, name in _CASES:
        workspace.prepare([name], kind)
        # Any leak costs at least one allocation a step, which is many times this limit.
        yield Row(table, f"{name} on {engine}", attempt(_growth, name, kind, steps), at_most=steps)


def _growth(name: str, kind: str, steps: int) -> float:
    policy = policyport.load_policy(workspace.find(name, kind))
    spec = policy.time_step_spec.observation
    observation, state, sizes = sample(spec.shape, spec.dtype), None, []
    for count in (_WARM_UP, steps):
        for _ in range(count):
            _, state = policy.predict(observation, state)
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize())
    return sizes[1] - sizes[0]
