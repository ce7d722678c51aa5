"""Makes a stochastic policy take its greedy action.

Every path from a draw to an action must be one of the forms of `_Form`, whose likeliest or median
value is the one without noise. Anything else is refused: with another sampler, a mixture or a
search among random candidates, the result would be plausible and wrong.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np

from policyport.errors import UnsupportedError
from policyport.graph.dependence import Dependences, remembered_keys
from policyport.graph.dtypes import is_float
from policyport.graph.ir import Analysis, Node, Program, Tensor, walk, walk_with_bodies
from policyport.graph.ops import ELEMENTWISE, MOVING, behind, const, op, op_names, uniform_value
from policyport.graph.passes.remove_no_ops import index_range
from policyport.graph.passes.unchain_seeds import seed_inputs

_COMPARISONS = op_names("Greater GreaterEqual Less LessEqual")
_CENTRED = op_names("RandomStandardNormal TruncatedNormal")
_SUMS = op_names("Add AddN AddV2 BiasAdd Mean Neg Sub Sum")
_PRODUCTS = op_names("BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul Mul")
_SHIFTS = op_names("Add AddV2 BiasAdd Mul Neg Sub")
_MONOTONE = _SHIFTS | op_names(
    """Asinh Atan ClipByValue Elu Erf Exp Expm1 Maximum Minimum Relu Relu6 Selu Sigmoid Sinh
    Softplus Softsign Tanh"""
)


class _Form(Enum):
    FIXED = auto()
    """No draw has a say in it."""
    GAUSSIAN = auto()
    """A linear function of centred noise."""
    SQUASHED = auto()
    """Each element is a monotone function of a Gaussian."""
    CHOICE = auto()
    """A one-to-one function of a categorical or Bernoulli draw."""
    UNIFORM = auto()
    """Standard uniform draws."""
    AIMLESS = auto()
    """Made of uniform draws with no regard to the observation, beyond a mask."""
    OTHER = auto()


_GREEDY_FORMS = {_Form.FIXED, _Form.GAUSSIAN, _Form.SQUASHED, _Form.CHOICE}


def is_random(program: Program) -> bool:
    return any(node.is_draw or seed_inputs(node) for node in walk_with_bodies(program.results))


def drop_exploration(program: Program) -> Program:
    """The first half. `program` must be streamlined, and again before the second."""
    noise = noise_variables(program)
    program = replace(program, writes={k: t for k, t in program.writes.items() if k not in noise})
    program = program.rewrite(lambda node: _zeros(node) if node.attrs.get("key") in noise else None)
    return program.rewrite(_Recogniser(program).exploit)


def derandomise(program: Program) -> Program:
    """The second half. The state and the info follow from the greedy action."""
    recogniser = _Recogniser(program)
    chosen = [program.outputs[name] for name in program.interface.actions]
    for tensor in chosen:
        recogniser.require_greedy_form(tensor)
    program = program.rewrite(_without_noise, only={node for node in walk(chosen) if node.is_draw})
    depends, remembered = Dependences(), remembered_keys(program)
    program = replace(
        program,
        writes={key: program.writes[key] for key in remembered},
        checks={m: t for m, t in program.checks.items() if not depends(t).draws},
    )
    for node in program.nodes:
        if node.is_draw:
            raise _no_greedy_action(f"its state or info draws with {node.op}", node)
    return program


def noise_variables(program: Program) -> list[str]:
    """Those that gain centred noise and decay to zero, as an Ornstein-Uhlenbeck process does."""
    depends = Dependences(program.writes)

    def decay(key: str) -> float | None:
        def combine(node: Node, factors: list[Any]) -> float | None:
            """The factor of the variable in a sum of it and of centred noise."""
            if node.op == "Weight" and node.attrs["key"] == key:
                return 1
            if node.op in _CENTRED or uniform_value(node.output) == 0:
                return 0
            if node.op == "Reshape":
                return factors[0]
            if node.op in ("Add", "AddV2", "Sub") and None not in factors:
                return factors[0] + (-factors[1] if node.op == "Sub" else factors[1])
            for factor, other in zip(factors, node.inputs[::-1], strict=True):
                if node.op == "Mul" and factor is not None:
                    if (scale := uniform_value(other)) is not None:
                        return factor * float(scale)
                    if factor == 0 and not depends(other).draws:
                        return 0
            return None

        return Analysis(combine)(program.writes[key])

    drawn = [key for key, update in program.writes.items() if depends(update).draws]
    return [key for key in drawn if (factor := decay(key)) is not None and abs(factor) < 1]


class _Recogniser:
    def __init__(self, program: Program) -> None:
        self._depends = Dependences(program.writes)
        self._form_of = Analysis(self._form)

    def exploit(self, node: Node) -> Sequence[Tensor] | None:
        """Drops exploration: ε-greedy's aimless arm, and noise that treats all scores alike."""
        if node.op == "ArgMax" and node.inputs[0].op in ("Add", "AddV2", "Sub"):
            terms = node.inputs[0].node.inputs
            for kept, noise in [terms] if node.inputs[0].op == "Sub" else [terms, terms[::-1]]:
                is_whole = kept.shape == noise.shape and kept.shape is not None
                if is_whole and _is_identically_drawn(noise) and _has_preference(kept):
                    return replace(node, inputs=(kept, node.inputs[1])).outputs
        if node.op not in ("SelectV2", "If") or not self._is_coin(node.inputs[0]):
            return None
        if node.op == "If":
            arms = [body.inline(node.inputs[1:]) for body in node.bodies.values()]
        else:
            arms = [[choice] for choice in node.inputs[1:]]
        aimless = {_Form.UNIFORM, _Form.AIMLESS}
        greedy = [arm for arm in arms if aimless.isdisjoint(map(self._form_of, arm))]
        if len(greedy) != 1:
            return None
        fits = node.op == "If" or (node.shapes and greedy[0][0].shape == node.output.shape)
        return greedy[0] if fits else None

    def require_greedy_form(self, action: Tensor) -> None:
        if self._form_of(action) in _GREEDY_FORMS:
            return
        for node in walk([action]):
            if self._form_of(node.output) is _Form.OTHER:
                reason = "is no sampler that is known" if node.is_draw else "reworks what was drawn"
                raise _no_greedy_action(f"its {node.op} {reason}", node)
        raise _no_greedy_action("it chooses with no regard to the observation", action.node)

    def _is_coin(self, condition: Tensor) -> bool:
        comparison = behind(condition, "Reshape", "BroadcastTo", "Tile", "LogicalNot").node
        forms = set(map(self._form_of, comparison.inputs))
        return comparison.op in _COMPARISONS and forms == {_Form.UNIFORM, _Form.FIXED}

    def _form(self, node: Node, forms: list[_Form]) -> _Form:
        if any(self._depends(seed).written for seed in seed_inputs(node)):
            return _Form.OTHER
        random: list[_Form] = [form for form in forms if form is not _Form.FIXED]
        if node.is_draw:
            return _Form.OTHER if random else _form_of_draw(node)
        if not random or (node.op == "Shape" and node.inputs[0].shape is not None):
            return _Form.FIXED
        if _Form.OTHER in random or node.bodies:
            return _Form.OTHER
        if set(random) <= {_Form.UNIFORM, _Form.AIMLESS}:
            return self._form_of_uniform(node, forms)
        if not set(random) <= _GREEDY_FORMS:
            return _Form.OTHER
        if node.op in MOVING and len(random) == sum(
            form is not _Form.FIXED for form in forms[MOVING[node.op]]
        ):
            return max(random, key=lambda form: form.value)
        if _Form.CHOICE in random:
            is_kept = len(random) == 1 and _is_one_to_one(node, forms.index(_Form.CHOICE))
            return _Form.CHOICE if is_kept else _Form.OTHER
        return _form_of_gaussian(node, forms, random)

    def _form_of_uniform(self, node: Node, forms: list[_Form]) -> _Form:
        if node.op in ("Reshape", "BroadcastTo"):
            return forms[0]
        fixed = (t for t, form in zip(node.inputs, forms, strict=True) if form is _Form.FIXED)
        observed = [tensor for tensor in fixed if self._depends(tensor).inputs]
        if not observed or (node.op == "SelectV2" and observed == [node.inputs[0]]):
            return _Form.AIMLESS
        return _Form.CHOICE if node.op in _COMPARISONS and _Form.UNIFORM in forms else _Form.OTHER


