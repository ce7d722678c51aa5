"""From a model's functions to the streamlined graph of its step, stochastic or greedy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from policyport import nests
from policyport.errors import UnsupportedError
from policyport.graph.dependence import random_results
from policyport.graph.ir import Graph
from policyport.graph.passes.derandomise import derandomise, noise_variables
from policyport.graph.passes.embed_tables import embed_tables
from policyport.graph.streamlining import streamline
from policyport.graph.tracing import Step, trace
from policyport.interface import named
from policyport.source.structures import Opaque


@dataclass(frozen=True)
class Derivation:
    """A graph, and how it claims to relate to the restored function.

    The claims tell a check how to compare the two. They never supply an answer.
    """

    graph: Graph
    stochastic: Graph
    """Before its draws were taken out. It is `graph`, unless that is greedy."""
    takes_mode: bool = False
    """It is the graph of `Step.mode`."""
    noise: Sequence[str] = ()
    """The variables that the greedy action takes to be zero."""

    @property
    def is_greedy(self) -> bool:
        return self.graph is not self.stochastic

    def random_outputs(self, variables: Mapping[str, str]) -> list[str]:
        """Of the restored function, with `next_<name>` for each of these variables."""
        outputs, writes = random_results(self.stochastic)
        return outputs + [f"next_{name}" for name, key in variables.items() if key in writes]


class Deriver:
    """Traces each function once."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._empty = Graph(step.interface.inputs, {}, step.convention.batch_size)

    def derive(self, *, deterministic: bool, with_info: bool, portable: bool = False) -> Derivation:
        """The outputs are in the interface's order. Lookup tables are read as they are now."""
        interface = self._step.interface
        names = list(interface.outputs) if with_info else interface.acting_outputs

        def derived(traced: Graph, takes_mode: bool = False) -> Derivation:
            graph = streamline(embed_tables(traced.keeping(names), portable=portable))
            plain = Derivation(graph, graph, takes_mode)
            if not deterministic:
                return plain
            greedy = derandomise(graph, list(named("action", interface.action)))
            if greedy is graph:
                return plain
            return replace(plain, graph=streamline(greedy), noise=noise_variables(graph))

        if deterministic and self._step.draws_from_distribution and self._mode:
            return derived(self._mode, takes_mode=True)
        try:
            return derived(self._act)
        except UnsupportedError:
            if not deterministic or with_info or not self._mode:
                raise
            return derived(self._mode, takes_mode=True)

    @cached_property
    def _act(self) -> Graph:
        return trace(self._step.model, self._step.act, self._empty)

    @cached_property
    def _mode(self) -> Graph | None:
        function = self._step.convention.distribution
        if function is None or Opaque(is_composite=True) not in nests.leaves(function.outputs):
            return None
        try:
            return trace(self._step.model, self._step.mode, self._empty)
        except (NotImplementedError, AttributeError, UnsupportedError):
            return None
