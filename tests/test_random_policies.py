"""Every route acts as the restored function does, on policies that are composed at random.

`POLICYPORT_RANDOM_POLICIES=2000` tries more. This file judges with none of policyport's code.
"""

import importlib.util
import os
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tensorflow as tf

from policyport import PolicyError, convert, export_serving, load_policy
from tests.random_policies import WIDTH, save_random_policy

COUNT = int(os.environ.get("POLICYPORT_RANDOM_POLICIES", 24))
EXPORTS = {"tflite": "p.tflite", "serving": "base"}
if importlib.util.find_spec("tf2onnx"):
    EXPORTS["onnx"] = "p.onnx"
# Batch size, magnitude and offset. The verifier tries none of these sizes but the first.
CALLS = [(1, 1, 0), (2, 1, 0), (16, 10, 0), (1, 80, 0), (64, 1, 2), (4, 1e-4, 0), (33, 2, 700)]
CALLS += [(300, 1, 0), (1, 1, -15), (40, 1, 0)]
DRAWS = 150
ONCE_FAILED = (328, 494, 1381, 1899)


def batches(spec, rng):
    for rows, magnitude, offset in CALLS:
        values = rng.normal(offset, magnitude, (spec.shape[0] or rows, WIDTH))
        if spec.dtype.is_integer:
            values = np.clip(values * 3, spec.dtype.min, spec.dtype.max)
        yield values.astype(spec.dtype.as_numpy_dtype)


@contextmanager
def unoptimised():
    """Grappler loses the results of some nested loops."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def answers(call, inputs):
    """None for each call that is refused."""
    results = []
    for batch in inputs:
        results.append(None)
        with suppress(tf.errors.OpError, PolicyError):
            results[-1] = np.asarray(call(batch))
    return results


def stepping(policy, **options):
    state = None

    def call(batch):
        nonlocal state
        # An export keeps a variable's value for each row, and all rows hold the same here.
        given = tf.nest.map_structure(lambda leaf: leaf[:1].repeat(len(batch), 0), state or ())
        action, state = policy.predict(batch, given or None, **options)
        return action

    return call


def wrong_rows(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    floats = expected.dtype.kind == "f"
    close = np.isclose(actual, expected, 1e-3, 1e-3) if floats else actual == expected
    return ~close.reshape(len(close), -1).all(axis=1)


@unoptimised()
def tied_rows(case, inputs):
    scorer = tf.saved_model.load(save_random_policy(case.seed, case.path + "2", False).path)
    found = []
    for scores in answers(scorer.__call__, inputs):
        best = np.sort(np.eye(3) if scores is None else scores, axis=1)[:, -3:]
        found.append((np.diff(best) <= 1e-6 * abs(best[:, 1:])).any(axis=1))
    return found


@unoptimised()
def unstable_rows(case, inputs, expected, rng):
    """Those whose best scores tie, or in which a rounding error changes the source's answer."""
    found = [None if e is None else np.zeros(len(e), bool) for e in expected]
    for index, tied in enumerate(tied_rows(case, inputs)):
        if expected[index] is not None and expected[index].dtype.kind != "f":
            found[index] |= tied
    size = 2e-6 if case.spec.dtype == tf.float32 else 1e-6
    for _ in range(12):
        restored = tf.saved_model.load(case.path)

        def shaken(values):
            moved = values * (1 + rng.uniform(-size, size, values.shape))
            return moved.astype(values.dtype) if values.dtype.kind == "f" else values

        for variable in (v for v in vars(restored).values() if isinstance(v, tf.Variable)):
            variable.assign(shaken(np.asarray(variable.numpy())))
        for index, actual in enumerate(answers(restored.__call__, map(shaken, inputs))):
            if actual is not None and expected[index] is not None:
                found[index] |= wrong_rows(actual, expected[index])
    return found


def assert_same_actions(route, case, policy, inputs, expected, rng):
    unstable = None
    for index, (got, want) in enumerate(
        zip(answers(stepping(policy), inputs), expected, strict=True)
    ):
        if want is None or not np.isfinite(want).all():
            assert got is None, f"{route} acts in call {index}, and the source does not"
            if case.writes:
                return  # It is open what a failed step has written.
            continue
        if got is None:
            assert route != "predict", f"predict refuses call {index}"
            return
        if (wrong := wrong_rows(got, want)).any():
            unstable = unstable or unstable_rows(case, inputs, expected, rng)
            wrong &= ~unstable[index]
            assert not wrong.any(), f"{route}, call {index}: {got[wrong][0]}, not {want[wrong][0]}"


def draws_of(call, batch):
    results = answers(call, [batch] * DRAWS)
    return None if any(each is None for each in results) else np.array(results, float)


def assert_same_draws(route, case, policy, inputs, expected):
    """The share of draws below the source's median, within seven standard errors."""
    for batch, want in zip(inputs, expected, strict=True):
        got = draws_of(stepping(policy), batch)
        assert got is not None or want is None or route != "predict"
        if got is not None and want is not None:
            middle = np.median(want, axis=0)
            for edge in (middle - 1e-3, middle + 1e-3):
                gaps = abs((got < edge).mean(0) - (want < edge).mean(0)).reshape(len(batch), -1)
                wrong = gaps.max(1) >= 7 * np.sqrt(0.5 / DRAWS)
                if wrong.any() and case.is_epsilon_greedy:  # Rounding may break a tie otherwise.
                    wrong &= ~tied_rows(case, [batch])[0]
                assert not wrong.any(), f"{route} draws otherwise, by {gaps.max()}"


def assert_greedy(policy, inputs, expected, is_continuous):
    for batch, draws in zip(inputs, expected, strict=True):
        [greedy] = answers(stepping(policy, deterministic=True), [batch])
        if greedy is None or draws is None:
            continue
        if is_continuous:
            assert abs((draws < greedy).mean(0) - 0.5).max() < 3.5 / np.sqrt(DRAWS)
        else:
            best = np.max([(draws == value).mean(0) for value in range(WIDTH)], axis=0)
            assert (best - (draws == greedy).mean(0)).max() < 5 / np.sqrt(DRAWS)


def routes(case, folder, record_property):
    yield "predict", load_policy(case.path)
    for route, name in EXPORTS.items():
        try:
            write = export_serving if route == "serving" else convert
            yield route, load_policy(write(case.path, folder / name).path)
        except PolicyError as error:
            record_property(f"{route} refused", f"{type(error).__name__}: {error}"[:400])


@pytest.mark.parametrize("seed", sorted({*range(COUNT), *ONCE_FAILED}))
def test_no_route_gives_a_wrong_action(seed, tmp_path, record_property, caplog):
    case, rng = save_random_policy(seed, tmp_path / "policy"), np.random.default_rng(seed)
    record_property("layers", f"{case.spec.dtype.name} {case.spec.shape} {case.layers}")
    inputs, restored = list(batches(case.spec, rng)), tf.saved_model.load(case.path)
    with unoptimised():
        if case.draws:
            inputs = [inputs[index] for index in (0, 2, 4)]
            expected = [draws_of(restored.__call__, batch) for batch in inputs]
        else:
            expected = answers(restored.__call__, inputs)

    for route, policy in routes(case, tmp_path, record_property):
        if not case.draws:
            assert_same_actions(route, case, policy, inputs, expected, rng)
            continue
        assert_same_draws(route, case, policy, inputs, expected)
        if route == "predict":
            assert_greedy(policy, inputs, expected, policy.action_spec.dtype.kind == "f")

    # Or else a faulty pass would hide behind the fall back to the saved function.
    assert "runs only as it was saved" not in caplog.text
