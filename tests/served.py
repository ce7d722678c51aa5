"""Holds a Serving version to a recording, on the server's own loader and by its REST rules.

python -m tests.served CASE_DIR VERSION_DIR [CASE_DIR VERSION_DIR ...]
"""

import base64
import json
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from policyport import Policy
from policyport.runtime.exported import FileBackend
from policyport.savedmodel.locate import locate
from policyport.savedmodel.protos import dtype_name
from policyport.savedmodel.savers import recognise
from policyport.savedmodel.scan import scan
from policyport.schema import nests
from policyport.schema.interface import name_inputs, name_outputs
from policyport.schema.manifest import SERVING_FILE, read_manifest
from policyport.schema.timesteps import PolicyStep
from policyport.targets.file_engine import FileEngine
from tests.recordings import Recording, assert_close
from tests.serving_loader import DEFAULT_SIGNATURE, Servable

# What the REST API's parser takes for each type. It has no float16 and no uint16.
_JSON_TYPES = {
    **dict.fromkeys(("float32", "float64"), (int, float)),
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"), (int,)),
    "bool": (bool,),
    "string": (str, bytes),
}


class _ServedEngine(FileEngine):
    def __init__(self, servable):
        super().__init__(read_manifest((servable.folder / SERVING_FILE).read_text(), ""), None)
        self._servable = servable

    def _start(self, rows):
        def run(arrays):
            outputs = self._servable.run(dict(zip(self.inputs, arrays, strict=True)))
            return [outputs[name] for name in self.outputs]

        signature = self._servable.signature_defs[DEFAULT_SIGNATURE]
        tensors = [
            *map(signature.inputs.get, self.inputs),
            *map(signature.outputs.get, self.outputs),
        ]
        names = [dtype_name(tensor.dtype) for tensor in tensors]
        return self._casting(run, [np.dtype(object if n == "string" else n) for n in names])


class _ServedBackend(FileBackend):
    def __init__(self, servable):
        self.shown, self.file_engine = str(servable.folder), _ServedEngine(servable)
        self.manifest = self.file_engine.manifest
        self.interface, self._initial = self.manifest.interface, self.manifest.initial_state
        self._held = []


def check_served(recording, folder):
    with closing(Servable(folder)) as servable:
        assert servable.warm_up(), "there are no warm-up requests"
        recording.check(Policy(_ServedBackend(servable)), exported=True)
        body = json.loads((servable.folder / "assets.extra/sample_request.json").read_text())
        inputs = parse_rest_rows(body, servable.signature_defs[DEFAULT_SIGNATURE])
        assert {len(output) for output in servable.run(inputs).values()} == {len(body["instances"])}
        _check_original_signature(recording, servable)
    assert "tensorflow" not in sys.modules, "a model server has no Python TensorFlow"


def parse_rest_rows(body, signature):
    """The tensors of a request in the row format, as TF Serving's json_tensor.cc makes them."""
    assert signature.method_name == "tensorflow/serving/predict"
    assert body.keys() == {"instances"}
    rows = body["instances"]
    if len(signature.inputs) == 1:
        rows = [dict.fromkeys(signature.inputs, row) for row in rows]
    assert all(row.keys() == set(signature.inputs) for row in rows)
    assert all(dtype_name(tensor.dtype) in _JSON_TYPES for tensor in signature.outputs.values())

    def parse(value, dtype):
        if isinstance(value, list):
            return [parse(item, dtype) for item in value]
        value = base64.b64decode(value["b64"]) if isinstance(value, dict) else value
        assert type(value) in _JSON_TYPES[dtype], f"{value!r} is no {dtype}"
        return value

    dtypes = {key: dtype_name(tensor.dtype) for key, tensor in signature.inputs.items()}
    return {
        key: np.array([parse(row[key], dtype) for row in rows], dtype.replace("string", "O"))
        for key, dtype in dtypes.items()
    }


def _check_original_signature(recording, servable):
    """A client of TF-Agents' own `action` keeps its keys and its answers."""
    source = scan(locate(recording.path))
    for key, original in source.meta_graph.signature_def.items():
        if key in ("action", "get_initial_state"):
            assert set(servable.signature_defs[key].inputs) == set(original.inputs)
            assert set(servable.signature_defs[key].outputs) == set(original.outputs)
    convention = recognise(source)
    keys, interface = convention.signature_keys, convention.interface
    if not keys or not recording.deterministic or recording.facts["kind"] != "tf_agents":
        return
    state = nests.pack(interface.state, recording.leaves("t0/state"))
    inputs = name_inputs(recording.time_steps[1], state)
    outputs = servable.run({keys[name]: value for name, value in inputs.items()}, "action")
    if not recording.writes_variables:
        for name, expected in name_outputs(PolicyStep(recording.nest("t1/action"))).items():
            assert_close(outputs[keys[name]], expected, f"{name} of the original signature")


if __name__ == "__main__":
    for case, version in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        print(case, flush=True)
        check_served(Recording(Path(case)), version)
