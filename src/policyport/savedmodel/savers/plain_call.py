"""Which traces of a function a call takes that gives nothing but the observation."""

from typing import Any

from policyport.errors import UnsupportedError
from policyport.savedmodel.functions import SavedFunction, root_children
from policyport.savedmodel.object_graph import walk
from policyport.savedmodel.paths import listing
from policyport.savedmodel.protos import StructuredValue
from policyport.savedmodel.scan import Scan

_SCALARS = ("bool_value", "int64_value", "float64_value", "string_value")
_TENSOR = "a tensor"


def plain_traces(scan: Scan, traces: list[SavedFunction]) -> list[SavedFunction]:
    """Those that leave each optional argument at its default, one for each kind of input.

    If none does, a single way to call it outside training will do.
    """
    overrides = [(t, _overrides(scan, t)) for t in traces if t.tensor_arguments]
    acting = [(trace, given) for trace, given in overrides if given.get("training") is not True]
    chosen = [trace for trace, given in acting if not given]
    ways = sorted({", ".join(f"{k}={v}" for k, v in given.items()) for _, given in acting})
    if not chosen and len(ways) > 1:
        raise UnsupportedError(
            f"{scan.location.shown!r} has no `__call__` for an observation alone, and several "
            f"for other arguments:\n{listing(list(map(repr, ways)))}\n"
            "Call the one that you mean through `policy.saved_model`, or save that one alone."
        )
    distinct: dict[str, SavedFunction] = {}
    for trace in chosen or [trace for trace, _ in acting]:
        distinct.setdefault(repr(trace.tensor_arguments), trace)
    return list(distinct.values())


def _overrides(scan: Scan, trace: SavedFunction) -> dict[Any, Any]:
    """The arguments that a plain call would give other values, or none."""
    node = root_children(scan)[trace.attribute]
    spec = (
        node.function if node.HasField("function") else node.bare_concrete_function
    ).function_spec
    declared = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    names, defaults = (_items(declared.get(key, StructuredValue())) for key in ("args", "defaults"))
    names = [name.string_value for name in names][spec.is_method :]
    usual = dict(zip(names[::-1], defaults[::-1], strict=False))
    usual |= declared.get("kwonlydefaults", StructuredValue()).dict_value.fields
    saved = scan.meta_graph.object_graph_def.concrete_functions[trace.name]
    positional, keywords = _items(saved.canonicalized_input_signature)
    given = {(names[i:] or [i])[0]: value for i, value in enumerate(_items(positional))}
    found = {}
    for name, argument in (given | dict(keywords.dict_value.fields)).items():
        value = _python_value(argument)
        # Keras resolves a `training` that was left open to False.
        default = _python_value(usual[name]) if name in usual else _TENSOR
        if value != default and not (name == "training" and not value and default is not True):
            found[name] = value
    return found


def _items(value: StructuredValue) -> list[StructuredValue]:
    return [*value.list_value.values, *value.tuple_value.values]


def _python_value(value: StructuredValue) -> Any:
    if any((part.WhichOneof("kind") or "").endswith("spec_value") for part in walk(value)):
        return _TENSOR
    kind = value.WhichOneof("kind")
    if kind in ("list_value", "tuple_value"):
        return tuple(map(_python_value, _items(value)))
    if kind == "dict_value":
        return {key: _python_value(item) for key, item in sorted(value.dict_value.fields.items())}
    return (
        None if kind == "none_value" else getattr(value, kind) if kind in _SCALARS else str(value)
    )
