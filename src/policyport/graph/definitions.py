"""TensorFlow's op definitions, without TensorFlow: see `scripts/generate_descriptors.py`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from policyport.graph import dtypes
from policyport.savedmodel.protos import dimensions, dtype_name, message_class


@cache
def definitions() -> dict[str, Any]:
    """Each `OpDef`, by its name."""
    content = Path(__file__).with_name("op_definitions.binpb").read_bytes()
    return {op.name: op for op in message_class("OpList").FromString(content).op}


def default_attrs(definition: Any) -> dict[str, Any]:
    attrs = definition.attr
    return {a.name: decode_attr(a.default_value) for a in attrs if a.HasField("default_value")}


def group_dtypes(group: Any, attrs: Mapping[str, Any]) -> list[np.dtype]:
    """An op's inputs and outputs are named groups of tensors. These are the types in one."""
    if group.type_list_attr:
        return list(attrs[group.type_list_attr])
    dtype = attrs[group.type_attr] if group.type_attr else dtypes.named(dtype_name(group.type))
    return [dtype] * (attrs[group.number_attr] if group.number_attr else 1)


def decode_attr(value: Any) -> Any:
    """An `AttrValue` as plain data: a function as its name, and a tensor as it is."""
    kind = value.WhichOneof("value")
    if kind != "list":
        return _decode_item(kind, getattr(value, kind))
    fields = value.list.ListFields()
    return tuple(_decode_item(field.name, item) for field, items in fields for item in items)


def _decode_item(kind: str, item: Any) -> Any:
    if kind == "type":
        return dtypes.named(dtype_name(item)) if item else None
    return dimensions(item) if kind == "shape" else item.name if kind == "func" else item
