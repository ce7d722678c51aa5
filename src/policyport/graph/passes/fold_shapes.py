"""Learns every shape, and replaces whatever depends on shapes and constants alone.

TFP wraps a network in far more shape arithmetic than there is network. Rather than model each op,
this runs the graph at a few batch sizes and looks: a tensor that cannot vary between steps is a
constant, a shape, or a filled array. It must not fire on anything that `dependence` says varies.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from policyport.graph.dependence import Dependence, dependence
from policyport.graph.emitting import Emitted
from policyport.graph.ir import Graph, Node, Shape, Tensor
from policyport.graph.ops import cast, const, op, reshape, shape_vector
from policyport.graph.sessions import open_session, runner

_FREE_BATCH_SIZES = (1, 2, 3, 11)
_LARGE = 4096


def fold_shapes(graph: Graph, weights: Mapping[str, np.ndarray]) -> Graph:
    found = dependence(graph)
    sizes = (graph.batch_size,) * 2 if graph.batch_size else _FREE_BATCH_SIZES
    try:
        samples = _probe(graph, weights, sizes, found)
    except tf.errors.OpError:
        # Drawn inputs do not suit it (a parser, say). Unfolded, it is slower but the same.
        return graph
    originals = iter(graph.nodes)

    def fold(node: Node) -> list[Tensor]:
        original = next(originals)
        if node.op == "Input":
            return [graph.input(node.attrs["name"])]
        outputs = node.outputs
        for index, tensor in enumerate(original.outputs):
            seen = samples.get(tensor)
            if not seen or (shape := _in_rows([v.shape for v in seen], sizes)) is None:
                continue
            node.shapes[index] = shape
            if tensor not in found.varying:
                outputs[index] = _folded(graph, outputs[index], seen, sizes)
        if node.op == "While" and outputs[0].value is not None:
            node.attrs = node.attrs | {"first_result": outputs[0].value.tolist()}
        return outputs

    return graph.rewrite(fold)


def _probe(
    graph: Graph, weights: Mapping[str, np.ndarray], sizes: Sequence[int], found: Dependence
) -> dict[Tensor, list[np.ndarray]]:
    tensors = [
        tensor
        for node in graph.nodes
        if node.op not in ("Input", "Weight", "Const")
        for tensor in node.outputs
        if tensor not in found.unshaped and tensor.dtype != tf.variant
    ]
    if not tensors:
        return {}
    emitted = Emitted(graph, tensors, lambda n: n.op == "Const" and n.attrs["value"].size > _LARGE)
    feeds = [*emitted.inputs.values(), *(emitted.name(node.output) for node in emitted.fed)]
    fed = [weights[n.attrs["key"]] if n.op == "Weight" else n.attrs["value"] for n in emitted.fed]
    run = runner(open_session(emitted.graph_def), feeds, [emitted.name(t) for t in tensors])
    rng = np.random.default_rng(0)
    runs = [run([spec.draw(rows, rng) for spec in graph.inputs.values()] + fed) for rows in sizes]
    return {
        tensor: [np.asarray(value, tensor.dtype.as_numpy_dtype) for value in values]
        for tensor, *values in zip(tensors, *runs, strict=True)
    }


def _in_rows(vectors: Sequence[Sequence[int]], sizes: Sequence[int]) -> Shape | None:
    """The one `Shape` that gives each of `vectors` at its batch size, if there is one."""
    if len({len(vector) for vector in vectors}) > 1:
        return None
    shape = []
    for column in zip(*vectors, strict=True):
        per_row = int(column[0]) // sizes[0]
        if len(set(column)) == 1 and column[0] >= 0:
            shape.append(int(column[0]))
        elif per_row > 0 and list(column) == [per_row * rows for rows in sizes]:
            shape.append(-per_row)
        else:
            return None
    return tuple(shape)


def _folded(graph: Graph, tensor: Tensor, seen: list[np.ndarray], sizes: Sequence[int]) -> Tensor:
    first, shape = seen[0], tensor.shape or ()
    if all(value.shape == first.shape and value.tobytes() == first.tobytes() for value in seen) or (
        first.dtype == object and all(np.array_equal(value, first) for value in seen)
    ):
        stored = sum(t.value.size for t in tensor.node.inputs if t.value is not None)
        return const(first) if first.size <= max(_LARGE, stored) else tensor
    if min(shape, default=0) < 0:
        if first.size and all(np.all(value == first.flat[0]) for value in seen):
            return op("Fill", shape_vector(graph, shape), const(first.flat[0], tensor.dtype))
        return tensor
    is_vector = tensor.dtype.is_integer and first.ndim <= 1
    vector = _in_rows([value.ravel().tolist() for value in seen], sizes) if is_vector else None
    if vector is None:
        return tensor
    return cast(reshape(shape_vector(graph, vector), shape), tensor.dtype)
