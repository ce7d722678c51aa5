"""Finds the inputs that the graph itself uses as masks of legal actions."""

from policyport.graph.ir import Graph, Tensor
from policyport.graph.ops import behind, uniform_value

# From the masked scores to the choice, through ops that keep a hopeless score hopeless.
_ORDER_KEEPING = ("Reshape", "Cast", "RealDiv", "Mul", "Sub", "Add", "AddV2", "LogSoftmax")
_HOPELESS = -1e8


def mask_inputs(graph: Graph) -> list[str]:
    """Those whose zeros put scores out of the running for an argmax or a categorical draw."""
    found = set()
    for node in graph.nodes:
        if node.op not in ("ArgMax", "Multinomial"):
            continue
        select = behind(node.inputs[0], *_ORDER_KEEPING).node
        if select.op == "SelectV2":
            mask, floor = _tested_for_zero(select.inputs[0]), uniform_value(select.inputs[2])
            if mask.op == "Input" and floor is not None and floor <= _HOPELESS:
                found.add(mask.node.attrs["name"])
    return [name for name, spec in graph.inputs.items() if name in found and spec.shape]


def _tested_for_zero(condition: Tensor) -> Tensor:
    condition = behind(condition, "Reshape", "Cast")
    if condition.op in ("Greater", "NotEqual") and uniform_value(condition.node.inputs[1]) == 0:
        return behind(condition.node.inputs[0], "Reshape", "Cast")
    return condition
