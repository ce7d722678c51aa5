"""From a traced TensorFlow function to the IR: calls inlined, variables made values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from policyport.graph import ops
from policyport.graph.definitions import decode_attr, group_dtypes
from policyport.graph.dtypes import BOOL, INT32, INT64, RESOURCE
from policyport.graph.ir import Node, Tensor, UntraceableError, walk
from policyport.graph.ops import all_true, argument, const, make_conditional, op, op_names
from policyport.private.tensorflow import op_definition
from policyport.savedmodel.calls import node_name
from policyport.tf import kernels
from policyport.tf.scope import eager_on_cpu

_PASS_THROUGH = op_names(
    "EnsureShape Identity IdentityN PlaceholderWithDefault PreventGradient Snapshot StopGradient"
)
_UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
_CONTROL_FLOW = {"If": "If", "StatelessIf": "If", "While": "While", "StatelessWhile": "While"}
_LONGEST_MESSAGE = 200

Branch: TypeAlias = tuple[tuple[Tensor, bool], ...]
"""Which arms of TF 1 conditionals a node lies in: each predicate, and the value it has there."""


class Tables:
    """Gives the contents behind each `Table` node, which stands for a handle during an import."""

    def __init__(self, mutable: Mapping[Any, str]) -> None:
        """`mutable` has the checkpoint key of each table that can change, by its handle's `ref`."""
        self._mutable = mutable

    def contents(self, table: Tensor, *dtypes: np.dtype) -> list[Tensor]:
        """Its keys and values, which have these types."""
        handle = table.node.attrs["handle"]
        if stem := self._mutable.get(handle.ref()):
            parts = zip(("keys", "values"), dtypes, strict=True)
            return [Node("Weight", (), {"key": f"{stem}-{p}"}, (d,)).output for p, d in parts]
        with eager_on_cpu():
            tensors = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=dtypes[0], Tvalues=dtypes[1]
            )
            return [const(tensor.numpy()) for tensor in tensors]

    def size(self, table: Tensor) -> Tensor:
        handle = table.node.attrs["handle"]
        if stem := self._mutable.get(handle.ref()):
            return Node("Weight", (), {"key": f"{stem}-size"}, (INT64,), shapes={0: ()}).output
        with eager_on_cpu():
            return const(tf.raw_ops.LookupTableSizeV2(table_handle=handle).numpy())


