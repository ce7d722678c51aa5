"""Decides, from the protos alone, who supplies the class that a type spec names."""

from dataclasses import dataclass
from enum import Enum

from policyport.savedmodel.protos import TypeSpecProto
from policyport.savedmodel.type_specs import layouts, releases


class Supplier(Enum):
    """Where a saved class comes from today."""

    TENSORFLOW = "TensorFlow's class"
    TFP = "today's TFP class"
    REPLACEMENT = "replacement for a class that TFP removed"
    STAND_IN = "stand-in for the TF-Agents class"
    PROGRAM = "your program's class if it defines one, else raw parameters"
    NOBODY = "raw parameters: the file does not name the class"


@dataclass(frozen=True)
class SpecDescription:
    """A type spec, as `policyport inspect` reports it."""

    saved_name: str
    class_name: str
    generation: str
    resolution: str
    bare_load_error: str | None
    """What `tf.saved_model.load` says if only TensorFlow is imported; None if it succeeds."""


def describe(spec: TypeSpecProto) -> SpecDescription:
    """Describes `spec` itself; each spec nested in it has a description of its own."""
    record = layouts.read_record(spec)
    resolution = supplier_of(record).value
    if dropped := dropped_arguments(record):
        resolution += f", converting {', '.join(dropped)}"
    return SpecDescription(
        saved_name=spec.type_spec_class_name,
        class_name=record.full_name,
        generation=record.generation.value,
        resolution=resolution,
        bare_load_error=_bare_load_error(spec, record),
    )


def supplier_of(record: layouts.Record) -> Supplier:
    """Who is asked for the class."""
    package = record.module.partition(".")[0]
    if record.generation is layouts.Generation.EARLY_AUTO_COMPOSITE:
        return Supplier.NOBODY
    if record.generation is layouts.Generation.BUILT_IN:
        return Supplier.TENSORFLOW
    if record.generation is layouts.Generation.LINEAR_OPERATOR:
        # Whoever defines an operator, it is registered under `tf.linalg`.
        is_own = record.class_name.startswith("LinearOperator")
        return Supplier.TENSORFLOW if is_own else Supplier.PROGRAM
    if package in releases.STAND_IN_PACKAGES and record.class_name in releases.AGENTS_CLASSES:
        return Supplier.STAND_IN
    if package in releases.TFP_PACKAGES:
        is_removed = record.class_name in releases.REMOVED_CLASSES
        return Supplier.REPLACEMENT if is_removed else Supplier.TFP
    return Supplier.TENSORFLOW if package == "tensorflow" else Supplier.PROGRAM


def dropped_arguments(record: layouts.Record) -> list[str]:
    """The saved arguments that today's TFP class does not take."""
    if supplier_of(record) is not Supplier.TFP:
        return []
    dropped = releases.DROPPED_ARGUMENTS.get(record.class_name.lstrip("_"), ())
    return [name for name in dropped if name in record.components or name in record.constants]


def _bare_load_error(spec: TypeSpecProto, record: layouts.Record) -> str | None:
    name = spec.type_spec_class_name
    if record.generation in (layouts.Generation.BUILT_IN, layouts.Generation.EXTENSION_TYPE):
        return None
    if not layouts.is_found_by_name(spec):
        return f"The type {name!r} is not supported by this version of TensorFlow."
    if supplier_of(record) is Supplier.TENSORFLOW:
        return None
    return f"The type {name!r} has not been registered."
