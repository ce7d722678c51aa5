"""What `predict` and `action` forgive, and what they refuse."""

import shutil
import sys
from collections import OrderedDict
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import tree
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from policyport import ArraySpec, PolicyError, TimeStep, load_policy
from policyport.savedmodel.object_graph import walk
from policyport.savedmodel.protos import SavedModel
from policyport.schema.readers import LeafReader
from tests.recordings import Recording, assert_close, assert_same

DQN, MASKED, DRQN = "tf2.3.0/dqn_greedy", "tf2.3.0/dqn_masked", "tf2.1.0/drqn"
ACTOR = "tf2.6.5/td3_actor"

FORMS = {
    "list": lambda array: array.tolist(),
    "float64": lambda array: array.astype(np.float64),
    "big-endian": lambda array: array.astype(">f4"),
    "Fortran order": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[..., ::-1].copy()[..., ::-1],
    "unaligned": lambda a: np.frombuffer(b"?" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "objects": lambda array: array.astype(object),
    "tensor": tf.constant,
    "variable": tf.Variable,
}


def row(nest, index=0):
    return tree.map_structure(lambda leaf: leaf[index], nest)


def test_any_form_of_an_array_gives_the_recorded_action(opened):
    policy, recording = opened(ACTOR)
    observations, actions = recording.time_steps[0].observation, recording.nest("t0/action")
    for name, form in FORMS.items():
        assert_same(policy.predict(form(observations))[0], actions, name)
        assert_same(policy.predict(form(observations[3]))[0], actions[3], name)


def test_results_are_the_callers_own(opened):
    policy, recording = opened(ACTOR)
    observations = recording.time_steps[0].observation
    first, _ = policy.predict(observations[0])
    second, _ = policy.predict(observations[1])
    second[:] = 0

    assert_same(first, recording.nest("t0/action")[0], "the earlier action")
    assert_same(policy.predict(observations[1])[0], recording.nest("t0/action")[1], "a later one")


@pytest.mark.parametrize("engine", ["tensorflow", "litert"])
def test_no_result_shares_memory_with_an_input_or_a_weight(engine, tmp_path):
    root = tf.Module()
    root.weight = tf.Variable(np.ones((1, 16), "f"))
    root.__call__ = tf.function(
        lambda x: {"same": x, "kept": root.weight + 0}, [tf.TensorSpec((1, 16))], autograph=False
    )
    tf.saved_model.save(root, str(tmp_path))
    policy = load_policy(tmp_path, engine=engine)
    # One of these is aligned as TensorFlow needs to use it without a copy.
    for observation in (np.zeros(32, "f")[start : start + 16] for start in [*range(16)] * 4):
        action, _ = policy.predict(observation)
        assert action["kept"].min() == 1
        action["same"][:] = action["kept"][:] = -1
        assert observation.min() == 0


def test_an_empty_batch_gives_no_actions(opened):
    policy, recording = opened(ACTOR)
    action, _ = policy.predict(recording.time_steps[0].observation[:0])
    assert action.shape == (0, *policy.action_spec.shape)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[:, :3], r"expected shape \(6,\) or \(batch, 6\), got \(8, 3\)"),
        (lambda x: x.reshape(2, 4, 6), r"got \(2, 4, 6\)"),
        (lambda x: x * np.float32("nan"), "observation: holds NaN"),
        (lambda x: x[0] + np.float32("inf"), "observation: holds infinity"),
        (lambda x: np.full(6, 1e300), r"1e\+300 does not fit float32"),
        (lambda x: x + 1j, "expected float32 numbers"),
        (lambda x: ["1"] * 6, "expected float32 numbers"),
        (lambda x: [[1.0] * 6, [1.0]], "uneven"),
        (lambda x: np.ma.masked_less(x, 0), "masked values"),
        (lambda x: None, "observation: missing"),
        (lambda x: (x[0], {}), r"reset\(\) returns \(observation, info\)"),
    ],
)
def test_a_bad_observation_is_refused(opened, spoil, message):
    policy, recording = opened(DQN)
    with pytest.raises(PolicyError, match=message):
        policy.predict(spoil(recording.time_steps[0].observation))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    arrays.arrays(st.one_of(arrays.integer_dtypes(), arrays.floating_dtypes()), 2),
    st.sampled_from(["bool", "uint8", "int32", "int64", "float32"]),
)
def test_a_cast_keeps_the_value_or_is_refused(values, dtype):
    numbers = values.tolist()
    if dtype == "float32":
        fits = all(abs(n) <= float(np.finfo(dtype).max) for n in numbers)
    else:
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = all(low <= n <= high and n == int(n) for n in numbers)
    read = LeafReader("x", ArraySpec((2,), dtype)).read

    if fits:
        [cast], _ = read(values)
        assert cast.dtype == dtype
        assert cast[0].tolist() == (np.float32(numbers).tolist() if dtype == "float32" else numbers)
    else:
        with pytest.raises(PolicyError, match=r"^x: "):
            read(values)


