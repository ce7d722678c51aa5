"""Checks policyport against every recording in a folder, and prints the results by stack.

Exits with 1 if any policy fails on any route. Failures of today's tools (--peers) do not count.
"""

import argparse
import contextlib
import faulthandler
import importlib.metadata
import importlib.util
import multiprocessing
import os
import queue
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.recordings import Recording

SECONDS_PER_STAGE = 300
PAGE = """\
# Compatibility

How many policies work on TensorFlow {version}, by the release that saved them.

{counts}

| Column | A policy counts if |
| --- | --- |
{legend}

"As recorded" means the actions and states that the saving release itself computed, or for a
stochastic policy the statistics of its draws. This page is written by:

```sh
python scripts/check_corpus.py CORPUS {flags} --markdown docs/compatibility.md
```

`CORPUS` is any folder of recordings. The one above holds the cases that
[testdata/corpus.txt](../testdata/corpus.txt) lists: 31 kinds of policy on 11 stacks, less 9 that an
early stack cannot save. `CASES=testdata/corpus.txt testdata/rebuild.sh CORPUS` makes those cases,
with weights of its own.
"""


def check_load(recording: Recording, scratch: Path) -> None:
    from policyport import load_policy

    recording.check(load_policy(recording.path))


def check_conversion(suffix: str, recording: Recording, scratch: Path) -> None:
    from policyport import convert, load_policy

    output = scratch / f"policy{suffix}"
    convert(recording.path, output)
    recording.check(load_policy(output), exported=True)


def check_serving(recording: Recording, scratch: Path) -> None:
    from policyport import export_serving, load_policy

    export_serving(recording.path, scratch / "serving")
    recording.check(load_policy(scratch / "serving"), exported=True)


def check_on_server(recording: Recording, scratch: Path) -> None:
    from tests.served import check_served

    check_served(recording, scratch / "serving" / "1")


def check_upgrade(recording: Recording, scratch: Path) -> None:
    from policyport import load_policy, upgrade

    upgrade(recording.path, scratch / "upgraded")
    recording.check(load_policy(scratch / "upgraded"))


def load_upgrade_bare(recording: Recording, scratch: Path) -> None:
    import tensorflow as tf

    tf.saved_model.load(str(scratch / "upgraded"))


def load_bare(recording: Recording, scratch: Path) -> None:
    import tensorflow as tf

    tf.saved_model.load(str(recording.path))


def load_after_imports(recording: Recording, scratch: Path) -> str:
    """The usual workaround. Returns the key of the signature that acts."""
    import tensorflow as tf
    import tensorflow_probability as tfp

    # TFP registers its type specs only once an attribute is touched.
    dir(tfp.distributions), dir(tfp.bijectors)
    with contextlib.suppress(ImportError):
        importlib.import_module("tf_agents.policies")
    signatures = tf.saved_model.load(str(recording.path)).signatures
    return "action" if "action" in signatures else "serving_default"


def convert_with_stock_tflite(recording: Recording, scratch: Path) -> None:
    import tensorflow as tf

    key = load_after_imports(recording, scratch)
    tf.lite.TFLiteConverter.from_saved_model(str(recording.path), [key]).convert()


def convert_with_tf2onnx(recording: Recording, scratch: Path) -> None:
    import onnxruntime
    import tf2onnx.convert

    key, output = load_after_imports(recording, scratch), str(scratch / "stock.onnx")
    sys.argv[1:] = [
        "--saved-model",
        str(recording.path),
        "--signature_def",
        key,
        "--output",
        output,
    ]
    tf2onnx.convert.main()
    # tf2onnx only logs the ops that it cannot convert, and writes the file anyway.
    onnxruntime.InferenceSession(output)


@dataclass(frozen=True)
class Stage:
    run: Callable[[Recording, Path], object]
    process: str = "policyport"
    """Imports register type specs for good, so stages that must not share them name a process."""


@dataclass(frozen=True)
class Column:
    title: str
    counts_if: str
    stages: tuple[Stage, ...]


ROUTES = {
    "load": Column(
        "Load",
        "`load_policy` acts as recorded, and gives the recorded distributions",
        (Stage(check_load),),
    ),
    "tflite": Column(
        "TFLite",
        "It converts to built-in ops, and acts as recorded on LiteRT",
        (Stage(partial(check_conversion, ".tflite")),),
    ),
    "onnx": Column(
        "ONNX",
        "It converts, and acts as recorded on ONNX Runtime",
        (Stage(partial(check_conversion, ".onnx")),),
    ),
    "serving": Column(
        "Serving",
        "The export acts as recorded, also on the server's C++ loader after its warm-up requests",
        (Stage(check_serving), Stage(check_on_server, "server")),
    ),
    "upgrade": Column(
        "Upgrade",
        "The result acts as recorded, and a bare `tf.saved_model.load` opens it",
        (Stage(check_upgrade), Stage(load_upgrade_bare, "bare")),
    ),
}
PEERS = [
    Column(
        "Bare load",
        "Without policyport, `tf.saved_model.load` opens it in a clean process",
        (Stage(load_bare, "bare"),),
    ),
    Column(
        "Load after imports",
        "The same, after importing {imports}",
        (Stage(load_after_imports, "stock"),),
    ),
    Column(
        "Stock TFLite",
        "After those imports, `TFLiteConverter` writes a file of built-in ops. It is not run.",
        (Stage(convert_with_stock_tflite, "stock"),),
    ),
    Column(
        "tf2onnx",
        "After those imports, tf2onnx writes a file that ONNX Runtime opens. It is not run.",
        (Stage(convert_with_tf2onnx, "stock"),),
    ),
]

