"""Whether time and memory stay linear in a graph's size, beside a plain load and call."""

import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.processes import best_runs, python
from benchmarks.results import Row, Table

_TIME = Table("A large graph: loading and the first action", "s", "Plain load and call")
_MEMORY = Table("A large graph: peak memory up to the first action", "bytes", "Plain load and call")
_EXPORT = Table("A large graph: `export_serving`", "s")
_MOST_MEMORY = 1.5


def run(quick: bool) -> Iterator[Row]:
    names = ["chain_2000", "transformer_256", "loops_100"]
    for name in names if quick else [*names, "chain_20000", "transformer_512"]:
        with tempfile.TemporaryDirectory() as folder:
            command = partial(python, "-m", "benchmarks.large_graphs")
            command("save", name, folder)
            ways = ["plain", "predict", *["serve"] * name.startswith("chain")]
            runs = best_runs({way: partial(command, way, folder) for way in ways}, 1)
        ours, plain = runs["predict"], runs["plain"]
        yield Row(_TIME, name, ours.own_seconds, plain.own_seconds)
        yield Row(_MEMORY, name, ours.peak_bytes, plain.peak_bytes, round(1 / _MOST_MEMORY, 2))
        if "serve" in runs:
            yield Row(_EXPORT, name, runs["serve"].own_seconds)
