"""What the files alone show to stand in the way of each export. An export may still find more."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from policyport.errors import UnsupportedError
from policyport.extras import require_extra
from policyport.interface import Interface

EXPORTS = ("tflite", "micro", "onnx", "serving", "upgrade")
STEP_EXPORTS = EXPORTS[:4]
_FILES = EXPORTS[:3]

# Ops that no lowering covers: a pattern, what such an op does, and the exports that lack it.
_NOT_LOWERED = (
    (r"StringToHashBucket\w*|SparseCross\w*", "hashes strings", _FILES),
    (r"Parse\w+|Decode\w+|StringToNumber|StringSplit\w*|\w*Regex\w+", "parses strings", _FILES),
    (r"\w*Random(Poisson|Binomial)\w*", "needs a sampler that only TensorFlow has", _FILES),
    (r"\w*RandomGamma\w*", "draws from a gamma, and so has no greedy form", ("micro",)),
    (r"(Eager)?PyFunc\w*", "calls Python code that was not saved", STEP_EXPORTS),
)
_EXTRAS = {"micro": "tflite_micro", "onnx": "tf2onnx"}


@dataclass(frozen=True)
class Obstacle:
    exports: tuple[str, ...]
    reason: str


def in_the_step(interface: Interface, ops: Collection[str], stochastic: bool) -> Iterator[Obstacle]:
    blocked: set[str] = set()
    for pattern, effect, exports in _NOT_LOWERED:
        if found := sorted(op for op in ops if re.fullmatch(pattern, op)):
            blocked.update(exports)
            yield Obstacle(exports, f"the step {effect} ({', '.join(found)})")
    if stochastic and "micro" not in blocked:
        yield Obstacle(("micro",), "Micro cannot draw at random, so it needs --deterministic")
    if any(spec.dtype == object for spec in interface.inputs.values()):
        yield Obstacle(("micro",), "Micro has no string tensors")


def in_the_installation() -> Iterator[Obstacle]:
    for extra, package in _EXTRAS.items():
        try:
            require_extra(package, extra)
        except UnsupportedError:
            yield Obstacle((extra,), f"the extra policyport[{extra}] is not installed")
