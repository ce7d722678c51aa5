"""Turns the policy's own checks into one more output, for a runtime that cannot raise."""

from dataclasses import replace

from policyport.graph.ir import Program
from policyport.graph.ops import const, op, shape_vector
from policyport.schema.interface import FAILED_CHECK


def report_checks(program: Program) -> Program:
    """In every row, it is 0 or the number of the first check that failed, counting from 1."""
    if not program.checks:
        return program
    number = const(0)
    for position, holds in reversed(list(enumerate(program.checks.values(), 1))):
        number = op("SelectV2", holds, number, position)
    failed = op("Fill", shape_vector(program, (program.batch_axis,)), number)
    return replace(program, outputs={**program.outputs, FAILED_CHECK: failed}, checks={})
