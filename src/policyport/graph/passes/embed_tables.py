"""Turns each lookup in a table into a search through constants, so that no table needs set-up."""

from functools import partial

import numpy as np

from policyport.graph.dtypes import FLOAT32, INT32, STRING
from policyport.graph.ir import Node, Program, Tensor, UntraceableError
from policyport.graph.kernels import Kernels
from policyport.graph.ops import cast, const, op

_BUCKETS = 2**63 - 1


def embed_tables(program: Program, kernels: Kernels, portable: bool) -> Program:
    """`portable` keeps to ops that TFLite and ONNX have; they can only scan a list of strings."""
    lookups = {node for node in program.nodes if node.op == "Lookup"}
    return program.rewrite(partial(_embed, program, kernels, portable), only=lookups)


def _embed(program: Program, kernels: Kernels, portable: bool, node: Node) -> Tensor:
    *contents, queries, default = node.inputs
    keys, values = (
        program.weights[t.node.attrs["key"]] if t.value is None else t.value for t in contents
    )
    if keys.ndim > 1:  # A dense hash table lists its keys as a column, and its values too.
        if keys.shape[1] > 1 or default.shape is None:
            raise UntraceableError(f"it looks up keys that are vectors, at {node.origin!r}")
        keys, values = keys.ravel(), values.reshape(len(keys), *default.shape)
    if not len(keys):
        shape = op("ConcatV2", [op("Shape", queries), const(values.shape[1:], INT32)], 0)
        return op("BroadcastTo", default, shape)
    flat = op("Reshape", queries, [-1])
    if queries.dtype != STRING:
        order = np.argsort(keys)
        position = _bisect(keys[order], flat) if portable else _search(keys[order], flat)
    else:
        hashed = op("StringToHashBucketFast", flat, num_buckets=_BUCKETS)
        [hashes] = kernels.compute(hashed.node, [keys]) or []
        order = np.argsort(hashes)
        if portable or len(set(hashes)) < len(keys):
            position = _scan(keys[order], flat)
        else:
            position = _search(hashes[order], hashed)
    position = op("Reshape", position, op("Shape", queries))
    found = op("Equal", op("GatherV2", const(keys[order]), position, 0), queries)
    if values.ndim > 1:
        found = op("ExpandDims", found, -1)
    return op("SelectV2", found, op("GatherV2", const(values[order]), position, 0), default)


def _search(keys: np.ndarray, queries: Tensor) -> Tensor:
    position = op("LowerBound", const(keys[None]), op("Reshape", queries, [1, -1]))
    return op("Minimum", position, len(keys) - 1)


def _bisect(keys: np.ndarray, queries: Tensor) -> Tensor:
    """The position of the last key that is not above the query, found one bit at a time."""
    position = op("Fill", op("Shape", queries), 0)
    for bit in reversed(range((len(keys) - 1).bit_length())):
        trial = op("Minimum", op("AddV2", position, 1 << bit), len(keys) - 1)
        not_above = op("LessEqual", op("GatherV2", const(keys), trial, 0), queries)
        position = op("SelectV2", not_above, trial, position)
    return position


def _scan(keys: np.ndarray, queries: Tensor) -> Tensor:
    matches = op("Equal", op("Reshape", queries, [-1, 1]), const(keys))
    return op("ArgMax", cast(matches, FLOAT32), 1, output_type=INT32)
