"""Tells whether two sets of draws come from one distribution, whatever that is.

If they do, then of the m pooled draws beyond any threshold, each is as likely to be from one set
as from the other. Hoeffding's bound, which also holds without replacement, puts the chance of a
lead of t below 2 exp(-t²/2m). That is as sharp for a rare exploratory action as for a mean.
"""

import math
from typing import Any

import numpy as np

_TAIL_SHARES = np.array([0.002, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5])
_MOST_COLUMNS = 64
_CELLS = 8
RANGE_DRAWS = 24
"""Two sets of so many from one distribution lie apart with a chance of 2 / C(48, 24), or 6e-14."""
_ATYPICAL = 25
"""Minus the logarithm of the chance that a typical value is taken for another, for one test."""


def difference(
    ours: np.ndarray, theirs: np.ndarray, false_alarm: float, slack: float
) -> str | None:
    """What tells two equally large sets of draws apart, or None.

    Args:
        false_alarm: A bound on the chance of an answer when there is no difference.
        slack: Rounding error, which must not split a point mass in two.
    """
    left, right = (
        draws.reshape(len(draws), -1)[:, :_MOST_COLUMNS].astype(float) for draws in (ours, theirs)
    )
    if np.isfinite(left).all() != np.isfinite(right).all():
        return "whether they are finite"
    views = {what: (view(left), view(right)) for what, view in _VIEWS.items()}
    views["how three components vary together"] = _joint_scores(left, right, slack)
    tests = sum(one.shape[1] for one, _ in views.values()) * 4 * len(_TAIL_SHARES)
    limit = math.log(2 * max(tests, 1) / false_alarm)
    for what, (one, other) in views.items():
        for a, b in zip(one.T, other.T, strict=True):
            if max(_surprise(a, b, 2 * slack), _surprise(-a, -b, 2 * slack)) > limit:
                return what
    return None


def lie_apart(
    ours: np.ndarray, theirs: np.ndarray, slack: np.ndarray, pivot: np.ndarray | None
) -> bool:
    """Whether, in some element, every draw of one set is above every draw of the other.

    The same is asked of each draw's mean distance from `pivot`, which is a further draw.
    """
    one, other = ours.astype(float), theirs.astype(float)
    with np.errstate(all="ignore"):
        sides = [(one, other, slack)]
        if pivot is not None and pivot.size:
            one, other = (
                (abs(s - pivot) > slack).reshape(len(s), -1).mean(1) for s in (one, other)
            )
            sides.append((one, other, np.array(0.1)))
        return any(
            (np.maximum(a.min(0) - b.max(0), b.min(0) - a.max(0)) > 2 * margin).any()
            for a, b, margin in sides
        )


def atypical_rows(values: np.ndarray, draws: np.ndarray, slack: np.ndarray) -> list[int]:
    """The rows whose value is shown to be neither the likeliest of its draws nor their median."""
    if values.dtype == object:
        codes = np.unique(np.concatenate([values[None], draws]), return_inverse=True)[1]
        values, draws = np.split(codes.reshape(-1, *values.shape), [1])
        values = values[0]
    count, rows = len(draws), len(values)
    return [
        row
        for row in range(rows)
        if not _is_typical(
            values[row].ravel(), draws[:, row].reshape(count, -1), slack[row].ravel()
        )
    ]


def _is_typical(value: np.ndarray, draws: np.ndarray, slack: np.ndarray) -> bool:
    if not np.isfinite(draws).all():
        return True
    is_same = abs(draws.astype(float) - value) <= slack
    if value.dtype.kind != "f":
        # Each element of a one-hot choice is likeliest to be 0.
        columns = range(0 if np.isin(draws, (0, 1)).all() else len(value))
        parts = [slice(None), *(slice(column, column + 1) for column in columns)]
        return all(_is_likeliest(is_same[:, part], draws[:, part]) for part in parts)
    if (
        is_same.all(axis=1).any()
        and _is_likeliest(is_same, draws)
        and len(np.unique(draws, axis=0)) < len(draws)
    ):
        return True
    beyond = np.maximum((draws < value - slack).sum(0), (draws > value + slack).sum(0))
    off_centre = np.flatnonzero(2 * beyond - len(draws) > math.sqrt(2 * len(draws) * _ATYPICAL))
    return all(
        is_same[:, i].sum() > 1 and _is_likeliest(is_same[:, [i]], draws[:, [i]])
        for i in off_centre
    )


