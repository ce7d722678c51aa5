"""Turns weights into constants. Variables that the step writes must be lifted first."""

from dataclasses import replace

from policyport.graph.ir import Program
from policyport.graph.ops import const


def freeze(program: Program) -> Program:
    weights = program.weights
    frozen = program.rewrite(lambda n: const(weights[n.attrs["key"]]) if n.op == "Weight" else None)
    return replace(frozen, weights={})
