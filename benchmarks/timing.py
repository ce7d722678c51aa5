"""Times several calls side by side in one process."""

import math
from collections.abc import Callable, Mapping
from statistics import quantiles
from time import perf_counter

from benchmarks.results import Failure, Figure, attempt

Call = Callable[[], object]

_TURN = 0.005
_LEAST_ROUNDS = 3


def race(setups: Mapping[str, Callable[[], Call]], seconds: float) -> dict[str, Figure]:
    """The time of one call of each function that `setups` returns.

    They take short turns for about `seconds` in all, so a busy spell slows them all alike. The
    lower quartile of the turns then leaves out those that were interrupted.
    """
    calls = {name: attempt(_warmed_up, setup) for name, setup in setups.items()}
    turns: dict[str, list[float]] = {name: [] for name in calls}
    end, rounds = perf_counter() + seconds, 0
    while rounds < _LEAST_ROUNDS or perf_counter() < end:
        rounds += 1
        # Reversed every other round, so that none always inherits the same neighbour's caches.
        for name in list(calls)[:: (-1) ** rounds]:
            if not isinstance(call := calls[name], Failure):
                turn = attempt(_time, *call)
                if isinstance(turn, Failure):
                    calls[name] = turn
                else:
                    turns[name].append(turn)
    return {
        name: call if isinstance(call, Failure) else quantiles(turns[name], method="inclusive")[0]
        for name, call in calls.items()
    }


def _warmed_up(setup: Callable[[], Call]) -> tuple[Call, int]:
    """The call, and how many of it fill a turn."""
    call = setup()
    call()
    count = 1
    while (elapsed := _time(call, count) * count) < _TURN:
        count *= 2
    return call, math.ceil(count * _TURN / elapsed)


def _time(call: Call, count: int) -> float:
    start = perf_counter()
    for _ in range(count):
        call()
    return (perf_counter() - start) / count