def _is_likeliest(is_same: np.ndarray, draws: np.ndarray) -> bool:
    own, most = is_same.all(axis=1).sum(), np.unique(draws, axis=0, return_counts=True)[1].max()
    return bool(most - own <= math.sqrt(2 * (most + own) * _ATYPICAL))


def _joint_scores(one: np.ndarray, other: np.ndarray, slack: float) -> tuple[Any, Any]:
    """Sorts each three neighbouring components into a grid of cells.

    The first half of the draws shows in which cells `one` leads. The second is scored by that.
    """
    half, cuts = len(one) // 2, np.arange(1, _CELLS) / _CELLS
    pooled = np.nan_to_num(np.concatenate([one[:half], other[:half]]))
    edges = np.quantile(pooled, cuts, axis=0, method="lower") + 4 * slack
    bins = [(draws[:, None] > edges).sum(axis=1) for draws in (one, other)]
    cells = [(b[:, :-2] * _CELLS + b[:, 1:-1]) * _CELLS + b[:, 2:] for b in bins]
    cells = [each + np.arange(each.shape[1]) * _CELLS**3 for each in cells]
    size = cells[0].shape[1] * _CELLS**3
    ahead, behind = (np.bincount(each[:half].ravel(), minlength=size) for each in cells)
    # Scaled, so that the caller's slack does not blur the scores.
    scores = np.sign(ahead - behind) * (1 + 100 * slack)
    return scores[cells[0][half:]], scores[cells[1][half:]]


def distance(ours: np.ndarray, theirs: np.ndarray, slack: float) -> float:
    """The largest Kolmogorov-Smirnov distance of any component: 0 for the same draws, at most 1."""
    left, right = (np.sort(d.reshape(len(d), -1).astype(float), axis=0).T for d in (ours, theirs))
    ranks = np.arange(1, len(ours) + 1)
    leads = [
        np.max(ranks - np.searchsorted(other, one + slack, side="right"))
        for a, b in zip(left, right, strict=True)
        for one, other in ((a, b), (b, a))
    ]
    return max(0, *leads) / len(ours)


# Each view pairs up draws without reusing any, so its rows are independent too.
_VIEWS = {
    "their values": lambda draws: draws,
    "how neighbouring rows vary": lambda draws: abs(draws[::2] - draws[1::2]),
    "how successive calls vary": lambda draws: abs(np.subtract(*np.split(draws, 2))),
    "how their components vary together": lambda draws: np.diff(draws, axis=1),
}


def _surprise(one: np.ndarray, other: np.ndarray, slack: float) -> float:
    """The largest t²/2m in the lower tail."""
    one, other = np.sort(one), np.sort(other)
    pooled = np.sort(np.concatenate([one, other]))
    ends = pooled[(_TAIL_SHARES * len(pooled)).astype(int)]
    best = 0.0
    # Just below each end as well as just above it, since many draws may lie on it.
    for thresholds in (ends - 2 * slack, ends + 2 * slack):
        below = np.searchsorted(pooled, thresholds + slack)
        for ahead, behind in ((one, other), (other, one)):
            lead = np.searchsorted(ahead, thresholds - slack) - np.searchsorted(
                behind, thresholds + slack
            )
            best = max(best, np.max(np.maximum(lead, 0) ** 2 / (2 * np.maximum(below, 1))))
    return best