def _form_of_draw(node: Node) -> _Form:
    if node.op == "Multinomial" and uniform_value(node.inputs[1]) == 1:
        return _Form.CHOICE if _has_preference(node.inputs[0]) else _Form.AIMLESS
    if node.op in _CENTRED:
        return _Form.GAUSSIAN
    return {"RandomUniform": _Form.UNIFORM, "RandomUniformInt": _Form.AIMLESS}.get(
        node.op, _Form.OTHER
    )


def _form_of_gaussian(node: Node, forms: list[_Form], random: list[_Form]) -> _Form:
    is_single = len(random) == 1
    only_scales = (node.op == "Cast" and is_float(node.dtypes[0])) or (
        node.op in ("RealDiv", "Div") and forms[1] is _Form.FIXED
    )
    is_linear = only_scales or node.op in _SUMS or (node.op in _PRODUCTS and is_single)
    if is_linear and _Form.SQUASHED not in random:
        return _Form.GAUSSIAN
    return _Form.SQUASHED if is_single and (only_scales or node.op in _MONOTONE) else _Form.OTHER


def _is_one_to_one(node: Node, position: int) -> bool:
    """As a function of the choice, which is the input at `position`."""
    if node.op == "Cast":
        return node.dtypes[0].name != "bool"
    if node.op == "GatherV2":
        table, axis = node.inputs[0], node.inputs[2].value
        if table.value is None or axis is None:
            return table.dtype.kind == "f"
        return np.unique(table.value, axis=int(axis)).shape == table.value.shape
    if node.op in ("Minimum", "Maximum"):
        span, bound = index_range(node.inputs[position]), node.inputs[1 - position].value
        if span is None or bound is None:
            return False
        return bound.max() >= span[1] if node.op == "Minimum" else bound.min() <= span[0]
    if node.op == "RealDiv":
        return position == 0
    return node.op in _SHIFTS or node.op in ("LogicalNot", "OneHot", "SelectV2")


