"""Makes a stochastic policy take its greedy action.

Gaussian noise becomes zero, a categorical draw its argmax, a Bernoulli draw its likelier outcome,
ε-greedy keeps its greedy arm, and noise kept in a variable is dropped. It must refuse anything
else: with any other sampler, or a mixture, the result would be plausible and wrong.
"""

from dataclasses import replace

import numpy as np

from policyport.errors import UnsupportedError
from policyport.graph.ir import WRITE, Graph, Node, Tensor, descendants, walk
from policyport.graph.ops import behind, const, op, reshape, uniform_value

_COMPARISONS = {"Less", "LessEqual", "Greater", "GreaterEqual"}
_CENTRED = {"RandomStandardNormal", "TruncatedNormal"}


def derandomise(graph: Graph) -> Graph:
    graph = _drop_remembered_noise(graph).rewrite(_exploit)
    for tensor in graph.outputs.values():
        draws = [node for node in walk([tensor]) if node.is_draw]
        if len(draws) > 1 and any(node.op == "Multinomial" for node in draws):
            raise _no_greedy_action("one draw chooses among others, as in a mixture", draws[0])
    graph = graph.rewrite(_most_likely)
    for node in graph.nodes:
        if node.is_draw:
            raise _no_greedy_action(f"it draws with {node.op}, which has no likeliest value", node)
    return graph


def _no_greedy_action(reason: str, node: Node) -> UnsupportedError:
    return UnsupportedError(
        f"This policy's greedy action cannot be derived exactly: {reason} (at {node.origin!r}).\n"
        "Use it stochastically, or save the greedy policy (`agent.policy`, or a `GreedyPolicy`)."
    )


def _draws(tensor: Tensor) -> set[str]:
    return {node.op for node in walk([tensor]) if node.is_draw}


def _zeros(tensor: Tensor) -> Tensor:
    return const(np.zeros(tensor.shape or (), tensor.dtype.as_numpy_dtype))


def _drop_remembered_noise(graph: Graph) -> Graph:
    """A variable fed by draws and not by inputs is a noise process, such as Ornstein-Uhlenbeck."""
    observed = _observed(list(graph.writes.values()))
    noise = {
        key
        for key, update in graph.writes.items()
        if _draws(update) and _draws(update) <= _CENTRED and update.node not in observed
    }
    kept = graph.keeping(n for n in graph.outputs if n.removeprefix(WRITE) not in noise)
    return kept.rewrite(
        lambda node: (
            _zeros(node.output) if node.op == "Weight" and node.attrs["key"] in noise else None
        )
    )


def _observed(tensors: list[Tensor]) -> set[Node]:
    """Nodes that depend on an input's values, not just on the batch size."""
    readers = descendants(
        tensors, lambda node: node.op != "Shape" and any(t.op == "Input" for t in node.inputs)
    )
    return readers | {tensor.node for tensor in tensors if tensor.op == "Input"}


def _coin(condition: Tensor) -> tuple[Node, int] | None:
    """A comparison of a standard uniform draw with a threshold, and the draw's position in it."""
    comparison = behind(condition, "Reshape", "BroadcastTo").node
    if comparison.op in _COMPARISONS:
        for position, operand in enumerate(comparison.inputs):
            is_uniform = behind(operand, "Reshape").op == "RandomUniform"
            if is_uniform and not _draws(comparison.inputs[1 - position]):
                return comparison, position
    return None


def _exploit(node: Node) -> Tensor | list[Tensor] | None:
    """Where a coin picks between a uniform choice and the policy's own, takes the policy's."""
    if node.op not in ("Select", "SelectV2", "If") or not _coin(node.inputs[0]):
        return None
    if node.op == "If":
        arms = [body.inline(node.inputs[1:]) for body in node.bodies.values()]
    else:
        arms = [[choice] for choice in node.inputs[1:]]
    greedy = [arm for arm in arms if all(_draws(tensor) <= _CENTRED for tensor in arm)]
    if len(greedy) != 1:
        return None
    if node.op != "If" and greedy[0][0].shape != node.output.shape:
        return None
    return greedy[0]


def _most_likely(node: Node) -> Tensor | None:
    if node.op in _CENTRED:
        return op("Fill", node.inputs[0], const(0, node.dtypes[0]))
    if node.op == "Multinomial" and uniform_value(node.inputs[1]) == 1:
        if not _has_preference(node.inputs[0]):
            raise _no_greedy_action("it chooses uniformly at random", node)
        best = op("ArgMax", node.inputs[0], 1, output_type=node.dtypes[0])
        return op("Reshape", best, [-1, 1])
    if node.op in _COMPARISONS and (coin := _coin(node.output)):
        # A constant threshold is dropout or exploration, not the policy's own probability.
        operands, position = list(node.inputs), coin[1]
        if operands[1 - position].node in _observed(operands):
            draw = operands[position]
            if draw.shape is not None:
                half = op("Fill", behind(draw, "Reshape").node.inputs[0], const(0.5, draw.dtype))
                operands[position] = reshape(half, draw.shape)
                return replace(node, inputs=tuple(operands)).output
    return None


def _has_preference(logits: Tensor) -> bool:
    logits = behind(logits, "Reshape", "Cast")
    if logits.op == "SelectV2":
        logits = logits.node.inputs[1]
    return uniform_value(logits) is None
