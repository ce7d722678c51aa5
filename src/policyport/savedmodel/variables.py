"""Pairs a model's variables with a checkpoint's tensors.

A checkpoint key is merely the shortest path to a variable from whatever object was saved, so the
same variable has other keys in other files: `metadata/K` in a SavedModel is `policy/metadata/K`
in its checkpoints. Walking the two object graphs side by side finds it in both.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from policyport.savedmodel.bundle import Bundle, Entry
from policyport.savedmodel.calls import CallGraph, node_name
from policyport.savedmodel.protos import AttrValue, MetaGraphDef, NodeDef, dimensions, dtype_name

_VALUE = "VARIABLE_VALUE"
_WEIGHTS = "model_variables"
# What `tf.train.Checkpoint` and Keras add beside a model's own variables.
_BOOKKEEPING = {"save_counter", "optimizer", "keras_api"}
# The paths along a chain of objects take memory as the square of its length.
_MAX_DEPTH = 500


@dataclass(frozen=True)
class Variable:
    """A variable, as the model's graph declares it."""

    path: tuple[str, ...]
    """The attributes that lead to it from the loaded object; in a TF 1 graph, its name alone."""
    dtype: str
    shape: tuple[int | None, ...] | None
    is_weight: bool
    """False for counters and exploration state, which another policy's checkpoint may lack."""

    @property
    def name(self) -> str:
        return "/".join(self.path)

    def accepts(self, entry: Entry) -> bool:
        shape = entry.shape if self.shape is None else self.shape
        return (
            entry.dtype == self.dtype
            and len(shape) == len(entry.shape)
            and all(size in (None, found) for size, found in zip(shape, entry.shape, strict=True))
        )


@dataclass(frozen=True)
class Match:
    """How a checkpoint fits a model."""

    keys: dict[Variable, str]
    """The checkpoint's key for each variable that it has."""
    absent: tuple[Variable, ...]
    surplus: tuple[str, ...]
    """Keys of weights for which the model has no variable, as those of a deeper network."""
    misfits: tuple[str, ...]
    """A line for each tensor of the wrong shape or dtype."""

    def problems(self) -> list[str]:
        """A line for each reason not to use the checkpoint."""
        return [
            *self.misfits,
            *(f"{variable.name!r}: missing" for variable in self.absent if variable.is_weight),
            *(f"{_short(key)!r}: the policy has no such variable" for key in self.surplus),
        ]


def match_variables(meta_graph: MetaGraphDef, bundle: Bundle) -> Match:
    """Finds each of the model's variables in `bundle`."""
    if meta_graph.HasField("object_graph_def"):
        found, surplus = _match_objects(meta_graph.object_graph_def.nodes, bundle)
    else:
        found, surplus = {variable: variable.name for variable in _tf1_variables(meta_graph)}, []
    keys = {variable: key for variable, key in found.items() if key in bundle.entries}
    misfits = tuple(
        f"{variable.name!r}: expected {variable.dtype} {variable.shape}, "
        f"found {entry.dtype} {entry.shape}"
        for variable, key in keys.items()
        if not variable.accepts(entry := bundle.entries[key])
    )
    absent = tuple(variable for variable in found if variable not in keys)
    return Match(keys, absent, tuple(surplus), misfits)


def top_level_names(bundle: Bundle) -> list[str]:
    """The names under which the checkpoint's objects were saved."""
    return list(_children(_nodes(bundle), 0))


def read_train_step(bundle: Bundle) -> int | None:
    """The train step that `PolicySaver` stored, which is -1 if it was given none."""
    nodes = _nodes(bundle)
    key = _value_key(nodes, _children(nodes, 0).get("train_step"))
    entry = bundle.entries.get(key)
    if entry is None or entry.shape or not entry.dtype.startswith(("int", "uint")):
        return None
    return int(bundle.read(key))


