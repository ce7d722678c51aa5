"""Times fresh processes side by side.

Linux starts a child's peak memory at its parent's, so a suite that reports it must import nothing
large itself.
"""

import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from benchmarks.results import Failure, Figure, attempt

FOR_TF_AGENTS = {"TF_USE_LEGACY_KERAS": "1"}

_ROOT = Path(__file__).parents[1]
_TIME_LIMIT = 600


@dataclass(frozen=True)
class Run:
    seconds: Figure
    peak_bytes: Figure
    output: str = ""

    @property
    def own_seconds(self) -> Figure:
        """What the process printed last, having timed itself."""
        return self.seconds if isinstance(self.seconds, Failure) else float(self.output.split()[-1])


def python(*arguments: object, tf_agents: bool = False) -> Run:
    """Runs Python as a user would: with byte code, and none of the settings that peers need."""
    unset = {"PYTHONDONTWRITEBYTECODE", *FOR_TF_AGENTS}
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= FOR_TF_AGENTS if tf_agents else {}
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors, cwd=_ROOT, env=environment)
        limit = threading.Timer(_TIME_LIMIT, child.kill)
        limit.daemon = True
        limit.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = perf_counter() - start
        limit.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        printed, log = output.read(), errors.read()
    print(log, file=sys.stderr)
    if child.returncode:
        last_line = log.strip().rpartition("\n")[2]
        raise ChildProcessError(f"status {child.returncode}: {last_line}")
    return Run(seconds, usage.ru_maxrss * 1024, printed)


def policyport(*arguments: object) -> Run:
    return python("-m", "policyport", *arguments)


def best_runs(launchers: Mapping[str, Callable[[], Run]], rounds: int) -> dict[str, Run]:
    """The quickest run of each, from rounds in which they take turns. One failure fails it."""
    best: dict[str, Run] = {}
    for _ in range(rounds):
        for name, launch in launchers.items():
            record = best[name].seconds if name in best else math.inf
            if isinstance(record, Failure):
                continue
            run = attempt(launch)
            run = Run(run, run) if isinstance(run, Failure) else run
            if isinstance(run.seconds, Failure) or run.seconds < record:
                best[name] = run
    return best
