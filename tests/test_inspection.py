import json
import shutil
import subprocess
import sys

import pytest
import tree

from policyport import ArraySpec
from policyport.errors import SourceError
from policyport.inspection.description import inspect_policy
from policyport.inspection.obstacles import EXPORTS
from policyport.schema.strict_json import dumps
from tests.mutation import cases, mutate_message
from tests.recordings import TESTDATA, Recording
from tests.savedmodel.folders import (
    LEARNER,
    LFS_POINTER,
    SHARD,
    copy_policy,
    edit_model,
    pack,
    rewrite,
)


def inspect_case(name):
    return inspect_policy(Recording.named(name).path)


def reasons(found, export):
    return [each.reason for each in found.obstacles if export in each.exports]


@pytest.mark.parametrize("recording", Recording.all(), ids=str)
def test_it_agrees_with_the_release_that_saved_it(recording):
    found = inspect_policy(recording.path)
    assert (found.problems, found.unsafe_ops) == ([], ())
    assert found.tensorflow_version == recording.stack
    assert found.stochastic == (not recording.deterministic)
    assert found.train_step == recording.facts.get("train_step", found.train_step)
    observed = tree.flatten(recording.time_steps[0].observation)
    assert sorted((spec.shape, spec.dtype.name) for spec in found.observation.values()) == sorted(
        (leaf.shape[1:], leaf.dtype.name) for leaf in observed
    )


def test_it_never_imports_tensorflow():
    program = (
        "import sys; from policyport.cli import run\n"
        "statuses = {run(['inspect', path]) for path in sys.argv[1:]}\n"
        "print(statuses, [name for name in sys.modules if name.startswith(('tensorflow', 'tf'))])"
    )
    paths = [str(path.parent) for path in TESTDATA.rglob("saved_model.pb")]
    done = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("{0} []", "")


def test_bounds_metadata_and_a_fixed_batch():
    found = inspect_case("tf2.15.1/dqn_with_metadata")
    assert found.action == {"action": ArraySpec((), "int64", 0, 3)}
    assert found.metadata == Recording.named("tf2.15.1/dqn_with_metadata").facts["metadata"]
    found = inspect_case("tf2.0.0/batch4_lstm")
    assert (found.batch_size, list(found.state)) == (4, ["state[0]", "state[1]"])


@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("tf2.1.0/drqn", None),
        ("tf2.0.0/batch4_lstm", "refuses some of its argument names"),
        ("tf2.3.0/dqn_greedy", "The type '_DistributionTypeSpec' is not supported"),
        ("tf2.4.1/sac_greedy", "The type '_TFPTypeSpec' is not supported"),
        ("tf2.15.1/dqn_greedy", "Deterministic_ACTTypeSpec' has not been registered"),
    ],
)
def test_why_a_plain_load_fails(case, failure):
    failures = inspect_case(case).plain_load_failures
    assert [failure in each for each in failures] == ([True] if failure else [])


@pytest.mark.parametrize(
    ("case", "export", "reason"),
    [
        ("tf2.1.0/sac_actor", "micro", "needs --deterministic"),
        ("tf2.1.0/table_vocabulary_file", "micro", "no string tensors"),
        ("tf2.1.0/actor_beta", "micro", "(RandomGamma)"),
        ("tf2.0.0/input_fn_example", "tflite", "parses strings (ParseExample)"),
    ],
)
def test_what_stands_in_the_way_of_an_export(case, export, reason):
    found = inspect_case(case)
    assert reason in reasons(found, export)[0]
    assert reasons(found, "tflite" if export == "micro" else "serving") == []


def test_a_learners_weights(tmp_path):
    policies = shutil.copytree(LEARNER / "policies", tmp_path / "policies")
    found = inspect_policy(policies / "greedy_policy")
    assert (found.checkpoints, found.train_step, found.untrained) == ((20, 40), 40, False)
    assert inspect_policy(policies / "greedy_policy", 20).weights.endswith("_0000000020")
    shutil.rmtree(policies / "checkpoints")
    found = inspect_policy(policies / "greedy_policy")
    assert (found.train_step, found.untrained) == (0, True)
    assert "needs --checkpoint" in reasons(found, "upgrade")[0]


def test_an_archive_is_named_as_it_was_given(tmp_path):
    archive = pack(copy_policy(tmp_path / "run"))
    found = inspect_policy(archive)
    assert (found.path, found.problems) == (f"{archive}/run", [])


def test_an_op_that_touches_files(tmp_path):
    def read_a_file(meta_graph):
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                node.op = node.op.replace("Relu", "ReadFile")

    edit_model(folder := copy_policy(tmp_path / "policy"), read_a_file)
    found = inspect_policy(folder)
    assert {each.op for each in found.unsafe_ops} == {"ReadFile"}
    assert "needs --trust" in reasons(found, "tflite")[0]


@pytest.mark.parametrize(
    ("file", "damage", "problem"),
    [
        (SHARD, lambda data: LFS_POINTER, "Git LFS pointer"),
        (SHARD, lambda data: data[:-9], "truncated"),
        (SHARD, lambda data: data[:99] + bytes(8) + data[107:], "checksum"),
        ("saved_model.pb", lambda data: data[:3000], "truncated"),
    ],
)
def test_a_damaged_policy_is_described_as_far_as_it_goes(tmp_path, file, damage, problem):
    rewrite((folder := copy_policy(tmp_path / "policy")) / file, damage)
    found = inspect_policy(folder)
    assert problem in found.problems[0]
    assert found.obstacles[0].exports == EXPORTS
    assert found.saver == ("TF-Agents" if file == SHARD else None)


def test_a_graph_with_a_dangling_reference(tmp_path):
    def dangle(meta_graph):
        meta_graph.object_graph_def.nodes[0].children[-1].node_id = 9999

    edit_model(folder := copy_policy(tmp_path / "policy"), dangle)
    found = inspect_policy(folder)
    assert found.tensorflow_version == "2.3.0"
    assert "refers to parts that it does not hold" in found.problems[0]


def test_no_damage_to_the_graph_raises(tmp_path):
    names = ("tf2.3.0/module_mixture", "tf2.15.1/dqn_with_metadata", "tf2.1.0/rllib_recurrent")
    outcomes = set()
    for seed, rng in cases(60):

        def damage(meta_graph, rng=rng):
            for _ in range(10):
                mutate_message(rng.choice([meta_graph, meta_graph.object_graph_def]), rng)

        folder = copy_policy(tmp_path / str(seed), TESTDATA / rng.choice(names))
        edit_model(folder, damage)
        outcomes.add(bool(json.loads(dumps(inspect_policy(folder)))["problems"]))
        shutil.rmtree(folder)
    assert outcomes == {False, True}


def test_no_policy_at_all(tmp_path):
    with pytest.raises(SourceError, match="holds no policy"):
        inspect_policy(tmp_path)
