import shutil

import numpy as np
import pytest
import tensorflow as tf

from policyport.errors import InputError, SourceError
from policyport.savedmodel.checkpoints import choose_weights, list_checkpoints, require_trained
from policyport.savedmodel.diagnose import file_problems
from tests.recordings import TESTDATA
from tests.savedmodel.folders import (
    INDEX,
    LEARNER,
    NEW,
    OLD,
    SHARD,
    copy_policy,
    pack,
    rewrite,
    scan_path,
    upload,
)

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
NEWEST = "policies/checkpoints/policy_checkpoint_0000000040"
RECORDED = {0: "expected_saved.npz", 20: "expected_checkpoint.npz", 40: "expected.npz"}


def assert_acts_as_recorded(weights, recording):
    """The test policies are dense Q-networks, so NumPy can tell whose weights these are."""
    values = weights.read()
    count = sum(key.startswith("model_variables") for key in values)
    layers = [values[f"model_variables/{i}{VALUE}"] for i in range(count)]
    recorded = np.load(recording)
    for step in range(4):
        q = recorded[f"t{step}/observation"]
        for i in range(0, count, 2):
            q = (np.maximum(q, 0) if i else q) @ layers[i] + layers[i + 1]
        np.testing.assert_array_equal(q.argmax(1), recorded[f"t{step}/action"])


def assert_learner_step(weights, step):
    assert (weights.train_step, weights.is_saved) == (step, step == 0)
    assert_acts_as_recorded(weights, LEARNER / RECORDED[step])


def write_checkpoint(folder, shapes, **attributes):
    """What `PolicySaver.save_checkpoint` writes, for a network of any shapes."""
    policy = tf.train.Checkpoint(**attributes)
    policy.model_variables = [tf.Variable(tf.ones(shape)) for shape in shapes]
    checkpoint = tf.train.Checkpoint(policy=policy, model_variables=policy.model_variables)
    checkpoint.write(str(folder / "variables/variables"))
    return folder


DQN_SHAPES = [(6, 24), (24,), (24, 16), (16,), (16, 4), (4,)]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(LEARNER, tmp_path / "run")


@pytest.mark.parametrize("case", [OLD, NEW], ids=["2.3", "2.15"])
@pytest.mark.parametrize("inner", ["", "variables", "variables/variables", INDEX, SHARD])
def test_a_path_to_a_checkpoint(case, inner):
    weights = choose_weights(scan_path(case / "policy"), case / "checkpoint" / inner)
    assert weights.origin.startswith(str(case / "checkpoint"))
    assert_acts_as_recorded(weights, case / "expected_checkpoint.npz")


def test_a_zipped_full_model_after_the_source_is_gone(tmp_path):
    found = scan_path(copy_policy(tmp_path / "source", NEW))
    shutil.rmtree(tmp_path / "source")
    weights = choose_weights(found, pack(copy_policy(tmp_path / "run[1]", OLD)))
    assert_acts_as_recorded(weights, OLD / "expected.npz")


@pytest.mark.parametrize("name", ["policy", "greedy_policy", "collect_policy"])
def test_a_learners_policy_gets_the_newest_checkpoint(name):
    found = scan_path(LEARNER / "policies" / name)
    assert [checkpoint.train_step for checkpoint in list_checkpoints(found)] == [20, 40]
    weights = choose_weights(found, None)
    assert weights.origin == list_checkpoints(found)[-1].path == str(LEARNER / NEWEST)
    assert_learner_step(weights, 40)


@pytest.mark.parametrize(
    ("choice", "step"),
    [
        *[("latest", 40), ("saved", 0), (20, 20), ("20", 20), (np.int64(20), 20), (0, 0)],
        (LEARNER / "policies/checkpoints", 40),
    ],
)
def test_each_way_to_choose(choice, step):
    assert_learner_step(choose_weights(scan_path(LEARNER / "policies/policy"), choice), step)


