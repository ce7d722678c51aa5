"""Calibration data for a quantised export, and the gate that it must pass instead of equality."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from policyport.errors import InputError, VerificationError, mismatch
from policyport.evaluation.playing import play
from policyport.runtime.policy import Policy
from policyport.schema import ArraySpec, Batch
from policyport.schema.batches import chunks, join_rows, row_count, take_rows
from policyport.targets.engine import Engine
from policyport.verification import statistics
from policyport.verification.exports import Trial, Verification
from policyport.verification.judge import Run, answer, slack

MIN_AGREEMENT = 0.9
MIN_RETURN = 0.9
"""As a share of the source's."""
_NEAR = 0.05
"""How far a continuous action may move, as a share of its range, and still agree."""
_PARTS_OF_A_RANGE = 5
_BAD_LUCK = 0.01
"""An action fails if one that agrees often enough would do as badly less often than this."""
_BAD_DRAWS = 1e-8
"""The same for a stochastic policy, whose verdict must not change from one run to the next."""
_HELD_OUT = 0.2
_FEWEST_OBSERVATIONS = 10
_MOST_ROWS, _STEPS = 256, 16
_VARIED_OBSERVATIONS = 400
_GATE_EPISODES, _GATE_SEED = 30, 1_000_000
_SAMPLED_OBSERVATIONS, _DRAWS = 16, 2000
_GIVE_REAL_ONES = "Give observations from real use: --observations FILE, or --env ID."


def split_observations(observations: Batch) -> tuple[Batch, Batch]:
    """Those to calibrate on, and the last fifth, held out."""
    count = row_count(observations)
    if count < _FEWEST_OBSERVATIONS:
        raise InputError(
            f"observations: quantising needs at least {_FEWEST_OBSERVATIONS}, got {count}.\n"
            "A few hundred, from the policy's real use, are a good number."
        )
    cut = count - round(count * _HELD_OUT)
    return take_rows(observations, slice(cut)), take_rows(observations, slice(cut, None))


def calibration_inputs(
    trial: Trial, observations: Batch, batch_size: int | None
) -> Iterator[Batch]:
    for inputs, _ in _steps(trial, trial.judge.original.run, observations):
        yield from (take_rows(inputs, rows) for rows in chunks(row_count(inputs), batch_size or 1))


class Gate:
    """Each method raises `VerificationError` unless the export agrees often enough.

    Args:
        greedy: Gives the source's greedy action, if the export is to take that.
    """

    def __init__(self, trial: Trial, greedy: Engine | None, threshold: float | None) -> None:
        self._trial, self._engine = trial, trial.engines[0]
        self._source = greedy.run_named if greedy else trial.judge.original.run
        self._is_random = bool(trial.judge.random) and not greedy
        self._needed = MIN_AGREEMENT if threshold is None else threshold
        self._specs = trial.episodes.interface.actions

    def on_real(self, observations: Batch) -> Verification:
        found = self.measure(split_observations(observations)[1])
        remedy = "Try a milder --quantize, judge it by return with --env, or lower --min-agreement."
        self._require(found.agreement or 0, "of held-out actions", remedy)
        # On all of them, since a fifth may not hold a rare action at all.
        self._require_each_action(*self._actions(observations), remedy)
        return found

    def on_drawn(
        self, observations: Batch, variations: Iterable[tuple[str, Batch]]
    ) -> Verification:
        """They say little of real use, so it must agree on every kind, and show every action."""
        found, (ours, theirs) = self.measure(observations), self._actions(observations)
        self._require(found.agreement or 0, "of drawn observations", _GIVE_REAL_ONES)
        self._require_each_action(ours, theirs, _GIVE_REAL_ONES)
        shown = {name: _columns(actions) for name, actions in theirs.items()}
        is_shown = all(np.ptp(columns, axis=0).all() for columns in shown.values())
        for words, varied in variations:
            try:
                ours, theirs = self._actions(take_rows(varied, slice(_VARIED_OBSERVATIONS)))
            except InputError:
                continue
            if not self._is_random:
                share = self._agreeing(ours, theirs).mean()
                self._require(share, f"of drawn observations {words}", _GIVE_REAL_ONES)
            for name, spec in self._specs.items():
                pairs = zip(_columns(theirs[name]).T, shown[name].T, strict=True)
                is_shown &= all(_is_covered(spec, here, ordinary) for here, ordinary in pairs)
        if not is_shown:
            raise VerificationError(
                "Drawn observations do not bring out this policy's actions, so they cannot show "
                f"how the quantised file acts.\n{_GIVE_REAL_ONES}"
            )
        return found

    def measure(self, observations: Batch) -> Verification:
        if self._is_random:
            steps = [inputs for inputs, _ in _steps(self._trial, self._source, observations)]
            return Verification(sum(map(row_count, steps)), agreement=self._overlap(steps))
        ours, theirs = self._actions(observations)
        error = max(abs(_columns(ours[name]) - _columns(theirs[name])).max() for name in theirs)
        agreeing = self._agreeing(ours, theirs)
        return Verification(len(agreeing), float(error), agreement=float(agreeing.mean()))

    def _actions(self, observations: Batch) -> tuple[Batch, Batch]:
        """The export's and the source's. Each carries its own state, so errors can build up."""
        state: Batch = {}
        ours, theirs = [], []
        for inputs, expected in _steps(self._trial, self._source, observations):
            actual = answer(self._engine.run_named, inputs | state, expected)
            state = {name: actual[f"next_{name}"] for name in self._trial.episodes.interface.states}
            ours.append({name: actual[name] for name in self._specs})
            theirs.append({name: expected[name] for name in self._specs})
        return join_rows(ours), join_rows(theirs)

    def _agreeing(self, ours: Batch, theirs: Batch) -> np.ndarray:
        near = [
            abs(ours[name].astype(float) - theirs[name]) <= _allowance(spec, theirs[name])
            for name, spec in self._specs.items()
        ]
        return np.all(np.concatenate(list(map(_columns, near)), axis=1), axis=1)

    def _require(self, share: float, of_what: str, remedy: str) -> None:
        if share < self._needed:
            raise mismatch(
                f"Quantised, it agrees on {share:.1%} {of_what}; {self._needed:.0%} are needed."
                f"\n{remedy}"
            )

    def _require_each_action(self, ours: Batch, theirs: Batch, remedy: str) -> None:
        """Each may disagree twice as often as all of them together."""
        needed = max(2 * self._needed - 1, 0)
        for name, spec in self._specs.items():
            gaps = abs(ours[name].astype(float) - theirs[name])
            near = _columns(gaps <= _allowance(spec, theirs[name]))
            columns = zip(_columns(ours[name]).T, _columns(theirs[name]).T, near.T, strict=True)
            for own, wanted, agrees in columns:
                for label, is_taken, is_wanted in _each_action(spec, own, wanted):
                    count, kept = int(is_wanted.sum()), int(agrees[is_wanted].sum())
                    luck = _chance_of_so_few(kept, count, needed)
                    if self._is_random:  # Draws do not pair up, so their numbers are compared.
                        kept = int(is_taken.sum())
                        luck = _chance_of_so_few(kept, kept + count, needed / (1 + needed))
                    if luck < (_BAD_DRAWS if self._is_random else _BAD_LUCK):
                        raise mismatch(
                            f"Quantised, it agrees on {kept / count:.1%} of the {count} steps in "
                            f"which {name} is {label}; {needed:.0%} are needed.\n{remedy}"
                        )

    def _overlap(self, steps: list[Batch]) -> float:
        """Draws cannot be matched one by one, so this is how far their distributions coincide."""
        sampling = self._trial.sampling
        trial = replace(self._trial, sampling=replace(sampling, draws=min(_DRAWS, sampling.draws)))
        distances = []
        for index, inputs in enumerate(steps[:_SAMPLED_OBSERVATIONS]):
            row = take_rows(inputs, [index % row_count(inputs)])
            ours, theirs = trial.export_draws(self._engine, row), trial.source_draws(row)
            distances.append(
                max(
                    statistics.distance(ours[n], theirs[n], float(np.min(_allowance(s, theirs[n]))))
                    for n, s in self._specs.items()
                )
            )
        return 1 - float(np.mean(distances))


