"""Policies that people write themselves act as they were saved, on every route."""

import numpy as np
import pytest
import tensorflow as tf

from policyport import PolicyError, convert, load_policy
from policyport.errors import InputError
from policyport.graph import pipeline
from policyport.graph.ops import op
from tests.handmade import FILES, ROUTES, assert_acts_as_saved, normal, on_route, save, spec

WEIGHTS = normal(4, 6)


def mean(t):
    return (tf.reduce_sum(t, 0) / tf.cast(tf.shape(t)[0], tf.float32))[None]


def squads(x):
    return x + tf.cast(tf.range(tf.shape(x)[0]) // 16, tf.float32)[:, None]


def centred_if_large(x):
    return tf.cond(tf.shape(x)[0] >= 64, lambda: x - tf.reduce_mean(x, 0), lambda: x)


def top_rows(x):
    return x + tf.math.top_k(x[:, 0], tf.minimum(tf.shape(x)[0], 16)).values[-1]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("step", [squads, centred_if_large, top_rows])
def test_values_that_follow_the_batch_size(step, route, tmp_path):
    path = save(tmp_path, step, spec(None, 4))
    assert_acts_as_saved(on_route(path, route), path, [normal(n, 4) + 2 for n in (1, 64, 3, 500)])


def nearby(x):
    seen = x[0, :, 0] > 5
    return mean(tf.cond(tf.reduce_any(seen), lambda: tf.boolean_mask(x[0], seen), lambda: x[0]))


def halvings(x):
    def grow(t):
        return [tf.concat([t, t[-1:] / 2], 0)]

    def is_large(t):
        return tf.reduce_max(abs(t[-1])) > 10

    return mean(tf.while_loop(is_large, grow, [x[0, :2]], [tf.TensorShape([None, 3])])[0])


@pytest.mark.parametrize("step", [nearby, halvings])
def test_lengths_that_follow_the_values(step, tmp_path, caplog):
    path = save(tmp_path, step, spec(1, 8, 3))
    assert_acts_as_saved(load_policy(path), path, [normal(1, 8, 3), *normal(6, 1, 8, 3) * 30])
    assert not caplog.records


def test_a_history_that_grows(tmp_path):
    seen = tf.Variable(tf.zeros([1, 3]), shape=[None, 3])
    path = save(
        tmp_path, lambda x: mean(seen.assign(tf.concat([seen, x], 0)[-8:])), spec(1, 3), seen=seen
    )
    assert_acts_as_saved(load_policy(path), path, normal(10, 1, 3))
    with pytest.raises(PolicyError, match="may change the shape of the variable"):
        convert(path, tmp_path / "p.tflite")


@pytest.mark.parametrize("route", ["predict", "serving"])
def test_a_seed_that_is_held(route, tmp_path):
    count = tf.Variable(0)

    def step(x):
        return x + tf.random.stateless_normal([1], tf.stack([7, count.assign_add(1) // 3]))

    path = save(tmp_path, step, spec(1, 1), count=count)
    assert_acts_as_saved(on_route(path, route), path, np.zeros((7, 1, 1), "f"))


@pytest.mark.parametrize("route", FILES)
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (tf.nn.softplus, [-40, -20, -30]),
        (tf.sigmoid, [-40, -20, -30]),
        (tf.math.log1p, [1e-10, 3e-10, 2e-10]),
        (tf.math.expm1, [1e-10, 3e-10, 2e-10]),
        (lambda x: tf.math.divide_no_nan(1.0, x), [0, 1, 2]),
        (lambda x: tf.where(x > 0, tf.sqrt(x), 0), [-1, 4, 1]),
    ],
)
def test_small_values_and_zeros(function, x, route, tmp_path):
    path = save(tmp_path, lambda x: tf.argmax(function(x), 1), spec(None, 3))
    assert on_route(path, route, observations=abs(normal(20, 3))).predict(x)[0] == 1


def asserted(x):
    tf.debugging.assert_positive(x, "sensors are dead")
    return tf.argmax(tf.math.log(x), 1)


def checked(x):
    return tf.argmax(tf.debugging.check_numerics(tf.math.log(x), "sensors are dead"), 1)


def checked_in_a_loop(x):
    def body(i, best):
        tf.debugging.assert_positive(x[:, i], "sensors are dead")
        return i + 1, best

    trips = tf.minimum(tf.shape(x)[0] * 4, 4)
    return tf.while_loop(lambda i, _: i < trips, body, (0, tf.argmax(x, 1)))[1]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("step", [asserted, checked, checked_in_a_loop])
def test_the_policys_own_checks(step, route, tmp_path):
    policy = on_route(save(tmp_path, step, spec(None, 4)), route)
    for _ in range(2):
        with pytest.raises(InputError, match="sensors are dead"):
            policy.predict([1, 3, -2, 1])
        assert policy.predict([1, 3, 2, 1])[0] == 1


def test_a_file_reports_a_failed_check_to_the_bare_runtime(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    report = convert(save(tmp_path, asserted, spec(None, 4)), tmp_path / "p.tflite")
    step = Interpreter(str(report.path)).get_signature_runner("serving_default")

    assert list(report.outputs) == ["action", "failed_check"]
    assert step(observation=np.ones((2, 4), "f"))["failed_check"].tolist() == [0, 0]
    assert step(observation=-np.ones((2, 4), "f"))["failed_check"].tolist() == [1, 1]


def test_a_check_of_a_known_shape_costs_nothing(tmp_path):
    def step(x):
        tf.debugging.assert_equal(tf.shape(x)[0], tf.shape(x + 1)[0])
        return x

    report = convert(save(tmp_path, step, spec(None, 4)), tmp_path / "p.tflite")
    assert list(report.outputs) == ["action"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "step", [lambda i: tf.gather(WEIGHTS, i), lambda i: tf.gather_nd(WEIGHTS, i[:, None])]
)
def test_an_id_out_of_range(step, route, tmp_path):
    policy = on_route(save(tmp_path, step, spec(None, dtype=tf.int32)), route)
    np.testing.assert_array_equal(policy.predict(3)[0], WEIGHTS[3])
    for wrong in (-1, 4):
        with pytest.raises(InputError):
            policy.predict(wrong)


def scaled(x, normalise=True):
    return x / 100 if normalise else x


def shifted(x, epsilon=0.0):
    return x + epsilon


def pixels(x):
    return tf.cast(x, tf.float32) / 255 if x.dtype == tf.uint8 else x


def special_for_one(x):
    return x * 2 if x.shape[0] == 1 else x


@pytest.mark.parametrize(
    ("step", "traces"),
    [
        (scaled, [(spec(None, 4), False), (spec(None, 4),)]),
        (shifted, [(spec(None, 4), 1.0), (spec(None, 4),), (spec(None, 4), spec())]),
        (pixels, [spec(None, 4), spec(None, 4, dtype=tf.uint8)]),
        (special_for_one, [spec(1, 4), spec(None, 4)]),
    ],
)
def test_the_trace_that_a_plain_call_takes(step, traces, tmp_path):
    path = save(tmp_path, step, *traces)
    batches = [normal(3, 4), normal(1, 4), *[np.full((3, 4), 200, "u1")] * (step is pixels)]
    assert_acts_as_saved(load_policy(path), path, batches)
    if step in (pixels, special_for_one):
        with pytest.raises(PolicyError, match="an export holds one trace"):
            convert(path, tmp_path / "p.tflite")


def test_traces_that_no_plain_call_takes_are_not_guessed_among(tmp_path):
    path = save(tmp_path, shifted, (spec(None, 4), 1.0), (spec(None, 4), 2.0))
    with pytest.raises(PolicyError, match=r"(?s)epsilon=1.0.*epsilon=2.0"):
        load_policy(path).predict(normal(4))


@pytest.mark.parametrize("route", ["predict", "p.tflite"])
@pytest.mark.parametrize("shape", [(4,), (4, 4)])
def test_a_fixed_first_axis_whose_entries_mix_is_no_batch(shape, route, tmp_path):
    square = normal(4, 4)
    policy = on_route(save(tmp_path, lambda x: tf.tensordot(square, x, 1), spec(*shape)), route)
    x = normal(2, *shape)

    assert policy.time_step_spec.observation.shape == shape
    np.testing.assert_allclose(policy.predict(x)[0], [square @ each for each in x], atol=1e-5)


def test_a_fixed_first_axis_of_separate_rows_is_a_batch(tmp_path):
    policy = load_policy(save(tmp_path, lambda x: tf.tanh(x @ WEIGHTS), spec(4, 4)))
    x = normal(7, 4)
    np.testing.assert_allclose(policy.predict(x)[0], np.tanh(x @ WEIGHTS), atol=1e-5)


def masked(shape, last):
    def step(given):
        legal = tf.reshape(given["legal"], [-1, *shape]) > 0
        scores = tf.where(legal, tf.reshape(given["scores"], [-1, *shape]), -1e9)
        return last(tf.argmax(scores, -1), given["legal"])

    return step, {"scores": spec(None, 9), "legal": spec(None, 3, 3, dtype=tf.int32)}


@pytest.mark.parametrize("route", ["predict", "p.tflite"])
def test_a_masks_choices_are_those_of_the_argmax(route, tmp_path):
    given = {"scores": np.arange(9), "legal": [[0, 0, 0], [1, 1, 0], [1, 0, 0]]}
    board = on_route(save(tmp_path / "a", *masked([9], lambda best, _: best)), route)
    rows = on_route(save(tmp_path / "b", *masked([3, 3], lambda best, _: best)), route)

    assert board.predict(given)[0] == 6
    for policy, legal in [(board, np.zeros((3, 3))), (rows, given["legal"])]:
        with pytest.raises(InputError, match="allows no action"):
            policy.predict(given | {"legal": legal})


def test_a_policy_may_pass_when_nothing_is_legal(tmp_path):
    def or_pass(best, legal):
        return tf.where(tf.reduce_any(legal > 0, [1, 2]), best, 9)

    policy = load_policy(save(tmp_path, *masked([9], or_pass)))
    assert policy.predict({"scores": np.arange(9), "legal": np.zeros((3, 3))})[0] == 9


@pytest.fixture
def faulty_pass(monkeypatch):
    """Negates whatever goes into a `Tanh`."""

    def spoil(graph):
        return graph.rewrite(lambda n: op("Sin", op("Neg", *n.inputs)) if n.op == "Tanh" else None)

    monkeypatch.setattr(pipeline, "sink_reshapes", spoil)


def test_the_backstop_falls_back_and_leaves_no_trace(faulty_pass, tmp_path, caplog):
    count = tf.Variable(0.0)
    path = save(tmp_path, lambda x: tf.tanh(x) + count.assign_add(1), spec(None, 4), count=count)

    assert_acts_as_saved(load_policy(path), path, [normal(1, 4), normal(5, 4), normal(1, 4)])
    assert "runs only as it was saved" in caplog.text


def test_the_backstop_sees_wrong_draws(faulty_pass, tmp_path):
    path = save(tmp_path, lambda x: tf.tanh(x) + tf.random.normal([4]) / 100, spec(None, 4))

    np.testing.assert_allclose(load_policy(path).predict(np.ones(4))[0], np.tanh(1), atol=0.1)
    for policy, greedy in [(load_policy(path, seed=1), False), (load_policy(path), True)]:
        with pytest.raises(PolicyError, match="does not act as the saved one"):
            policy.predict(np.ones(4), deterministic=greedy)


@pytest.mark.parametrize("route", FILES)
def test_a_loop_that_reads_the_length_of_what_it_grows(route, tmp_path):
    def step(x):
        def grow(t):
            return [tf.concat([t, t[-1:] / tf.cast(tf.shape(t)[0] + 1, tf.float32)], 0)]

        def goes_on(t):
            return (tf.shape(t)[0] < 6) & (tf.reduce_max(abs(t[-1])) > 100)

        return mean(tf.while_loop(goes_on, grow, [x], [tf.TensorShape([None, 3])])[0])

    path = save(tmp_path, step, spec(1, 3))
    batches = [normal(1, 3) * size for size in (1, 1e3, 1e4, 1e9)]
    assert_acts_as_saved(on_route(path, route), path, batches)
