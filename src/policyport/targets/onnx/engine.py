"""An `.onnx` export on ONNX Runtime."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from policyport.errors import PolicyError, SourceError
from policyport.extras import import_extra
from policyport.schema import Arrays
from policyport.schema.manifest import METADATA_KEY, read_manifest
from policyport.targets.engine import refused_by_model
from policyport.targets.file_engine import FileEngine, Runner

_decode = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)
_encode = np.frompyfunc(str.encode, 1, 1)


class OnnxEngine(FileEngine):
    def __init__(self, content: bytes, shown: str, seed: int | None = None) -> None:
        self._runtime = import_extra("onnxruntime", "onnx")
        self._content = content
        try:
            session = self._session(content)
            properties = session.get_modelmeta().custom_metadata_map
            super().__init__(read_manifest(properties.get(METADATA_KEY), shown), seed)
            self._shared = self._runner(session)
        except PolicyError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no narrower base.
            raise SourceError(
                f"{shown!r} is not an ONNX model that runs here ({str(error)[:300]!r}).\n"
                "Copy it again in binary mode, or convert the policy again."
            ) from error

    def _start(self, rows: int) -> Runner:
        if not self._seeds_draws:
            return self._shared
        onnx = import_extra("onnx", "onnx")
        model = onnx.load_from_string(self._content)
        for node in all_nodes(model.graph):
            if node.op_type.startswith(("Random", "Multinomial")):
                # The attribute is a float32, which holds 24 bits exactly, at any power of two.
                seed = float(np.float32(self._next_seed(31)))
                node.attribute.append(onnx.helper.make_attribute("seed", seed))
        return self._runner(self._session(model.SerializeToString()))

    def _session(self, content: bytes) -> Any:
        options = self._runtime.SessionOptions()
        options.log_severity_level = 4
        # A thread pool would not survive a fork, and costs more than a small network.
        options.intra_op_num_threads = 1
        return self._runtime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def _runner(self, session: Any) -> Runner:
        inputs, outputs = list(self.manifest.inputs.values()), self._output_keys
        shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        self._check_shapes([[n if type(n) is int else None for n in shapes[i]] for i in inputs])
        types = {t.name: t.type for t in (*session.get_inputs(), *session.get_outputs())}
        has_text = "tensor(string)" in [types[name] for name in inputs + outputs]

        def run(arrays: Arrays) -> Arrays:
            if has_text:
                arrays = [_decode(a) if a.dtype == object else a for a in arrays]
            try:
                results = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
            except Exception as error:
                raise refused_by_model(str(error)) from None
            return (
                [_encode(a) if a.dtype == object else a for a in results] if has_text else results
            )

        return self._checking(run)


ENGINE = OnnxEngine


def all_nodes(graph: Any) -> Iterator[Any]:
    """Those in loops and branches too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)
