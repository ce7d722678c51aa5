"""Where the policies and their exports lie, and making those that are missing.

Policies and the stock converter's files are kept from run to run; policyport's exports are not.
"""

import compileall
import hashlib
import importlib.util
import shutil
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import python
from benchmarks.results import attempt

SMALL = ("dqn", "masked_dqn", "drqn", "epsilon_greedy", "ppo", "recurrent_ppo", "sac", "ddpg_ou")
"""Builders in policies.py."""

_HERE = Path(__file__).parent
_ROOT = _HERE.parent / "build" / "benchmarks"
_RECIPE = hashlib.sha256((_HERE / "policies.py").read_bytes()).hexdigest()[:8]
_KEPT = _ROOT / f"tf{version('tensorflow')}-{_RECIPE}"
_EXPORTS = _ROOT / "exports"
_PLACES = {
    "saved": _KEPT / "{}",
    "stock": _KEPT / "{}.tflite",
    "litert": _EXPORTS / "{}.tflite",
    "onnx": _EXPORTS / "{}.onnx",
    "serving": _EXPORTS / "{}",
}
LOG = _ROOT / "log.txt"


def small(quick: bool) -> tuple[str, ...]:
    return ("dqn", "recurrent_ppo") if quick else SMALL


def reset(keep_exports: bool) -> None:
    for folder in _ROOT.glob("*/"):
        if folder != _KEPT and not (folder == _EXPORTS and keep_exports):
            shutil.rmtree(folder, ignore_errors=True)
    for folder in (_KEPT, _EXPORTS):
        folder.mkdir(parents=True, exist_ok=True)
    LOG.write_text("")
    # An installed package has its byte code; a checkout may not.
    spec = importlib.util.find_spec("policyport")
    compileall.compile_dir(Path(str(spec and spec.origin)).parent, quiet=2)


def prepare(names: Iterable[str], *kinds: str) -> None:
    """Makes these policies and their files of each kind, in another process."""
    wanted = [(name, kind) for name in names for kind in ("saved", *kinds)]
    missing: list[str] = []
    # Again after a crash, for as long as that gets any further.
    while (left := [f"{n}:{k}" for n, k in wanted if _is_untried(n, k)]) not in ([], missing):
        missing = left
        attempt(lambda jobs: python("-m", "benchmarks.making", *jobs, tf_agents=True), missing)


def find(name: str, kind: str = "saved") -> Path:
    """Raises, with the reason, if it could not be made."""
    if failure_note(name, kind).exists():
        raise FileNotFoundError(failure_note(name, kind).read_text())
    return place(name, kind)


def place(name: str, kind: str) -> Path:
    return _PLACES[kind].with_name(_PLACES[kind].name.format(name))


def failure_note(name: str, kind: str) -> Path:
    return Path(f"{place(name, kind)}.failed")


def _is_untried(name: str, kind: str) -> bool:
    return not (place(name, kind).exists() or failure_note(name, kind).exists())
