import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from policyport import ArraySpec
from policyport.inspection import description
from tests.savedmodel.folders import LFS_POINTER, SHARD, copy_policy, edit_model


def test_the_page(cli):
    done = cli("inspect testdata/tf2.15.1/learner/policies/greedy_policy --checkpoint 20")
    path, rows = done.out.splitlines()[0], done.rows
    assert (done.status, done.err) == (0, "")
    assert rows["Kind"] == ["SavedModel of a policy (TF-Agents), saved by TensorFlow 2.15.1"]
    assert rows["Observation"] == ["float32 (6,)"]
    assert rows["Action"] == ["int64 () from 0 to 3"]
    assert (rows["State"], rows["Stochastic"]) == (["none"], ["no"])
    assert rows["Weights"][0].startswith("train step 20, from testdata/")
    assert rows["Checkpoints"] == ["2 train steps: 20, 40"]
    assert rows["Type specs"] == ["Deterministic: today's TFP class"]
    assert rows["Plain load"][0].startswith("fails: The type 'tfp.distributions.Deterministic_")
    assert rows["Next"] == [f"policyport convert {path} -o policy.tflite --checkpoint 20"]


def test_nests_are_aligned_by_width_and_abridged(cli):
    assert cli("inspect testdata/tf2.0.0/keys_non_ascii").rows["Observation"] == [
        '["größe"]  float32 (2,)',
        '["位置"]   float32 (2,)',
        '["速度"]   float32 (2,)',
    ]
    line = "inspect testdata/tf2.1.0/obs_every_dtype"
    assert cli(line).rows["Observation"][5:] == ["and 3 more (see --json)"]
    assert len(cli(line, "--json").document["observation"]) == 8


def test_the_next_step_goes_around_obstacles(cli):
    rows = cli("inspect testdata/tf2.0.0/input_fn_example").rows
    assert rows["Exports"][0] == "serving, upgrade: no obstacle found"
    assert rows["Next"][0].startswith("policyport export-serving ")


def test_the_next_step_from_an_awkward_place(cli):
    copy_policy(Path("-p"))
    assert cli("inspect ./-p").rows["Next"] == ["policyport convert ./-p -o policy.tflite"]
    os.chdir("-p")
    assert cli("inspect .").rows["Next"] == ["policyport convert . -o ../policy.tflite"]


def test_json_is_strict_whatever_the_values(cli, monkeypatch):
    found = description.Inspection("policy", "saved_model")
    found.action = {"action": ArraySpec((2,), "float32", -np.inf, np.float32([1, np.inf]))}
    found.metadata = {"loss": np.float32("nan"), "run": np.array([b"a"]), "step": np.int64(3)}
    monkeypatch.setattr(description, "inspect_policy", lambda *arguments: found)
    document = cli("inspect policy --json").document
    bounds = {"minimum": "-Infinity", "maximum": [1, "Infinity"]}
    assert document["action"] == {"action": {"shape": [2], "dtype": "float32", **bounds}}
    assert document["metadata"] == {"loss": "NaN", "run": ["a"], "step": 3}


def test_a_damaged_policy_gets_its_page_and_status_1(cli):
    (copy_policy(Path("policy")) / SHARD).write_bytes(LFS_POINTER)
    done, as_json = cli("inspect policy"), cli("inspect policy --json")
    assert (done.status, as_json.status) == (1, 1)
    assert done.rows["Exports"][0] == "all: it does not load"
    assert "Next" not in done.rows
    assert "Git LFS pointer" in done.err
    assert done.err == f"Error: {as_json.document['problems'][0]}\n"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs any name")
def test_names_stay_text(cli):
    def rename(meta_graph):
        meta_graph.meta_info_def.tensorflow_version = "\x1b[2J\r[red]2\u202e\n"

    name = os.fsdecode(b"it's $(x) \x1b]0;\x07\xff\n[bold]")
    edit_model(copy_policy(Path(name)), rename)
    done = cli("inspect", name)
    assert done.rows["Kind"][0].endswith(r"TensorFlow \x1b[2J\r[red]2\u202e\n")
    for shown in (done.out, cli("inspect", f"{name}?").err, cli("inspect", "--\x1b[2J").err):
        assert shown.replace("\n", "").isprintable()
    assert cli("inspect --json", name).document["path"] == name
    pasted = f'policyport() {{ printf %s "$2"; }}; {done.rows["Next"][0]}'
    assert subprocess.check_output(["bash", "-c", pasted]) == os.fsencode(name)
