"""Nests of dicts, lists and tuples, in `tf.nest` order, without TensorFlow. None holds no leaf."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any, TypeAlias

import tree

Nest: TypeAlias = Any
NestPath: TypeAlias = tuple[str | int, ...]


def leaves_with_paths(nest: Nest) -> list[tuple[NestPath, Any]]:
    return [(path, leaf) for path, leaf in tree.flatten_with_path(nest) if leaf is not None]


def leaves(nest: Nest) -> list[Any]:
    return [leaf for leaf in tree.flatten(nest) if leaf is not None]


def map_leaves(function: Callable[[Any], Any], nest: Nest) -> Nest:
    return pack(nest, [function(leaf) for leaf in leaves(nest)])


def pack(nest: Nest, values: Iterable[Any]) -> Nest:
    return packer(nest)(iter(values))


def packer(nest: Nest) -> Callable[[Iterator[Any]], Nest]:
    """Builds nests like this one from an iterator, many times quicker than `tree.unflatten_as`."""
    if nest is None:
        return lambda values: None
    if isinstance(nest, Mapping):
        fields = [(key, packer(nest[key])) for key in sorted(nest)]
        return lambda values: {key: build(values) for key, build in fields}
    if isinstance(nest, list | tuple):
        items = [packer(item) for item in nest]
        make = getattr(nest, "_make", list if isinstance(nest, list) else tuple)
        if not items:
            return lambda values: make(())
        if (count := len(items)) == items.count(next):
            return lambda values: make(islice(values, count))
        return lambda values: make([build(values) for build in items])
    return next


@cache
def named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple class known only from a file. Its instances can be pickled."""
    declare: Any = namedtuple
    made = declare(name, fields)
    made.__reduce__ = lambda self: (_rebuild_named_tuple, (name, fields, tuple(self)))
    return made


def _rebuild_named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return named_tuple(name, fields)(*values)


def spell(root: str, path: NestPath) -> str:
    """A leaf as Python would index it: `observation["lidar"][0]`."""
    keys = (repr(key).replace("'", '"') for key in path)
    return root + "".join(f"[{key}]" for key in keys)
