"""Holds an export against its source, on the export's own runtime."""

from dataclasses import dataclass

import numpy as np

from policyport.errors import InputError, VerificationError
from policyport.export import statistics
from policyport.export.observations import join_rows, row_count, take_rows
from policyport.export.reference import TOLERANCE, Batch, Reference
from policyport.export.rollouts import RecordedStep, roll_out
from policyport.manifest import Manifest
from policyport.runtime.engine import Engine

BATCH_SIZES = (1, 5, 32)
STEPS = 6
FALSE_ALARM = 1e-7
_SAMPLED_OBSERVATIONS = 4
_TIE_TRIALS = 64


@dataclass(frozen=True)
class Verification:
    """What a check found. An export that fails one raises instead."""

    rows: int
    """How many single steps were compared."""
    largest_error: float | None = None
    """Among the outputs that are not random."""
    ties: int = 0
    draws: int = 0
    """How many random actions were drawn from each side."""
    agreement: float | None = None
    """Of a quantised export: the share of held-out actions that match the source's."""
    source_return: float | None = None
    export_return: float | None = None
    identical: bool = False
    """Of an upgrade: its functions and weights are the source's, bit for bit."""


def verify_export(
    reference: Reference,
    engine: Engine,
    manifest: Manifest,
    observations: Batch,
    rng: np.random.Generator,
) -> Verification:
    check_interface(reference, manifest)
    steps = [s for rows in BATCH_SIZES for s in roll_out(reference, observations, rows, STEPS, rng)]
    exact = [name for name in manifest.outputs if name not in reference.random_outputs]
    errors, ties = [], 0
    for step in steps:
        actual = run_export(engine, step)
        wrong = _wrong_rows(actual, step.outputs, exact)
        for row in np.flatnonzero(wrong).tolist():
            _require_tie(reference, step, actual, exact, row)
        ties += int(wrong.sum())
        errors += [_errors(actual[n], step.outputs[n])[~wrong].max(initial=0) for n in exact]
    draws = _compare_draws(reference, engine, steps[-2].inputs) if reference.random_outputs else 0
    rows = sum(row_count(step.inputs) for step in steps)
    return Verification(rows, float(max(errors)) if errors else None, ties, draws)


def check_interface(reference: Reference, manifest: Manifest) -> None:
    def forms(specs: dict) -> dict:
        return {name: (spec.shape, spec.dtype) for name, spec in specs.items()}

    graph, interface = reference.graph, manifest.interface
    if forms(dict(graph.inputs)) != forms(interface.inputs) or [*graph.outputs] != [
        *interface.outputs
    ]:
        raise mismatch("It takes or returns other tensors than the source does.")
    if manifest.stochastic != bool(reference.random_outputs):
        raise mismatch("One of the two is stochastic, and the other is not.")
    for index, pair in enumerate(zip(manifest.initial_state, reference.initial_state, strict=True)):
        if _beyond_tolerance(*pair).any():
            raise mismatch(f"Its initial state_{index} differs.")


def run_export(engine: Engine, step: RecordedStep) -> Batch:
    try:
        actual = engine.run_named(step.inputs)
    except InputError as error:
        raise mismatch(f"It fails on an input that the source takes. {error}") from error
    for name, value in actual.items():
        wanted = step.outputs[name]
        if (value.shape, value.dtype) != (wanted.shape, wanted.dtype):
            raise mismatch(
                f"{name} is {value.dtype} {value.shape}, not {wanted.dtype} {wanted.shape}."
            )
    return actual


def mismatch(detail: str) -> VerificationError:
    return VerificationError(f"The export does not act as its source does.\n{detail}")


def draw_actions(
    reference: Reference, engine: Engine, row: Batch, count: int
) -> tuple[Batch, Batch]:
    """The export's and the source's outputs for one input, `count` times, over several calls."""
    size = 1 if reference.export_shares_draws else min(count // 2, 500)
    batch = take_rows(row, np.zeros(size, int))
    calls = range(count // row_count(batch))
    return join_rows([engine.run_named(batch) for _ in calls]), join_rows(
        [reference.run(batch) for _ in calls]
    )


def slack(values: np.ndarray) -> float:
    if values.dtype.kind != "f":
        return TOLERANCE
    # float16 outputs are computed in float32 by the export, and so round differently.
    tolerance = max(TOLERANCE, 4 * float(np.finfo(values.dtype).eps))
    return tolerance * float(np.abs(values[np.abs(values) < 1e30]).max(initial=1))


def _errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The largest in each row."""
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(abs(actual.astype(float) - expected), nan=np.inf, posinf=np.inf)
        differs = np.where(differs, gaps, 0)
    return differs.reshape(len(differs), -1).max(axis=1, initial=0).astype(float)


def _beyond_tolerance(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return _errors(actual, expected) > slack(expected)


def _wrong_rows(actual: Batch, expected: Batch, names: list[str]) -> np.ndarray:
    wrong = np.zeros(row_count(expected), bool)
    for name in names:
        wrong |= _beyond_tolerance(actual[name], expected[name])
    return wrong


def _require_tie(
    reference: Reference, step: RecordedStep, actual: Batch, names: list[str], row: int
) -> None:
    """A tie is a row that the source, shaken by a rounding error, also answers as the export."""
    copies = np.full(_TIE_TRIALS, row)
    shaken = reference.with_ties_shaken.run_named(take_rows(step.inputs, copies))
    if not _wrong_rows(take_rows(actual, copies), shaken, names).all():
        return
    with np.printoptions(threshold=8, precision=5, linewidth=200):
        lines = [
            f"{name}: {actual[name][row]}, where the source gives {step.outputs[name][row]}"
            for name in names
            if _beyond_tolerance(actual[name], step.outputs[name])[row]
        ]
    raise mismatch("\n".join(lines))


def _compare_draws(reference: Reference, engine: Engine, inputs: Batch) -> int:
    count = reference.affordable_draws
    names = [name for name in reference.random_outputs if name in engine.outputs]
    false_alarm = FALSE_ALARM / _SAMPLED_OBSERVATIONS / len(names)
    for row in range(_SAMPLED_OBSERVATIONS):
        ours, theirs = draw_actions(reference, engine, take_rows(inputs, [row]), count)
        for name in names:
            if what := statistics.difference(
                ours[name], theirs[name], false_alarm, slack(theirs[name])
            ):
                raise mismatch(f"{count} draws of {name} differ from the source's in {what}.")
    return count * _SAMPLED_OBSERVATIONS