def test_300_is_not_a_pixel(opened):
    policy, recording = opened("tf2.2.0/dqn_conv")
    image = recording.time_steps[0].observation[0].astype(int)
    assert policy.predict(image)[0] == recording.nest("t0/action")[0]
    with pytest.raises(PolicyError, match="300 does not fit uint8"):
        policy.predict(np.full_like(image, 300))


def test_any_mapping_with_extra_keys_is_a_nest(opened):
    policy, recording = opened(MASKED)
    observation = recording.time_steps[0].observation
    for nest in (OrderedDict(reversed(observation.items())), {**observation, "note": "text"}):
        action, _ = policy.predict(MappingProxyType(nest))
        assert_same(action, recording.nest("t0/action"), "action")


def test_every_bad_leaf_is_named(opened):
    policy, recording = opened(MASKED)
    first, second = sorted(recording.time_steps[0].observation)
    with pytest.raises(PolicyError) as caught:
        policy.predict({first: np.zeros((1, 180))})

    assert f'observation["{first}"]: expected shape' in str(caught.value)
    assert f'observation["{second}"]: missing' in str(caught.value)


def test_leaves_must_share_their_batch(opened):
    policy, recording = opened(MASKED)
    observation = recording.time_steps[0].observation
    with pytest.raises(PolicyError, match=r"(?s)a batch of 1.*a batch of 8.*same batch size"):
        policy.predict({**observation, "mask": observation["mask"][:1]})


def test_a_mask_must_allow_an_action(opened):
    policy, recording = opened(MASKED)
    observation = recording.time_steps[0].observation
    mask = observation["mask"] * (np.arange(8) != 5)[:, None]
    with pytest.raises(PolicyError, match="allows no action in row 5"):
        policy.predict({**observation, "mask": mask})


def test_a_non_finite_action_is_refused():
    recording = Recording.named(ACTOR)
    policy = load_policy(recording.path)
    for variable in policy.variables():
        variable.assign(variable * np.nan)
    with pytest.raises(PolicyError, match="action is not finite"):
        policy.predict(recording.time_steps[0].observation)


def test_any_time_step_will_do(opened):
    policy, recording = opened(DQN)
    step, actions = recording.time_steps[1], recording.nest("t1/action")
    for time_step in (TimeStep(*step), SimpleNamespace(**step._asdict()), step._asdict()):
        assert_same(policy.action(time_step).action, actions, "action")
        assert_same(policy.predict(time_step)[0], actions, "predict")
    assert_same(policy.action(row(step, 2)).action, actions[2], "one step")


def test_a_dm_env_time_step():
    dm_env = pytest.importorskip("dm_env")
    recording = Recording.named(DRQN)
    policy, (first, second, *_) = load_policy(recording.path), recording.time_steps

    step = policy.action(dm_env.restart(first.observation[0]))
    step = policy.action(dm_env.transition(1.0, second.observation[0]), step.state)

    assert_same(tree.flatten(step.state), row(recording.leaves("t1/state"), slice(1)), "state")


@pytest.mark.parametrize("name", [DRQN, "tf2.0.0/state_starting_at_one", "tf2.0.0/batch4_lstm"])
def test_state_and_episode_start_follow_stable_baselines(opened, name):
    policy, recording = opened(name)
    for rows in (slice(None), [0, 1, 2], [1]):
        state = None
        for index, step in enumerate(recording.time_steps):
            step = row(step, rows)
            action, state = policy.predict(step.observation, state, step.step_type == 0)
            assert_same(action, recording.nest(f"t{index}/action")[rows], "action")
            assert_same(
                tree.flatten(state), row(recording.leaves(f"t{index}/state"), rows), "state"
            )


def test_one_observation_keeps_the_states_batch_axis(opened):
    policy, recording = opened(DRQN)
    state = None
    for step in recording.time_steps[:3]:
        action, state = policy.predict(step.observation[0], state)

    assert_same(action, recording.nest("t2/action")[0], "action")
    assert_same(tree.flatten(state), row(recording.leaves("t2/state"), slice(1)), "state")


def test_bad_state_is_refused(opened):
    policy, recording = opened(DRQN)
    first, second, *_ = recording.time_steps
    state = policy.get_initial_state(8)

    assert_same(policy.action(first).action, recording.nest("t0/action"), "without state")
    with pytest.raises(PolicyError, match="state: missing"):
        policy.action(second)
    with pytest.raises(PolicyError, match="state: a batch of 1"):
        policy.predict(second.observation, policy.get_initial_state(1))
    with pytest.raises(PolicyError, match=r"state\[0\]: holds NaN"):
        policy.predict(second.observation, tree.map_structure(lambda x: x * np.nan, state))
    with pytest.raises(PolicyError, match="episode_start: a batch of 3"):
        policy.predict(second.observation, state, [True] * 3)