def test_a_learner_in_an_archive_or_remote_or_behind_a_link(run, tmp_path):
    (tmp_path / "best").symlink_to(run / "policies/greedy_policy")
    assert_learner_step(choose_weights(scan_path(tmp_path / "best")), 40)
    for root in (upload(run, "ram://test_checkpoints"), f"{pack(run)}/run"):
        weights = choose_weights(scan_path(f"{root}/policies/greedy_policy"))
        assert weights.origin == f"{root}/{NEWEST}"
        assert_learner_step(weights, 40)


def test_a_link_that_is_reached_through_dot_dot_keeps_its_neighbours(run, monkeypatch):
    (run / "policies/greedy_policy").rename(run / "stored")
    (run / "policies/greedy_policy").symlink_to(run / "stored")
    monkeypatch.chdir(run / "stored")
    assert_learner_step(choose_weights(scan_path("../policies/greedy_policy")), 40)


def test_only_a_later_checkpoint_of_a_learner_is_the_default(run):
    (run / "policies/policy").rename(run / "policies/mine")
    assert_learner_step(choose_weights(scan_path(run / "policies/mine")), 40)
    orphan = shutil.copytree(run / "policies/mine", run / "best")
    assert choose_weights(scan_path(orphan)).presumed_untrained

    shutil.copytree(run / NEWEST, run / "policies/greedy_policy", dirs_exist_ok=True)
    weights = choose_weights(scan_path(run / "policies/greedy_policy"))
    assert (weights.origin, weights.train_step) == ("saved", 40)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: rewrite(folder / SHARD, lambda data: data[:99]), "is truncated"),
        (lambda folder: (folder / INDEX).unlink(), "'variables.index' is missing"),
        (lambda folder: shutil.rmtree(folder / "variables"), "'variables.index' is missing"),
    ],
)
@pytest.mark.parametrize("choice", [None, "latest", "policies/checkpoints"])
def test_a_damaged_newest_checkpoint_is_never_passed_over(
    run, monkeypatch, damage, message, choice
):
    monkeypatch.chdir(run)
    damage(run / NEWEST)
    with pytest.raises(SourceError, match=f"(?s)0000000040.*{message}"):
        choose_weights(scan_path("policies/greedy_policy"), choice)


def test_reading_verifies_checksums(run):
    rewrite(run / NEWEST / SHARD, lambda data: data[:50] + bytes([data[50] ^ 1]) + data[51:])
    weights = choose_weights(scan_path(run / "policies/greedy_policy"))
    with pytest.raises(SourceError, match=r"(?s)0000000040.*fails its checksum"):
        weights.read()


