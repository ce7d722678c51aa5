"""The observations that an export is checked and calibrated on."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policyport.errors import InputError
from policyport.graph.ir import Node, Program, walk_with_bodies
from policyport.graph.ops import behind, input_names, op_names
from policyport.schema import ArraySpec, Batch, Interface, nests
from policyport.schema.readers import observation_reader
from policyport.verification.variations import variations

_FREE_LENGTH = 5
_MOST_CENTRES = 3
_MEASURING = op_names("Add AddV2 BiasAdd Greater GreaterEqual Less LessEqual SquaredDifference Sub")


def read_observations(given: Any, interface: Interface, masks: Mapping[str, int | None]) -> Batch:
    """From a batch of observations, or the path of a `.npy` or `.npz` that holds one."""
    specs = interface.time_step.observation
    names = list(interface.observations)
    if isinstance(given, str | os.PathLike):
        given = _load(Path(given).expanduser(), specs, names)
    arrays, rows = observation_reader("observations", specs, masks).read(given)
    if rows == 0:
        raise InputError("observations: there are none.")
    return dict(zip(names, arrays, strict=True))


def _load(path: Path, specs: nests.Nest, names: list[str]) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            arrays = dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{str(path)!r} cannot be read as .npy or .npz ({error}).\n"
            "Write it with numpy.save or numpy.savez, from arrays that hold no Python objects."
        ) from error
    if len(names) == len(arrays) == 1:
        return nests.pack(specs, arrays.values())
    paths = ["/".join(map(str, path)) for path, _ in nests.leaves_with_paths(specs)]
    found = [
        next((arrays[key] for key in (name, path, f"observation/{path}") if key in arrays), None)
        for name, path in zip(names, paths, strict=True)
    ]
    if missing := [name for name, array in zip(names, found, strict=True) if array is None]:
        raise InputError(f"{str(path)!r} has the arrays {list(arrays)}, and lacks {missing}.")
    return nests.pack(specs, found)


def draw_observations(
    program: Program, masks: Mapping[str, int | None], rows: int, rng: np.random.Generator
) -> Batch:
    """From the specs. Strings come from the policy's vocabularies, and masks allow an action."""
    constants = (node.output.value for node in program.nodes)
    texts = [value.ravel() for value in constants if value is not None and value.dtype == object]
    vocabulary = np.concatenate([np.array([b"", b"?"], object), *texts])
    parsers = {
        source.node.attrs["name"]: node
        for node in program.nodes
        if node.op in ("ParseExample", "ParseExampleV2")
        and (source := behind(node.inputs[0], "Reshape")).op == "Input"
    }

    def draw(name: str, spec: ArraySpec) -> np.ndarray:
        lengths = tuple(_FREE_LENGTH if size is None else size for size in spec.shape)
        values = replace(spec, shape=lengths).draw(rows, rng)
        if name in masks:
            chance = rng.random(values.shape).reshape(rows, -1, masks[name] or values.shape[-1])
            legal = (chance > 0.5) | (chance == chance.max(-1, keepdims=True))
            return legal.reshape(values.shape).astype(spec.dtype)
        if name in parsers:
            examples = [_draw_example(parsers[name], rng) for _ in range(values.size)]
            return np.array(examples, object).reshape(values.shape)
        return rng.choice(vocabulary, values.shape) if spec.dtype == object else values

    return {n: draw(n, spec) for n, spec in program.interface.observations.items()}


def vary_observations(
    drawn: Batch, program: Program, weights: Batch, masks: Mapping[str, int | None]
) -> Iterator[tuple[str, Batch]]:
    specs = {name: program.inputs[name] for name in drawn if name not in masks}
    # A large value could size a tensor or a loop.
    modest = any(
        node.op == "While" or (node.op in ("Fill", "OneHot", "Range", "Tile") and not node.shapes)
        for node in walk_with_bodies(program.results)
    )
    centres = {
        (name, value.tobytes()): (name, value)
        for name, value in _centres(program, weights, drawn)
        if name in specs
    }
    return variations(drawn, specs, list(centres.values())[:_MOST_CENTRES], modest)


def _centres(program: Program, weights: Batch, drawn: Batch) -> Iterator[tuple[str, np.ndarray]]:
    """Large values from which the policy measures a leaf, as a normaliser or a threshold does."""
    for node in program.nodes:
        for one, other in [node.inputs, node.inputs[::-1]] if node.op in _MEASURING else ():
            leaf = behind(one, "Cast", "Reshape", "StridedSlice")
            value = weights[other.node.attrs["key"]] if other.op == "Weight" else other.value
            if (
                leaf.op != "Input"
                or value is None
                or not value.size
                or value.dtype.kind not in "if"
            ):
                continue
            name, value = leaf.node.attrs["name"], value.astype(float).ravel()
            if name in drawn and 20 < abs(value).max() < 1e30:
                fits = value.size == drawn[name].shape[-1] and drawn[name].ndim > 1
                centre = value if fits else value[[abs(value).argmax()]]
                yield name, -centre if "Add" in node.op else centre


def _draw_example(parser: Node, rng: np.random.Generator) -> bytes:
    """A `tf.train.Example` with every dense feature that the policy parses."""
    example = tf.train.Example()
    inputs = zip(input_names(parser), parser.inputs, strict=True)
    listed = [t.value for name, t in inputs if name == "dense_keys" and t.value is not None]
    keys = [key for value in listed for key in value.flat]
    dense = (keys, parser.attrs["Tdense"], parser.attrs["dense_shapes"])
    for key, dtype, shape in zip(*dense, strict=False):
        feature = example.features.feature[key.decode()]
        lists = {"float32": feature.float_list, "int64": feature.int64_list}
        values = ArraySpec(tuple(shape), dtype).draw(1, rng)
        lists.get(dtype.name, feature.bytes_list).value.extend(values.ravel().tolist())
    return example.SerializeToString()
