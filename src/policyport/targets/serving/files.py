"""What goes with a TF Serving version: warm-up requests, a config, a sample request, commands."""

import base64
import csv
import io
import json
import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

from policyport.publishing import Version
from policyport.schema import Batch, Manifest
from policyport.targets.artifact import Serving
from policyport.tf.scope import writing_files

SERVED_TYPES = {np.dtype("float16"): np.dtype("float32"), np.dtype("uint16"): np.dtype("int32")}
"""The REST API cannot parse the types on the left, so the signature has those on the right."""

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
CONFIG_FILE = "assets.extra/models.config"
REQUEST_FILE = "assets.extra/sample_request.json"


def write_serving_files(version: Version, manifest: Manifest, batches: list[Batch]) -> None:
    """Each of `batches` holds the inputs of one valid request."""
    name, base = _model_name(version.base), version.base.absolute()
    requests = [
        {
            key: batch[key].astype(SERVED_TYPES.get(batch[key].dtype, batch[key].dtype))
            for key in manifest.inputs
        }
        for batch in batches
    ]
    with writing_files(), tf.io.TFRecordWriter(str(version.draft / WARMUP_FILE)) as writer:
        for inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, manifest.signature
            for key, array in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(array))
            writer.write(log.SerializeToString())

    config = model_server_config_pb2.ModelServerConfig()
    config.model_config_list.config.add(name=name, base_path=str(base), model_platform="tensorflow")
    (version.draft / CONFIG_FILE).write_text(text_format.MessageToString(config, as_utf8=False))
    (version.draft / REQUEST_FILE).write_text(json.dumps(_rest_body(requests[0])) + "\n")


def describe_serving(version: Version) -> Serving:
    name, request = _model_name(version.base), version.path / REQUEST_FILE
    mount = io.StringIO()
    # Docker reads --mount as one line of CSV.
    fields = [
        "type=bind",
        f"source={version.base.absolute()}",
        f"target=/models/{name}",
        "readonly",
    ]
    csv.writer(mount).writerow(fields)
    docker = ["docker", "run", "--rm", "-p", "127.0.0.1:8501:8501", "--mount"]
    docker += [
        mount.getvalue().removesuffix("\r\n"),
        "-e",
        f"MODEL_NAME={name}",
        "tensorflow/serving",
    ]
    url = f"http://localhost:8501/v1/models/{name}:predict"
    curl = ["curl", "--data-binary", f"@{request.absolute()}", url]
    config = version.path / CONFIG_FILE
    return Serving(version.number, name, config, request, shlex.join(docker), shlex.join(curl))


def _model_name(base: Path) -> str:
    """It ends up in a URL, and unquoted in the container's start-up script."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", base.resolve().name).strip("_-") or "policy"


def _rest_body(inputs: Batch) -> dict[str, Any]:
    """The row format: bare values for a single input, otherwise an object for each row."""
    columns = {key: _json_values(array) for key, array in inputs.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {"instances": next(iter(columns.values())) if len(columns) == 1 else rows}


def _json_values(array: np.ndarray) -> list[Any]:
    if array.dtype == object:
        encode = np.frompyfunc(lambda text: {"b64": base64.b64encode(text).decode()}, 1, 1)
        return encode(array).tolist()
    # Through text, so that a float32 keeps its short spelling.
    return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
