"""From a model's functions to the streamlined program of its step, stochastic or greedy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from policyport.errors import UnsupportedError
from policyport.graph import pipeline
from policyport.graph.dependence import Dependences
from policyport.graph.ir import Program
from policyport.graph.passes.derandomise import is_random, noise_variables
from policyport.tf import kernels
from policyport.tf.tracing import Step, Tensors, trace


@dataclass(frozen=True)
class Derivation:
    """A program, and how it claims to relate to the restored function.

    The claims tell a check how to compare the two. They never supply an answer.
    """

    program: Program
    stochastic: Program
    """Before its draws were taken out. It is `program`, unless that is greedy."""
    takes_mode: bool = False
    """It is the program of `Step.mode`."""
    noise: Sequence[str] = ()
    """The variables that the greedy action takes to be zero."""

    @property
    def is_greedy(self) -> bool:
        return self.program is not self.stochastic

    def random_outputs(self, variables: Mapping[str, str]) -> list[str]:
        """Of the restored function, with `next_<name>` for each of these variables."""
        writes, depends = self.stochastic.writes, Dependences()
        written = {f"next_{name}": writes[key] for name, key in variables.items() if key in writes}
        results = {**self.stochastic.outputs, **written}
        return [name for name, tensor in results.items() if depends(tensor).draws]


class Deriver:
    """Traces each function once."""

    def __init__(self, step: Step) -> None:
        self._step = step

    def derive(self, deterministic: bool, with_info: bool, portable: bool = False) -> Derivation:
        """Its programs hold no weights, except for lookup tables as they were last read."""
        interface = self._step.interface if with_info else replace(self._step.interface, info=())
        weights = self._step.model.weights.arrays

        def derived(traced: Program, takes_mode: bool = False) -> Derivation:
            program = traced.keeping(interface.outputs)
            program = replace(program, interface=interface, weights=weights)
            program = replace(pipeline.prepare(program, kernels, portable=portable), weights={})
            if not deterministic or not is_random(program):
                return Derivation(program, program, takes_mode)
            greedy = pipeline.greedy(program, kernels)
            return Derivation(greedy, program, takes_mode, noise_variables(program))

        if deterministic and self._step.convention.draws_from_distribution and self._mode:
            return derived(self._mode, takes_mode=True)
        try:
            return derived(self._act)
        except UnsupportedError:
            if not deterministic or with_info or not self._mode:
                raise
            return derived(self._mode, takes_mode=True)

    @cached_property
    def _act(self) -> Program:
        return self._trace(self._step.act)

    @cached_property
    def _mode(self) -> Program | None:
        function = self._step.convention.distribution
        try:
            return self._trace(self._step.mode) if function and function.returns_composite else None
        except (NotImplementedError, AttributeError, UnsupportedError):
            return None

    def _trace(self, function: Callable[[Tensors], Tensors]) -> Program:
        step = self._step
        empty = Program(step.interface, step.interface.inputs, {}, step.convention.batch_size)
        return trace(step.model, function, empty)
