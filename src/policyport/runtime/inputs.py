"""Turns what the caller has into exactly the arrays that an engine takes, or says why not.

The runtimes return an action for a wrong shape, a wrong byte order or a NaN, so nothing may
reach them unchecked.
"""

from collections.abc import Collection, Mapping
from math import isfinite
from typing import Any

import numpy as np

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.errors import InputError
from policyport.nests import Nest, NestPath
from policyport.runtime.engine import Arrays
from policyport.runtime.symbolic import InGraph, is_symbolic

Rows = int | None
"""The size of a batch, or None for a single value without a batch axis."""


class LeafReader:
    def __init__(self, label: str, spec: ArraySpec, *, is_mask: bool = False) -> None:
        self.label, self._spec, self._is_mask = label, spec, is_mask
        self._dtype, self._shape = spec.dtype, spec.shape
        self._is_float = spec.dtype.kind == "f"
        self._is_text = spec.dtype == object

    def read(self, given: Any) -> tuple[Arrays, Rows]:
        """The array, always with a batch axis."""
        value = given
        if type(value) is not np.ndarray or value.dtype is not self._dtype or self._is_text:
            value = self._cast(value)
        if value.shape == self._shape:
            value, rows = value[None], None
        else:
            value, rows = self._with_batch_axis(value)
        # A dot product is the quickest look at every element. It may also just overflow.
        if self._is_float and not isfinite(np.vdot(value, value)):
            self._refuse_non_finite(value, given)
        if self._is_mask and not (legal := value.any(axis=-1)).all():
            where = "" if rows is None else f" in row {np.argwhere(~legal)[0, 0]}"
            raise self._problem(f"this mask allows no action{where}")
        return [value], rows

    def pick(self, given: Any) -> list[Any]:
        return [given]

    def _with_batch_axis(self, value: np.ndarray) -> tuple[np.ndarray, Rows]:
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

    def _refuse_non_finite(self, value: np.ndarray, given: Any) -> None:
        bad = ~np.isfinite(value).ravel()
        if bad.any():
            original = np.asarray(given, float).ravel()[bad][0]
            if isfinite(original):
                raise self._problem(f"{original} does not fit {self._dtype.name}")
            raise self._problem(f"holds {'NaN' if np.isnan(original) else 'infinity'}")

    def _problem(self, text: str) -> InputError:
        return InputError(f"{self.label}: {text}")


class NestReader:
    """Takes any mapping for a dict, and any sequence or mapping for a named tuple."""

    def __init__(self, label: str, specs: Nest, masks: Collection[int]) -> None:
        self._label, self._specs = label, specs
        self._leaves = [
            (path, LeafReader(nests.spell(label, path), spec, is_mask=index in masks))
            for index, (path, spec) in enumerate(nests.leaves_with_paths(specs))
        ]

    def read(self, given: Any) -> tuple[Arrays, Rows]:
        arrays: Arrays = []
        sizes, problems = [], []
        for path, leaf in self._leaves:
            try:
                array, rows = leaf.read(self._find(given, path))
                arrays += array
                sizes.append(rows)
            except InputError as error:
                problems.append(str(error))
        if problems:
            raise InputError("\n".join(dict.fromkeys(problems)))
        if len(set(sizes)) > 1:
            raise mismatch(
                {leaf.label: n for (_, leaf), n in zip(self._leaves, sizes, strict=True)}
            )
        return arrays, sizes[0] if sizes else None

    def pick(self, given: Any) -> list[Any]:
        """The leaves, unchecked."""
        return [self._find(given, path) for path, _ in self._leaves]

    def _find(self, value: Any, path: NestPath) -> Any:
        spec = self._specs
        for depth, key in enumerate(path):
            is_named = hasattr(spec, "_fields")
            if value is None:
                break
            if isinstance(key, str) and (type(value) is dict or isinstance(value, Mapping)):
                value = value.get(key)
            elif isinstance(key, str) and key in getattr(value, "_fields", ()):
                value = getattr(value, key)
            elif (
                type(spec) is not dict
                and isinstance(value, list | tuple)
                and len(value) == len(spec)
            ):
                value = value[spec._fields.index(key) if is_named else int(key)]
            else:
                wanted = (
                    f"a dict with the keys {[*spec]}"
                    if type(spec) is dict
                    else f"{len(spec)} items"
                )
                label = nests.spell(self._label, path[:depth])
                raise InputError(f"{label}: expected {wanted}, got {_describe(value)}")
            spec = getattr(spec, str(key)) if is_named else spec[key]
        return value


Reader = LeafReader | NestReader


def reader(label: str, specs: Nest, masks: Collection[int] = ()) -> Reader:
    """`masks` are the positions of the leaves that are masks of legal actions."""
    if isinstance(specs, ArraySpec):
        return LeafReader(label, specs, is_mask=0 in masks)
    return NestReader(label, specs, masks)


def mismatch(sizes: Mapping[str, Rows]) -> InputError:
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