@pytest.mark.parametrize("name", ["greedy_policy", "collect_policy"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_learners_policy_without_its_checkpoints_is_untrained(tmp_path, name, zipped):
    policy = shutil.copytree(LEARNER / "policies" / name, tmp_path / name)
    found = scan_path(pack(policy, wrapped=False) if zipped else policy)
    with pytest.raises(SourceError, match=r"(?s)untrained.*--checkpoint saved"):
        require_trained(choose_weights(found))
    require_trained(choose_weights(found, "saved"))
    require_trained(choose_weights(found, LEARNER / NEWEST))


@pytest.mark.parametrize(
    ("policy", "choice", "message"),
    [
        (LEARNER / "policies/policy", 30, "no checkpoint at train step 30.*20, 40"),
        (OLD / "policy", "latest", "There is no checkpoints/"),
        (OLD / "policy", "newest", "'newest' does not exist"),
        (OLD / "policy", OLD / "case.json", "is not a checkpoint"),
        (OLD / "policy", TESTDATA / "stacks", "holds no checkpoint"),
        (OLD / "policy", OLD, "holds 2 checkpoints. Pass one"),
        (LEARNER / "policies/policy", LEARNER / "train", "(?s)'agent'.*A training checkpoint"),
    ],
)
def test_explains_a_choice_that_leads_nowhere(policy, choice, message):
    with pytest.raises(SourceError, match=message):
        choose_weights(scan_path(policy), choice)


@pytest.mark.parametrize("choice", [True, 1.5, b"latest"])
def test_refuses_another_type(choice):
    with pytest.raises(InputError, match="expected a path, a train step"):
        choose_weights(scan_path(OLD / "policy"), choice)


@pytest.mark.parametrize(
    ("shapes", "lines"),
    [
        (
            [*DQN_SHAPES, (4, 4), (4,)],
            [f"'model_variables/{i}': the policy has no such variable" for i in (6, 7)],
        ),
        (
            [(7, 24), *DQN_SHAPES[1:5]],
            [
                "'model_variables/0': expected float32 (6, 24), found float32 (7, 24)",
                "'model_variables/5': missing",
            ],
        ),
    ],
    ids=["deeper", "other"],
)
def test_reports_every_mismatch(tmp_path, shapes, lines):
    with pytest.raises(SourceError, match="belongs to another policy") as error:
        choose_weights(scan_path(NEW / "policy"), write_checkpoint(tmp_path, shapes))
    assert [line.strip() for line in str(error.value).splitlines()[1:-1]] == lines


def test_metadata_gets_the_models_own_key_and_what_is_absent_is_left_out(tmp_path):
    found = scan_path(TESTDATA / "tf2.15.1/dqn_with_metadata/policy")
    metadata = {"avg_return": tf.Variable(12.5)}
    values = choose_weights(found, write_checkpoint(tmp_path, DQN_SHAPES, metadata=metadata)).read()
    assert values[f"metadata/avg_return{VALUE}"] == 12.5
    assert f"metadata/env_step{VALUE}" not in values


def test_the_numbered_prefixes_of_tf_2_2(tmp_path):
    policy = tf.train.Checkpoint(model_variables=[tf.Variable(tf.zeros(s)) for s in DQN_SHAPES])
    checkpoint = tf.train.Checkpoint(policy=policy)
    for count in range(1, 11):
        policy.model_variables[5].assign([count] * 4)
        checkpoint.save(str(tmp_path / "policy_checkpoint"))
    for choice, count in ((tmp_path, 10), (tmp_path / "policy_checkpoint-1", 1)):
        weights = choose_weights(scan_path(OLD / "policy"), choice)
        assert weights.train_step is None
        assert weights.read()[f"model_variables/5{VALUE}"].tolist() == [count] * 4


def test_a_module_with_a_mutable_table(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(1.0)
    module.counts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    tf.saved_model.save(module, str(tmp_path / "model"))
    module.scale.assign(2.0)
    module.counts.insert(*tf.constant([[3], [4]], tf.int64))
    tf.train.Checkpoint(module).save(str(tmp_path / "later/ckpt"))

    values = choose_weights(scan_path(tmp_path / "model"), tmp_path / "later").read()
    assert {key: value.tolist() for key, value in values.items()} == {
        f"scale{VALUE}": 2.0,
        "counts/.ATTRIBUTES/table-keys": [3],
        "counts/.ATTRIBUTES/table-values": [4],
    }


def test_tf1_variables_go_by_name(tmp_path):
    v1 = tf.compat.v1
    for name, value in {"model": [1.0, 2.0], "later": [3.0, 4.0], "wider": [1.0, 2.0, 3.0]}.items():
        with tf.Graph().as_default(), v1.Session() as session:
            x, w = v1.placeholder(tf.float32), v1.get_variable("layer/w", initializer=value)
            v1.get_variable("parts", [2], partitioner=v1.fixed_size_partitioner(2))
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(tmp_path / name), {"x": x}, {"y": x * w})
    found = scan_path(tmp_path / "model")
    assert file_problems(found) == []
    values = choose_weights(found, tmp_path / "later").read()
    assert values["layer/w"].tolist() == [3.0, 4.0]
    assert values["parts"].shape == (2,)
    with pytest.raises(SourceError, match=r"'layer/w': expected float32 \(2,\), found float32 \(3"):
        choose_weights(found, tmp_path / "wider")
