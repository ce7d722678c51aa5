"""Finds the inputs that the graph itself uses as masks of legal actions."""

import math
from collections import defaultdict

from policyport.graph.ir import Node, Program, Tensor
from policyport.graph.ops import behind, const, uniform_value

# From the masked scores to the choice, through ops that keep a masked score far below the others.
_ORDER_KEEPING = ("Reshape", "Cast", "RealDiv", "Mul", "Sub", "Add", "AddV2", "LogSoftmax")
_MASKED_SCORE = -1e8


def mask_inputs(program: Program) -> dict[str, int | None]:
    """Those whose zeros put scores out of the running for an argmax or a categorical draw.

    Each comes with how many consecutive entries make one choice, or None if that is not proved.
    An input that is also read in another way, say to pass when nothing is legal, is no mask.
    """
    choices: dict[Node, tuple[str, int | None]] = {}
    for node in program.nodes:
        if node.op not in ("ArgMax", "Multinomial"):
            continue
        select = behind(node.inputs[0], *_ORDER_KEEPING).node
        if select.op == "SelectV2":
            mask, floor = _tested_for_zero(select.inputs[0]), uniform_value(select.inputs[2])
            if mask.op == "Input" and floor is not None and floor <= _MASKED_SCORE:
                choices[node] = mask.node.attrs["name"], _choice_size(node, mask)
    if not choices:
        return {}
    acting = program.keeping(program.interface.actions)
    rest = acting.rewrite(lambda node: const(0, node.dtypes[0]), only=choices)
    readers = (node for node in rest.nodes if node.op != "Shape")
    read = {t.node.attrs["name"] for node in readers for t in node.inputs if t.op == "Input"}
    sizes = defaultdict(set)
    for name, size in choices.values():
        sizes[name].add(size)
    return {
        name: sizes[name].pop() if len(sizes[name]) == 1 else None
        for name, spec in program.inputs.items()
        if name in sizes and name not in read and spec.shape
    }


def _choice_size(choice: Node, mask: Tensor) -> int | None:
    scores, axis = choice.inputs[0].shape, choice.inputs[1].value
    if not scores or not mask.shape or math.prod(scores) != math.prod(mask.shape):
        return None
    is_last = choice.op == "Multinomial" or axis in (-1, len(scores) - 1)
    fits = is_last and scores[-1] > 0 and math.prod(mask.shape[1:]) % scores[-1] == 0
    return scores[-1] if fits else None


def _tested_for_zero(condition: Tensor) -> Tensor:
    condition = behind(condition, "Reshape", "Cast")
    if condition.op in ("Greater", "NotEqual") and uniform_value(condition.node.inputs[1]) == 0:
        return behind(condition.node.inputs[0], "Reshape", "Cast")
    return condition
