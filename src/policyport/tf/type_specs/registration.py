"""Teaches `tf.saved_model.load` the type specs of scanned models.

Nothing enters TensorFlow's registry of names, which belongs to TFP and TF-Agents. One codec answers
for exactly the specs that were scanned, and passes on those that TensorFlow can handle itself.
"""

import inspect
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2

from policyport.errors import PolicyError, SourceError
from policyport.private import tensorflow as tf_private
from policyport.private.tfp import patch_tfp
from policyport.savedmodel.protos import StructuredValue
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.type_specs.layouts import Generation, is_found_by_name, read_record
from policyport.tf.type_specs.saved import SavedSpec, decode


def register(scan: Scan) -> None:
    """Makes `tf.saved_model.load` accept the scanned model. Safe to repeat, from any thread."""
    protos = [struct_pb2.TypeSpecProto.FromString(s.SerializeToString()) for s in scan.type_specs]
    specs = [decode_structure(struct_pb2.StructuredValue(type_spec_value=p)) for p in protos]
    _codec.add([spec for spec in specs if isinstance(spec, SavedSpec)])


def decode_structure(structure: StructuredValue) -> Any:
    """The nest of specs in `structure`, which may come from either descriptor pool.

    `tf.nest.pack_sequence_as(nest, tensors, expand_composites=True)` rebuilds what a function with
    this output signature returned. Nothing needs to be registered, and nothing is.
    """
    try:
        proto = struct_pb2.StructuredValue.FromString(structure.SerializeToString())
        return decode(proto, outermost=True)
    except PolicyError:
        raise
    except Exception as error:  # TensorFlow's decoders raise errors of many kinds
        raise SourceError(
            f"A saved function's signature cannot be decoded: {error}\n"
            "The SavedModel is damaged, or a class in it has changed since it was saved."
        ) from error


class _Codec:
    """Follows the codec protocol of TensorFlow's `nested_structure_coder`."""

    def __init__(self) -> None:
        self._specs: dict[bytes, SavedSpec] = {}
        self._lock = threading.Lock()

    def add(self, specs: list[SavedSpec]) -> None:
        with self._lock:
            if specs and not self._specs:
                tf_private.register_codec(self)
            self._specs.update({_key(spec.proto): spec for spec in specs})

    def can_decode(self, value: struct_pb2.StructuredValue) -> bool:
        return value.HasField("type_spec_value") and _key(value.type_spec_value) in self._specs

    def do_decode(self, value: struct_pb2.StructuredValue, decode_fn: Callable[..., Any]) -> Any:
        proto = value.type_spec_value
        return _registered_spec(proto, decode_fn) or self._specs[_key(proto)]

    # Saving a loaded model writes its specs back as they were.
    def can_encode(self, value: Any) -> bool:
        return isinstance(value, SavedSpec)

    def do_encode(self, spec: SavedSpec, _encode_fn: object) -> struct_pb2.StructuredValue:
        return struct_pb2.StructuredValue(type_spec_value=spec.proto)


def _key(proto: struct_pb2.TypeSpecProto) -> bytes:
    return proto.SerializeToString(deterministic=True)


def _registered_spec(
    proto: struct_pb2.TypeSpecProto, decode_fn: Callable[..., Any]
) -> tf.TypeSpec | None:
    """What TensorFlow alone would make of `proto` now, if that would work."""
    if not is_found_by_name(proto):
        return None
    record = read_record(proto)
    try:
        state = decode_fn(proto.type_state)
        spec = tf_private.deserialize_registered(proto.type_spec_class_name, state)
        if record.generation in (Generation.AUTO_COMPOSITE, Generation.LINEAR_OPERATOR):
            constructor = inspect.signature(spec.value_type.__init__)
            constructor.bind(None, **record.components, **record.constants)
    except Exception:  # the name is not registered, or its class has changed
        return None
    if proto.type_spec_class_name.startswith("tfp."):
        patch_tfp()
    return None if any(isinstance(leaf, SavedSpec) for leaf in tf.nest.flatten(state)) else spec


_codec = _Codec()
