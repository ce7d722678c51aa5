"""Repairs names that old releases saved freely and that must now be Python identifiers."""

import keyword
import re

from policyport.loading.nested_values import saved_structures, walk
from policyport.source.protos import MetaGraphDef, StructuredValue


def rename_keyword_arguments(meta_graph: MetaGraphDef) -> bool:
    """Renames keyword arguments that TensorFlow would refuse or, worse, reorder.

    TensorFlow turns each into an identifier, then sorts those. `a-b` and `a_b` collide, `class` is
    refused, and `pos/x` changes places with `pos0`, so that each gets the other's tensor. The keys
    in `signature_def`, which sessions and servers use, stay as they are.
    """
    objects = meta_graph.object_graph_def
    renamed = {}
    for name, function in objects.concrete_functions.items():
        for keywords in function.canonicalized_input_signature.tuple_value.values[1:]:
            if new_names := _rename_keys(keywords):
                renamed[name] = new_names
    for node in objects.nodes:
        bare = node.bare_concrete_function
        if new_names := renamed.get(bare.concrete_function_name):
            bare.argument_keywords[:] = [new_names.get(old, old) for old in bare.argument_keywords]
    return bool(renamed)


def _rename_keys(keywords: StructuredValue) -> dict[str, str]:
    fields = keywords.dict_value.fields
    old_names = sorted(fields)
    new_names = [_as_tensorflow_spells(name) for name in old_names]
    if all(map(_is_identifier, new_names)) and new_names == sorted(set(new_names)):
        return {}
    width = len(str(len(old_names) - 1))
    renamed = {old: f"arg{i:0{width}}_{_letters(old)}" for i, old in enumerate(old_names)}
    replacement = StructuredValue()
    for old, new in renamed.items():
        replacement.dict_value.fields[new].CopyFrom(fields[old])
    keywords.CopyFrom(replacement)
    return renamed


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