class Importer:
    """Reads ops in program order, keeping track of the value that each variable has by then."""

    def __init__(self, functions: Mapping[str, Any], tables: Tables | None = None) -> None:
        """Without `tables`, it reads the body of a loop or a branch."""
        self._functions = functions
        self._in_body = tables is None
        self._tables = tables
        self._filled: dict[Tensor, Sequence[Tensor]] = {}
        self._branch: Branch = ()
        self.written: dict[Tensor, Tensor] = {}
        self.checks: dict[str, Tensor] = {}
        self.generators: set[Tensor] = set()
        """The variables of each `tf.random.Generator` that it draws from."""

    def read(
        self, node_defs: Sequence[Any], given: Mapping[str, Tensor], wanted: Sequence[str]
    ) -> list[Tensor]:
        """`given` stands in for placeholders or arguments; `wanted` are references to tensors."""
        tensors = {name: [tensor] for name, tensor in given.items()}
        offsets: dict[str, dict[str, int]] = {}
        branches: dict[str, Branch] = {}
        switches: dict[str, Tensor] = {}
        callers_branch = self._branch

        def locate(reference: str) -> tuple[str, int]:
            # `node:1` in a graph, `node:output_group:1` in a function.
            name, *rest = reference.lstrip("^").split(":")
            offset = offsets[name][rest[0]] if len(rest) == 2 else 0
            return name, offset + int(rest[-1] if rest else 0)

        def tensor_at(reference: str) -> Tensor:
            name, index = locate(reference)
            return tensors[name][index]

        def branch_at(reference: str) -> Branch:
            name, index = locate(reference)
            arm = ((switches[name], index == 1),) if name in switches else ()
            return branches.get(name, ()) + arm

        for node_def in _in_program_order(node_defs, skip=given):
            name = node_def.name
            attrs = {k: decode_attr(v) for k, v in node_def.attr.items() if not k.startswith("_")}
            inputs = [tensor_at(ref) for ref in node_def.input if not ref.startswith("^")]
            definition = op_definition(node_def.op)
            node = ops.make_node(node_def.op, inputs, attrs, definition)
            node.origin = name
            groups = {
                group.name: group_dtypes(group, node.attrs) for group in definition.output_arg
            }
            starts = accumulate(map(len, groups.values()), initial=0)
            offsets[name] = dict(zip(groups, starts, strict=False))
            arms = [branch_at(ref) for ref in node_def.input]
            branches[name] = max(arms, key=len, default=())
            if node.op == "Switch":
                tensors[name], switches[name] = [inputs[0]] * 2, inputs[1]
            elif node.op == "Merge" and len(inputs) == 2 and branches[name]:
                *outer, (predicate, first_is_true) = arms[0]
                choices = inputs if first_is_true else inputs[::-1]
                tensors[name], branches[name] = [_either(predicate, *choices)], tuple(outer)
            else:
                self._branch = callers_branch + branches[name]
                tensors[name] = self._translate(node)
        return [tensor_at(reference) for reference in wanted]

    def _call(self, name: str, arguments: Sequence[Tensor]) -> list[Tensor]:
        function = self._functions[name]
        signature = function.signature
        given = dict(zip((a.name for a in signature.input_arg), arguments, strict=True))
        return self.read(
            function.node_def, given, [function.ret[a.name] for a in signature.output_arg]
        )

    def _translate(self, node: Node) -> list[Tensor]:
        inputs, attrs = node.inputs, node.attrs
        current = [self.written.get(tensor, tensor) for tensor in inputs]
        match node.op:
            case "Const":
                return [const(tf.make_ndarray(attrs["value"]))]
            case name if name in _PASS_THROUGH:
                return list(inputs)
            case "Assert":
                self._require(op("Reshape", inputs[0], const([], INT32)), _message(node))
                return []
            case "CheckNumerics" | "CheckNumericsV2":
                self._require(all_true(op("IsFinite", inputs[0])), _message(node))
                return list(inputs)
            case "PartitionedCall" | "StatefulPartitionedCall":
                return self._call(attrs["f"], inputs)
            case name if name in _CONTROL_FLOW:
                return self._control_flow(node)
            case "ReadVariableOp":
                return current
            case "ResourceGather":
                axis = attrs["batch_dims"]
                return [op("GatherV2", current[0], inputs[1], axis, batch_dims=axis)]
            case "ResourceGatherNd":
                return [op("GatherNd", current[0], inputs[1])]
            case "VariableShape":
                return [ops.cast(op("Shape", current[0]), attrs["out_type"])]
            case "VarIsInitializedOp":
                return [const(True)]
            case "DisableCopyOnRead":
                return []
            case "AssignVariableOp":
                return self._write(node, inputs[1])
            case name if name in _UPDATES:
                return self._write(node, op(_UPDATES[name], current[0], inputs[1]))
            case "RngReadAndSkip" if inputs[0].op == "Weight" or self._in_body:
                self.generators.add(inputs[0])
                # A `tf.random.Generator` would replay its saved stream in every process.
                bounds = const(0, INT64), const(2**62, INT64)
                return [op("RandomUniformInt", [3], *bounds)]
            case "LookupTableImportV2" if _fills_table_with_constants(node):
                # Old feature columns fill their table again in every step.
                self._filled[inputs[0]] = list(map(const, _evaluate(inputs[1:])))
                return []
            case "LookupTableFindV2" if self._tables and inputs[0].op == "Table":
                table = self._filled.get(inputs[0]) or self._tables.contents(
                    inputs[0], attrs["Tin"], attrs["Tout"]
                )
                return [Node("Lookup", (*table, *inputs[1:]), {}, node.dtypes, node.origin).output]
            case "LookupTableSizeV2" if inputs[0] in self._filled:
                return [const(len(set(self._filled[inputs[0]][0].node.attrs["value"].flat)), INT64)]
            case "LookupTableSizeV2" if self._tables and inputs[0].op == "Table":
                return [self._tables.size(inputs[0])]
        types = [*node.dtypes, *(tensor.dtype for tensor in inputs)]
        declared = [each for each in tf.nest.flatten(attrs) if isinstance(each, np.dtype)]
        if (
            RESOURCE in types + declared
            or re.fullmatch(ops.NOT_DATAFLOW, node.op)
            or node.op.startswith(("Resource", "LookupTable", "Variable", "Placeholder", "Merge"))
        ):
            raise UntraceableError(f"it uses the op {node.op}, at {node.origin!r}")
        return node.outputs

    def _write(self, node: Node, value: Tensor) -> list[Tensor]:
        if self._in_body or self._branch or node.inputs[0].op != "Weight":
            raise UntraceableError(f"it writes a variable in a loop or branch, at {node.origin!r}")
        variable = node.inputs[0]
        if node.attrs.get("validate_shape") and variable.shape is not None and value != variable:
            # The op would fail on another shape, so this proves that the variable keeps its own.
            shape = const(variable.shape, INT32)
            self._require(
                all_true(op("Equal", op("Shape", value), shape)),
                f"{node.origin}: the shape differs",
            )
            value = op("Reshape", value, shape)
        self.written[variable] = value
        return []

    def _require(self, condition: Tensor, message: str) -> None:
        for predicate, value in self._branch:
            condition = op("SelectV2", predicate, *[condition, const(True)][:: 1 if value else -1])
        earlier = self.checks.get(message)
        self.checks[message] = op("LogicalAnd", earlier, condition) if earlier else condition

    def _control_flow(self, node: Node) -> list[Tensor]:
        """Bodies get a variable's value in place of its handle, and return their checks."""
        is_loop = _CONTROL_FLOW[node.op] == "While"
        passed = node.inputs if is_loop else node.inputs[1:]
        values = [
            self.written.get(tensor, tensor) if dtype == RESOURCE else tensor
            for tensor, dtype in zip(passed, node.attrs["T" if is_loop else "Tin"], strict=True)
        ]
        arguments = [argument(index, value.dtype) for index, value in enumerate(values)]
        results, checks = [], []
        for name in ("cond", "body") if is_loop else ("then_branch", "else_branch"):
            inner = Importer(self._functions)
            results.append(inner._call(node.attrs[name], arguments))
            checks.append(inner.checks)
            self.generators |= {passed[t.node.attrs["index"]] for t in inner.generators}
        messages = list(checks[0] | checks[1])
        if is_loop:
            if checks[0]:
                raise UntraceableError(f"it asserts in a loop's condition, at {node.origin!r}")
            for message in messages:
                so_far = argument(len(results[1]), BOOL)
                results[1].append(op("LogicalAnd", so_far, checks[1][message]))
            built = ops.make_loop([*values, *(const(True) for _ in messages)], *results)
            outputs = [
                given if update == same else output
                for given, same, update, output in zip(
                    passed, arguments, results[1], built.outputs, strict=False
                )
            ]
        else:
            for result, own in zip(results, checks, strict=True):
                result += [own.get(message) or const(True) for message in messages]
            built = make_conditional(node.inputs[0], values, *results)
            outputs = built.outputs[: len(node.dtypes)]
        built.origin = node.origin
        for message, holds in zip(messages, built.outputs[len(outputs) :], strict=True):
            self._require(holds, message)
        return outputs