def require_return(
    found: Verification, source: Policy, export: Policy, env: str, deterministic: bool
) -> Verification:
    """Both play the same episodes, which are not the ones that calibration saw."""
    theirs, ours = (
        play(policy, env, _GATE_EPISODES, seed=_GATE_SEED, deterministic=deterministic).mean_return
        for policy in (source, export)
    )
    # By the size of the return, so that a cost (a negative return) may grow by as much.
    if ours < theirs - (1 - MIN_RETURN) * abs(theirs):
        raise mismatch(
            f"Quantised, it returns {ours:.4g} in {env!r}, where the source returns {theirs:.4g}; "
            f"{MIN_RETURN:.0%} of that is needed.\nTry --quantize dynamic or float16."
        )
    return replace(found, source_return=theirs, export_return=ours)


def _steps(trial: Trial, run: Run, observations: Batch) -> Iterator[tuple[Batch, Batch]]:
    count = row_count(observations)
    rows = min(max(count // _STEPS, 1), _MOST_ROWS, trial.sampling.most_rows)
    return trial.episodes.roll_out(run, observations, rows, min(_STEPS, count))


def _columns(actions: np.ndarray) -> np.ndarray:
    return actions.reshape(len(actions), -1).astype(float)


def _allowance(spec: ArraySpec, seen: np.ndarray) -> np.ndarray:
    if spec.dtype.kind != "f":
        return np.zeros(())
    span = np.ptp(seen.astype(float), axis=0)
    if spec.minimum is not None:
        declared = np.asarray(spec.maximum, float) - spec.minimum
        span = np.where(declared < 1e6, declared, span)
    return np.maximum(_NEAR * span, slack(seen).max(axis=0))


def _each_action(
    spec: ArraySpec, own: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Its name, and where each side takes it. A continuous one is a fifth of the range."""
    if spec.dtype.kind != "f":
        yield from ((f"{value:g}", own == value, wanted == value) for value in np.unique(wanted))
        return
    edges = np.linspace(wanted.min(), wanted.max(), _PARTS_OF_A_RANGE + 1)
    taken, kinds = (np.searchsorted(edges[1:-1], actions) for actions in (own, wanted))
    for kind in np.unique(kinds):
        yield f"{edges[kind]:.3g} to {edges[kind + 1]:.3g}", taken == kind, kinds == kind


def _is_covered(spec: ArraySpec, actions: np.ndarray, ordinary: np.ndarray) -> bool:
    """Whether ordinary observations bring out what these did. A squashed action may saturate."""
    if spec.dtype.kind != "f":
        return bool(np.isin(actions, ordinary).all())
    return bool(np.ptp(ordinary) > 1e-3 * min(np.ptp([*actions, *ordinary]), 1))


def _chance_of_so_few(successes: int, trials: int, chance: float) -> float:
    """Chernoff's bound on the lower tail of a binomial."""
    share = successes / trials
    if share >= chance:
        return 1
    if chance == 1:
        return 0
    pairs = ((share, chance), (1 - share, 1 - chance))
    return math.exp(-trials * sum(p * math.log(p / q) for p, q in pairs if p))
