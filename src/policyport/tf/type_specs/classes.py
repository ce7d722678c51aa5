"""Finds today's class for a saved name, and calls it with the saved arguments.

A saved name is only ever compared with classes that the process has already defined, and only with
distributions, bijectors and their parts. It never picks a module to import.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import tensorflow as tf

from policyport.private import tensorflow as tf_private
from policyport.private.tfp import patch_tfp
from policyport.savedmodel.type_specs.layouts import Generation, Record
from policyport.savedmodel.type_specs.releases import REMOVED_CLASSES
from policyport.savedmodel.type_specs.resolution import Supplier, dropped_arguments, supplier_of

_TFP_MODULES = "tensorflow_probability.python."


def construct(record: Record, saved_name: str, arguments: dict[str, Any]) -> Any:
    """Builds what `record` describes. Raises LookupError if nobody supplies its class."""
    supplier = supplier_of(record)
    if supplier is Supplier.NOBODY:
        raise LookupError("TFP 0.12's auto-composite spec does not record the class.")
    if not record.generation.holds_arguments:
        raise LookupError("import the module that defines it before loading the policy.")

    with tf.init_scope():  # importing TFP takes seconds, so it waits until here: often mid-trace
        from policyport.tf.type_specs import retired, stand_ins
    patch_tfp()

    constructor: Callable[..., Any] | None
    match supplier:
        case Supplier.STAND_IN:
            constructor = getattr(stand_ins, record.class_name)
        case Supplier.REPLACEMENT:
            constructor = getattr(retired, REMOVED_CLASSES[record.class_name])
        case Supplier.PROGRAM:
            constructor = _program_class(record, saved_name)
        case Supplier.TENSORFLOW:
            constructor = _library_class("tensorflow.python.", record.module, record.class_name)
        case _:
            constructor = _library_class(_TFP_MODULES, record.module, record.class_name)
            arguments = retired.update(record.class_name, arguments, dropped_arguments(record))
    if constructor is None:
        raise LookupError("this program has no such class. Define or import it, then try again.")
    return constructor(**arguments)


def _program_class(record: Record, saved_name: str) -> type | None:
    if record.generation is not Generation.LEGACY and (
        registered := tf_private.registered_value_class(saved_name)
    ):
        return registered
    wanted = (record.module, record.class_name)
    matches = [cls for cls in _defined_classes() if (cls.__module__, cls.__name__) == wanted]
    return matches[-1] if matches else None  # a notebook may have defined it again


@cache
def _library_class(root: str, module: str, name: str) -> type | None:
    """The class under `root` called `name`; among namesakes, the one nearest to `module`.

    `_Chain` and the like are `Chain` for parts that were not composite when they were saved.
    """
    saved_path = module.removeprefix(root).removeprefix("tfp.").split(".")

    def fit(cls: type) -> tuple[int, bool]:
        path = cls.__module__.removeprefix(root).split(".")
        shared = sum(ours == saved for ours, saved in zip(path, saved_path, strict=False))
        return shared, not cls.__name__.startswith("_")

    namesakes = [
        cls
        for cls in _defined_classes()
        if cls.__module__.startswith(root) and cls.__name__ in (name, name.lstrip("_"))
    ]
    return max(namesakes, key=fit, default=None)


def _defined_classes() -> Iterator[type]:
    import tensorflow_probability as tfp

    pending = [
        tf.linalg.LinearOperator,
        tfp.bijectors.Bijector,
        tfp.distributions.Distribution,
        tfp.experimental.AutoCompositeTensor,
        tfp.util.DeferredTensor,
    ]
    for cls in pending:
        pending.extend(type.__subclasses__(cls))
        yield cls
