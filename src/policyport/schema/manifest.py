"""The JSON document inside every export. docs/manifest.md describes it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from policyport.errors import SourceError
from policyport.schema import nests
from policyport.schema.array_spec import ArraySpec
from policyport.schema.interface import FAILED_CHECK, Interface
from policyport.schema.nests import Nest
from policyport.schema.strict_json import dumps, plain
from policyport.schema.timesteps import TimeStep

FORMAT_VERSION = 2
METADATA_KEY = "policyport"
"""Its name in TFLite's metadata and in ONNX's `metadata_props`."""
SERVING_FILE = "assets.extra/policyport.json"

_RESETTING_SAVERS = ("TF-Agents",)
"""The format has no key for `Interface.resets_state`."""
# No policy's spec comes near this; a damaged one must not make us allocate it.
_MOST_ELEMENTS = 2**28


@dataclass(frozen=True)
class Manifest:
    saver: str
    interface: Interface
    signature: str
    inputs: Mapping[str, str]
    """The export's key for each of the interface's inputs that it takes."""
    outputs: Mapping[str, str]
    ignored_inputs: tuple[str, ...]
    masks: Mapping[str, int | None]
    """How many consecutive entries of each make one choice. None stands for a whole row."""
    checks: tuple[str, ...]
    """The message of each of the policy's own assertions that `FAILED_CHECK` reports."""
    batch_size: int | None
    stochastic: bool
    initial_state: tuple[np.ndarray, ...]
    """One row of each state leaf."""
    train_step: int | None
    metadata: Mapping[str, Any]
    fingerprint: str
    options: Mapping[str, Any]

    @property
    def output_keys(self) -> dict[str, str]:
        """`outputs`, and then the one that reports the checks."""
        return {**self.outputs, FAILED_CHECK: FAILED_CHECK} if self.checks else dict(self.outputs)

    @property
    def specs(self) -> dict[str, ArraySpec]:
        """For each name in `inputs` and `output_keys`."""
        number = ArraySpec((), np.dtype("int32"))
        return self.interface.inputs | self.interface.outputs | {FAILED_CHECK: number}

    def to_json(self) -> str:
        interface = self.interface
        return dumps(
            {
                "format_version": FORMAT_VERSION,
                **{name: getattr(self, name) for name in _PLAIN_FIELDS},
                "specs": {
                    **{f: _write_nest(nest) for f, nest in interface.time_step._asdict().items()},
                    **{f: _write_nest(getattr(interface, f)) for f in ("action", "state", "info")},
                },
                "initial_state": [_compact(leaf[0]) for leaf in self.initial_state],
                "metadata": {key: _write_array(value) for key, value in self.metadata.items()},
            },
            separators=(",", ":"),
        )


# Each field that JSON holds as it is, and the types that it may have there.
_PLAIN_FIELDS: dict[str, Any] = {
    "saver": str,
    "signature": str,
    "inputs": dict,
    "outputs": dict,
    "ignored_inputs": list,
    "masks": dict,
    "checks": list,
    "batch_size": int | None,
    "stochastic": bool,
    "train_step": int | None,
    "fingerprint": str,
    "options": dict,
}


def read_manifest(text: str | bytes | None, shown: str) -> Manifest:
    if text is None:
        raise SourceError(
            f"{shown!r} has no policyport manifest, so its specs and state are unknown.\n"
            "Run it with its own runtime, or make it again with `policyport convert`."
        )
    try:
        document = json.loads(text)
        if document["format_version"] > FORMAT_VERSION:
            raise SourceError(
                f"{shown!r} has format version {document['format_version']}, and this policyport "
                f"reads up to {FORMAT_VERSION}.\nUpgrade policyport."
            )
        return _read(_from_format_1(document) if document["format_version"] < 2 else document)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as e:
        raise SourceError(
            f"The manifest in {shown!r} is damaged ({repr(e)[:160]}).\nExport the policy again."
        ) from e


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    return document | {"masks": dict.fromkeys(document["masks"]), "checks": []}


