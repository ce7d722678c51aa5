"""That each flag reaches its exporter, and what the reports say."""

import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from policyport import load_policy
from tests.recordings import Recording

CARTPOLE = "testdata/cartpole/policy"
LEARNER = "testdata/tf2.15.1/learner/policies/greedy_policy"


def test_convert_verify_and_inspect(cli):
    done = cli(cli(f"inspect {CARTPOLE}").rows["Next"][0])
    assert (done.status, done.err, done.out.splitlines()[0]) == (0, "", "Wrote policy.tflite")
    assert done.rows["Inputs"] == ["observation  float32  [batch, 4]"]
    assert done.rows["Outputs"] == ["action       int64    [batch]"]
    assert done.rows["Weights"] == ["train step 800, saved with the policy"]
    assert re.fullmatch(r"\d+ steps, largest error 0", done.rows["Verified"][0])
    assert done.rows["Next"] == ["policyport.load_policy('policy.tflite').predict(observation)"]
    Recording.named("cartpole").check(load_policy("policy.tflite"), exported=True)

    done = cli(f"verify {CARTPOLE} policy.tflite")
    assert (done.status, done.err) == (0, "")
    assert done.out.splitlines()[0].endswith("policy.tflite acts as its source does")
    rows = cli("inspect policy.tflite").rows
    assert rows["Kind"] == ["TFLite export of a policy (TF-Agents)"]
    assert rows["Weights"] == ["train step 800, in the export"]

    refused = cli(f"convert {CARTPOLE} -o policy.tflite")
    assert (refused.status, "Pass --force" in refused.err) == (1, True)
    replaced = cli(f"convert {CARTPOLE} -o policy.tflite --force --batch-size 3")
    assert replaced.rows["Inputs"] == ["observation  float32  [3, 4]"]


def test_tflite_converts_spellings(cli):
    flags = (
        f"--saved_model_dir={CARTPOLE} --output_file=p.tflite --saved_model_signature_key=action"
    )
    document = cli(f"convert {flags} --json").document
    assert (document["path"], document["signature"]) == ("p.tflite", "action")
    assert document["inputs"]["0/observation"]["shape"] == [4]


def test_verify_fails_on_other_weights(cli):
    assert cli(f"convert {LEARNER} -o p.tflite --checkpoint 20 --json").document["train_step"] == 20
    failed = cli(f"verify {LEARNER} p.tflite --json")
    assert (failed.status, failed.document["error"]["type"]) == (1, "VerificationError")
    assert "Try --checkpoint" in failed.err
    assert cli(f"verify {LEARNER} p.tflite --checkpoint 20").status == 0


def test_onnx_of_a_greedy_action(cli):
    pytest.importorskip("tf2onnx")
    done = cli("convert testdata/tf2.1.0/sac_actor -o p.onnx --deterministic")
    assert done.rows["Actions"] == ["deterministic"]
    document = cli("inspect p.onnx --json").document
    assert (document["format"], document["stochastic"]) == ("onnx", False)


def test_micro_in_int8(cli):
    pytest.importorskip("tflite_micro")
    np.save("seen.npy", np.random.default_rng(0).normal(size=(400, 4)).astype("f"))
    flags = "--micro --quantize int8 --observations seen.npy --min-agreement 0.5 --seed 1"
    rows = cli(f"convert {CARTPOLE} -o tiny.tflite {flags}").rows
    assert rows["C files"] == ["tiny.c", "tiny.h"]
    assert re.fullmatch(r"[\d,]+ bytes", rows["Arena"][0])
    assert re.fullmatch(r"[\d.]+% agreement with the source .*", "\n".join(rows["Verified"]))
    assert "quantize='int8'" in cli("inspect tiny.tflite").rows["Options"][0]


def test_export_serving(cli):
    done = cli("export-serving testdata/tf2.1.0/drqn -o 'my models/drqn' --model-version 7")
    lines = done.out.splitlines()
    assert (done.status, done.err, lines[0]) == (0, "", "Wrote my models/drqn/7")
    assert "feed each next_state_i back" in done.rows["State"][1]
    docker, curl = (shlex.split(lines[lines.index(x) + 1]) for x in ("Serve it:", "Call it:"))
    assert any(f"source={Path('my models/drqn').resolve()}," in word for word in docker)
    assert [Path(word[1:]).is_file() for word in curl if word.startswith("@")] == [True]

    document = cli("inspect 'my models/drqn' --json").document
    assert (document["path"], document["format"]) == ("my models/drqn/7", "serving")
    refused = cli("inspect 'my models/drqn' --checkpoint 5")
    assert (refused.status, "Leave out --checkpoint" in refused.err) == (1, True)


def test_upgrade(cli):
    done = cli(f"upgrade {LEARNER} -o new --checkpoint 20")
    assert (done.status, done.err, done.rows["Next"]) == (0, "", ["tf.saved_model.load('new')"])
    document = cli("inspect new --json").document
    assert (document["format"], document["train_step"]) == ("upgrade", 20)
    assert document["plain_load_failures"] == []
    assert sorted(os.listdir()) == ["new", "testdata"]


def test_trust_reaches_the_guard_from_every_command(cli, tmp_path):
    import tensorflow as tf

    (tmp_path / "note.txt").write_text("abc")

    def act(observation):
        return observation * tf.cast(tf.strings.length(tf.io.read_file(note)), tf.float32)

    note, module = str(tmp_path / "note.txt"), tf.Module()
    module.act = tf.function(act, input_signature=[tf.TensorSpec([None, 1])], autograph=False)
    tf.saved_model.save(module, "reader", signatures=module.act)
    lines = ["upgrade reader -o new", "verify reader new"]
    for line in [*lines, "convert reader -o p.tflite", "export-serving reader -o served"]:
        assert "'ReadFile' reads files" in cli(line).err
        trusted = cli(line, "--trust")
        assert "--trust" not in trusted.err
        assert trusted.status == 0 or line not in lines
