"""Makes the workspace's files: `python -m benchmarks.making dqn:saved dqn:litert ...`."""

import functools
import sys

import policyport
from benchmarks import workspace
from benchmarks.results import Failure, attempt


@functools.lru_cache(maxsize=1)
def _opened(name: str) -> policyport.Policy:
    return policyport.load_policy(workspace.find(name))


def _make(name: str, kind: str) -> None:
    path = workspace.place(name, kind)
    # TF-Agents is slow to import, and a run with a warm cache needs it for nothing here.
    if kind == "saved":
        from benchmarks import policies

        policies.save(name, path)
    elif kind == "stock":
        from benchmarks import stock

        stock.to_tflite(workspace.find(name), path)
    elif kind == "serving":
        policyport.export_serving(_opened(name), path)
    else:
        policyport.convert(_opened(name), path)


def main() -> None:
    jobs = [job.split(":") for job in sys.argv[1:]]
    # The peers go first, so that nothing that policyport registers can help or hinder them.
    for name, kind in sorted(jobs, key=lambda job: job[1] not in ("saved", "stock")):
        note = workspace.failure_note(name, kind)
        note.write_text("the process ended while making it")
        try:
            outcome = attempt(_make, name, kind)
        except KeyboardInterrupt:
            note.unlink()
            raise
        if isinstance(outcome, Failure):
            note.write_text(outcome.reason)
        else:
            note.unlink()


if __name__ == "__main__":
    main()
