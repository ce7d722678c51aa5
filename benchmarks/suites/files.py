"""Converting a small policy: how long it takes, and what is in the file."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import workspace
from benchmarks.processes import Run, best_runs, python
from benchmarks.results import Row, Table, attempt
from policyport.schema.manifest import METADATA_KEY
from policyport.targets.tflite.flatbuffer import unpack

_OPS = Table("Ops in a `.tflite`", "ops", "Stock converter")
_SIZE = Table("Size of a `.tflite`", "bytes", "Stock file plus the manifest")
_TIME = Table("A process's first conversion, after the imports", "s", "Stock, unverified")

_CONVERT = """
import sys, time, policyport, tensorflow
if sys.argv[2].endswith(".onnx"):
    import tf2onnx
start = time.perf_counter()
policyport.convert(*sys.argv[1:])
print(time.perf_counter() - start)
"""


def run(quick: bool) -> Iterator[Row]:
    names = [*workspace.small(quick), "atari"]
    workspace.prepare(names, "stock", "litert")
    for name in names:
        ops = attempt(_ops, name, "litert"), attempt(_ops, name, "stock")
        yield Row(_OPS, name, *ops, at_most=6 if name == "dqn" else None)
        yield Row(_SIZE, name, attempt(_size, name, "litert"), attempt(_allowed_size, name), 1)

    cases = [("dqn", ".tflite"), ("dqn", ".onnx"), ("recurrent_ppo", ".tflite")]
    for name, suffix in cases[: 1 if quick else None]:
        sides = {side: partial(_convert, side, name, suffix) for side in ("ours", "stock")}
        ours, stock = best_runs(sides, 1 if quick else 2).values()
        yield Row(_TIME, f"{name} to `{suffix}`", ours.own_seconds, stock.own_seconds, at_most=3)


def _ops(name: str, kind: str) -> float:
    model = unpack(workspace.find(name, kind).read_bytes())
    return sum(len(graph.operators or ()) for graph in model.subgraphs)


def _size(name: str, kind: str) -> float:
    return workspace.find(name, kind).stat().st_size


def _allowed_size(name: str) -> float:
    model = unpack(workspace.find(name, "litert").read_bytes())
    [index] = [entry.buffer for entry in model.metadata if entry.name == METADATA_KEY.encode()]
    return _size(name, "stock") + len(model.buffers[index].data)


def _convert(side: str, name: str, suffix: str) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        paths = workspace.find(name), Path(scratch, name + suffix)
        if side == "ours":
            return python("-c", _CONVERT, *paths)
        return python("-m", "benchmarks.stock", *paths, tf_agents=True)