def test_predict_says_when_the_reward_matters(opened):
    policy, recording = opened("tf2.0.0/reads_reward")
    with pytest.raises(PolicyError, match=r"(?s)depends on the reward.*action\("):
        policy.predict(recording.time_steps[0].observation)


def test_an_export_says_what_it_left_behind(export):
    policy = load_policy(export("tf2.5.3/boltzmann", "litert"))
    step = Recording.named("tf2.5.3/boltzmann").time_steps[0]

    assert policy.action(step).info == ()
    for call in (
        lambda: policy.distribution(step),
        lambda: policy.saved_model,
        lambda: policy.update_from_checkpoint("latest"),
        policy.variables,
    ):
        with pytest.raises(PolicyError, match="is an export"):
            call()
    with pytest.raises(PolicyError, match="--deterministic"):
        policy.predict(step.observation, deterministic=True)


@pytest.mark.parametrize(
    ("name", "message"), [(DRQN, "No distribution"), ("tf2.11.1/dqn_collect", "as a stub")]
)
def test_a_distribution_that_was_not_saved(name, message):
    recording = Recording.named(name)
    with pytest.raises(PolicyError, match=message):
        load_policy(recording.path).distribution(recording.time_steps[0])


def test_converting_in_memory():
    recording = Recording.named(DRQN)
    policy = load_policy(recording.path, engine="litert")

    assert policy.backend.target.engine == "litert"
    recording.check(policy, exported=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "torch"}, "expected one of tensorflow, litert, onnx"),
        ({"seed": -1}, "seed: expected"),
        ({"device": "GPU:7"}, "no device 'GPU:7'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(Recording.named(DQN).path, **options)


def test_assigning_to_variables_takes_effect():
    recording = Recording.named(DQN)
    policy = load_policy(recording.path)
    other = load_policy(recording.path, recording.folder / "checkpoint")
    recording.check_outputs(policy)

    for mine, its in zip(policy.variables(), other.variables(), strict=True):
        mine.assign(its)

    recording.weights[recording.folder / "checkpoint"].check_outputs(policy)


def test_inside_a_tf_function(monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")
    recording = Recording.named(DRQN)
    policy, (first, second, *_) = load_policy(recording.path), recording.time_steps

    @tf.function
    def two_steps(first, second):
        _, state = policy.predict(first.observation, policy.get_initial_state(8))
        return policy.action(second, state).action

    action = two_steps(*tree.map_structure(tf.constant, (first, second)))

    assert_same(action.numpy(), recording.nest("t1/action"), "action")


def test_a_tf_function_of_unknown_rank():
    recording = Recording.named(DQN)
    policy, observations = load_policy(recording.path), recording.time_steps[0].observation
    act = tf.function(lambda x: policy.predict(x)[0], [tf.TensorSpec(None)])

    for rows in (2, slice(None)):
        assert_same(act(observations[rows]).numpy(), recording.nest("t0/action")[rows], "action")


def test_a_tf_function_draws_afresh_even_from_constants():
    recording = Recording.named("tf2.1.0/sac_actor")
    policy = load_policy(recording.path)
    draw = tf.function(lambda: policy.predict(recording.time_steps[0].observation)[0])
    assert np.any(draw() != draw())


def test_in_a_tf1_graph():
    recording = Recording.named(DQN)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        policy = load_policy(recording.path)
        fed = tf.compat.v1.placeholder(tf.float32, (None, 6))
        action = session.run(policy.predict(fed)[0], {fed: recording.time_steps[0].observation})
    assert_close(action, recording.nest("t0/action"), "action")


def test_only_distributions_need_tfp(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_probability.python.distributions", None)
    recording = Recording.named(DQN)
    policy = load_policy(recording.path)

    assert_same(
        policy.action(recording.time_steps[0]).action, recording.nest("t0/action"), "action"
    )
    with pytest.raises(PolicyError, match="pip install 'tensorflow-probability=="):
        policy.distribution(recording.time_steps[0])


def test_an_input_that_the_policys_own_ops_refuse(opened):
    policy, recording = opened("tf2.0.0/embedding")
    with pytest.raises(PolicyError, match="own ops refused this input"):
        policy.predict(tree.map_structure(lambda x: x + 10**6, recording.time_steps[0].observation))


def test_a_function_that_contradicts_its_specs(tmp_path):
    path = shutil.copytree(Recording.named("tf2.15.1/dqn_greedy").path, tmp_path / "policy")
    model = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    for trace in model.meta_graphs[0].object_graph_def.concrete_functions.values():
        for value in walk(trace.canonicalized_input_signature):
            if len(value.tensor_spec_value.shape.dim) == 2:
                value.tensor_spec_value.dtype = tf.int32.as_datatype_enum
    (path / "saved_model.pb").write_bytes(model.SerializeToString())

    with pytest.raises(PolicyError, match="int32"):
        load_policy(path).predict(np.zeros(6))
