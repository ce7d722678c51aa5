import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from policyport.errors import SourceError, UnsupportedError
from policyport.savedmodel.upgrade_record import RECORD_FILE, is_upgraded
from policyport.tf.type_specs.distributions import working_distributions
from policyport.tf.upgrading import write_upgraded
from tests.loading.acting import assert_acts_as, contents, first_time_step, load
from tests.recordings import Recording, assert_close
from tests.savedmodel.folders import edit_model, scan_path

DQN = Recording.named("tf2.3.0/dqn_greedy")
DQN_CHECKPOINT = Recording(DQN.folder, "expected_checkpoint.npz")
MODULE = Recording.named("tf2.6.0/module_independent_normal")
FORMAT_1 = Path(__file__).parent / "upgraded_format_1"
"""MODULE, as the first release upgraded it. Never write it again."""

CASES = [
    DQN.name,
    MODULE.name,
    "tf2.0.0/batch4_lstm",
    "tf2.1.0/table_vocabulary_file",
    "tf2.3.0/keys_colliding",
    "tf2.3.0/module_mixture",
    "tf2.4.1/sac_greedy",
    "tf2.15.1/actor_own_distribution",
    "tf2.15.1/dqn_with_metadata",
]


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp("upgraded") for name in CASES}
    for name, folder in folders.items():
        write_upgraded(load(Recording.named(name).path), folder)
    return folders


@pytest.mark.parametrize("name", CASES)
def test_is_plain_yet_loads_as_the_original_and_upgrades_to_itself(name, upgraded, tmp_path):
    original = scan_path(Recording.named(name).path)
    assert scan_path(upgraded[name]).type_specs == ()
    assert is_upgraded(upgraded[name])
    assert not is_upgraded(original.location.path)
    model = load(upgraded[name])
    assert model.scan.model == original.model
    assert len(model.scan.type_specs) == len(original.type_specs)
    write_upgraded(model, tmp_path)
    assert contents(tmp_path) == contents(upgraded[name])


@pytest.mark.parametrize("name", [n for n in CASES if Recording.named(n).deterministic])
def test_acts_as_recorded_through_a_plain_load(name, upgraded):
    assert_acts_as(tf.saved_model.load(str(upgraded[name])), Recording.named(name))


def test_opens_where_only_tensorflow_can_be_imported(upgraded):
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['tensorflow_probability', 'tf_agents', 'policyport']))\n"
        "from tensorflow.python.tools import saved_model_cli\n"
        "for folder in sys.argv[1:]: saved_model_cli._show_all(folder)\n"
    )
    command = [sys.executable, "-c", script, *map(str, upgraded.values())]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Concrete Functions:") == len(CASES)
    assert "could not be listed" not in result.stdout  # how it reports a failed load


def test_a_plain_load_gets_named_parameters(upgraded):
    root = tf.saved_model.load(str(upgraded[MODULE.name]))
    observation = tf.constant(MODULE.nest("t0/observation"))
    normal = root(observation)["distribution"]
    (key,) = root.signatures["serving_default"].structured_input_signature[1]
    flat = root.signatures["serving_default"](**{key: observation})
    for parameter, statistic in [("loc", "mean"), ("scale", "stddev")]:
        recorded = MODULE.nest(f"t0/dist/_/{statistic}")
        assert_close(normal[parameter], recorded, parameter)
        assert_close(flat[f"output_0/distribution/{parameter}"], recorded, parameter)


def test_the_stock_converter_opens_it(upgraded):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(upgraded[DQN.name]), ["action"])
    run = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    inputs = {f"0/{field}": value for field, value in DQN.time_steps[0]._asdict().items()}
    np.testing.assert_array_equal(run(**inputs)["action"], DQN.nest("t0/action"))


def test_old_checkpoints_still_apply(upgraded):
    assert_acts_as(load(upgraded[DQN.name], DQN.folder / "checkpoint").root, DQN_CHECKPOINT)


