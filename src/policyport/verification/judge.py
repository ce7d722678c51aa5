"""Compares a step's answers with the restored function's, on one batch at a time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

import numpy as np

from policyport.errors import InputError, VerificationError, mismatch
from policyport.schema import Batch
from policyport.schema.batches import row_count
from policyport.verification import statistics
from policyport.verification.original import Original

TOLERANCE = 1e-4
"""How far rounding may move a float: times its size, where that is above 1."""
MOST_TIES = 0.01
"""As a share of the rows, beyond the first two."""
_JUMP = 100
"""A float that is off by more tolerances than this has fallen the other way, as in a tie."""
_SHAKES = [4] * 4 + [16] * 8 + [64] * 12
"""In steps of the last place, at the source's own precision."""

Run = Callable[[Batch], Batch]


def slack(values: np.ndarray) -> np.ndarray:
    """For each element."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape)
    # float16 outputs are computed in float32 by the export, and so round differently.
    tolerance = max(TOLERANCE, 4 * float(np.finfo(values.dtype).eps))
    return tolerance * np.maximum(np.nan_to_num(abs(values.astype(float)), posinf=1), 1)


def errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each element. Any difference between two that are no floats is infinite."""
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if expected.dtype.kind != "f":
        return np.where(differs, np.inf, 0)
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(abs(actual.astype(float) - expected), nan=np.inf, posinf=np.inf)
    return np.where(differs, gaps, 0)


class Judge:
    """Each comparison raises `VerificationError` unless the step passes.

    Args:
        random: The outputs that the restored function draws anew in each call.
    """

    def __init__(self, original: Original, random: Collection[str]) -> None:
        self.original, self.random = original, random
        self.rows = self.ties = 0
        self.largest_error: float | None = None

    def compare(self, run: Run, inputs: Batch, expected: Batch, ask: Run | None = None) -> None:
        """Compares the forms of all outputs, and the values of those that are not random.

        Args:
            ask: How `expected` was made, if not in one call.
        """
        actual = answer(run, inputs, expected)
        exact = [name for name in actual if name not in self.random]
        gaps = {name: errors(actual[name], expected[name]) for name in exact}
        allowed = {name: slack(expected[name]) for name in exact}
        rows = row_count(inputs)
        tied = _rows_with(rows, (gaps[name] > _JUMP * allowed[name] for name in exact))
        unexplained = {name: gaps[name] > allowed[name] for name in exact}
        if any(wrong.any() for wrong in unexplained.values()):
            self._explain(inputs, expected, actual, unexplained, ask)
        self.rows, self.ties = self.rows + rows, self.ties + int(tied.sum())
        if tied.sum() > 2 + 2 * MOST_TIES * rows:
            raise self._too_many_ties(int(tied.sum()), rows)
        for name in exact:
            error = float(gaps[name][~tied].max(initial=0))
            self.largest_error = max(self.largest_error or 0, error)

    def require_few_ties(self) -> None:
        if self.ties > 2 + MOST_TIES * self.rows:
            raise self._too_many_ties(self.ties, self.rows)

    def compare_ranges(self, run: Run, inputs: Batch, rows_apart: bool = False) -> None:
        """A quick look at random outputs: the draws of the two sides must overlap.

        Args:
            rows_apart: The step draws for each row what the function draws for the whole batch.
        """
        if not self.random:
            return
        count = statistics.RANGE_DRAWS
        theirs, calls = self.original.repeat(inputs, count + 1), [run(inputs) for _ in range(count)]
        for name in calls[0].keys() & set(self.random):
            if theirs[name].dtype == object or {c[name].shape for c in calls} != {
                theirs[name].shape[1:]
            }:
                continue
            ours, (pivot, *rest) = np.stack([call[name] for call in calls]), theirs[name]
            margin, others = slack(pivot), np.stack(rest)
            if not statistics.lie_apart(ours, others, margin, None if rows_apart else pivot):
                continue
            shaken = [self.original.run_shaken(inputs, steps)[name] for steps in _SHAKES]
            if statistics.lie_apart(
                ours, np.concatenate([others, shaken]), margin, None if rows_apart else pivot
            ):
                raise mismatch(f"Its draws of {name} lie apart from the source's.")

    def compare_greedy(self, run: Run, inputs: Batch, count: int) -> None:
        """Each action must be the likeliest of the function's own draws, or their median."""
        actual = run(inputs)
        greedy_names = [*self.original.step.interface.actions, *self.original.next_noise]
        names = [n for n in self.random if n in actual and n in greedy_names]
        draws = self.original.repeat(inputs, count) if names else {}
        for name in names:
            greedy, margin = actual[name], slack(actual[name])
            rows = statistics.atypical_rows(greedy, draws[name], margin)
            if rows and greedy.dtype.kind == "f":
                # Where there is next to no noise, rounding may be the larger of the two.
                shaken = np.stack([self.original.run_shaken(inputs, n)[name] for n in _SHAKES])
                moved = np.ptp(shaken, axis=0) - 2 * np.ptp(draws[name], axis=0)
                rows = statistics.atypical_rows(greedy, draws[name], np.maximum(margin, moved))
            if rows:
                raise mismatch(
                    f"Its greedy {name}, {_shown(greedy[rows[0]])}, is neither the likeliest nor "
                    f"the median of {count} draws from the source."
                )

    def _explain(
        self, inputs: Batch, expected: Batch, actual: Batch, wrong: Batch, ask: Run | None
    ) -> None:
        """An error is one of rounding if the function's own answer moves as far when shaken."""
        again = (ask or self.original.run)(inputs)
        if any(errors(again[name], expected[name]).any() for name in wrong):
            raise mismatch("It is deterministic, and the source is not.")
        for steps in _SHAKES:
            with suppress(InputError):
                shaken = self.original.run_shaken(inputs, steps, ask)
                for name in wrong:
                    if shaken[name].shape == expected[name].shape:
                        wrong[name] &= ~_is_as_far(actual[name], expected[name], shaken[name])
            if not any(each.any() for each in wrong.values()):
                return
        row = _rows_with(row_count(inputs), iter(wrong.values())).argmax()
        lines = [
            f"{name}: {_shown(actual[name][row][where])}, where the source gives "
            f"{_shown(expected[name][row][where])}"
            for name in wrong
            if (where := wrong[name][row]).any()
        ]
        raise mismatch("\n".join(lines))

    def _too_many_ties(self, ties: int, rows: int) -> VerificationError:
        return mismatch(
            f"It answers otherwise in {ties} of {rows} steps. Rounding decides each of them, but "
            "that is too many for ties."
        )


