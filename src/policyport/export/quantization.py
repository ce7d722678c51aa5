"""Calibration data for a quantised export, and the gate that it must pass instead of equality."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from policyport.array_spec import ArraySpec
from policyport.errors import InputError
from policyport.evaluation import play
from policyport.export import statistics
from policyport.export.observations import row_count, take_rows
from policyport.export.reference import Batch, Reference
from policyport.export.rollouts import RecordedStep, roll_out
from policyport.export.verification import (
    Verification,
    check_interface,
    draw_actions,
    mismatch,
    run_export,
    slack,
)
from policyport.manifest import Manifest
from policyport.runtime.engine import Engine
from policyport.runtime.policy import Policy

MIN_AGREEMENT = 0.9
MIN_RETURN = 0.9
"""As a share of the source's."""
_NEAR = 0.05
"""How far a continuous action may move, as a share of its range, and still agree."""
_HELD_OUT = 0.2
_FEWEST_OBSERVATIONS = 10
_MOST_ROWS, _STEPS = 128, 16
_GATE_EPISODES, _GATE_SEED = 30, 1_000_000
_SAMPLED_OBSERVATIONS, _DRAWS = 16, 2000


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
    reference: Reference, observations: Batch, batch_size: int | None, rng: np.random.Generator
) -> Iterator[Batch]:
    size = batch_size or 1
    for step in _steps(reference, observations, rng):
        count = row_count(step.inputs)
        for start in range(0, count, size):
            yield take_rows(step.inputs, np.arange(start, start + size) % count)


def measure_agreement(
    reference: Reference,
    engine: Engine,
    manifest: Manifest,
    observations: Batch,
    rng: np.random.Generator,
) -> Verification:
    check_interface(reference, manifest)
    specs = {n: s for n, s in manifest.interface.outputs.items() if n.startswith("action")}
    steps = list(_steps(reference, observations, rng))
    rows = sum(row_count(step.inputs) for step in steps)
    if reference.random_outputs:
        return Verification(rows, agreement=_overlap(reference, engine, steps, list(specs)))
    agreeing, errors = 0, []
    for step, actual in zip(steps, _own_state_outputs(engine, steps), strict=True):
        near = np.ones(row_count(actual), bool)
        for name, spec in specs.items():
            gaps = abs(actual[name].astype(float) - step.outputs[name])
            seen = np.concatenate([each.outputs[name] for each in steps])
            near &= (gaps <= _allowance(spec, seen)).reshape(len(gaps), -1).all(axis=1)
            errors.append(gaps.max())
        agreeing += int(near.sum())
    return Verification(rows, float(max(errors)), agreement=agreeing / rows)


def require_agreement(found: Verification, threshold: float | None) -> Verification:
    needed = MIN_AGREEMENT if threshold is None else threshold
    if (found.agreement or 0) < needed:
        raise mismatch(
            f"Quantised, it agrees on {found.agreement:.1%} of held-out actions; {needed:.0%} are "
            "needed.\nTry a milder --quantize or observations from real use, judge it by return "
            "with --env, or lower --min-agreement."
        )
    return found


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


def _steps(
    reference: Reference, observations: Batch, rng: np.random.Generator
) -> Iterator[RecordedStep]:
    count = row_count(observations)
    rows = min(max(count // _STEPS, 1), _MOST_ROWS)
    return roll_out(reference, observations, rows, min(_STEPS, count), rng)


def _own_state_outputs(engine: Engine, steps: list[RecordedStep]) -> Iterator[Batch]:
    """The export carries its own state, as it will in use, so that errors can build up."""
    state: Batch = {}
    for step in steps:
        actual = run_export(engine, replace(step, inputs=step.inputs | state))
        state = {
            n.removeprefix("next_"): v for n, v in actual.items() if n.startswith("next_state_")
        }
        yield actual


def _allowance(spec: ArraySpec, seen: np.ndarray) -> np.ndarray:
    if spec.dtype.kind != "f":
        return np.zeros(())
    span = np.ptp(seen.astype(float), axis=0)
    if spec.minimum is not None:
        declared = np.asarray(spec.maximum, float) - spec.minimum
        span = np.where(declared < 1e6, declared, span)
    return np.maximum(_NEAR * span, slack(seen))


def _overlap(
    reference: Reference, engine: Engine, steps: list[RecordedStep], names: list[str]
) -> float:
    """Draws cannot be matched one by one, so this is how far their distributions coincide."""
    distances = []
    for index, step in enumerate(steps[:_SAMPLED_OBSERVATIONS]):
        row = take_rows(step.inputs, [index % row_count(step.inputs)])
        ours, theirs = draw_actions(reference, engine, row, min(_DRAWS, reference.affordable_draws))
        specs = reference.interface.outputs
        allowances = [float(np.min(_allowance(specs[n], theirs[n]))) for n in names]
        pairs = zip(names, allowances, strict=True)
        distances.append(max(statistics.distance(ours[n], theirs[n], near) for n, near in pairs))
    return 1 - float(np.mean(distances))
