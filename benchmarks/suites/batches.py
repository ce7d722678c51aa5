"""Large batches and large networks, where the arithmetic outweighs the overhead."""

from collections.abc import Iterator

from benchmarks import contestants as run_by
from benchmarks import workspace
from benchmarks.results import Figure, Row, Table
from benchmarks.timing import race

_CASES = (("dqn", 256), ("drqn", 256), ("ppo", 256), ("sac", 256), ("atari", 1), ("atari", 256))
_LARGE = "Batches and large networks on"

# Table, contestant, peer, goal.
_COMPARISONS = (
    (Table(f"{_LARGE} TensorFlow", "s", "Restored model"), "saved", "restored", 1),
    (Table(f"{_LARGE} LiteRT", "s", "Signature runner"), "litert", "runner", 1),
    (Table(f"{_LARGE} ONNX Runtime", "s", "Restored model"), "onnx", "restored", None),
)


def run(quick: bool) -> Iterator[Row]:
    cases = (("dqn", 256), ("atari", 1)) if quick else _CASES
    workspace.prepare(dict(cases), "stock", "litert", "onnx")
    for name, rows in cases:
        times = _time(name, rows)
        for table, ours, peer, goal in _COMPARISONS:
            yield Row(table, f"{name}, batch {rows}", times[ours], times[peer], goal)


def _time(name: str, rows: int) -> dict[str, Figure]:
    setups = {
        "restored": lambda: run_by.restored(name, rows),
        "runner": lambda: run_by.signature_runner(name, rows),
        "saved": lambda: run_by.predict(run_by.opened(name), rows),
        "litert": lambda: run_by.predict(run_by.opened(name, "litert"), rows),
        "onnx": lambda: run_by.predict(run_by.opened(name, "onnx"), rows),
    }
    return race(setups, 6 if (name, rows) == ("atari", 256) else 1)
