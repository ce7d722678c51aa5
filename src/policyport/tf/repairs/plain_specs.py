"""Replaces each type spec that is not TensorFlow's own by the named tensors that it is made of."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
import tree

from policyport.savedmodel.object_graph import saved_structures, walk
from policyport.savedmodel.protos import MetaGraphDef, StructuredValue, TensorInfo, TypeSpecProto
from policyport.savedmodel.type_specs.layouts import Generation, read_record
from policyport.tf.type_specs.registration import decode_structure


def strip_type_specs(meta_graph: MetaGraphDef) -> None:
    """Edits `meta_graph` in place. No function's flat arguments or results change."""
    for key, signature in meta_graph.signature_def.items():
        _split_composites(signature.inputs, _component_keys(signature.inputs))
        keys = _component_keys(signature.outputs)
        for results in _signature_results(meta_graph, key):
            _split_results(results, signature.outputs, keys)
        _split_composites(signature.outputs, keys)
    traces = meta_graph.object_graph_def.concrete_functions
    for signature in (function.signature for function in meta_graph.graph_def.library.function):
        if signature.name in traces and _make_plain(traces[signature.name].output_signature):
            dtypes = [output.type for output in signature.output_arg]
            _correct_dtypes(traces[signature.name].output_signature, dtypes)
    for structure in saved_structures(meta_graph).values():
        _make_plain(structure)


def _make_plain(structure: StructuredValue) -> bool:
    changed = False
    for value in walk(structure):
        if value.HasField("type_spec_value") and _is_foreign(value.type_spec_value):
            value.CopyFrom(_parameters(value.type_spec_value))
            changed = True
    return changed


def _correct_dtypes(results: StructuredValue, dtypes: list[int]) -> None:
    """An unknown spec does not say what its tensors are, but the function that returns it does."""
    position = 0
    for value in walk(results):
        if value.tensor_spec_value.shape.unknown_rank:
            value.tensor_spec_value.dtype = dtypes[position]
        if value.WhichOneof("kind").endswith("spec_value"):
            position += len(_flat_specs(value))


def _flat_specs(value: StructuredValue) -> list[tf.TensorSpec]:
    return tf.nest.flatten(decode_structure(value), expand_composites=True)


def _is_foreign(spec: TypeSpecProto) -> bool:
    return read_record(spec).generation is not Generation.BUILT_IN


def _parameters(spec: TypeSpecProto) -> StructuredValue:
    """A dict of the spec's components or, where sorting would reorder them, a named tuple."""
    components = _components(spec)
    plain = StructuredValue()
    if list(components) == sorted(components):
        plain.dict_value.SetInParent()
        for name, component in components.items():
            plain.dict_value.fields[name].CopyFrom(component)
    else:
        plain.named_tuple_value.name = "Parameters"
        for name, component in components.items():
            plain.named_tuple_value.values.add(key=name.lstrip("_"), value=component)
    return plain


def _components(spec: TypeSpecProto) -> dict[str, StructuredValue]:
    record = read_record(spec)
    if record.generation is not Generation.OPAQUE:
        return record.components
    tensors = StructuredValue()
    tensors.list_value.SetInParent()
    for leaf in _flat_specs(StructuredValue(type_spec_value=spec)):
        unknown = tensors.list_value.values.add().tensor_spec_value
        unknown.dtype, unknown.shape.unknown_rank = leaf.dtype.as_datatype_enum, True
    return {"tensors": tensors}


def _holds_foreign(tensor: TensorInfo) -> bool:
    return tensor.HasField("composite_tensor") and _is_foreign(tensor.composite_tensor.type_spec)


def _pieces(tensor: TensorInfo) -> list[TensorInfo]:
    return list(tensor.composite_tensor.components) if _holds_foreign(tensor) else [tensor]


def _component_keys(tensors: Mapping[str, TensorInfo]) -> dict[str, list[str]]:
    """A signature is flat: `output_0` becomes `output_0/loc` and `output_0/scale`."""
    if not any(map(_holds_foreign, tensors.values())):
        return {}
    keys = {key: _piece_keys(key, tensors[key]) for key in sorted(tensors)}
    in_order = [new for group in keys.values() for new in group]
    if in_order == sorted(set(in_order)):
        return keys
    # A function's results are handed out in the order of their keys.
    numbers = itertools.count()
    return {key: [f"{next(numbers):04}/{new}" for new in group] for key, group in keys.items()}


def _piece_keys(key: str, tensor: TensorInfo) -> list[str]:
    if not _holds_foreign(tensor):
        return [key]
    plain = StructuredValue(type_spec_value=tensor.composite_tensor.type_spec)
    _make_plain(plain)
    return [
        "/".join(map(str, (key, *path)))
        for path, leaf in tree.flatten_with_path(decode_structure(plain))
        if isinstance(leaf, tf.TypeSpec)
        for _ in tf.nest.flatten(leaf, expand_composites=True)
    ]


def _split_composites(tensors: Any, keys: dict[str, list[str]]) -> None:
    originals = {key: copy.deepcopy(tensors[key]) for key in keys}
    for key in keys:
        del tensors[key]
    for key, original in originals.items():
        for new, piece in zip(keys[key], _pieces(original), strict=True):
            tensors[new].CopyFrom(piece)


def _signature_results(meta_graph: MetaGraphDef, key: str) -> Iterator[StructuredValue]:
    """The structure of what the signature's function returns. A TF 1 graph has none."""
    objects = meta_graph.object_graph_def
    for holder in objects.nodes:
        for child in holder.children if holder.user_object.identifier == "signature_map" else ():
            if child.local_name == key:
                name = objects.nodes[child.node_id].bare_concrete_function.concrete_function_name
                yield objects.concrete_functions[name].output_signature


def _split_results(
    results: StructuredValue, outputs: Mapping[str, TensorInfo], keys: dict[str, list[str]]
) -> None:
    fields = results.dict_value.fields
    originals = {key: copy.deepcopy(fields[key]) for key in keys}
    for key in keys:
        del fields[key]
    for key, original in originals.items():
        for new, piece in zip(keys[key], _pieces(outputs[key]), strict=True):
            if _holds_foreign(outputs[key]):
                spec = fields[new].tensor_spec_value
                spec.name, spec.dtype = new, piece.dtype
                spec.shape.CopyFrom(piece.tensor_shape)
            else:
                fields[new].CopyFrom(original)
