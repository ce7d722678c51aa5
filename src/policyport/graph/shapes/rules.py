"""The shapes of each op's outputs, from the facts of its inputs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from policyport.graph.ir import Node
from policyport.graph.kernels import Kernels
from policyport.graph.ops import ELEMENTWISE, REDUCTIONS, SPATIAL, op_names
from policyport.graph.shapes.facts import (
    Fact,
    Size,
    Sizes,
    broadcast,
    element_of,
    fixed_sizes,
    merge,
    product,
    quotient,
    total,
)


class _Unknown(Exception):
    """A rule needs a rank or a constant that is not known."""


def output_shapes(node: Node, facts: Sequence[Fact], kernels: Kernels) -> list[Sizes | None]:
    """TensorFlow's own shape functions, which lose the batch size, cover the ops without a rule."""
    if node.op not in _RULES or (node.op == "Range" and not _counts_from_zero(node, *facts)):
        fixed = [fixed_sizes(fact.shape) for fact in facts]
        found = kernels.static_shapes(node, fixed, [fact.value for fact in facts])
        keeps_rows = all(node.attrs.get(name, (1,))[0] == 1 for name in ("ksize", "strides"))
        if node.op in SPATIAL and keeps_rows and found[0] and facts[0].shape:
            return [(facts[0].shape[0], *found[0][1:])]
        return found
    try:
        shapes = _RULES[node.op](node, *facts)
    except (_Unknown, LookupError, ValueError):  # The others: an op that would fail if it ran.
        shapes = None
    return shapes if isinstance(shapes, list) else [shapes] * len(node.dtypes)


def _known(value: Any) -> Any:
    if value is None:
        raise _Unknown
    return value


def _shape(fact: Fact) -> Sizes:
    return _known(fact.shape)


def _axes(fact: Fact, rank: int) -> list[int]:
    return [range(rank)[axis] for axis in _known(fact.value).ravel().tolist()]


def _spliced(shape: Sizes, axis: int, *sizes: Size) -> Sizes:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _inserted(shape: Sizes, axis: int, size: Size) -> Sizes:
    position = range(len(shape) + 1)[axis]
    return (*shape[:position], size, *shape[position:])


def _elementwise(node: Node, *facts: Fact) -> Sizes | None:
    if node.attrs.get("incompatible_shape_error") is False:
        return None
    return broadcast(list(map(_shape, facts)))


def _reshape(node: Node, x: Fact, target: Fact) -> Sizes:
    sizes, elements = _known(target.as_sizes), _known(target.elements).ravel().tolist()
    if -1 not in elements or x.shape is None:
        return sizes
    free = elements.index(-1)
    return _spliced(sizes, free, quotient(product(x.shape), product(_spliced(sizes, free))))


def _squeeze(node: Node, x: Fact) -> Sizes:
    shape = _shape(x)
    if listed := node.attrs["squeeze_dims"]:
        gone = {range(len(shape))[axis] for axis in listed}
        return tuple(size for axis, size in enumerate(shape) if axis not in gone)
    if None in shape or -1 in shape:
        raise _Unknown
    return tuple(size for size in shape if size != 1)


def _concat(node: Node, *facts: Fact) -> Sizes:
    shapes = list(map(_shape, facts[:-1]))
    [axis] = _axes(facts[-1], len(shapes[0]))
    return _spliced(merge(shapes), axis, total([shape[axis] for shape in shapes]))


def _split(node: Node, along: Fact, x: Fact) -> Sizes:
    [axis] = _axes(along, len(shape := _shape(x)))
    return _spliced(shape, axis, quotient(shape[axis], node.attrs["num_split"]))


def _split_unevenly(node: Node, x: Fact, parts: Fact, along: Fact) -> list[Sizes | None]:
    [axis] = _axes(along, len(shape := _shape(x)))
    sizes, whole = list(_known(parts.as_sizes)), shape[axis]
    if parts.value is not None and None in sizes and whole is not None and whole >= 0:
        sizes[sizes.index(None)] = whole - sum(filter(None, sizes))
    return [_spliced(shape, axis, size) for size in sizes]


def _pad(node: Node, x: Fact, paddings: Fact, *_: Fact) -> Sizes:
    added = _known(paddings.as_sizes)
    return tuple(map(total, zip(_shape(x), added[::2], added[1::2], strict=True)))


