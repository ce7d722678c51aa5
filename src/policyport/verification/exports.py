"""Holds an export against the restored function, on the export's own runtime."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from policyport.errors import InputError, VerificationError, mismatch
from policyport.schema import Batch, Interface
from policyport.schema.batches import join_rows, row_count, take_rows
from policyport.targets.engine import Engine
from policyport.verification import statistics
from policyport.verification.judge import Judge, Run, slack
from policyport.verification.rollouts import Episodes

BATCH_SIZES = (1, 5, 32)
STEPS = 6
FALSE_ALARM = 1e-7
_LARGER_BATCH_SIZES = (67, 257)
_VARIED_ROWS, _VARIED_STEPS = 32, 2
_MOST_OBSERVATIONS = 4096
_SAMPLED_OBSERVATIONS = 4
_GREEDY_DRAWS, _VARIED_GREEDY_DRAWS = 2000, 300
# What TensorFlow says when an assertion or an index fails.
_OWN_REFUSAL = r"assertion failed|Tensor had|is not in \[|does not index into"


@dataclass(frozen=True)
class Verification:
    """What a check found. An export that fails one raises instead."""

    rows: int
    """How many single steps were compared."""
    largest_error: float | None = None
    """Among the outputs that are not random, before observations are varied in size."""
    ties: int = 0
    draws: int = 0
    """How many random actions were drawn from each side."""
    agreement: float | None = None
    """Of a quantised export: the share of held-out actions that match the source's."""
    source_return: float | None = None
    export_return: float | None = None
    identical: bool = False
    """Of an upgrade: its functions and weights are the source's, bit for bit."""


@dataclass(frozen=True)
class Sampling:
    """How to go about the comparison. None of it has a say in what the right answer is."""

    is_greedy: bool
    may_draw: bool
    """The saved function holds a random op."""
    source_shares_draws: bool
    """One draw serves all rows of a call, which are then no independent sample."""
    export_shares_draws: bool
    has_row_state: bool
    """The export keeps, for each row, what the source keeps in a variable."""
    most_rows: int
    """In one call, for the sake of memory."""
    draws: int
    """For one observation."""


