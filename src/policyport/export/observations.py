"""The observations that an export is checked and calibrated on."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policyport import nests
from policyport.array_spec import ArraySpec
from policyport.errors import InputError
from policyport.export.reference import Batch
from policyport.graph.ir import Graph, Node
from policyport.graph.ops import behind, input_names
from policyport.interface import Interface, named
from policyport.runtime.inputs import reader


def read_observations(given: Any, interface: Interface, masks: tuple[str, ...]) -> Batch:
    """From a batch of observations, or the path of a `.npy` or `.npz` that holds one."""
    specs = interface.time_step.observation
    names = list(named("observation", specs))
    if isinstance(given, str | os.PathLike):
        given = _load(Path(given), specs, names)
    positions = [index for index, name in enumerate(names) if name in masks]
    arrays, rows = reader("observations", specs, positions).read(given)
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
    graph: Graph, masks: tuple[str, ...], rows: int, rng: np.random.Generator
) -> Batch:
    """From the specs. Strings come from the policy's vocabularies, and masks allow an action."""
    constants = (node.output.value for node in graph.nodes)
    texts = [value.ravel() for value in constants if value is not None and value.dtype == object]
    vocabulary = np.concatenate([np.array([b"", b"?"], object), *texts])
    parsers = {
        source.node.attrs["name"]: node
        for node in graph.nodes
        if node.op in ("ParseExample", "ParseExampleV2")
        and (source := behind(node.inputs[0], "Reshape")).op == "Input"
    }

    def draw(name: str, spec: ArraySpec) -> np.ndarray:
        values = spec.draw(rows, rng)
        if name in masks:
            chance = rng.random(values.shape)
            return ((chance > 0.5) | (chance == chance.max(-1, keepdims=True))).astype(spec.dtype)
        if name in parsers:
            examples = [_draw_example(parsers[name], rng) for _ in range(values.size)]
            return np.array(examples, object).reshape(values.shape)
        return rng.choice(vocabulary, values.shape) if spec.dtype == object else values

    return {n: draw(n, spec) for n, spec in graph.inputs.items() if n.startswith("observation")}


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
        values = ArraySpec(tuple(shape), dtype.as_numpy_dtype).draw(1, rng)
        lists.get(dtype.name, feature.bytes_list).value.extend(values.ravel().tolist())
    return example.SerializeToString()


def row_count(batch: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Mapping[str, np.ndarray], rows: Any) -> Batch:
    return {name: array[rows] for name, array in batch.items()}


def join_rows(batches: list[Batch]) -> Batch:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