def _slice(node: Node, x: Fact, begin: Fact, size: Fact) -> Sizes:
    def rest(whole: Size, start: Size) -> Size:
        if whole is None or start is None:
            return None
        return whole if start == 0 else whole - start if 0 < start <= whole else None

    spans = (_known(size.elements), _known(size.as_sizes), _shape(x), _known(begin.as_sizes))
    return tuple(
        rest(whole, start) if given == -1 else taken
        for given, taken, whole, start in zip(*spans, strict=True)
    )


def slice_index(node: Node, rank: int, *bounds: Any) -> Iterator[Any]:
    """A `StridedSlice` as NumPy would spell it, without `...`. An unknown bound is NaN."""
    masks = {
        name: [bool(node.attrs[f"{name}_mask"] >> i & 1) for i in range(len(bounds[0]))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    named = sum(not (a or b) for a, b in zip(masks["ellipsis"], masks["new_axis"], strict=True))
    rest = [slice(None, None, 1)] * (rank - named)
    for i, given in enumerate(zip(*bounds, strict=True)):
        begin, end, stride = (np.nan if bound is None else bound for bound in given)
        if masks["ellipsis"][i]:
            yield from rest
            rest = []
        elif masks["new_axis"][i]:
            yield np.newaxis
        elif masks["shrink_axis"][i]:
            yield begin
        else:
            yield slice(
                None if masks["begin"][i] else begin, None if masks["end"][i] else end, stride
            )
    yield from rest


def _strided_slice(node: Node, x: Fact, *bounds: Fact) -> Sizes:
    sizes = list(_shape(x))
    result: list[Size] = []
    for index in slice_index(node, len(sizes), *(_known(each.elements) for each in bounds)):
        if index is np.newaxis:
            result.append(1)
            continue
        size = sizes.pop(0)
        if isinstance(index, slice):
            result.append(_slice_length(size, index))
    return tuple(result)


def _slice_length(size: Size, span: slice) -> Size:
    if size is None:
        return None
    bounds = (span.start, span.stop, span.step)
    if size >= 0 and all(isinstance(bound, int | None) for bound in bounds):
        return len(range(size)[span])
    if bounds == (None, None, -1) or (
        span.start in (None, 0) and span.stop in (None, element_of(size)) and span.step == 1
    ):
        return size
    return 1 if size < 0 and bounds in ((None, 1, 1), (0, 1, 1), (-1, None, 1)) else None


def _gather(node: Node, x: Fact, indices: Fact, along: Fact) -> Sizes:
    [axis] = _axes(along, len(shape := _shape(x)))
    return _spliced(shape, axis, *_shape(indices)[node.attrs["batch_dims"] :])


def _gather_nd(node: Node, x: Fact, indices: Fact) -> Sizes:
    *outer, depth = _shape(indices)
    if depth is None or depth < 0:
        raise _Unknown
    return (*outer, *_shape(x)[depth:])


def _reduce(node: Node, x: Fact, along: Fact) -> Sizes:
    axes = _axes(along, len(shape := _shape(x)))
    if node.attrs.get("keep_dims"):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _matrix_product(node: Node, left: Fact, right: Fact) -> Sizes:
    one, other, attrs = _shape(left), _shape(right), node.attrs
    rows = one[-1 if attrs.get("transpose_a") or attrs.get("adj_x") else -2]
    columns = other[-2 if attrs.get("transpose_b") or attrs.get("adj_y") else -1]
    return (*broadcast([one[:-2], other[:-2]]), rows, columns)


def _einsum(node: Node, *facts: Fact) -> Sizes:
    terms, result = node.attrs["equation"].decode().replace("...", ".").split("->")
    seen: dict[str, list[Sizes]] = {".": [()]}
    for term, shape in zip(terms.split(","), map(_shape, facts), strict=True):
        spread = len(shape) - len(term) + 1
        for letter in term:
            count = spread if letter == "." else 1
            seen.setdefault(letter, []).append(shape[:count])
            shape = shape[count:]
    sizes = {letter: (broadcast if letter == "." else merge)(s) for letter, s in seen.items()}
    return tuple(size for letter in result for size in sizes[letter])


def _counts_from_zero(node: Node, start: Fact, limit: Fact, step: Fact) -> bool:
    return bool(start.value == 0 and step.value == 1 and node.dtypes[0].kind == "i")


def _diagonal_matrix(node: Node, x: Fact, *settings: Fact) -> Sizes:
    if [each.value for each in settings[:3]] not in ([], [0, -1, -1]):
        raise _Unknown
    return (*_shape(x), _shape(x)[-1])


def _diagonal(node: Node, x: Fact, *settings: Fact) -> Sizes:
    *outer, rows, columns = _shape(x)
    if (settings and settings[0].value != 0) or (node.op == "DiagPart" and outer):
        raise _Unknown
    return (*outer, rows if rows == columns else None)


def _broadcast_args(node: Node, *facts: Fact) -> Sizes:
    return (max(len(_known(fact.elements)) for fact in facts),)


def _like(position: int) -> Callable[..., Sizes | None]:
    return lambda node, *facts: facts[position].shape


def _given(position: int) -> Callable[..., Sizes | None]:
    return lambda node, *facts: facts[position].as_sizes


SHAPED_DRAWS = op_names("RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal")
_SHAPE_FIRST = SHAPED_DRAWS | op_names(
    """Fill ParameterizedTruncatedNormal StatelessParameterizedTruncatedNormal
    StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomNormal StatelessRandomNormalV2
    StatelessRandomUniform StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2
    StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessRandomUniformV2
    StatelessTruncatedNormal StatelessTruncatedNormalV2"""
)
_SHAPE_KEEPING = op_names(
    """AddN BiasAdd Bucketize Cholesky ClipByValue Cumprod Cumsum CumulativeLogsumexp LRN
    LogSoftmax MatrixBandPart MatrixInverse MatrixSetDiagV3 OnesLike RandomShuffle ReverseSequence
    ReverseV2 Roll Softmax StringToHashBucketFast TensorScatterAdd TensorScatterMax
    TensorScatterMin TensorScatterSub TensorScatterUpdate ZerosLike"""
)
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys((*REDUCTIONS, "ArgMax", "ArgMin"), _reduce),
    **dict.fromkeys(_SHAPE_FIRST, _given(0)),
    **dict.fromkeys(_SHAPE_KEEPING, _like(0)),
    **dict.fromkeys(("Select", "LowerBound", "UpperBound"), _like(1)),
    **dict.fromkeys(("BroadcastTo", "SparseToDense"), _given(1)),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matrix_product),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), _pad),
    **dict.fromkeys(("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"), _diagonal_matrix),
    **dict.fromkeys(("DiagPart", "MatrixDiagPart", "MatrixDiagPartV3"), _diagonal),
    **dict.fromkeys(("Size", "Rank"), lambda node, x: ()),
    **dict.fromkeys(
        ("Shape", "ShapeN"),
        lambda node, *facts: [(None if f.shape is None else len(f.shape),) for f in facts],
    ),
    **dict.fromkeys(
        ("Multinomial", "StatelessMultinomial"),
        lambda node, logits, count, *seed: (_shape(logits)[0], *_known(count.as_sizes)),
    ),
    **dict.fromkeys(
        ("MatrixSolve", "MatrixTriangularSolve"),
        lambda node, a, b: (*broadcast([_shape(a)[:-2], _shape(b)[:-2]]), *_shape(b)[-2:]),
    ),
    **dict.fromkeys(
        ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"),
        lambda node, x, *_: [x.shape, *[None] * (len(node.dtypes) - 1)],
    ),
    "BroadcastArgs": _broadcast_args,
    "ConcatV2": _concat,
    "Einsum": _einsum,
    "ExpandDims": lambda node, x, axis: _inserted(_shape(x), _known(axis.value).item(), 1),
    "GatherNd": _gather_nd,
    "GatherV2": _gather,
    "OneHot": lambda node, x, depth, *_: _inserted(
        _shape(x), node.attrs["axis"], *_known(depth.as_sizes)
    ),
    "Pack": lambda node, *xs: _inserted(merge(list(map(_shape, xs))), node.attrs["axis"], len(xs)),
    "RandomGamma": lambda node, counts, alpha: (*_known(counts.as_sizes), *_shape(alpha)),
    "Range": _given(1),
    "Reshape": _reshape,
    "ScatterNd": _given(2),
    "Slice": _slice,
    "SparseSoftmaxCrossEntropyWithLogits": lambda node, x, labels: [labels.shape, x.shape],
    "Split": _split,
    "SplitV": _split_unevenly,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Tile": lambda node, x, times: tuple(
        map(product, zip(_shape(x), _known(times.as_sizes), strict=True))
    ),
    "TopKV2": lambda node, x, k: (*_shape(x)[:-1], *_known(k.as_sizes)),
    "Transpose": lambda node, x, order: tuple(_shape(x)[a] for a in _known(order.value)),
    "Unpack": lambda node, x: _spliced(_shape(x), range(len(_shape(x)))[node.attrs["axis"]]),
}