def answer(run: Run, inputs: Batch, expected: Batch) -> Batch:
    """The step's outputs, which have the types and shapes of the function's."""
    try:
        actual = run(inputs)
    except InputError as error:
        cause = str(error).splitlines()[0]
        raise mismatch(f"It fails on an input that the source takes. {cause}") from error
    for name, value in actual.items():
        wanted = expected[name]
        if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            raise mismatch(
                f"{name} is {value.dtype} {value.shape}, not {wanted.dtype} {wanted.shape}."
            )
        if value.shape[:1] != (row_count(inputs),):
            raise mismatch(f"{name} has the shape {value.shape} for {row_count(inputs)} rows.")
    return actual


def _is_as_far(actual: np.ndarray, expected: np.ndarray, shaken: np.ndarray) -> np.ndarray:
    is_reached = errors(actual, shaken) <= slack(shaken)
    if expected.dtype.kind != "f":
        return is_reached
    moved = errors(shaken, expected)
    return is_reached | (np.isfinite(moved) & (errors(actual, expected) <= 2 * moved))


def _rows_with(rows: int, flags: Iterator[np.ndarray]) -> np.ndarray:
    found = np.zeros(rows, bool)
    for each in flags:
        found |= each.reshape(rows, -1).any(axis=1)
    return found


def _shown(values: np.ndarray) -> str:
    with np.printoptions(threshold=8, precision=5, linewidth=200):
        return " ".join(str(values).split())
