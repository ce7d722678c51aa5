"""Repairs the names of arguments and fields, which TensorFlow once took as they came."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

from policyport.savedmodel.object_graph import saved_structures, traces_of, walk
from policyport.savedmodel.protos import MetaGraphDef, StructuredValue


def rename_keyword_arguments(meta_graph: MetaGraphDef) -> bool:
    """Renames keyword arguments that TensorFlow would refuse or, worse, reorder.

    TensorFlow turns each into an identifier, then sorts those. `a-b` and `a_b` collide, `class` is
    refused, and `pos/x` changes places with `pos0`, so that each gets the other's tensor. The keys
    in `signature_def` stay, and a restored signature takes them too unless they collide.
    """
    objects = meta_graph.object_graph_def
    # A trace must keep the names that its Python function declares.
    declared = {name for node in objects.nodes if _keyword_only(node) for name in traces_of(node)}
    renamed = [
        _rename_keys(keywords)
        for name in objects.concrete_functions.keys() - declared
        for keywords in _keywords(objects.concrete_functions[name])
    ]
    return any(renamed)


def accept_bound_keywords(meta_graph: MetaGraphDef) -> bool:
    """Gives `**kwargs` to a function that was traced with a keyword that it does not declare.

    Up to TF 2.2, `functools.partial` left one in `get_initial_state` of a fixed batch size.
    """
    objects = meta_graph.object_graph_def
    changed = False
    for node in objects.nodes:
        parameters = _parameters(node)
        if "varkw" not in parameters or parameters["varkw"].string_value:
            continue
        known = {*_keyword_only(node), *_strings(parameters["args"])}
        traced = {
            _as_tensorflow_spells(key)
            for name in traces_of(node)
            for keywords in _keywords(objects.concrete_functions[name])
            for key in keywords.dict_value.fields
        }
        if traced - set(map(_as_tensorflow_spells, known)):
            parameters["varkw"].string_value, changed = "bound_keywords", True
    return changed


def _parameters(node: Any) -> dict[str, StructuredValue]:
    """The fields of a function's `inspect.FullArgSpec`; none for any other node."""
    function = node.function if node.HasField("function") else node.bare_concrete_function
    fields = function.function_spec.fullargspec.named_tuple_value.values
    return {field.key: field.value for field in fields}


def _keyword_only(node: Any) -> list[str]:
    return _strings(_parameters(node).get("kwonlyargs", StructuredValue()))


def _strings(names: StructuredValue) -> list[str]:
    return [name.string_value for name in names.list_value.values]


def _keywords(trace: Any) -> list[StructuredValue]:
    """The second half of its `(args, kwargs)`."""
    return trace.canonicalized_input_signature.tuple_value.values[1:]


def safe_keywords(keys: Iterable[str]) -> dict[str, str]:
    """A new name for each key, in sorted order. Empty if TensorFlow takes them as they are."""
    names = sorted(keys)
    spelled = [_as_tensorflow_spells(name) for name in names]
    if all(map(_is_identifier, spelled)) and spelled == sorted(set(spelled)):
        return {}
    width = len(str(len(names) - 1))
    return {name: f"arg{i:0{width}}_{_letters(name)}" for i, name in enumerate(names)}


def _rename_keys(keywords: StructuredValue) -> bool:
    fields = keywords.dict_value.fields
    if renamed := {new: fields[old] for old, new in safe_keywords(fields).items()}:
        keywords.CopyFrom(StructuredValue(dict_value={"fields": renamed}))
    return bool(renamed)


def rename_tuple_fields(meta_graph: MetaGraphDef) -> bool:
    """Renames named tuples, and their fields, that `collections.namedtuple` would refuse."""
    changed = False
    for structure in saved_structures(meta_graph).values():
        for named in (v.named_tuple_value for v in walk(structure) if v.named_tuple_value.name):
            if not _is_identifier(named.name):
                named.name, changed = f"Tuple_{_letters(named.name)}", True
            for position, pair in enumerate(named.values):
                if not _is_identifier(pair.key) or pair.key.startswith("_"):
                    pair.key, changed = f"field_{position}", True
    return changed


def _as_tensorflow_spells(name: str) -> str:
    spelled = "".join(letter if letter.isalnum() else "_" for letter in name)
    return spelled if not spelled or spelled[0].isalpha() else f"arg_{spelled}"


def _is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _letters(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


NAME_REPAIRS = (rename_keyword_arguments, accept_bound_keywords, rename_tuple_fields)
"""They edit nothing but `saved_structures`."""
