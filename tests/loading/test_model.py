import copy
import gc
import logging
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import dill
import numpy as np
import pytest
import tensorflow as tf

from policyport import export_serving, load_policy
from policyport.errors import SourceError
from policyport.savedmodel import diagnose
from tests.loading.acting import assert_acts_as, contents, copy_of, first_action, load
from tests.recordings import Recording
from tests.savedmodel.folders import SHARD, edit_model, rewrite

DQN = Recording.named("tf2.3.0/dqn_greedy")
DQN_CHECKPOINT = Recording(DQN.folder, "expected_checkpoint.npz")
LEARNER = Recording.named("tf2.15.1/learner")

COPIERS = {
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "cloudpickle": lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
    "dill": lambda model: dill.loads(dill.dumps(model)),
    "deepcopy": copy.deepcopy,
}


def test_the_recordings_tell_the_weights_apart():
    assert not np.array_equal(DQN.nest("t0/action"), DQN_CHECKPOINT.nest("t0/action"))


def test_variables_are_those_that_functions_capture():
    model = load(DQN.path)
    captured = model.root.action.concrete_functions[0].variables
    assert len(captured) == 6
    assert {id(v) for v in captured} < {id(v) for v in model.weights.variables.values()}
    reader = tf.train.load_checkpoint(str(DQN.path / "variables/variables"))
    for key, variable in model.weights.variables.items():
        np.testing.assert_array_equal(variable, reader.get_tensor(key))


def test_loads_with_a_checkpoint_and_updates_back():
    model = load(DQN.path, DQN.folder / "checkpoint")
    assert_acts_as(model.root, DQN_CHECKPOINT)
    model.update("saved")
    assert_acts_as(model.root, DQN)
    assert model.weights.source.origin == "saved"


def test_glob_characters_in_paths(tmp_path):
    folder = shutil.copytree(DQN.folder, tmp_path / "run[1]")
    assert_acts_as(load(folder / "policy", folder / "checkpoint").root, DQN_CHECKPOINT)


def test_a_damaged_checkpoint_changes_nothing(tmp_path):
    checkpoint = shutil.copytree(DQN.folder / "checkpoint", tmp_path / "checkpoint")
    rewrite(checkpoint / SHARD, lambda data: data[:200] + bytes(8) + data[208:])
    model = load(DQN.path)
    with pytest.raises(SourceError, match="checksum"):
        model.update(checkpoint)
    assert_acts_as(model.root, DQN)
    assert model.weights.source.is_saved