def _is_identically_drawn(noise: Tensor) -> bool:
    """Whether its elements are independent, and have one distribution."""
    shape = noise.shape
    while noise.op in ELEMENTWISE:
        varying = [tensor for tensor in noise.node.inputs if uniform_value(tensor) is None]
        if len(varying) != 1:
            return False
        [noise] = varying
    return noise.op in (*_CENTRED, "RandomUniform") and noise.shape == shape


def _has_preference(logits: Tensor) -> bool:
    logits = behind(logits, "Reshape", "Cast")
    if logits.op == "SelectV2":
        return any(uniform_value(choice) is None for choice in logits.node.inputs[1:])
    return uniform_value(logits) is None


def _zeros(weight: Node) -> Tensor:
    return const(np.zeros(weight.output.shape or (), weight.dtypes[0]))


def _without_noise(draw: Node) -> Tensor:
    if draw.op == "Multinomial":
        return op("Reshape", op("ArgMax", draw.inputs[0], 1, output_type=draw.dtypes[0]), [-1, 1])
    middle = 0.5 if draw.op == "RandomUniform" else 0
    return op("Fill", draw.inputs[0], const(middle, draw.dtypes[0]))


def _no_greedy_action(reason: str, node: Node) -> UnsupportedError:
    return UnsupportedError(
        f"This policy's greedy action cannot be derived exactly: {reason} (at {node.origin!r}).\n"
        "Use it stochastically, or save the greedy policy (`agent.policy`, or a `GreedyPolicy`)."
    )