def _either(predicate: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """No `SelectV2`, which would broadcast two arms of different shapes."""
    arms = ([argument(index, if_true.dtype)] for index in range(2))
    return make_conditional(predicate, [if_true, if_false], *arms).output


def _message(check: Node) -> str:
    """The op's name, and the texts that it would print."""
    texts = [check.attrs.get("message", b""), *(tensor.value for tensor in check.inputs[1:])]
    words = (text[()] if isinstance(text, np.ndarray) else text for text in texts)
    said = b" ".join(word for word in words if isinstance(word, bytes)).decode(errors="replace")
    return f"{check.origin}: {' '.join(said.split())}"[:_LONGEST_MESSAGE]


def _evaluate(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """The values of tensors that depend on constants alone."""
    values: dict[Node, Any] = {}
    for node in walk(tensors):
        arrays = [values[tensor.node][tensor.index] for tensor in node.inputs]
        values[node] = kernels.compute(node, arrays) if arrays else [node.output.value]
    return [values[tensor.node][tensor.index] for tensor in tensors]


def _fills_table_with_constants(node: Node) -> bool:
    table, *contents = node.inputs
    sources = {each.op for each in walk(contents) if each.is_draw or not each.inputs}
    return table.op == "Table" and sources == {"Const"}


def _in_program_order(node_defs: Sequence[Any], skip: Mapping[str, Any]) -> Iterator[Any]:
    """Control edges are what puts a variable's reads and writes in order."""
    by_name = {node.name: node for node in node_defs if node.name not in skip}
    needs = {name: list(map(node_name, node.input)) for name, node in by_name.items()}
    try:
        return (by_name[n] for n in list(TopologicalSorter(needs).static_order()) if n in by_name)
    except CycleError:
        raise UntraceableError("it holds a TF 1 `while_loop`") from None
