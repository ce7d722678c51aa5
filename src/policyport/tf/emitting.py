"""From a program to a TensorFlow `GraphDef`."""

import itertools
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.graph.definitions import group_dtypes
from policyport.graph.dtypes import VARIANT
from policyport.graph.ir import Body, Node, Program, Tensor, walk
from policyport.private.tensorflow import op_definition


class Emitted:
    """A `GraphDef` with every input of `program`, and the nodes behind its results.

    Weights, and whatever else `is_fed` picks, become placeholders.
    """

    def __init__(
        self, program: Program, is_fed: Callable[[Node], bool] = lambda node: False
    ) -> None:
        self.graph_def = tf.compat.v1.GraphDef()
        self.graph_def.versions.producer = tf.version.GRAPH_DEF_VERSION
        self.fed: list[Node] = []
        self._names: dict[Node, str] = {}
        self._numbers = itertools.count()
        # Not the inputs' own names, which TensorFlow would not tell apart by case.
        placeholders = {name: self._new_name() for name in program.inputs}
        self.inputs = {name: f"{node_name}:0" for name, node_name in placeholders.items()}
        for name, spec in program.inputs.items():
            shape = (program.batch_size, *spec.shape)
            self._placeholder(placeholders[name], spec.dtype, shape)
        for node in program.nodes:
            is_input = node.op == "Input"
            name = placeholders[node.attrs["name"]] if is_input else self._new_name()
            self._names[node] = name
            if node.op == "Weight" or is_fed(node):
                self._placeholder(name, node.dtypes[0], node.shapes.get(0))
                self.fed.append(node)
            elif not is_input:
                self._fill(self.graph_def.node.add(name=name), node, map(self.name, node.inputs))

    def name(self, tensor: Tensor) -> str:
        return f"{self._names[tensor.node]}:{tensor.index}"

    def add_output(self, tensor: Tensor) -> str:
        """A node of its own, which converters need even where two outputs are one tensor."""
        node_def = self.graph_def.node.add(name=self._new_name())
        self._fill(node_def, _identity(tensor), [self.name(tensor)])
        return f"{node_def.name}:0"

    def _new_name(self) -> str:
        return f"n{next(self._numbers)}"

    def _placeholder(self, name: str, dtype: np.dtype, shape: Any) -> None:
        node = Node("Placeholder", (), {"dtype": dtype, "shape": shape}, (dtype,))
        self._fill(self.graph_def.node.add(name=name), node, ())

    def _fill(self, node_def: Any, node: Node, inputs: Iterable[str]) -> None:
        node_def.op = node.op
        node_def.input.extend(inputs)
        for name, value in encode_attrs(node).items():
            node_def.attr[name].CopyFrom(value)
        for name, body in node.bodies.items():
            node_def.attr[name].func.name = self._function(body)

    def _function(self, body: Body) -> str:
        function = self.graph_def.library.function.add()
        signature = function.signature
        # TensorFlow keeps one library for the whole process.
        signature.name = f"body_{uuid.uuid4().hex[:12]}"
        signature.is_stateful = any(node.is_stateful for node in walk(body.outputs))
        # Distinct from an outer body's arguments, or tf2onnx mixes the two up.
        arguments = [self._new_name() for _ in body.dtypes]
        for argument, dtype in zip(arguments, body.dtypes, strict=True):
            signature.input_arg.add(name=argument, type=type_enum(dtype))
        names: dict[Node, list[str]] = {}
        for node in walk(body.outputs):
            if node.op == "Argument":
                names[node] = [arguments[node.attrs["index"]]]
                continue
            name = self._new_name()
            inputs = [names[tensor.node][tensor.index] for tensor in node.inputs]
            self._fill(function.node_def.add(name=name), node, inputs)
            attrs = {"dtype": node.dtypes[0]} | node.attrs
            names[node] = [
                f"{name}:{group.name}:{index}"
                for group in op_definition(node.op).output_arg
                for index in range(len(group_dtypes(group, attrs)))
            ]
        for index, tensor in enumerate(body.outputs):
            name = self._new_name()
            source = names[tensor.node][tensor.index]
            self._fill(function.node_def.add(name=name), _identity(tensor), [source])
            signature.output_arg.add(name=f"result_{index}", type=type_enum(tensor.dtype))
            function.ret[f"result_{index}"] = f"{name}:output:0"
        return signature.name


def tf_dtype(dtype: np.dtype) -> tf.DType:
    return tf.variant if dtype == VARIANT else tf.as_dtype(dtype)


def type_enum(dtype: np.dtype) -> int:
    return tf_dtype(dtype).as_datatype_enum


def _identity(tensor: Tensor) -> Node:
    return Node("Identity", (), {"T": tensor.dtype}, (tensor.dtype,))


_FIELDS = {"int": "i", "float": "f", "bool": "b", "string": "s", "type": "type"}
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "type": type_enum,
    "string": tf.compat.as_bytes,
    "shape": lambda shape: tf.TensorShape(shape).as_proto(),
    "tensor": tf.make_tensor_proto,
}


def encode_attrs(node: Node) -> dict[str, Any]:
    """All but its bodies, as `AttrValue`s."""
    attrs = node.attrs | {"dtype": node.dtypes[0]} if node.op == "Const" else node.attrs
    declared = (attr for attr in op_definition(node.op).attr if attr.name in attrs)
    return {attr.name: _encode_attr(attr.type, attrs[attr.name]) for attr in declared}


def _encode_attr(attr_type: str, value: Any) -> Any:
    target = tf.compat.v1.AttrValue()
    kind = attr_type.removeprefix("list(").removesuffix(")")
    field, encode = _FIELDS.get(kind, kind), _ENCODERS.get(kind, lambda item: item)
    if kind != attr_type:
        target.list.SetInParent()
        getattr(target.list, field).extend(map(encode, value))
    elif kind in _FIELDS:
        setattr(target, field, encode(value))
    else:
        getattr(target, field).CopyFrom(encode(value))
    return target