# For each recording and column title, why it failed, or None.
Results = dict[Recording, dict[str, str | None]]


def silence() -> None:
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, sys.stdout.fileno())
    os.dup2(null, sys.stderr.fileno())


def attempt(stage: Stage, recording: Recording, scratch: Path) -> str | None:
    """Runs in a worker process. Returns the cause of a failure, in one line."""
    faulthandler.dump_traceback_later(SECONDS_PER_STAGE, exit=True)
    try:
        stage.run(recording, scratch)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]
    finally:
        faulthandler.cancel_dump_traceback_later()
    return None


class Workers:
    """Long-lived processes that check one policy at a time, so that a crash has one suspect."""

    def __init__(self) -> None:
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def check(self, recording: Recording, column: Column) -> str | None:
        with tempfile.TemporaryDirectory() as scratch:
            causes = (self._run(stage, recording, Path(scratch)) for stage in column.stages)
            return next(filter(None, causes), None)

    def close(self) -> None:
        for process in self._processes.values():
            process.shutdown()

    def _run(self, stage: Stage, recording: Recording, scratch: Path) -> str | None:
        if stage.process not in self._processes:
            spawn = multiprocessing.get_context("spawn")
            self._processes[stage.process] = ProcessPoolExecutor(1, spawn, silence)
        try:
            return (
                self._processes[stage.process].submit(attempt, stage, recording, scratch).result()
            )
        except BrokenProcessPool:
            del self._processes[stage.process]
            return f"the process crashed, or ran for over {SECONDS_PER_STAGE} s"


def check_all(recordings: list[Recording], columns: list[Column], jobs: int) -> Results:
    idle: queue.SimpleQueue[Workers] = queue.SimpleQueue()

    def check(recording: Recording) -> dict[str, str | None]:
        workers = idle.get()
        try:
            return {column.title: workers.check(recording, column) for column in columns}
        finally:
            idle.put(workers)

    with contextlib.ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(contextlib.closing(Workers())))
        outcomes = stack.enter_context(ThreadPoolExecutor(jobs)).map(check, recordings)
        return dict(zip(recordings, outcomes, strict=True))


def table(results: Results, columns: list[Column]) -> Iterator[str]:
    """Markdown, padded so that it also reads well in a terminal."""
    groups: dict[str, list[Recording]] = {}
    for recording in results:
        agents = recording.facts["versions"]["tf_agents"]
        groups.setdefault(f"TF {recording.stack}, TF-Agents {agents}", []).append(recording)
    groups["All"] = list(results)

    rows = [["Saved with", "Policies", *(column.title for column in columns)]]
    for label, group in groups.items():
        passed = (sum(results[each][column.title] is None for each in group) for column in columns)
        rows.append([label, str(len(group)), *map(str, passed)])
    first, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    for label, *cells in rows:
        yield f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, widths)])} |"


def page(counts: str, columns: list[Column]) -> str:
    """The manual's page: the table, what each column asks of a policy, and the command."""
    version = importlib.metadata.version(
        importlib.metadata.packages_distributions()["tensorflow"][0]
    )
    imports = "TFP and TF-Agents" if importlib.util.find_spec("tf_agents") else "TFP"
    flags = [f"--route {name}" for name, column in ROUTES.items() if column in columns]
    if any(peer in columns for peer in PEERS):
        flags.append("--peers")
    return PAGE.format(
        version=version,
        counts=counts,
        legend="\n".join(f"| {c.title} | {c.counts_if.format(imports=imports)} |" for c in columns),
        flags=" ".join(flags),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder that holds cases, such as testdata")
    parser.add_argument(
        "--route", action="append", choices=ROUTES, help="may be repeated (default: load)"
    )
    parser.add_argument(
        "-k", "--filter", action="append", metavar="TEXT", help="only names that contain this"
    )
    parser.add_argument("--jobs", type=int, default=1, help="policies checked at once")
    parser.add_argument("--peers", action="store_true", help="also measure today's tools")
    parser.add_argument(
        "--markdown", type=Path, metavar="FILE", help="also write the manual's page"
    )
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    wanted = args.filter or [""]
    recordings = [r for r in Recording.all(args.corpus) if any(text in r.name for text in wanted)]
    if not recordings:
        parser.error(f"no matching case in {args.corpus}")
    routes = [column for name, column in ROUTES.items() if name in (args.route or ["load"])]
    columns = routes + PEERS if args.peers else routes

    results = check_all(recordings, columns, args.jobs)
    failures = [
        f"{recording} [{route.title}] {cause}"
        for recording, causes in results.items()
        for route in routes
        if (cause := causes[route.title])
    ]
    text = "\n".join(table(results, columns))
    print(*failures, text, sep="\n")
    if args.markdown:
        args.markdown.write_text(page(text, columns), encoding="utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
