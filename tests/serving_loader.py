"""TF Serving's own loader and session, through TensorFlow's C API.

It is for a process that never imports Python TensorFlow, so no type spec is registered, as in a
model server.
"""

import ctypes
import functools
import importlib.util
import struct
from contextlib import ExitStack, contextmanager
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from policyport.savedmodel.protos import MetaGraphDef, TensorProto, dtype_name

DEFAULT_SIGNATURE = "serving_default"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

_DATA_TYPES = {dtype_name(number): number for number in range(1, 24)}
_STRING_SIZE = 24
_P = c_void_p
_PROTOTYPES = {
    "AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "DeleteBuffer": (None, _P),
    "DeleteGraph": (None, _P),
    "DeleteSession": (None, _P, _P),
    "DeleteSessionOptions": (None, _P),
    "DeleteStatus": (None, _P),
    "DeleteTensor": (None, _P),
    "Dim": (c_int64, _P, c_int),
    "GetCode": (c_int, _P),
    "GraphOperationByName": (_P, _P, c_char_p),
    "LoadSessionFromSavedModel": (_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    "Message": (c_char_p, _P),
    "NewBuffer": (_P,),
    "NewGraph": (_P,),
    "NewSessionOptions": (_P,),
    "NewStatus": (_P,),
    "NumDims": (c_int, _P),
    "SessionRun": (None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P),
    "StringGetDataPointer": (_P, _P),
    "StringGetSize": (c_size_t, _P),
    "TensorByteSize": (c_size_t, _P),
    "TensorData": (_P, _P),
    "TensorFromProto": (None, _P, _P, _P),
    "TensorType": (c_int, _P),
}


class ServingError(Exception):
    """What a model server would refuse."""


class _Buffer(ctypes.Structure):
    _fields_ = [("data", _P), ("length", c_size_t), ("deallocator", _P)]


class _Output(ctypes.Structure):
    _fields_ = [("operation", _P), ("index", c_int)]


class Servable:
    """One version folder, loaded with the tag `serve` and the default session options."""

    def __init__(self, folder):
        self.folder = Path(folder)
        c = _c_api()
        self._graph = c.NewGraph()
        options, buffer, tags = c.NewSessionOptions(), c.NewBuffer(), (c_char_p * 1)(b"serve")
        with _status() as status:
            self._session = c.LoadSessionFromSavedModel(
                options, None, bytes(self.folder), tags, 1, self._graph, buffer, status
            )
        written = _Buffer.from_address(buffer)
        meta_graph = MetaGraphDef.FromString(ctypes.string_at(written.data, written.length))
        c.DeleteBuffer(buffer)
        c.DeleteSessionOptions(options)
        self.signature_defs = dict(meta_graph.signature_def)

    def run(self, inputs, signature=DEFAULT_SIGNATURE):
        """`inputs` holds an array or a `TensorProto` for each of the signature's keys."""
        with self.prepare(inputs, signature) as call:
            return call(read=True)

    @contextmanager
    def prepare(self, inputs, signature=DEFAULT_SIGNATURE):
        """Gives a function that runs the session on these inputs, and does little else."""
        c = _c_api()
        if signature not in self.signature_defs:
            raise ServingError(f"no signature {signature!r} among {[*self.signature_defs]}")
        definition = self.signature_defs[signature]
        if inputs.keys() != set(definition.inputs):
            raise ServingError(f"expected {sorted(definition.inputs)}, got {sorted(inputs)}")
        keys = list(definition.outputs)
        feeds = self._endpoints([definition.inputs[key] for key in inputs])
        fetches = self._endpoints([definition.outputs[key] for key in keys])
        with ExitStack() as stack:
            fed = (_P * len(inputs))(*(stack.enter_context(_tensor(v)) for v in inputs.values()))
            fetched, status = (_P * len(keys))(), stack.enter_context(_status())
            arguments = (self._session, None, feeds, fed, len(fed), fetches, fetched, len(keys))

            def call(read=False):
                c.SessionRun(*arguments, None, 0, None, status)
                _raise_for(status)
                outputs = dict(zip(keys, map(_array, fetched), strict=True)) if read else None
                for tensor in fetched:
                    c.DeleteTensor(tensor)
                return outputs

            yield call

    def warm_up(self):
        """Replays the folder's warm-up requests, and returns their outputs."""
        return [self.run(inputs, signature) for signature, inputs in warmup_requests(self.folder)]

    def close(self):
        with _status() as status:
            _c_api().DeleteSession(self._session, status)
        _c_api().DeleteGraph(self._graph)

    def _endpoints(self, infos):
        endpoints = (_Output * len(infos))()
        for endpoint, info in zip(endpoints, infos, strict=True):
            name, _, index = info.name.partition(":")
            endpoint.operation = _c_api().GraphOperationByName(self._graph, name.encode())
            endpoint.index = int(index or 0)
            if not endpoint.operation:
                raise ServingError(f"the graph has no tensor {info.name!r}")
        return endpoints


def warmup_requests(folder):
    """Yields the signature and the `TensorProto`s of each warm-up request, if there are any.

    The field numbers are those of prediction_log.proto, predict.proto and model.proto, whose
    generated modules import TensorFlow.
    """
    path = Path(folder, WARMUP_FILE)
    records = path.read_bytes() if path.exists() else b""
    while records:
        # A TFRecord: the length and its checksum, then the data and its checksum.
        (length,) = struct.unpack_from("<Q", records)
        log, records = records[12 : 12 + length], records[16 + length :]
        [predict_log] = _fields(log, 6)
        [request] = _fields(predict_log, 1)
        signature = b"".join(_fields(b"".join(_fields(request, 1)), 3)).decode()
        inputs = {
            _fields(entry, 1)[0].decode(): TensorProto.FromString(_fields(entry, 2)[0])
            for entry in _fields(request, 2)
        }
        yield signature or DEFAULT_SIGNATURE, inputs


def _fields(message, number):
    fields = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


@functools.cache
def _c_api():
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    ctypes.CDLL(str(package / "libtensorflow_framework.so.2"), ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(str(package / "libtensorflow_cc.so.2"))
    return SimpleNamespace(
        **{
            name: ctypes.CFUNCTYPE(*types)((f"TF_{name}", library))
            for name, types in _PROTOTYPES.items()
        }
    )


@contextmanager
def _status():
    status = _c_api().NewStatus()
    try:
        yield status
        _raise_for(status)
    finally:
        _c_api().DeleteStatus(status)


def _raise_for(status):
    if _c_api().GetCode(status):
        raise ServingError(_c_api().Message(status).decode(errors="replace"))


@contextmanager
def _tensor(value):
    """Parsed from a `TensorProto`, as a gRPC request's inputs are."""
    c = _c_api()
    content = (value if isinstance(value, TensorProto) else _proto(value)).SerializeToString()
    buffer = _Buffer(ctypes.cast(content, _P), len(content))
    tensor = c.AllocateTensor(_DATA_TYPES["float32"], None, 0, 4)
    try:
        with _status() as status:
            c.TensorFromProto(ctypes.byref(buffer), tensor, status)
        yield tensor
    finally:
        c.DeleteTensor(tensor)


def _proto(value):
    array = np.asarray(value)
    shape = {"dim": [{"size": size} for size in array.shape]}
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        return TensorProto(dtype=_DATA_TYPES["string"], tensor_shape=shape, string_val=items)
    content = array.astype(array.dtype.name).tobytes()
    return TensorProto(
        dtype=_DATA_TYPES[array.dtype.name], tensor_shape=shape, tensor_content=content
    )


def _array(tensor):
    c = _c_api()
    shape = [c.Dim(tensor, axis) for axis in range(c.NumDims(tensor))]
    dtype, size = dtype_name(c.TensorType(tensor)), c.TensorByteSize(tensor)
    start = c.TensorData(tensor) or 0
    if dtype != "string":
        return np.frombuffer(ctypes.string_at(start, size), dtype).reshape(shape).copy()
    items = [
        ctypes.string_at(c.StringGetDataPointer(address), c.StringGetSize(address))
        for address in range(start, start + int(np.prod(shape)) * _STRING_SIZE, _STRING_SIZE)
    ]
    return np.array(items, object).reshape(shape)
