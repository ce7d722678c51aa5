"""Reads a class's name and constructor arguments out of a type spec of any generation."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from policyport.errors import SourceError
from policyport.savedmodel.protos import StructuredValue, TypeSpecProto

Arguments = dict[str, StructuredValue]
_Reader = Callable[[StructuredValue, str], tuple[Arguments, Arguments]]


class Generation(Enum):
    """How a type spec lays out its state."""

    BUILT_IN = "TensorFlow's own"
    LEGACY = "TFP 0.10-0.20 as_composite"
    EARLY_AUTO_COMPOSITE = "TFP 0.12 auto-composite"
    AUTO_COMPOSITE = "TFP 0.13+ auto-composite"
    DEFERRED_TENSOR = "TFP deferred tensor"
    LINEAR_OPERATOR = "linear operator"
    EXTENSION_TYPE = "extension type"
    OPAQUE = "unknown"

    @property
    def holds_arguments(self) -> bool:
        """Whether calling the class with the saved state rebuilds the value."""
        return self not in (Generation.BUILT_IN, Generation.EXTENSION_TYPE, Generation.OPAQUE)


@dataclass(frozen=True)
class Record:
    """What a type spec says, with the values still encoded."""

    generation: Generation
    module: str
    class_name: str
    components: Arguments
    """Arguments that hold specs in place of tensors, in the order that a function emits them."""
    constants: Arguments

    @property
    def full_name(self) -> str:
        return f"{self.module}.{self.class_name}" if self.module else self.class_name


_REGISTERED, _EXTENSION_TYPE = 12, 13
_GENERATION_OF_ENUM = {
    **dict.fromkeys(range(1, 11), Generation.BUILT_IN),
    _EXTENSION_TYPE: Generation.EXTENSION_TYPE,
    275837168: Generation.LEGACY,
    321584790: Generation.EARLY_AUTO_COMPOSITE,
}
# A registered spec shows its generation by its name's prefix and suffix; the first match wins.
_GENERATION_OF_NAME = (
    ("", "_ACTTypeSpec", Generation.AUTO_COMPOSITE),
    ("tfp.distributions.", "Spec", Generation.AUTO_COMPOSITE),
    ("tfp.util.", "BatchableSpec", Generation.DEFERRED_TENSOR),
    ("tfp.util.", "Spec", Generation.DEFERRED_TENSOR),
    ("tf.linalg.", "Spec", Generation.LINEAR_OPERATOR),
    ("tf.NoneTensor", "Spec", Generation.BUILT_IN),
    ("tf.RowPartition", "Spec", Generation.BUILT_IN),
)


def read_record(spec: TypeSpecProto) -> Record:
    """Reads `spec`, which may come from TensorFlow's descriptor pool or from the private one."""
    generation, full_name = _classify(spec)
    module, _, class_name = full_name.rpartition(".")
    try:
        if generation is Generation.LEGACY:
            module, class_name = map(_text, _items(_items(spec.type_state, at_least=2)[1]))
        components, constants = _ARGUMENT_READERS[generation](spec.type_state, class_name)
    except ValueError as error:
        raise malformed(spec, error) from error
    return Record(generation, module, class_name, components, constants)


def is_found_by_name(spec: TypeSpecProto) -> bool:
    """Whether TensorFlow looks for `spec`'s class in its registry of names, and not by number."""
    return spec.type_spec_class in (_REGISTERED, _EXTENSION_TYPE)


def malformed(spec: TypeSpecProto, cause: Exception) -> SourceError:
    """The error for a spec that no release can have written."""
    return SourceError(
        f"The type spec {spec.type_spec_class_name!r} is malformed: {cause}\n"
        "The SavedModel is damaged or was edited. Copy it again from where it was saved."
    )


def _classify(spec: TypeSpecProto) -> tuple[Generation, str]:
    name = spec.type_spec_class_name
    if spec.type_spec_class != _REGISTERED:
        generation = _GENERATION_OF_ENUM.get(spec.type_spec_class, Generation.OPAQUE)
        return generation, name.removesuffix(".Spec")
    for prefix, suffix, generation in _GENERATION_OF_NAME:
        if name.startswith(prefix) and name.endswith(suffix):
            return generation, name.removesuffix(suffix)
    return Generation.OPAQUE, name


def _dictionaries_at(components: int, constants: int) -> _Reader:
    def read(state: StructuredValue, _class_name: str) -> tuple[Arguments, Arguments]:
        items = _items(state, at_least=max(components, constants) + 1)
        return _sorted_fields(items[components]), _sorted_fields(items[constants])

    return read


def _deferred_tensor(state: StructuredValue, class_name: str) -> tuple[Arguments, Arguments]:
    """The state names the components differently from the constructor, whose names order them."""
    transform = "bijector" if class_name == "TransformedVariable" else "transform_fn"
    saved_as = {
        "also_track": "also_track_spec",
        "pretransformed_input": "input_spec",
        transform: "transform_or_spec",
    }
    pairs = _pairs(state)
    components = {name: pairs.pop(key) for name, key in sorted(saved_as.items()) if key in pairs}
    return components, pairs


_ARGUMENT_READERS: dict[Generation, _Reader] = {
    # (1, (module, class), components, constants)
    Generation.LEGACY: _dictionaries_at(2, 3),
    # (version, components, constants, ...): each version appended a field that only saving needs.
    Generation.EARLY_AUTO_COMPOSITE: _dictionaries_at(1, 2),
    Generation.AUTO_COMPOSITE: _dictionaries_at(1, 2),
    # (components, constants, names of static fields)
    Generation.LINEAR_OPERATOR: _dictionaries_at(0, 1),
    # ((name, value), ...)
    Generation.DEFERRED_TENSOR: _deferred_tensor,
    Generation.EXTENSION_TYPE: lambda state, _: (_pairs(state), {}),
    Generation.OPAQUE: lambda state, _: ({}, {"state": state}),
    Generation.BUILT_IN: lambda *_: ({}, {}),
}


def _sorted_fields(value: StructuredValue) -> Arguments:
    fields = _field(value, "dict_value").fields
    return {name: fields[name] for name in sorted(fields)}


def _pairs(value: StructuredValue) -> Arguments:
    return {_text(name): item for name, item in map(_items, _items(value))}


def _items(value: StructuredValue, at_least: int = 0) -> list[StructuredValue]:
    items = list(_field(value, "tuple_value").values)
    if len(items) < at_least:
        raise ValueError(f"expected {at_least} fields, found {len(items)}")
    return items


def _text(value: StructuredValue) -> str:
    return _field(value, "string_value")


def _field(value: StructuredValue, kind: str) -> StructuredValue:
    if not value.HasField(kind):
        raise ValueError(f"expected a {kind}, found {value.WhichOneof('kind')}")
    return getattr(value, kind)