def test_writes_the_chosen_weights_and_no_stale_fingerprint(tmp_path):
    learner = Recording.named("tf2.15.1/learner")
    write_upgraded(load(learner.path), tmp_path)
    root = tf.saved_model.load(str(tmp_path))
    assert_acts_as(root, learner)
    assert root.get_train_step() == learner.facts["train_step"]
    assert not (tmp_path / "fingerprint.pb").exists()


def test_specs_are_written_only_where_there_were_none(tmp_path):
    write_upgraded(load(Recording.named("tf2.1.0/drqn").path), tmp_path / "old", "given")
    write_upgraded(load(DQN.path), tmp_path / "new", "given")
    assert (tmp_path / "old/policy_specs.pbtxt").read_text() == "given"
    assert (
        contents(tmp_path / "new")["policy_specs.pbtxt"] == contents(DQN.path)["policy_specs.pbtxt"]
    )


def test_tf_agents_opens_it_and_applies_checkpoints(upgraded):
    policy_loader = pytest.importorskip("tf_agents.policies.policy_loader")
    policy = policy_loader.load(str(upgraded[DQN.name]), str(DQN.folder / "checkpoint"))
    row = tf.nest.map_structure(lambda value: value[0].numpy(), first_time_step(DQN))
    assert policy.action(row).action == DQN_CHECKPOINT.nest("t0/action")[0]
    recording = Recording.named("tf2.15.1/dqn_with_metadata")
    metadata = policy_loader.load(str(upgraded[recording.name])).get_metadata()
    assert {key: value.numpy() for key, value in metadata.items()} == recording.facts["metadata"]


def test_a_class_with_an_unknown_spec_becomes_a_list_of_tensors(tmp_path):
    def disguise(meta_graph):
        for trace in meta_graph.object_graph_def.concrete_functions.values():
            if trace.output_signature.HasField("type_spec_value"):
                spec = trace.output_signature.type_spec_value
                spec.type_spec_class, spec.type_spec_class_name = 12, "someone.Else"

    folder = shutil.copytree(MODULE.path, tmp_path / "policy")
    edit_model(folder, disguise)
    write_upgraded(load(folder), tmp_path / "upgraded")
    result = tf.saved_model.load(str(tmp_path / "upgraded"))(MODULE.nest("t0/observation"))
    assert_close(result["tensors"][0], MODULE.nest("t0/dist/_/mean"), "loc")


def test_format_1_gives_distributions_again():
    distribution = working_distributions(load(FORMAT_1).root(MODULE.nest("t0/observation")))
    probe = MODULE.nest("t0/dist/_/probe")
    assert_close(distribution.log_prob(probe), MODULE.nest("t0/dist/_/log_prob"), "log_prob")


def with_record(tmp_path, change):
    folder = shutil.copytree(FORMAT_1, tmp_path / "policy")
    changed = change(json.loads((folder / RECORD_FILE).read_text()))
    (folder / RECORD_FILE).write_text(changed if isinstance(changed, str) else json.dumps(changed))
    return folder


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"(?s)format version 2.*Upgrade policyport"):
        load(with_record(tmp_path, lambda record: record | {"format_version": 2}))


@pytest.mark.parametrize(
    "change",
    [
        lambda record: json.dumps(record)[:50],
        lambda record: [record],
        lambda record: record | {"format_version": True},
        lambda record: record | {"extra": {}},
        lambda record: record | {"traces": []},
        lambda record: record | {"traces": {"another_function": ""}},
        lambda record: record | {"objects": {"0": 7}},
        lambda record: record | {"objects": {"0": "not base64"}},
        lambda record: record | {"objects": {"0": "////"}},
    ],
)
def test_a_damaged_record_is_refused(change, tmp_path):
    with pytest.raises(SourceError, match="damaged, or belongs to another policy"):
        load(with_record(tmp_path, change))
