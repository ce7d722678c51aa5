"""A measurement beside its peer's, and its goal. For every figure, less is better."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    reason: str


Figure = float | Failure


@dataclass(frozen=True)
class Table:
    title: str
    unit: str
    """What the figures count: "s", "bytes" or "ops"."""
    peer: str | None = None


@dataclass(frozen=True)
class Row:
    table: Table
    case: str
    ours: Figure
    peer: Figure | None = None
    least_ratio: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better policyport does."""
        if isinstance(self.ours, Failure) or isinstance(self.peer, Failure | None):
            return None
        return self.peer / self.ours

    @property
    def verdict(self) -> str | None:
        if isinstance(self.ours, Failure):
            return "failed"
        if self.at_most is not None:
            return "met" if self.ours <= self.at_most else "missed"
        if self.least_ratio is None:
            return None
        if self.ratio is None:
            return "no peer"
        return "met" if self.ratio >= self.least_ratio else "missed"


def mean_row(rows: Sequence[Row], least_ratio: float | None) -> Row:
    """Over the cases that the peer can run. If policyport fails on one, there is no mean."""
    table = rows[0].table
    if failed := [row.case for row in rows if row.verdict == "failed"]:
        return Row(table, "Geometric mean", Failure(f"{failed[0]} failed"), None, least_ratio)
    pairs: list[Any] = [(row.ours, row.peer) for row in rows if row.ratio]
    if not pairs:
        return Row(table, "Geometric mean", Failure("the peer ran nothing"), None, least_ratio)
    ours, peer = map(geometric_mean, zip(*pairs, strict=True))
    return Row(table, f"Geometric mean of {len(pairs)}", ours, peer, least_ratio)


def attempt(function: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return function(*arguments)
    except Exception as error:
        traceback.print_exc()
        return Failure(str(error).strip().partition("\n")[0][:160] or type(error).__name__)
