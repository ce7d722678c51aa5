"""Tells whether two sets of draws come from one distribution, whatever that is.

If they do, then of the m pooled draws beyond any threshold, each is as likely to be from one set
as from the other. Hoeffding's bound, which also holds without replacement, puts the chance of a
lead of t below 2 exp(-t²/2m). That is as sharp for a rare exploratory action as for a mean.
"""

import math

import numpy as np

_TAIL_SHARES = np.array([0.002, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5])
_MOST_COLUMNS = 64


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
    tests = sum(one.shape[1] for one, _ in views.values()) * 4 * len(_TAIL_SHARES)
    limit = math.log(2 * max(tests, 1) / false_alarm)
    for what, (one, other) in views.items():
        for a, b in zip(one.T, other.T, strict=True):
            if max(_surprise(a, b, 2 * slack), _surprise(-a, -b, 2 * slack)) > limit:
                return what
    return None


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
