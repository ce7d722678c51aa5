"""What every exporter starts from: the step as it will be shipped, and its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from policyport.errors import InputError, UnsupportedError
from policyport.export.options import DEFAULT_SIGNATURE
from policyport.graph.dependence import remembered_keys, shares_draws
from policyport.graph.ir import Graph, UntraceableError
from policyport.graph.masks import mask_inputs
from policyport.graph.passes.fix_batch_size import fix_batch_size
from policyport.graph.passes.lift_state import lift_shared_state, lift_state
from policyport.graph.passes.reseed import reseed
from policyport.graph.streamlining import streamline
from policyport.interface import Interface
from policyport.manifest import Manifest
from policyport.runtime.saved_backend import SavedBackend

_COMPARED_ROWS = 257


@dataclass(frozen=True)
class Plan:
    graph: Graph
    """With exactly the export's inputs and outputs, under the interface's names."""
    weights: Mapping[str, np.ndarray]
    manifest: Manifest


def plan_export(
    source: SavedBackend,
    *,
    portable: bool,
    deterministic: bool = False,
    batch_size: int | None = None,
    signature: str = DEFAULT_SIGNATURE,
    keeps_variables: bool = False,
    **other_options: Any,
) -> Plan:
    """`other_options` are only recorded.

    Args:
        keeps_variables: All rows share draws and written variables just as they do in the source.
    """
    batch_size = batch_size and int(batch_size)
    original_keys = _original_keys(source, signature)
    weights = source.weights.read()
    try:
        graph = source.deriver.derive(
            deterministic=deterministic, with_info=bool(original_keys), portable=portable
        ).graph
    except UntraceableError as error:
        raise UnsupportedError(
            f"This policy cannot be exported, because {error}.\n"
            "It still runs through load_policy, and `policyport upgrade` makes it load anywhere."
        ) from error
    remembered, masks = remembered_keys(graph), mask_inputs(graph)
    keeps_variables = keeps_variables and bool(remembered or shares_draws(graph))
    lift = lift_shared_state if batch_size == 1 or keeps_variables else lift_state
    graph = reseed(streamline(fix_batch_size(lift(graph), batch_size)))

    interface = source.interface if original_keys else replace(source.interface, info=())
    if remembered:
        lifted = [spec for name, spec in graph.inputs.items() if name not in interface.inputs]
        interface = replace(interface, state=(interface.state, tuple(lifted)))
    _check_shapes(graph, interface)
    needed = {*interface.required_inputs, *graph.used_inputs}
    acting = {*interface.required_inputs, *replace(graph, checks={}).used_inputs}
    inputs = {n: spec for n, spec in interface.inputs.items() if n in needed or n in original_keys}
    options = {"deterministic": deterministic, "batch_size": batch_size, **other_options}
    options["keeps_variables"] = keeps_variables
    manifest = Manifest(
        saver=source.saver,
        interface=interface,
        signature=signature,
        inputs={name: original_keys.get(name, name) for name in inputs},
        outputs={name: original_keys.get(name, name) for name in interface.outputs},
        ignored_inputs=tuple(name for name in inputs if name not in acting),
        masks=masks,
        checks=(),
        batch_size=graph.batch_size,
        stochastic=any(node.is_draw for node in graph.nodes),
        initial_state=tuple(initial_state(source, remembered)),
        train_step=source.train_step(),
        metadata=source.metadata(),
        fingerprint=source.model.fingerprint(),
        options={name: value for name, value in options.items() if value},
    )
    return Plan(replace(graph, inputs=inputs), weights, manifest)


def initial_state(source: SavedBackend, variables: Sequence[str]) -> list[np.ndarray]:
    """One row of each leaf of the policy's own state, then of these variables."""
    leaves = source.initial_state(_COMPARED_ROWS)
    if source.initial.sampler or any(np.any(leaf != leaf[:1]) for leaf in leaves):
        raise UnsupportedError(
            "This policy cannot be exported: its initial state is random or differs by row, and "
            "an export holds one for all.\nIt still runs through load_policy, and `policyport "
            "upgrade` makes it load anywhere."
        )
    return [*(leaf[:1] for leaf in leaves), *(source.weights.arrays[k][None] for k in variables)]


def _check_shapes(graph: Graph, interface: Interface) -> None:
    for name, spec in interface.outputs.items():
        shape = graph.outputs[name].shape
        if shape is not None and (shape[:1] != (graph.rows,) or not spec.fits(shape[1:])):
            shown = tuple("batch" if size < 0 else size for size in shape)
            raise UnsupportedError(
                f"This policy cannot be exported: its {name} has the shape {shown}, which is not "
                f"one {spec.shape} for each row of a batch.\nTry --batch-size 1."
            )


def _original_keys(source: SavedBackend, signature: str) -> Mapping[str, str]:
    keys = source.step.convention.signature_keys
    if signature == DEFAULT_SIGNATURE:
        return {}
    if signature == "action" and keys:
        return keys
    choices = f"{DEFAULT_SIGNATURE!r} (the default)" + " or 'action' (TF-Agents' keys)" * bool(keys)
    raise InputError(f"signature: this policy can be exported as {choices}, not {signature!r}.")