@dataclass(frozen=True)
class Trial:
    judge: Judge
    episodes: Episodes
    sampling: Sampling
    engines: Sequence[Engine]
    """The file on its bare runtime. Any others run it with other seeds."""

    def run(self, observations: Batch, variations: Iterable[tuple[str, Batch]]) -> Verification:
        taken = self._ordinary(observations)
        largest_error = self.judge.largest_error
        for words, varied in variations:
            try:
                inputs = self._roll_out(varied, self._rows(_VARIED_ROWS), _VARIED_STEPS, True)
            except VerificationError as error:
                raise VerificationError(
                    f"{error}\nThat was on drawn observations {words}. If the policy never meets "
                    "such, give real ones: --observations FILE."
                ) from error
            taken = taken or inputs
        if not taken:
            raise InputError(
                "Observations drawn from the specs do not suit this policy, which refuses them.\n"
                "Give real ones to verify with: --observations FILE."
            )
        self.judge.require_few_ties()
        draws = self._compare_draws(taken)
        largest_error = self.judge.largest_error if largest_error is None else largest_error
        return Verification(self.judge.rows, largest_error, self.judge.ties, draws)

    def _ordinary(self, observations: Batch) -> Batch | None:
        """Returns some inputs that the source takes."""
        taken = [self._roll_out(observations, self._rows(rows), STEPS) for rows in BATCH_SIZES]
        if self.sampling.has_row_state:
            self._roll_out(observations, BATCH_SIZES[1], STEPS, row_by_row=True)
        if self.judge.original.batch_size is None:
            for rows in dict.fromkeys(map(self._rows, _LARGER_BATCH_SIZES)):
                self._roll_out(observations, rows, 1)
        count, rows = row_count(observations), self._rows(_LARGER_BATCH_SIZES[-1])
        if count > BATCH_SIZES[-1] * STEPS:
            spread = np.linspace(0, count - 1, min(count, _MOST_OBSERVATIONS, 64 * rows)).astype(
                int
            )
            for part in np.array_split(spread, -(-len(spread) // rows)):
                self._roll_out(take_rows(observations, part), len(part), 1)
        return next(filter(None, reversed(taken)), None)

    def _rows(self, wanted: int) -> int:
        """Fewer where each few rows are a call of their own, and every call is repeated."""
        fixed = self.judge.original.batch_size
        return min(
            wanted, self.sampling.most_rows, 4 * fixed if fixed and self.judge.random else wanted
        )

    def _roll_out(
        self,
        observations: Batch,
        rows: int,
        steps: int,
        is_varied: bool = False,
        row_by_row: bool = False,
    ) -> Batch | None:
        """Returns the inputs of the last step, unless the source refuses one."""
        judge, engine, sampling = self.judge, self.engines[0], self.sampling
        # At a fixed batch size, the export's rows are calls of their own in any case.
        row_by_row |= sampling.has_row_state and engine.batch_size is not None
        ask = judge.original.run_each_row if row_by_row else judge.original.run
        inputs = None
        try:
            for inputs, expected in self.episodes.roll_out(
                partial(self._ask, ask), observations, rows, steps
            ):
                # There the source gives no action, and runtimes differ in how NaN spreads.
                if is_varied and not _is_finite(expected, self.episodes.interface):
                    return None
                judge.compare(engine.run_named, inputs, expected, ask)
            if inputs and not row_by_row:
                self._compare_roughly(inputs)
            elif inputs:
                self._compare_roughly(take_rows(inputs, [0]))
        except InputError:
            return None
        except VerificationError as error:
            # An error is no wrong action. Micro, for one, has no room for a large integer.
            if is_varied and isinstance(error.__cause__, InputError):
                return None
            raise
        return inputs

    def _ask(self, ask: Run, inputs: Batch) -> Batch:
        try:
            return ask(inputs)
        except InputError as refusal:
            # A random step may be refused one time and not the next.
            is_comparable = all(e.checks_indices for e in self.engines) and not self.judge.random
            if is_comparable and re.search(_OWN_REFUSAL, str(refusal.__cause__)):
                with suppress(InputError):
                    self.engines[0].run_named(inputs)
                    cause = str(refusal).splitlines()[0]
                    raise mismatch(
                        f"It acts on an input that the source refuses. {cause}"
                    ) from None
            raise

    def _compare_roughly(self, inputs: Batch) -> None:
        run, sampling = self.engines[0].run_named, self.sampling
        if sampling.is_greedy:
            self.judge.compare_greedy(
                run, take_rows(inputs, slice(self._rows(32))), _VARIED_GREEDY_DRAWS
            )
        else:
            self.judge.compare_ranges(run, inputs, sampling.source_shares_draws)

    def _compare_draws(self, inputs: Batch) -> int:
        judge, sampling = self.judge, self.sampling
        if sampling.is_greedy:
            count = min(_GREEDY_DRAWS, sampling.draws)
            judge.compare_greedy(self.engines[0].run_named, inputs, count)
            return count * row_count(inputs)
        if not judge.random and not sampling.may_draw:
            return 0
        chosen = np.arange(_SAMPLED_OBSERVATIONS) % row_count(inputs)
        if sampling.export_shares_draws:
            groups = [take_rows(inputs, chosen)]
        else:
            groups = [take_rows(inputs, [row]) for row in chosen]
        for group in groups:
            theirs = self.source_draws(group)
            for engine in self.engines:
                ours = self.export_draws(engine, group)
                names = [n for n in ours if n in judge.random or not judge.random]
                false_alarm = FALSE_ALARM / len(groups) / len(self.engines) / len(names)
                for name in names:
                    _require_alike(name, ours[name], theirs[name], false_alarm)
        return sampling.draws * _SAMPLED_OBSERVATIONS

    def source_draws(self, group: Batch) -> Batch:
        """Independent answers for a group of rows, along a new first axis."""
        original, count = self.judge.original, self.sampling.draws
        if self.sampling.source_shares_draws:
            return original.repeat(group, count)
        size = original.batch_size or self._tile_size
        calls = original.repeat(take_rows(group, np.zeros(size, int)), -(-count // size))
        return {name: a.reshape(-1, 1, *a.shape[2:])[:count] for name, a in calls.items()}

    def export_draws(self, engine: Engine, group: Batch) -> Batch:
        count = self.sampling.draws
        if self.sampling.export_shares_draws:
            return join_rows([take_rows(engine.run_named(group), None) for _ in range(count)])
        tiled = take_rows(group, np.zeros(self._tile_size, int))
        calls = join_rows([engine.run_named(tiled) for _ in range(-(-count // self._tile_size))])
        return {name: array[:count, None] for name, array in calls.items()}

    @property
    def _tile_size(self) -> int:
        return min(self.sampling.most_rows, 250)


def _is_finite(outputs: Batch, interface: Interface) -> bool:
    acting = (array for name, array in outputs.items() if name not in interface.infos)
    return all(np.isfinite(array).all() for array in acting if array.dtype.kind == "f")


def _require_alike(name: str, ours: np.ndarray, theirs: np.ndarray, false_alarm: float) -> None:
    if ours.dtype == object:
        codes = np.unique(np.stack([ours, theirs]), return_inverse=True)[1]
        ours, theirs = codes.reshape(2, *ours.shape)
    margin = max(float(slack(theirs[abs(theirs * 1.0) < 1e30]).max(initial=0)), 1e-4)
    if what := statistics.difference(ours, theirs, false_alarm, margin):
        raise mismatch(f"{len(ours)} draws of {name} differ from the source's in {what}.")