def test_an_interrupted_update_is_undone(monkeypatch):
    model = load(DQN.path)
    before = model.fingerprint()
    kind = type(next(iter(model.weights.variables.values())))
    assign, calls = kind.assign, []

    def interrupt_once(variable, *arguments, **options):
        calls.append(variable)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return assign(variable, *arguments, **options)

    monkeypatch.setattr(kind, "assign", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.update(DQN.folder / "checkpoint")
    assert model.fingerprint() == before
    assert model.weights.source.is_saved


def test_a_checksum_error_that_only_tensorflow_saw_is_explained(tmp_path, monkeypatch):
    _, folder = copy_of(DQN.name, tmp_path)
    rewrite(folder / SHARD, lambda data: data[:200] + bytes(8) + data[208:])
    monkeypatch.setattr(diagnose, "_QUICK_CHECKSUM_SIZE", 0)
    with pytest.raises(SourceError, match="fails its checksum"):
        load(folder)


def break_a_function(meta_graph):
    meta_graph.graph_def.library.function[0].node_def.add(name="x", op="Neg", input=["nowhere"])


def test_any_failure_of_tensorflow_is_a_source_error(tmp_path):
    _, folder = copy_of(DQN.name, tmp_path)
    edit_model(folder, break_a_function)
    with pytest.raises(SourceError, match=r"(?s)cannot load .*nowhere.*may be damaged"):
        load(folder)


def test_a_newer_file_is_refused_only_if_it_fails(tmp_path):
    _, folder = copy_of(DQN.name, tmp_path)
    edit_model(folder, lambda graph: setattr(graph.meta_info_def, "tensorflow_version", "9.1.2"))
    assert_acts_as(load(folder).root, DQN)
    edit_model(folder, break_a_function)
    with pytest.raises(SourceError, match=r"tensorflow>=9\.1"):
        load(folder)


def test_a_policy_checkpoint_copied_over_variables(tmp_path):
    policy = tf.Module()
    policy.model_variables = [tf.Variable([1.0])]
    policy.metadata = {"score": tf.Variable(2.0, trainable=False)}
    tf.saved_model.save(policy, str(tmp_path))
    policy.metadata["score"].assign(5.0)
    checkpoint = tf.train.Checkpoint(policy=policy, model_variables=policy.model_variables)
    checkpoint.write(str(tmp_path / "variables/variables"))
    assert load(tmp_path).root.metadata["score"].numpy() == 5.0


@pytest.mark.parametrize("copier", COPIERS.values(), ids=COPIERS)
def test_travels_with_its_assets_after_the_source_is_gone(copier, tmp_path):
    recording, folder = copy_of("tf2.1.0/table_vocabulary_file", tmp_path)
    model = load(folder)
    shutil.rmtree(folder)
    copied = copier(model)
    del model
    gc.collect()
    assert_acts_as(copied.root, recording)


def test_a_copy_has_the_live_values_and_its_own_variables():
    model, other = load(DQN.path), load(DQN.path, DQN.folder / "checkpoint")
    for key, variable in model.weights.variables.items():
        variable.assign(other.weights.variables[key])
    copied = copy.deepcopy(model)
    model.update("saved")
    assert_acts_as(copied.root, DQN_CHECKPOINT)
    assert copied.side_files["policy_specs.pbtxt"] == (DQN.path / "policy_specs.pbtxt").read_bytes()


def test_a_copy_knows_its_weights_and_where_to_find_others():
    model = load(LEARNER.path, 20)
    copied = copy.deepcopy(model)
    assert (copied.weights.source, copied.weights.source.train_step) == (model.weights.source, 20)
    copied.update("latest")
    assert_acts_as(copied.root, LEARNER)
    copied.update("saved")
    assert_acts_as(copied.root, Recording(LEARNER.folder, "expected_saved.npz"))
    assert (copied.weights.source.origin, copied.weights.source.train_step) == ("saved", 0)


def test_trust_travels(tmp_path):
    module = tf.Module()
    module.note = tf.function(lambda: tf.io.read_file(str(tmp_path / "note")), ())
    tf.saved_model.save(module, str(tmp_path / "policy"))
    with pytest.raises(SourceError, match="ReadFile"):
        load(tmp_path / "policy")
    assert copy.deepcopy(load(tmp_path / "policy", trust=True)).trusted


def test_writes_the_present_weights_after_the_source_is_gone(tmp_path):
    _, folder = copy_of(DQN.name, tmp_path)
    model = load(folder)
    shutil.rmtree(folder)
    model.update(DQN.folder / "checkpoint")
    model.write(tmp_path / "written")
    assert_acts_as(load(tmp_path / "written").root, DQN_CHECKPOINT)


def test_the_source_is_not_written_to(tmp_path):
    _, folder = copy_of("tf2.3.0/keys_colliding", tmp_path)
    before = contents(folder)
    copy.deepcopy(load(folder))
    gc.collect()
    assert contents(folder) == before


def test_the_fingerprint_follows_the_weights(tmp_path):
    model = load(DQN.path)
    saved = model.fingerprint()
    assert load(copy_of(DQN.name, tmp_path)[1]).fingerprint() == saved
    model.update(DQN.folder / "checkpoint")
    assert saved != model.fingerprint() == copy.deepcopy(model).fingerprint()


@pytest.mark.parametrize(
    "scope",
    [lambda run: tf.function(run)(), lambda run: tf.Graph().as_default()(run)()],
    ids=["function", "graph"],
)
def test_loads_and_updates_while_a_graph_is_built(scope):
    models = []

    def run():
        models.append(load(DQN.path))
        models[0].update(DQN.folder / "checkpoint")

    scope(run)
    assert_acts_as(models[0].root, DQN_CHECKPOINT)


def test_loads_from_several_threads():
    recordings = [DQN, Recording.named("tf2.3.0/keys_colliding"), LEARNER] * 2
    with ThreadPoolExecutor(len(recordings)) as pool:
        models = list(pool.map(lambda recording: load(recording.path), recordings))
    for model, recording in zip(models, recordings, strict=True):
        assert_acts_as(model.root, recording)


def test_tensorflow_logs_only_at_debug_level(tmp_path, caplog):
    def use_a_lost_gradient(meta_graph):
        meta_graph.graph_def.library.function[0].node_def[0].attr["_gradient_op_type"].s = b"Lost"

    _, folder = copy_of(DQN.name, tmp_path)
    edit_model(folder, use_a_lost_gradient)
    with caplog.at_level(logging.DEBUG, "policyport"):
        first_action(load(folder).root, DQN)
    remarks = [record for record in caplog.records if "custom gradients" in record.getMessage()]
    assert [(record.name, record.levelname) for record in remarks] == [("policyport", "DEBUG")]


def test_a_process_from_refusal_to_forks(tmp_path):
    """One process, since each must import TensorFlow."""
    _, damaged = copy_of(DQN.name, tmp_path)
    (damaged / SHARD).unlink()
    command = [sys.executable, "-m", "tests.loading.fresh_process", str(damaged)]
    root = DQN.folder.parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert result.stdout.splitlines() == [
        "refused without TensorFlow",
        "early child: loaded",
        "acts with eager execution disabled",
        "late child, loading: use spawn",
        "late child, unpickling: use spawn",
        "late child, updating: use spawn",
        "still has its assets",
    ], result.stderr


@pytest.mark.parametrize("can_link", [True, False])
def test_no_symbolic_link_is_needed(can_link, tmp_path, monkeypatch):
    """Ordinary users of Windows may make none, and hard links need one disk."""

    def refuse(*arguments, **options):
        raise PermissionError

    recording = Recording.named("tf2.1.0/table_vocabulary_file")
    path = shutil.copytree(recording.path, tmp_path / "run[1]")
    for name in ["symlink"] if can_link else ["symlink", "link"]:
        monkeypatch.setattr(f"os.{name}", refuse)

    recording.check(load_policy(path))
    recording.check(load_policy(export_serving(path, tmp_path / "out[2]").path), exported=True)
