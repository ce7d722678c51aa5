"""Every released format keeps opening, and a damaged manifest only ever gives a `PolicyError`."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from policyport import PolicyError, load_policy, verify
from policyport.schema import nests
from policyport.schema.manifest import SERVING_FILE, read_manifest
from policyport.targets.tflite.flatbuffer import pack, unpack
from tests.mutation import cases, mutate
from tests.recordings import Recording

FORMAT_1 = Path(__file__).with_name("format_1")
"""Exports of tf2.1.0/drqn, as the first release wrote them. Never write them again."""
DRQN = Recording.named("tf2.1.0/drqn")
FORMAT_2 = Path(__file__).with_name("format_2")
"""`argmax(where(mask, log(x), -1e9))` over two choices of three, which asserts that x > 0."""
FIRST_MANIFEST = (FORMAT_1 / "serving/1" / SERVING_FILE).read_text()
MANIFEST = read_manifest(FIRST_MANIFEST, "").to_json()
ODD_VALUES = [None, True, -1, 0, 2**70, 1.5, "", "NaN", "state_0", [], [[1]], {}, {"dict": {}}]


@pytest.mark.parametrize("name", ["policy.tflite", "policy.onnx", "serving"])
def test_format_1_opens(name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    DRQN.check(load_policy(FORMAT_1 / name), exported=True)
    assert verify(DRQN.path, FORMAT_1 / name).verification.largest_error < 1e-5


@pytest.mark.parametrize("name", ["policy.tflite", "policy.onnx", "serving"])
def test_format_2_opens(name):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    policy, x = load_policy(FORMAT_2 / name), [[1, 2, 3], [6, 5, 4]]

    assert policy.predict({"x": x, "mask": [[1, 1, 0], [0, 1, 1]]})[0].tolist() == [1, 1]
    with pytest.raises(PolicyError, match="allows no action"):
        policy.predict({"x": x, "mask": [[1, 1, 0], [0, 0, 0]]})
    with pytest.raises(PolicyError, match="x must be positive"):
        policy.predict({"x": [[1, 2, 3], [0, 5, 4]], "mask": [[1, 1, 0], [0, 1, 1]]})


def test_it_survives_a_round_trip():
    added = {"format_version": 2, "masks": {}, "checks": []}
    assert json.loads(MANIFEST) == json.loads(FIRST_MANIFEST) | added
    assert read_manifest(MANIFEST, "").to_json() == MANIFEST


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(PolicyError, match=r"(?s)format version 3.*Upgrade policyport"):
        read_manifest(json.dumps({"format_version": 3}), "")


def test_someone_elses_file(tmp_path):
    model = unpack((FORMAT_1 / "policy.tflite").read_bytes())
    model.metadata = []
    (tmp_path / "other.tflite").write_bytes(pack(model))
    with pytest.raises(PolicyError, match="has no policyport manifest"):
        load_policy(tmp_path / "other.tflite")


@pytest.mark.parametrize("name", ["policy.tflite", "policy.onnx"])
def test_a_truncated_file(name, tmp_path):
    if name.endswith(".onnx"):
        pytest.importorskip("onnxruntime")
    (tmp_path / name).write_bytes((FORMAT_1 / name).read_bytes()[:5000])
    with pytest.raises(PolicyError, match="Copy it again"):
        load_policy(tmp_path / name)


def with_an_odd_value(text, rng):
    document = json.loads(text)
    parent, key = document, rng.choice(list(document))
    while isinstance(child := parent[key], dict | list) and child and rng.random() < 0.8:
        parent, key = (
            child,
            rng.choice(list(child if isinstance(child, dict) else range(len(child)))),
        )
    parent[key] = rng.choice(ODD_VALUES)
    return json.dumps(document).encode()


def test_mutations(tmp_path):
    model, path = unpack((FORMAT_1 / "policy.tflite").read_bytes()), tmp_path / "policy.tflite"
    observation, loaded = DRQN.time_steps[0].observation, []
    for seed, rng in cases(400):
        text = mutate(MANIFEST.encode(), rng) if seed % 4 == 0 else with_an_odd_value(MANIFEST, rng)
        model.buffers[model.metadata[-1].buffer].data = bytearray(text)
        path.write_bytes(pack(model))
        loaded.append(False)
        with suppress(PolicyError):
            policy = load_policy(path)
            loaded[-1] = True
            assert nests.leaves(policy.predict(observation)[0])

    print(f"{sum(loaded)} of {len(loaded)} loaded")
    assert 0 < sum(loaded) < len(loaded)
