"""What the files alone show to stand in the way of each export."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from policyport.errors import UnsupportedError
from policyport.extras import require_extra
from policyport.formats import TARGETS
from policyport.graph.outline import function_dependence
from policyport.savedmodel.savers.convention import Convention
from policyport.savedmodel.scan import Scan
from policyport.targets.support import Support

STEP_EXPORTS = tuple(TARGETS)
EXPORTS = (*STEP_EXPORTS, "upgrade")


@dataclass(frozen=True)
class Obstacle:
    exports: tuple[str, ...]
    reason: str


def in_the_step(
    scan: Scan, convention: Convention, ops: Collection[str], stochastic: bool
) -> list[Obstacle]:
    initial = convention.initial_state
    starts_at_random = initial and function_dependence(scan, initial).draws
    takes_strings = any(spec.dtype == object for spec in convention.interface.inputs.values())

    def reasons(support: Support) -> Iterator[str]:
        lacking = [f"the step {does} ({', '.join(found)})" for does, found in support.lacking(ops)]
        yield from lacking
        if stochastic and not support.draws and not lacking:
            yield f"{support.title} cannot draw at random, so it needs --deterministic"
        if takes_strings and not support.has_strings:
            yield f"{support.title} has no string tensors"
        if starts_at_random:
            yield "the initial state is random"

    return _by_reason(reasons)


def unknowns(ops: Collection[str]) -> list[Obstacle]:
    """The ops that a target neither claims nor disclaims. Only trying the export can tell."""
    return _by_reason(lambda support: filter(None, [", ".join(support.unknown(ops))]))


def _by_reason(reasons: Callable[[Support], Iterator[str]]) -> list[Obstacle]:
    exports: dict[str, list[str]] = {}
    for name, target in TARGETS.items():
        for reason in reasons(target.part("ops").SUPPORT):
            exports.setdefault(reason, []).append(name)
    return [Obstacle(tuple(names), reason) for reason, names in exports.items()]


def in_the_installation() -> Iterator[Obstacle]:
    for extra, package in ((t.name, t.package) for t in TARGETS.values() if t.package):
        try:
            require_extra(package, extra)
        except UnsupportedError:
            yield Obstacle((extra,), f"the extra policyport[{extra}] is not installed")
