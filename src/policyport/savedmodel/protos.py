"""TensorFlow's message classes, without TensorFlow.

They come from `descriptors.binpb` (see `scripts/generate_descriptors.py`) and live in a private
pool, so they never clash with TensorFlow's own. To hand a message to TensorFlow, serialise it.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, EncodeError

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("descriptors.binpb").read_bytes()
).file:
    _pool.Add(_file)


def message_class(name: str) -> Any:
    """The class of any message in the `tensorflow` package, such as `"OpDef"`."""
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


AssetFileDef: Any = message_class("AssetFileDef")
AttrValue: Any = message_class("AttrValue")
BundleEntryProto: Any = message_class("BundleEntryProto")
BundleHeaderProto: Any = message_class("BundleHeaderProto")
FingerprintDef: Any = message_class("FingerprintDef")
FunctionDef: Any = message_class("FunctionDef")
GraphDef: Any = message_class("GraphDef")
MetaGraphDef: Any = message_class("MetaGraphDef")
NodeDef: Any = message_class("NodeDef")
SavedModel: Any = message_class("SavedModel")
StructuredValue: Any = message_class("StructuredValue")
TensorInfo: Any = message_class("TensorInfo")
TensorProto: Any = message_class("TensorProto")
TensorShapeProto: Any = message_class("TensorShapeProto")
TrackableObjectGraph: Any = message_class("TrackableObjectGraph")
TypeSpecProto: Any = message_class("TypeSpecProto")
VariableDef: Any = message_class("VariableDef")

_DATA_TYPES = _pool.FindEnumTypeByName("tensorflow.DataType").values_by_number
_RENAMED = {"half": "float16", "float": "float32", "double": "float64"}


def dtype_name(data_type: int) -> str:
    """A `DataType` as `tf.DType.name` spells it: `"float32"`, `"string"`, `"resource"`."""
    if data_type not in _DATA_TYPES:
        return f"unknown dtype {data_type}"
    name = _DATA_TYPES[data_type].name.removeprefix("DT_").removesuffix("_REF").lower()
    return _RENAMED.get(name, name)


def dimensions(shape: TensorShapeProto) -> tuple[int | None, ...] | None:
    """The sizes of a shape, with None for a free size or for an unknown rank."""
    if shape.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in shape.dim)


def parse_text(text: bytes, message_type: Any) -> Any:
    """Parses protobuf's text format, with the limits and the `DecodeError` of the binary one."""
    from google.protobuf import text_format  # slow to import, and seldom needed

    try:
        message = text_format.Parse(
            text.decode("utf-8-sig"),
            message_type(),
            descriptor_pool=_pool,
            allow_unknown_field=True,
        )
        return message_type.FromString(message.SerializeToString())
    except (text_format.Error, EncodeError, ValueError, RecursionError) as error:
        raise DecodeError(str(error)) from error
