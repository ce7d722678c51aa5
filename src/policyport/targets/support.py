"""Which of TensorFlow's ops a target runs. Its refusals and `inspect` both read this."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from policyport.errors import UnsupportedError
from policyport.graph.dtypes import STRING
from policyport.graph.ir import Program, walk_with_bodies
from policyport.graph.ops import NOT_DATAFLOW, op_names
from policyport.graph.passes.lower_ops import Lowerings

# The importer and the passes leave none of these.
_DISSOLVED = op_names(
    """Assert CheckNumerics Const EnsureShape Identity IdentityN NoOp Placeholder
    PlaceholderWithDefault ReadVariableOp StopGradient VarHandleOp VariableV2"""
)
# Whether these can be exported depends on how the step uses them.
_DEPENDS_ON_USE = r"Assign\w+|Stateless(?!If|While)\w+"
NOWHERE = {
    r"(Eager)?PyFunc\w*": "calls Python code that was not saved",
    NOT_DATAFLOW: "is not pure dataflow",
}
ONLY_IN_TENSORFLOW = {
    r"StringToHashBucket\w*|SparseCross\w*": "hashes strings",
    r"Parse\w+|Decode\w+|StringToNumber|StringSplit\w*|\w*Regex\w+": "parses strings",
    r"\w*Random(Poisson|Binomial)\w*": "needs a sampler that only TensorFlow has",
}
NETWORK_OPS = op_names(
    """Abs Add AddV2 ArgMax BiasAdd BroadcastArgs BroadcastTo Cast ConcatV2 Conv2D Elu Equal Exp
    ExpandDims Fill Greater GreaterEqual LeakyRelu Less Log LogicalAnd MatMul Max MaxPool
    Maximum Mean Minimum Mul Neg NotEqual Pack RealDiv Relu Relu6 Reshape Rsqrt Select SelectV2
    Sigmoid Slice Softmax Softplus Split Sqrt Square Squeeze StridedSlice Sub Sum Tanh Tile
    Transpose ZerosLike"""
)
"""Every target runs these."""
COMMON_OPS = NETWORK_OPS | op_names(
    """DiagPart Einsum FloorDiv GatherV2 MatrixDiag MatrixDiagV3 Multinomial Prod
    RandomStandardNormal RandomUniform RandomUniformInt Range StatelessWhile TensorScatterUpdate"""
)
"""All but microcontrollers run these."""


@dataclass(frozen=True)
class Support:
    """An op that is neither known to run nor known to lack is left to the converter's verdict."""

    title: str
    runs: frozenset[str] | None
    """None is every op that TensorFlow has."""
    lacks: Mapping[str, str] = field(default_factory=dict)
    """A pattern for op names, and what such an op does."""
    lowerings: Lowerings = field(default_factory=dict)
    """How it spells out ops that only its runtime lacks, or gets wrong."""
    draws: bool = True
    has_strings: bool = True
    remedy: str | None = None

    def lacking(self, ops: Collection[str]) -> Iterator[tuple[str, list[str]]]:
        """What the ops do that it cannot, and those ops."""
        for pattern, effect in {**self.lacks, **NOWHERE}.items():
            if found := sorted(op for op in ops if re.fullmatch(pattern, op)):
                yield effect, found

    def unknown(self, ops: Collection[str]) -> list[str]:
        if self.runs is None:
            return sorted(op for op in ops if re.fullmatch(_DEPENDS_ON_USE, op))
        return sorted(set(ops) - self.runs - _DISSOLVED)

    def require(self, program: Program) -> None:
        """Of a lowered program."""
        nodes = list(walk_with_bodies(program.results))
        missing = {op for _, found in self.lacking({node.op for node in nodes}) for op in found}
        missing |= {node.op for node in nodes if node.is_draw and not self.draws}
        if not self.has_strings and any(STRING in node.dtypes for node in nodes):
            missing.add("string tensors")
        if missing:
            raise self.refusal(missing, program)

    def refusal(self, ops: Collection[str], program: Program, detail: str = "") -> UnsupportedError:
        """`ops` are TensorFlow's names where those are known, or else the target's."""
        origins = {n.op: n.origin for n in walk_with_bodies(program.results) if n.origin}
        cause = ", which needs:" if ops else f": {detail[:400]!r}"
        lines = [f"{self.title} cannot run this policy{cause}"]
        lines += [f"  {n}, from {origins[n]!r}" if n in origins else f"  {n}" for n in sorted(ops)]
        if any("random" in op.lower() or op == "Multinomial" for op in ops):
            lines.append("--deterministic exports the greedy policy, which draws nothing.")
        if "TensorList" in detail:
            lines.append("--batch-size N gives a long loop the fixed shapes that it needs.")
        remedies = self.remedy, "`policyport export-serving` keeps every TensorFlow op."
        return UnsupportedError("\n".join(filter(None, [*lines, *remedies])))
