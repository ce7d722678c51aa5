"""Between TensorFlow's `StructuredValue` protos and nests of `ArraySpec`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from policyport.savedmodel.protos import StructuredValue, TensorProto, dimensions, dtype_name
from policyport.schema import ArraySpec, Nest, nests

# Where a TensorProto keeps values that are not packed as bytes, by NumPy kind and size.
_VALUE_FIELDS = {
    "f2": "half_val",
    "f4": "float_val",
    "f8": "double_val",
    "i8": "int64_val",
    "u4": "uint32_val",
    "u8": "uint64_val",
    "b1": "bool_val",
}
_NUMPY_TYPES = {
    **{f"{kind}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{name: name for name in ("bool", "float16", "float32", "float64", "complex64", "complex128")},
    "string": "object",
}


@dataclass(frozen=True)
class Opaque:
    """A leaf that no `ArraySpec` describes."""

    is_composite: bool
    """A distribution or other composite value, rather than a tensor of unknown rank or type."""


def decode(value: StructuredValue) -> Nest:
    """Tensor specs become `ArraySpec`s with all their axes; of constants, only bools are kept."""
    return _walk(value, _decode_spec)


def decode_names(value: StructuredValue) -> Nest:
    return _walk(value, lambda spec: spec.name)


def _walk(value: StructuredValue, read_spec: Callable[[Any], Any]) -> Nest:
    def decode(item: StructuredValue) -> Nest:
        return _walk(item, read_spec)

    match value.WhichOneof("kind"):
        case "list_value":
            return [decode(item) for item in value.list_value.values]
        case "tuple_value":
            return tuple(decode(item) for item in value.tuple_value.values)
        case "dict_value":
            return {key: decode(item) for key, item in value.dict_value.fields.items()}
        case "named_tuple_value":
            pairs = value.named_tuple_value.values
            kind = nests.named_tuple(value.named_tuple_value.name, tuple(p.key for p in pairs))
            return kind(*(decode(pair.value) for pair in pairs))
        case "tensor_spec_value" | "bounded_tensor_spec_value" as field:
            return read_spec(getattr(value, field))
        case "type_spec_value":
            return Opaque(is_composite=True)
        case "bool_value":
            return value.bool_value
        case _:
            return None


def spec_of(tensor: Any) -> ArraySpec | Opaque:
    """The spec of a signature's `TensorInfo`."""
    if tensor.WhichOneof("encoding") != "name":
        return Opaque(is_composite=True)
    return _array_spec(tensor.tensor_shape, tensor.dtype)


def _array_spec(shape: Any, data_type: int) -> ArraySpec | Opaque:
    sizes, dtype = dimensions(shape), _NUMPY_TYPES.get(dtype_name(data_type))
    if sizes is None or dtype is None:
        return Opaque(is_composite=False)
    return ArraySpec(sizes, np.dtype(dtype))


def _decode_spec(proto: Any) -> ArraySpec | Opaque:
    spec = _array_spec(proto.shape, proto.dtype)
    if isinstance(spec, Opaque) or not hasattr(proto, "minimum"):
        return spec
    bounds = (_decode_bound(bound, spec.dtype) for bound in (proto.minimum, proto.maximum))
    return ArraySpec(spec.shape, spec.dtype, *bounds)


def _decode_bound(tensor: TensorProto, dtype: np.dtype) -> Any:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, dtype).reshape(shape)[()]
    field = _VALUE_FIELDS.get(f"{dtype.kind}{dtype.itemsize}", "int_val")
    stored = np.array(list(getattr(tensor, field)) or [0])
    values = stored.astype(np.uint16).view(dtype) if field == "half_val" else stored.astype(dtype)
    # One stored value stands for all.
    return values[0] if len(values) == 1 and not shape else np.resize(values, shape)


def encode(nest: Nest) -> StructuredValue:
    """The inverse of `decode`, for nests of `ArraySpec`."""
    value = StructuredValue()
    if isinstance(nest, ArraySpec):
        _encode_spec(nest, value)
    elif isinstance(nest, dict):
        value.dict_value.SetInParent()
        for key, item in nest.items():
            value.dict_value.fields[key].CopyFrom(encode(item))
    elif hasattr(nest, "_fields"):
        value.named_tuple_value.name = type(nest).__name__
        for key, item in nest._asdict().items():
            value.named_tuple_value.values.add(key=key, value=encode(item))
    elif isinstance(nest, list | tuple):
        sequence = value.list_value if isinstance(nest, list) else value.tuple_value
        sequence.SetInParent()
        sequence.values.extend(map(encode, nest))
    else:
        value.none_value.SetInParent()
    return value


def _encode_spec(spec: ArraySpec, value: StructuredValue) -> None:
    proto = value.tensor_spec_value if spec.minimum is None else value.bounded_tensor_spec_value
    proto.dtype = next(code for code in range(1, 32) if dtype_name(code) == spec.dtype_name)
    _encode_shape(spec.shape, proto.shape)
    if spec.minimum is not None:
        for bound, tensor in ((spec.minimum, proto.minimum), (spec.maximum, proto.maximum)):
            tensor.dtype = proto.dtype
            tensor.tensor_content = np.asarray(bound, spec.dtype).tobytes()
            _encode_shape(np.shape(bound), tensor.tensor_shape)


def _encode_shape(sizes: tuple[int | None, ...], shape: Any) -> None:
    shape.SetInParent()
    for size in sizes:
        shape.dim.add(size=-1 if size is None else size)
