"""One request to TF Serving's C++ session, in a process without Python TensorFlow."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import workspace
from benchmarks.results import Row, Table, mean_row
from benchmarks.samples import sample
from benchmarks.timing import Call, race
from policyport.savedmodel.protos import dtype_name
from tests.serving_loader import DEFAULT_SIGNATURE, Servable

_TABLE = Table("One Serving step in the C++ session", "s", "Original `action`")


def run(quick: bool) -> Iterator[Row]:
    names = workspace.small(quick)
    workspace.prepare([*names, "atari"], "serving")
    rows = [_compare(name, 1) for name in names]
    yield from (*rows, mean_row(rows, 2))
    yield _compare("dqn", 256)
    yield _compare("atari", 1)


def _compare(name: str, rows: int) -> Row:
    with ExitStack() as stack:

        def request(folder: Path, signature: str) -> Call:
            servable = stack.enter_context(closing(Servable(folder)))
            inputs = {
                key: sample([rows, *(d.size for d in t.tensor_shape.dim[1:])], dtype_name(t.dtype))
                for key, t in servable.signature_defs[signature].inputs.items()
            }
            return stack.enter_context(servable.prepare(inputs, signature))

        setups = {
            "ours": lambda: request(workspace.find(name, "serving") / "1", DEFAULT_SIGNATURE),
            "original": lambda: request(workspace.find(name), "action"),
        }
        times = race(setups, 0.6)
    return Row(_TABLE, f"{name}, batch {rows}", times["ours"], times["original"], 1)
