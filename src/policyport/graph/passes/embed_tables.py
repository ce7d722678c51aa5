"""Turns each lookup in a table into a search through constants, so that no table needs set-up."""

from functools import partial

import numpy as np
import tensorflow as tf

from policyport.graph.ir import Graph, Node, Tensor, UntraceableError
from policyport.graph.ops import cast, const, op
from policyport.loading.scope import eager_on_cpu

_BUCKETS = 2**63 - 1


def embed_tables(graph: Graph, *, portable: bool) -> Graph:
    """`portable` keeps to ops that TFLite and ONNX have; they can only scan a list of strings."""
    with eager_on_cpu():
        return graph.rewrite(partial(_embed, portable=portable))


def _embed(node: Node, portable: bool) -> Tensor | None:
    if not node.op.startswith("LookupTable"):
        return None
    table = node.inputs[0].node.attrs
    if node.op == "LookupTableSizeV2":
        if "contents" in table:
            return const(len(set(table["contents"][0])), tf.int64)
        return const(tf.raw_ops.LookupTableSizeV2(table_handle=table["handle"]).numpy())
    _, queries, default = node.inputs
    keys, values = table.get("contents") or (
        tensor.numpy()
        for tensor in tf.raw_ops.LookupTableExportV2(
            table_handle=table["handle"], Tkeys=queries.dtype, Tvalues=default.dtype
        )
    )
    if keys.ndim > 1:  # A dense hash table lists its keys as a column, and its values too.
        if keys.shape[1] > 1 or default.shape is None:
            raise UntraceableError(f"it looks up keys that are vectors, at {node.origin!r}")
        keys, values = keys.ravel(), values.reshape(len(keys), *default.shape)
    if not len(keys):
        shape = op("ConcatV2", [op("Shape", queries), const(values.shape[1:], tf.int32)], 0)
        return op("BroadcastTo", default, shape)
    flat = op("Reshape", queries, [-1])
    if queries.dtype != tf.string:
        order = np.argsort(keys)
        position = _bisect(keys[order], flat) if portable else _search(keys[order], flat)
    else:
        hashes = tf.strings.to_hash_bucket_fast(keys, _BUCKETS).numpy()
        order = np.argsort(hashes)
        if portable or len(set(hashes)) < len(keys):
            position = _scan(keys[order], flat)
        else:
            hashed = op("StringToHashBucketFast", flat, num_buckets=_BUCKETS)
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
    return op("ArgMax", cast(matches, tf.float32), 1, output_type=tf.int32)
