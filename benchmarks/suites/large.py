"""Each export of a large policy, through the command line, imports and verification included."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import workspace
from benchmarks.processes import Run, best_runs, policyport, python
from benchmarks.results import Row, Table

_TIME = Table("Exporting a large policy: time", "s", "Stock, unverified")
_MEMORY = Table("Exporting a large policy: peak memory", "bytes", "Stock, unverified")

# Format, command, output. Only `convert` has a stock counterpart.
_EXPORTS = (
    ("TFLite", "convert", "policy.tflite"),
    ("ONNX", "convert", "policy.onnx"),
    ("Serving", "export-serving", "served"),
    ("an upgrade", "upgrade", "upgraded"),
)
# tf2onnx takes fifty times the weights' size in memory, which would exhaust the machine.
_TOO_LARGE_FOR_STOCK = ("dqn_500mb", "ONNX")


def run(quick: bool) -> Iterator[Row]:
    names = ["dqn_50mb"] if quick else ["dqn_50mb", "dqn_500mb"]
    workspace.prepare(names)
    for name in names:
        for label, command, output in _EXPORTS:
            launchers = {"ours": partial(_export, name, output, command)}
            if command == "convert" and (name, label) != _TOO_LARGE_FOR_STOCK:
                launchers["stock"] = partial(_export, name, output, None)
            runs = best_runs(launchers, 1)
            case, ours, stock = f"{name} to {label}", runs["ours"], runs.get("stock")
            yield Row(_TIME, case, ours.seconds, stock.seconds if stock else None)
            yield Row(_MEMORY, case, ours.peak_bytes, stock.peak_bytes if stock else None)


def _export(name: str, output: str, command: str | None) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        source, target = workspace.find(name), Path(scratch, output)
        if command:
            return policyport(command, source, "-o", target)
        return python("-m", "benchmarks.stock", source, target, tf_agents=True)