def _read(document: dict[str, Any]) -> Manifest:
    fields = {name: document[name] for name in _PLAIN_FIELDS}
    for name, kind in _PLAIN_FIELDS.items():
        if not isinstance(fields[name], kind):
            raise TypeError(f"{name} is {type(fields[name]).__name__}")
    specs = {field: _read_nest(nest) for field, nest in document["specs"].items()}
    time_step = TimeStep._make(specs[field] for field in TimeStep._fields)
    interface = Interface(
        time_step,
        specs["action"],
        specs["state"],
        specs["info"],
        fields["saver"] in _RESETTING_SAVERS,
    )
    taken = [name for name in interface.inputs if name in fields["inputs"]]
    if (
        list(fields["inputs"]) != taken
        or not set(interface.required_inputs) <= set(taken)
        or list(fields["outputs"]) != list(interface.outputs)
        or not all(
            isinstance(k, str) for k in (*fields["inputs"].values(), *fields["outputs"].values())
        )
        or not all(_is_choice(n, interface.inputs[name]) for name, n in fields["masks"].items())
        or not nests.leaves(interface.action)
        or not isinstance(time_step.step_type, ArraySpec)
        or (fields["batch_size"] is not None and fields["batch_size"] < 1)
    ):
        raise ValueError("its tensors and its specs disagree")
    states = zip(document["initial_state"], nests.leaves(interface.state), strict=True)
    fields |= {name: tuple(map(str, fields[name])) for name in ("ignored_inputs", "checks")}
    return Manifest(
        **fields,
        interface=interface,
        initial_state=tuple(
            np.full_like(spec.filled(1), _values(v, spec.dtype)) for v, spec in states
        ),
        metadata={key: _read_array(value) for key, value in document["metadata"].items()},
    )


def _is_choice(size: Any, mask: ArraySpec) -> bool:
    return size is None or (type(size) is int and size > 0 and math.prod(mask.shape) % size == 0)


def _write_nest(nest: Nest) -> Any:
    if nest is None:
        return None
    if isinstance(nest, ArraySpec):
        bounds = {"minimum": nest.minimum, "maximum": nest.maximum}
        known = {} if nest.minimum is None else bounds
        return {"dtype": nest.dtype_name, "shape": nest.shape, **known}
    if isinstance(nest, Mapping):
        return {"dict": {key: _write_nest(item) for key, item in nest.items()}}
    if hasattr(nest, "_fields"):
        items = {key: _write_nest(item) for key, item in nest._asdict().items()}
        return {"namedtuple": items, "name": type(nest).__name__}
    return {"list" if isinstance(nest, list) else "tuple": [_write_nest(item) for item in nest]}


def _read_nest(node: Any) -> Nest:
    match node:
        case None:
            return None
        case {"dict": dict(items)}:
            return {key: _read_nest(item) for key, item in items.items()}
        case {"namedtuple": dict(items), "name": str(name)}:
            return nests.named_tuple(name, tuple(items))(*map(_read_nest, items.values()))
        case {"list": list(items)}:
            return [_read_nest(item) for item in items]
        case {"tuple": list(items)}:
            return tuple(_read_nest(item) for item in items)
    sizes = [size for size in node["shape"] if size is not None]
    if (
        any(type(size) is not int or size < 0 for size in sizes)
        or math.prod(sizes) > _MOST_ELEMENTS
    ):
        raise ValueError(f"impossible shape {node['shape']}")
    dtype = _dtype(node["dtype"])
    bounds = [_values(node[end], dtype) for end in ("minimum", "maximum") if "minimum" in node]
    return ArraySpec(node["shape"], dtype, *bounds)


def _compact(array: np.ndarray) -> Any:
    """One value stands for an array that is full of it."""
    array = np.asarray(array)
    return array.flat[0] if array.size and np.all(array == array.flat[0]) else array


def _write_array(value: Any) -> dict[str, Any]:
    array = np.asarray(value, object if isinstance(value, bytes) else None)
    return {"dtype": ArraySpec((), array.dtype).dtype_name, "value": plain(array)}


def _read_array(node: dict[str, Any]) -> Any:
    return _values(node["value"], _dtype(node["dtype"]))


def _dtype(name: str) -> np.dtype:
    dtype = np.dtype(object if name == "string" else np.sctypeDict[name])
    if dtype.kind not in "biufO":
        raise ValueError(f"unexpected dtype {name!r}")
    return dtype


def _values(values: Any, dtype: np.dtype) -> Any:
    if dtype.kind == "O":
        return np.frompyfunc(lambda text: text.encode(errors="surrogateescape"), 1, 1)(values)
    with np.errstate(over="raise"):
        # NumPy reads the words that stand for non-finite numbers.
        return np.array(values, object).astype(dtype)[()]
