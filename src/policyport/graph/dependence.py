"""What each tensor's values depend on."""

from collections.abc import Collection
from enum import Flag, auto

from policyport.graph.ir import Analysis, Graph, Node, walk

_SHAPE_READERS = ("Shape", "ShapeN", "Size", "Rank")


class Source(Flag):
    NONE = 0
    INPUT = auto()
    WEIGHT = auto()
    WRITTEN = auto()
    """A variable that the step also writes."""
    DRAW = auto()


def sources(written: Collection[str] = ()) -> Analysis[Source]:
    """Errs on the side of more. The batch size is no source."""

    def combine(node: Node, inputs: list[Source]) -> Source:
        if node.op == "Input":
            return Source.INPUT
        if node.op == "Weight":
            return Source.WRITTEN if node.attrs["key"] in written else Source.WEIGHT
        found = Source.DRAW if node.is_draw else Source.NONE
        for tensor, source in zip(node.inputs, inputs, strict=True):
            if node.op not in _SHAPE_READERS or tensor.shape is None:
                found |= source
        return found

    return Analysis(combine)


def remembered_keys(graph: Graph) -> list[str]:
    """The written variables that some later step depends on. Others, such as counters, go."""
    found: set[str] = set()
    seen: set[Node] = set()
    pending = [*graph.outputs.values(), *graph.checks.values()]
    while pending:
        nodes = list(walk(pending, seen))
        seen.update(nodes)
        read = {node.attrs["key"] for node in nodes if node.op == "Weight"} & graph.writes.keys()
        pending = [graph.writes[key] for key in read - found]
        found |= read
    return sorted(found)


def random_results(graph: Graph) -> tuple[list[str], list[str]]:
    """The names of the outputs, and the keys of the writes, that depend on a draw."""
    source_of = sources()
    outputs, writes = (
        [name for name, tensor in group.items() if Source.DRAW in source_of(tensor)]
        for group in (graph.outputs, graph.writes)
    )
    return outputs, writes


def shares_draws(graph: Graph) -> bool:
    """Whether one draw may serve several rows of a batch."""
    draws = [node for node in graph.nodes if node.is_draw]
    shapes = [None if n.op == "RandomShuffle" or n.bodies else n.output.shape for n in draws]
    if graph.batch_size:
        return graph.rows > 1 and any(shape is None or graph.rows not in shape for shape in shapes)
    return any(shape is None or min(shape, default=0) >= 0 for shape in shapes)
