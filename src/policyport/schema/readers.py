"""Turns what the caller has into exactly the arrays that an engine takes, or says why not.

The runtimes return an action for a wrong shape, a wrong byte order or a NaN, so nothing may
reach them unchecked.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from policyport.errors import InputError
from policyport.schema import nests
from policyport.schema.array_spec import ArraySpec
from policyport.schema.batches import Arrays
from policyport.schema.finite import is_finite
from policyport.schema.interface import named
from policyport.schema.nests import Nest
from policyport.schema.symbolic import InGraph, is_symbolic

BatchSize = int | None
"""The size of a batch, or None for a single value without a batch axis."""
Masks = Mapping[int, int | None]
"""As `Engine.masks`, by the position of the leaf."""


class LeafReader:
    def __init__(self, label: str, spec: ArraySpec, choice: int | None = 0) -> None:
        """`choice` is 0 unless it is a mask: see `Engine.masks`."""
        self.label, self._spec, self._is_mask = label, spec, choice != 0
        self._choice = choice or (None if None in spec.shape else math.prod(spec.shape))
        self._dtype, self._shape, self._one_row = spec.dtype, spec.shape, (1, *spec.shape)
        self._is_float = spec.dtype.kind == "f"
        self._is_text = spec.dtype == object

    def read(self, given: Any) -> tuple[Arrays, BatchSize]:
        """The array, always with a batch axis."""
        value = given
        if type(value) is not np.ndarray or value.dtype is not self._dtype or self._is_text:
            value = self._cast(value)
        shape = value.shape
        if shape == self._shape:
            value, rows = value[None], None
        elif shape == self._one_row:
            rows = 1
        else:
            value, rows = self._with_batch_axis(value)
        if self._is_float and not is_finite(value):
            raise self._non_finite(value, given)
        if self._is_mask and not (value.size == self._choice and any(value.flat)):
            self._require_legal_actions(value, rows)
        return [value], rows

    def pick(self, given: Any) -> list[Any]:
        return [given]

    def _with_batch_axis(self, value: np.ndarray) -> tuple[np.ndarray, BatchSize]:
        shape = value.shape
        if shape and (shape[1:] == self._shape or self._spec.fits(shape[1:])):
            return value, shape[0]
        if self._spec.fits(shape):
            return value[None], None
        batched = ", ".join(map(str, ("batch", *self._shape))) + "," * (not self._shape)
        raise self._problem(f"expected shape {self._shape} or ({batched}), got {shape}")

    def _cast(self, given: Any) -> np.ndarray:
        value = given if type(given) is np.ndarray else self._as_array(given)
        if self._is_text:
            if not all(isinstance(item, str | bytes) for item in value.flat):
                raise self._problem(f"expected strings, got {_describe(given)}")
            encoded = [
                item.encode() if isinstance(item, str) else bytes(item) for item in value.flat
            ]
            return np.array(encoded, object).reshape(value.shape)
        if value.dtype == object:
            value = self._as_array(value.tolist())
        if value.dtype == self._dtype:
            return value
        if not np.can_cast(value.dtype, np.result_type(self._dtype, np.float64), "same_kind"):
            raise self._problem(f"expected {self._dtype.name} numbers, got {_describe(given)}")
        with np.errstate(all="ignore"):
            cast = value.astype(self._dtype)
            if self._dtype.kind in "biu" and (changed := cast != value).any():
                raise self._problem(f"{value[changed].flat[0]} does not fit {self._dtype.name}")
        return cast

    def _as_array(self, given: Any) -> np.ndarray:
        if is_symbolic(given):
            raise InGraph
        if given is None:
            raise self._problem("missing")
        if isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False)):
            raise self._problem("holds masked values")
        try:
            # As objects, because NumPy's own byte strings lose trailing zeros.
            return np.asarray(given, object if self._is_text else None)
        except (ValueError, TypeError, NotImplementedError):
            if any(map(is_symbolic, nests.leaves(given))):
                raise InGraph from None
            raise self._problem(f"expected one array, got an uneven {_describe(given)}") from None

    def _non_finite(self, value: np.ndarray, given: Any) -> InputError:
        original = np.asarray(given, float).ravel()[~np.isfinite(value).ravel()][0]
        if np.isfinite(original):
            return self._problem(f"{original} does not fit {self._dtype.name}")
        return self._problem(f"holds {'NaN' if np.isnan(original) else 'infinity'}")

    def _require_legal_actions(self, mask: np.ndarray, rows: BatchSize) -> None:
        if (
            mask.size
            and not (
                legal := mask.reshape(len(mask), -1, self._choice or mask[0].size).any(-1)
            ).all()
        ):
            where = "" if rows is None else f" in row {np.argwhere(~legal)[0, 0]}"
            raise self._problem(f"this mask allows no action{where}")

    def _problem(self, text: str) -> InputError:
        return InputError(f"{self.label}: {text}")


class NestReader:
    """One level of a nest. Any mapping does for a dict; a sequence too for a named tuple."""

    def __init__(self, label: str, specs: Nest, masks: Masks) -> None:
        self.label, self._is_dict = label, isinstance(specs, Mapping)
        self._names: Any = sorted(specs) if self._is_dict else getattr(specs, "_fields", None)
        parts = [specs[key] for key in sorted(specs)] if self._is_dict else list(specs or ())
        self._size, first = len(parts), 0
        self._children: list[tuple[int, Reader]] = []
        for index, part in enumerate(parts):
            if count := len(nests.leaves(part)):
                own_label = nests.spell(label, (self._names[index] if self._names else index,))
                self._children.append(
                    (index, reader(own_label, part, {m - first: n for m, n in masks.items()}))
                )
                first += count

    def read(self, given: Any) -> tuple[Arrays, BatchSize]:
        arrays: Arrays = []
        parts, rows = self._split(given), None
        for index, child in self._children:
            try:
                leaves, own_rows = child.read(parts[index])
            except InputError:
                raise self._every_problem(parts) from None
            if arrays and own_rows != rows:
                raise self._every_problem(parts)
            arrays += leaves
            rows = own_rows
        return arrays, rows

    def pick(self, given: Any) -> list[Any]:
        """The leaves, unchecked."""
        parts = self._split(given)
        return [leaf for index, child in self._children for leaf in child.pick(parts[index])]

    def _split(self, given: Any) -> Sequence[Any]:
        """None stands for each part that is missing."""
        names, kind = self._names, type(given)
        if not self._is_dict and (kind is list or kind is tuple) and len(given) == self._size:
            return given
        if names and (kind is dict or isinstance(given, Mapping)):
            return list(map(given.get, names))
        if names and not set(names).isdisjoint(getattr(given, "_fields", ())):
            return [getattr(given, name) if name in given._fields else None for name in names]
        if given is None or not self._children:
            return [None] * self._size
        if not self._is_dict and isinstance(given, list | tuple) and len(given) == self._size:
            return given
        wanted = f"a dict with the keys {names}" if self._is_dict else f"{self._size} items"
        raise InputError(f"{self.label}: expected {wanted}, got {_describe(given)}")

    def _every_problem(self, parts: Sequence[Any]) -> InputError:
        sizes, problems = {}, []
        for index, child in self._children:
            try:
                sizes[child.label] = child.read(parts[index])[1]
            except InputError as error:
                problems.append(str(error))
        return InputError("\n".join(problems)) if problems else mismatch(sizes)


Reader = LeafReader | NestReader


def reader(label: str, specs: Nest, masks: Masks | None = None) -> Reader:
    masks = masks or {}
    if isinstance(specs, ArraySpec):
        return LeafReader(label, specs, masks.get(0, 0))
    return NestReader(label, specs, masks)


def observation_reader(label: str, specs: Nest, masks: Mapping[str, int | None]) -> Reader:
    names = enumerate(named("observation", specs))
    return reader(label, specs, {index: masks[name] for index, name in names if name in masks})


def mismatch(sizes: Mapping[str, BatchSize]) -> InputError:
    lines = [
        f"{label}: {'no batch axis' if rows is None else f'a batch of {rows}'}"
        for label, rows in sizes.items()
    ]
    return InputError("\n".join([*lines, "These must all have the same batch size."]))


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    size = f" of {len(value)}" if isinstance(value, list | tuple | Mapping) else ""
    return f"{type(value).__name__}{size}"
