"""The slower Python calls, in a process that has made each of them before."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

import policyport
from benchmarks import contestants as run_by
from benchmarks import workspace
from benchmarks.results import Row, Table
from benchmarks.samples import sample
from benchmarks.timing import Call, race

_UPDATE = Table("`update_from_checkpoint`, then a step", "s", "`policy_loader`")
_LOAD = Table("Loading another policy, then a step", "s", "`policy_loader`")
_OTHERS = Table("Other Python calls on the small DQN", "s")


def run(quick: bool) -> Iterator[Row]:
    names = ["dqn"] if quick else ["dqn", "recurrent_ppo", "dqn_50mb"]
    workspace.prepare(names)
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            yield from _update_and_load(name, Path(scratch))
        yield from _others(Path(scratch))


def _update_and_load(name: str, scratch: Path) -> Iterator[Row]:
    def updating(open_policy: Callable[[str], Any]) -> Call:
        policy = open_policy(name)
        step, checkpoints = run_by.action(policy), itertools.cycle(_checkpoints(name, scratch))
        return lambda: (policy.update_from_checkpoint(next(checkpoints)), step())

    def loading(open_policy: Callable[[str], Any]) -> Call:
        return lambda: run_by.action(open_policy(name))()

    for table, setup in ((_UPDATE, updating), (_LOAD, loading)):
        sides = {"peer": partial(setup, run_by.loader), "ours": partial(setup, run_by.opened)}
        times = race(sides, 1)
        yield Row(table, name, times["ours"], times["peer"])


def _checkpoints(name: str, scratch: Path) -> list[str]:
    """Two, laid out as `PolicySaver.save_checkpoint` does, so that each update changes weights."""
    folders = [scratch / name / f"policy_checkpoint_{step:010d}" for step in (1, 2)]
    if not folders[-1].exists():
        model = tf.saved_model.load(str(workspace.find(name)))
        for folder in folders:
            for variable in model.model_variables:
                variable.assign(variable * 0.99)
            tf.train.Checkpoint(policy=model).write(str(folder / "variables" / "variables"))
    return list(map(str, folders))


def _others(scratch: Path) -> Iterator[Row]:
    source, file = workspace.find("dqn"), scratch / "dqn.tflite"
    convert = partial(policyport.convert, source, force=True)
    observations = sample((500, 6), "float32")
    calls: dict[str, Call] = {
        "`register_specs`": lambda: policyport.register_specs(source),
        "`convert` to TFLite": lambda: convert(file),
        "`convert` to int8": lambda: convert(
            scratch / "int8.tflite", quantize="int8", observations=observations
        ),
        "`convert` for Micro": lambda: convert(scratch / "micro.tflite", micro=True),
        "`convert` to ONNX": lambda: convert(scratch / "dqn.onnx"),
        "`export_serving`": lambda: policyport.export_serving(source, scratch / "serving"),
        "`upgrade`": lambda: policyport.upgrade(source, scratch / "upgraded", force=True),
        "`verify`": lambda: policyport.verify(source, file),
    }
    times = race({case: partial(calls.__getitem__, case) for case in calls}, 0)
    yield from (Row(_OTHERS, case, seconds) for case, seconds in times.items())
