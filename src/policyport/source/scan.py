"""Reads a SavedModel's protos, without TensorFlow and without running any of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from policyport.source.locate import Location
from policyport.source.protos import (
    MetaGraphDef,
    SavedModel,
    StructuredValue,
    TensorInfo,
    TypeSpecProto,
)


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """What a SavedModel's files say. The protos are shared: never change them."""

    location: Location
    model: SavedModel
    meta_graph: MetaGraphDef
    """The one to load."""
    tensorflow_version: str
    type_specs: tuple[TypeSpecProto, ...]
    """Every distinct one, each after those nested in it."""


def scan(location: Location) -> Scan:
    """Parses the SavedModel at `location`."""
    model = SavedModel.FromString((location.path / "saved_model.pb").read_bytes())
    meta_graph = model.meta_graphs[0]
    specs = {spec.SerializeToString(deterministic=True): spec for spec in _type_specs(meta_graph)}
    version = meta_graph.meta_info_def.tensorflow_version
    return Scan(location, model, meta_graph, version, tuple(specs.values()))


def _type_specs(meta_graph: MetaGraphDef) -> Iterator[TypeSpecProto]:
    for structure in _structures(meta_graph):
        yield from _specs_in_structure(structure)
    for signature in meta_graph.signature_def.values():
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            yield from _specs_in_tensor(tensor)


def _structures(meta_graph: MetaGraphDef) -> Iterator[StructuredValue]:
    objects = meta_graph.object_graph_def
    for function in objects.concrete_functions.values():
        yield function.canonicalized_input_signature
        yield function.output_signature
    for node in objects.nodes:
        kind = node.WhichOneof("kind")
        if kind in ("function", "bare_concrete_function"):
            function_spec = getattr(node, kind).function_spec
            yield function_spec.fullargspec
            yield function_spec.input_signature


def _specs_in_structure(structure: StructuredValue) -> Iterator[TypeSpecProto]:
    match structure.WhichOneof("kind"):
        case "list_value" | "tuple_value" as kind:
            children = getattr(structure, kind).values
        case "dict_value":
            children = structure.dict_value.fields.values()
        case "named_tuple_value":
            children = [pair.value for pair in structure.named_tuple_value.values]
        case "type_spec_value":
            yield from _specs_in_spec(structure.type_spec_value)
            return
        case _:
            return
    for child in children:
        yield from _specs_in_structure(child)


def _specs_in_spec(spec: TypeSpecProto) -> Iterator[TypeSpecProto]:
    yield from _specs_in_structure(spec.type_state)
    yield spec


def _specs_in_tensor(tensor: TensorInfo) -> Iterator[TypeSpecProto]:
    if tensor.HasField("composite_tensor"):
        yield from _specs_in_spec(tensor.composite_tensor.type_spec)
        for component in tensor.composite_tensor.components:
            yield from _specs_in_tensor(component)
