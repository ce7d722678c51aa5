"""One unbatched step of a small policy, on each engine."""

import functools
from collections.abc import Iterator

from benchmarks import contestants as run_by
from benchmarks import workspace
from benchmarks.results import Figure, Row, Table, mean_row
from benchmarks.timing import race

_PEERS = {"loader": "`policy_loader`", "runner": "Signature runner", "bare": "Bare interpreter"}

# Title, contestant, peer, the goal for each policy, the goal for the mean.
_COMPARISONS = (
    ("One `predict` on TensorFlow", "predict", "loader", 12, 25),
    ("One `action` on TensorFlow", "action", "loader", None, None),
    ("One `predict` on LiteRT", "litert", "loader", 12, 100),
    ("One `predict` on LiteRT, against the stock converter's file", "litert", "runner", None, 2),
    ("One `predict` on LiteRT, against the same file unchecked", "litert", "bare", None, None),
    ("One `predict` on ONNX Runtime", "onnx", "loader", 12, 25),
)


def run(quick: bool) -> Iterator[Row]:
    names = workspace.small(quick)
    workspace.prepare(names, "stock", "litert", "onnx")
    times = {name: _time(name) for name in names}
    for title, ours, peer, goal, mean_goal in _COMPARISONS:
        table = Table(title, "s", _PEERS[peer])
        rows = [Row(table, name, times[name][ours], times[name][peer], goal) for name in names]
        yield from (*rows, mean_row(rows, mean_goal))


def _time(name: str) -> dict[str, Figure]:
    opened = functools.cache(functools.partial(run_by.opened, name))
    setups = {
        "loader": lambda: run_by.action(run_by.loader(name)),
        "runner": lambda: run_by.signature_runner(name, 1),
        "bare": lambda: run_by.bare_interpreter(name),
        "predict": lambda: run_by.predict(opened("saved")),
        "action": lambda: run_by.action(opened("saved")),
        "litert": lambda: run_by.predict(opened("litert")),
        "onnx": lambda: run_by.predict(opened("onnx")),
    }
    return race(setups, 0.8)