def _match_objects(model: Sequence[Any], bundle: Bundle) -> tuple[dict[Variable, str], list[str]]:
    saved = _nodes(bundle)
    # `PolicySaver.save_checkpoint` files the whole policy under "policy".
    root = 0 if "policy" in _children(model, 0) else _children(saved, 0).get("policy", 0)
    partners, queue = {0: root}, deque([0])
    while queue:
        node = queue.popleft()
        offered = _children(saved, partners[node])
        for name, child in _children(model, node).items():
            if child not in partners and name in offered:
                partners[child] = offered[name]
                queue.append(child)

    listed = _children(model, 0).get(_WEIGHTS)
    weights = _paths(model, 0 if listed is None else listed, without=_BOOKKEEPING)
    found = {}
    for node, path in _paths(model, 0).items():
        if model[node].HasField("variable"):
            declared = model[node].variable
            shape = dimensions(declared.shape)
            is_weight = node in weights or (
                declared.trainable and shape != () and path[0] not in _BOOKKEEPING
            )
            variable = Variable(path, dtype_name(declared.dtype), shape, is_weight)
            found[variable] = _value_key(saved, partners.get(node))
        elif saved and node in partners and _saves_itself(model[node]):
            found |= _own_tensors(path, saved[partners[node]], bundle)

    offered_weights = _paths(saved, partners.get(listed or 0), without=_BOOKKEEPING)
    used = {"", *found.values()}
    return found, [key for node in offered_weights if (key := _value_key(saved, node)) not in used]


def _saves_itself(node: Any) -> bool:
    return bool(node.saveable_objects) or node.HasField("resource")


def _own_tensors(path: tuple[str, ...], saved: Any, bundle: Bundle) -> dict[Variable, str]:
    """The tensors of an object that saves itself, as a mutable hash table does. Any size fits."""
    prefixes = tuple(attribute.checkpoint_key for attribute in saved.attributes)
    return {
        Variable((*path, key.rpartition("/")[2]), entry.dtype, None, is_weight=False): key
        for key, entry in bundle.entries.items()
        if key.startswith(prefixes) and entry.dtype != "variant"
    }


def _tf1_variables(meta_graph: MetaGraphDef) -> Iterator[Variable]:
    """What the graph's saver restores. A partitioned or renamed variable has no known shape."""
    restoring = CallGraph(meta_graph).ancestors([meta_graph.saver_def.restore_op_name]).nodes
    nodes = {node.name: node for node in restoring}
    for restore in restoring:
        if restore.op != "RestoreV2" or len(restore.input) < 2:
            continue
        names = _attribute(nodes.get(node_name(restore.input[1])), "value").tensor.string_val
        for encoded, dtype in zip(names, _attribute(restore, "dtypes").list.type, strict=False):
            node = nodes.get(name := encoded.decode(errors="replace"))
            is_declared = node is not None and node.op in ("VariableV2", "VarHandleOp")
            shape = dimensions(_attribute(node, "shape").shape) if is_declared else None
            yield Variable((name,), dtype_name(dtype), shape, is_weight=True)


def _attribute(node: NodeDef | None, name: str) -> Any:
    """An attribute or an empty one. Indexing the map for an absent name would add it."""
    return node.attr[name] if node is not None and name in node.attr else AttrValue()


def _nodes(bundle: Bundle) -> Sequence[Any]:
    return () if bundle.object_graph is None else bundle.object_graph.nodes


def _children(nodes: Sequence[Any], node: int) -> dict[str, int]:
    children: dict[str, int] = {}
    for child in nodes[node].children if nodes else ():
        if 0 <= child.node_id < len(nodes):
            # TF-Agents 0.4 and 0.5 list "train_step" twice: the variable, then a function.
            children.setdefault(child.local_name, child.node_id)
    return children


def _paths(
    nodes: Sequence[Any], start: int | None, without: set[str] | None = None
) -> dict[int, tuple[str, ...]]:
    """The shortest path to each object below `start`, avoiding the names in `without`."""
    if start is None or not nodes:
        return {}
    paths: dict[int, tuple[str, ...]] = {start: ()}
    queue = deque([start])
    while queue and len(paths[node := queue.popleft()]) < _MAX_DEPTH:
        for name, child in _children(nodes, node).items():
            if child not in paths and name not in (without or ()):
                paths[child] = (*paths[node], name)
                queue.append(child)
    return paths


def _value_key(nodes: Sequence[Any], node: int | None) -> str:
    """The key of the node's value, or "" if it is no variable."""
    attributes = nodes[node].attributes if nodes and node is not None else ()
    return next((value.checkpoint_key for value in attributes if value.name == _VALUE), "")


def _short(key: str) -> str:
    return key.partition("/.ATTRIBUTES/")[0]
