"""A type spec that can stand for any saved class, and the raw value that it describes."""

from contextlib import suppress
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2

from policyport.errors import PolicyError, UnsupportedError
from policyport.private import tensorflow as tf_private
from policyport.savedmodel.type_specs import layouts
from policyport.tf.type_specs.classes import construct

_MOST_TENSORS = 100_000  # far beyond any real value; keeps a damaged count from exhausting memory


class UnavailableClassError(UnsupportedError):
    """A saved object cannot be rebuilt. `parameters` holds what it was made from."""

    class_name: str
    parameters: dict[str, Any]


class SavedSpec(tf_private.ComponentSpec):
    """Turns a restored function's tensors into the object that the saved function returned.

    Only the outermost spec builds, and it builds the whole tree. If that fails, all of the tree
    stays raw, and so keeps the structure that the spec describes.
    """

    def __init__(self, encoded: bytes, outermost: bool) -> None:
        super().__init__(encoded, outermost)
        self.proto = struct_pb2.TypeSpecProto.FromString(encoded)
        self.record = layouts.read_record(self.proto)
        self._outermost = outermost
        try:
            self._constants = _decode_each(self.record.constants)
            self.parameter_specs = self._with_declared_count(_decode_each(self.record.components))
        except PolicyError:
            raise
        except Exception as error:  # TensorFlow's decoders raise errors of many kinds
            raise layouts.malformed(self.proto, error) from error

    @classmethod
    def from_proto(cls, proto: struct_pb2.TypeSpecProto, *, outermost: bool) -> "SavedSpec":
        return cls(proto.SerializeToString(deterministic=True), outermost)

    @property
    def value_type(self) -> type:
        return SavedValue

    @property
    def component_specs(self) -> list[tf.TypeSpec]:
        return _specs_in(list(self.parameter_specs.values()))

    def join(self, components: list[Any]) -> Any:
        raw = SavedValue(self, components)
        # TensorFlow also packs shapes, names and the like into a spec's structure.
        leaves = tf.nest.flatten(components, expand_composites=True)
        if self._outermost and all(map(tf.is_tensor, leaves)):
            with suppress(Exception):  # `working_distributions` tries again, and reports
                built = raw.build()
                tf.type_spec_from_value(built)  # without one, no function could return it
                return built
        return raw

    def parameters(self, components: list[Any]) -> dict[str, Any]:
        """The saved constructor arguments, with `components` in place of their specs."""
        remaining = iter(components)

        def fill(leaf: Any) -> Any:
            return next(remaining) if isinstance(leaf, tf.TypeSpec) else leaf

        specs = self.parameter_specs
        return self._constants | {name: tf.nest.map_structure(fill, specs[name]) for name in specs}

    def __repr__(self) -> str:
        return f"SavedSpec({self.record.full_name!r}, {self.parameter_specs})"

    def _with_declared_count(self, specs: dict[str, Any]) -> dict[str, Any]:
        """Checks `specs` against the number of tensors, which TensorFlow records from 2.7 on."""
        declared, found = self.proto.num_flat_components, len(_tensor_specs(specs))
        if self.record.generation is layouts.Generation.OPAQUE:
            declared = declared or len(_tensor_specs(self._constants))
        if declared in (0, found):
            return specs
        if not self.record.generation.holds_arguments and 0 < declared <= _MOST_TENSORS:
            return {"tensors": [tf.TensorSpec(None)] * declared}
        raise ValueError(f"it declares {declared} tensors and describes {found}")


class SavedValue(tf_private.ComponentValue):
    """The raw parameters of a saved object that has not been rebuilt."""

    spec: SavedSpec

    @property
    def parameters(self) -> dict[str, Any]:
        return self.spec.parameters(self.components)

    def build(self) -> Any:
        """Makes the object with today's classes, or raises `UnavailableClassError`."""
        parameters = tf.nest.map_structure(_as_argument, self.parameters)
        try:
            return construct(self.spec.record, self.spec.proto.type_spec_class_name, parameters)
        except Exception as cause:  # a constructor may raise anything
            name = self.spec.record.full_name
            shown = "".join(f"\n  {key!r}: {_show(value)}" for key, value in parameters.items())
            error = UnavailableClassError(
                f"Cannot rebuild the saved {name!r}: {cause}\n"
                f"Acting and exporting do not need it. This error's `parameters` are:{shown}"
            )
            error.class_name, error.parameters = name, parameters
            raise error from cause

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A saved object that was not rebuilt has no {name!r}. Its raw values are in "
            "`parameters`; `build()` rebuilds it, or says what is missing."
        )

    def __repr__(self) -> str:
        return f"SavedValue({self.spec.record.full_name!r}, {self.parameters})"


def decode(structure: struct_pb2.StructuredValue, *, outermost: bool) -> Any:
    """Decodes `structure`, with a `SavedSpec` wherever TensorFlow could fail."""
    decoded = tf_private.decode_with(
        structure, _needs_saved_spec, lambda spec: SavedSpec.from_proto(spec, outermost=outermost)
    )
    for leaf in _tensor_specs(decoded):  # TensorFlow's own specs accept any state
        if not isinstance(leaf, tf.TypeSpec | None):
            raise ValueError(f"expected a tensor's spec, found {leaf!r}")
    return decoded


def _needs_saved_spec(spec: struct_pb2.TypeSpecProto) -> bool:
    """False for TensorFlow's own specs, and for those that only their registered class can read."""
    generation = layouts.read_record(spec).generation
    if generation is layouts.Generation.BUILT_IN:
        return False
    is_registered = layouts.is_found_by_name(spec) and tf_private.is_registered(
        spec.type_spec_class_name
    )
    return generation.holds_arguments or not is_registered


def _decode_each(arguments: dict[str, struct_pb2.StructuredValue]) -> dict[str, Any]:
    return {name: decode(value, outermost=False) for name, value in arguments.items()}


def _specs_in(structure: Any) -> list[tf.TypeSpec]:
    return [leaf for leaf in tf.nest.flatten(structure) if isinstance(leaf, tf.TypeSpec)]


def _tensor_specs(structure: Any) -> list[Any]:
    return tf.nest.flatten(_specs_in(structure), expand_composites=True)


def _as_argument(leaf: Any) -> Any:
    if isinstance(leaf, SavedValue):
        return leaf.build()
    if tf.is_symbolic_tensor(leaf) and leaf.dtype.is_integer:
        # From TFP 0.12, `as_composite` saved ranks and shapes as tensors. TFP needs their values.
        value = tf_private.static_value_through_calls(leaf)
        return leaf if value is None else value
    return leaf


def _show(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 200 else f"{text[:200]}..."
