"""Every use of TensorFlow's private API. `tests/test_private.py` fails when one moves."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2, struct_pb2
from tensorflow.lite.python import convert as lite_convert
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.eager import context
from tensorflow.python.eager import execute as eager_execute
from tensorflow.python.framework import op_def_registry, type_spec_registry
from tensorflow.python.saved_model import nested_structure_coder

_UNOPTIMISED = config_pb2.ConfigProto(
    allow_soft_placement=True, graph_options={"rewrite_options": {"disable_meta_optimizer": True}}
)


def eager_mode() -> AbstractContextManager[None]:
    """Executes eagerly, even where the program disabled eager execution."""
    return context.eager_mode()


@contextmanager
def without_grappler() -> Iterator[None]:
    """This thread's function calls run the very ops that were saved. Other threads' do not."""
    current = context.context()
    before = current.function_call_options
    current.function_call_options = context.FunctionCallOptions(before.executor_type, _UNOPTIMISED)
    try:
        yield
    finally:
        current.function_call_options = before


@cache
def op_definition(op: str) -> Any:
    """The `OpDef` of a registered op, or None."""
    return op_def_registry.get(op)


def execute(op: str, arrays: Sequence[Any], attrs: dict[str, Any], outputs: int) -> list[Any]:
    """Runs one op eagerly, with types as enums. The results may share memory: never write there."""
    flat = [
        item
        for attr in op_definition(op).attr
        if attr.name in attrs
        for item in (attr.name, attrs[attr.name])
    ]
    tensors = [tf.constant(array, tf.as_dtype(array.dtype)) for array in arrays]
    results = eager_execute.execute(op.encode(), outputs, tensors, tuple(flat), context.context())
    return list(map(shared_array, results))


def session_callable(
    session: tf.compat.v1.Session, feeds: Sequence[str], fetches: Sequence[str]
) -> Callable[[Sequence[Any], None], list[Any]]:
    """Runs a session without its Python wrappers: `call(arrays, None)`. Nothing is checked."""
    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    # Ops run on the caller's thread: waking a pool costs more than a small network does.
    options.run_options.inter_op_thread_pool = -1
    owner = session._make_callable_from_options(options)
    call = partial(pywrap_tf_session.TF_SessionRunCallable, session._session, owner._handle)
    call.owner = owner  # type: ignore[attr-defined]  # releases the handle when collected
    return call


def static_value_through_calls(tensor: tf.Tensor) -> Any:
    """`tf.get_static_value`, which here also looks into the function that returned `tensor`."""
    while tensor.op.type in ("Identity", "PartitionedCall", "StatefulPartitionedCall"):
        if tensor.op.type == "Identity":
            tensor = tensor.op.inputs[0]
        else:
            function = tensor.graph._get_function(tensor.op.get_attr("f").name)
            tensor = function.graph.outputs[tensor.value_index]
    return tf.get_static_value(tensor)


def register_codec(codec: Any) -> None:
    """Has `codec` asked first whenever a function's signature is decoded or encoded."""
    nested_structure_coder.register_codec(codec)


def decode_with(
    structure: struct_pb2.StructuredValue,
    takes: Callable[[struct_pb2.TypeSpecProto], bool],
    decode: Callable[[struct_pb2.TypeSpecProto], Any],
) -> Any:
    """Decodes `structure` as TensorFlow does, but with `decode` for the specs that it `takes`."""
    decoder = (
        lambda value: value.HasField("type_spec_value") and takes(value.type_spec_value),
        lambda value, _: decode(value.type_spec_value),
    )
    decoders = [*nested_structure_coder._get_decoders(), decoder]  # the last is asked first
    return nested_structure_coder._map_structure(structure, decoders)


def is_registered(name: str) -> bool:
    """Whether a `TypeSpec` subclass is registered under `name`."""
    return name in type_spec_registry._NAME_TO_TYPE_SPEC


def registered_value_class(name: str) -> type | None:
    """The class that the auto-composite or linear-operator spec called `name` builds, or None."""
    value_type = getattr(type_spec_registry._NAME_TO_TYPE_SPEC.get(name), "value_type", None)
    return value_type.__get__(name) if isinstance(value_type, property) else value_type


def deserialize_registered(name: str, state: Any) -> tf.TypeSpec:
    """The spec that TensorFlow makes of a registered name and its decoded state."""
    return type_spec_registry.lookup(name)._deserialize(state)


class ComponentSpec(tf.TypeSpec):
    """`tf.TypeSpec`'s private protocol under public names. Specs are equal if their `key`s are."""

    def __init__(self, *key: Any) -> None:
        self._key = key

    @property
    @abstractmethod
    def component_specs(self) -> list[tf.TypeSpec]:
        """The specs of a value's components."""

    @abstractmethod
    def join(self, components: list[Any]) -> Any:
        """The value that is made of `components`."""

    @property
    def _component_specs(self) -> list[tf.TypeSpec]:
        return self.component_specs

    def _from_components(self, components: list[Any]) -> Any:
        return self.join(components)

    def _to_components(self, value: "ComponentValue") -> list[Any]:
        return value.components

    def _serialize(self) -> tuple[Any, ...]:
        return self._key


class ComponentValue(tf.__internal__.CompositeTensor):
    """A value of a `ComponentSpec`, which functions can take and return."""

    def __init__(self, spec: ComponentSpec, components: list[Any]) -> None:
        self.spec = spec
        self.components = components

    @property
    def _type_spec(self) -> ComponentSpec:
        return self.spec


def has_op(op: str) -> bool:
    """Whether `op` is registered now. Importing a package may change the answer."""
    return op_def_registry.get(op) is not None


def call_flat(function: Any, tensors: Sequence[tf.Tensor], captured: Any = None) -> Any:
    """Calls a concrete function by position, so that no key or argument name has to match.

    `captured` takes the place of its `captured_inputs`.
    """
    return function._call_flat(list(tensors), captured or function.captured_inputs)


def shared_array(tensor: tf.Tensor) -> Any:
    """`tensor.numpy()` without the copy. Never write to it."""
    return tensor._numpy()


def quantize_dense_layers_per_tensor(converter: Any) -> None:
    """TensorFlow 2.15 knows no other way, and ignores this."""
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True


def calibrate(converter: Any) -> bytes:
    """The first half of an int8 conversion: a float model with each tensor's range noted."""
    converter._experimental_calibrate_only = True
    return converter.convert()


def quantize_calibrated(content: bytes, float_ops: Sequence[str]) -> bytes:
    """The second half, which here leaves `float_ops` alone, and has one scale a dense layer."""
    known = inspect.signature(lite_convert.mlir_quantize).parameters
    per_tensor = dict.fromkeys(known.keys() & {"disable_per_channel_for_dense_layers"}, True)
    return lite_convert.mlir_quantize(content, denylisted_ops=list(float_ops), **per_tensor)
