"""A version's SavedModel: the step as `serving_default`, beside the policy's own signatures."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from policyport.graph.ir import Program
from policyport.graph.passes.freeze import freeze
from policyport.graph.pipeline import streamline
from policyport.private import tensorflow as tf_private
from policyport.savedmodel.argument_names import safe_keywords
from policyport.savedmodel.functions import SavedFunction, signatures
from policyport.savedmodel.protos import SavedModel
from policyport.savedmodel.scratch import Scratch, is_literal, mirror
from policyport.savedmodel.structures import Opaque
from policyport.schema import Manifest, nests
from policyport.targets.serving.files import SERVED_TYPES
from policyport.tf import kernels
from policyport.tf.emitting import Emitted
from policyport.tf.model import Model
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.scope import eager_on_cpu, writing_files

Tensors = dict[str, tf.Tensor]
_SCOPE = "step"
_MOST_FROZEN_BYTES = 2**22
"""Constants halve a small step's time, but are a second copy beside the variables."""


def kept_signatures(model: Model, manifest: Manifest) -> dict[str, SavedFunction]:
    return {
        key: signature
        for key, signature in signatures(model.scan).items()
        if signature.name
        and key != manifest.signature
        and Opaque(is_composite=True) not in nests.leaves((signature.inputs, signature.outputs))
    }


def save_for_serving(model: Model, program: Program, manifest: Manifest, folder: Path) -> None:
    kept = {key: each.key_order for key, each in kept_signatures(model, manifest).items()}
    # A new root, since the old one's functions hold the type specs that nobody else can read.
    root = tf.Module()
    root.weights = list(model.weights.variables.values())
    stateful = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
    root.resources = [
        o for o in tf.train.TrackableView(model.root).descendants() if isinstance(o, stateful)
    ]
    with eager_on_cpu(), quiet_tensorflow():
        functions = {key: _original(model.root.signatures[key], kept[key]) for key in kept}
        functions[manifest.signature] = _step(model, program)
        scratch = None if is_literal(folder.absolute()) else Scratch()
        with writing_files():
            tf.saved_model.save(root, str(scratch.path if scratch else folder), functions)
    if scratch:
        mirror(scratch.path.iterdir(), folder)
    _finish(folder, {**kept, manifest.signature: program.inputs})


def _original(function: Any, keys: Sequence[str]) -> Any:
    if not safe_keywords(keys):
        return function
    placeholders = zip(keys, function.inputs, strict=False)
    specs = {key: tf.TensorSpec(tensor.shape, tensor.dtype) for key, tensor in placeholders}
    return _signature(lambda given: tf_private.call_flat(function, [given[k] for k in keys]), specs)


def _step(model: Model, program: Program) -> Any:
    output_specs = program.interface.outputs
    if sum(weight.nbytes for weight in program.weights.values()) <= _MOST_FROZEN_BYTES:
        program = streamline(freeze(program), kernels)
    emitted = Emitted(program)

    def step(inputs: Tensors) -> Tensors:
        fed = {emitted.inputs[n]: tf.cast(inputs[n], s.dtype) for n, s in program.inputs.items()}
        for node in emitted.fed:
            fed[emitted.name(node.output)] = model.weights.variables[node.attrs["key"]].value()
        wanted = [emitted.name(tensor) for tensor in program.results]
        results = tf.graph_util.import_graph_def(emitted.graph_def, fed, wanted, name=_SCOPE)
        for message, holds in zip(program.checks, results[len(output_specs) :], strict=True):
            tf.raw_ops.Assert(condition=holds, data=[message])
        outputs = {}
        for (name, spec), tensor in zip(output_specs.items(), results, strict=False):
            outputs[name] = tf.identity(tf.cast(tensor, SERVED_TYPES.get(spec.dtype, spec.dtype)))
            outputs[name].set_shape((program.batch_size, *spec.shape))
        return outputs

    specs = {
        name: tf.TensorSpec((program.batch_size, *s.shape), SERVED_TYPES.get(s.dtype, s.dtype))
        for name, s in program.inputs.items()
    }
    return _signature(step, specs)


def _signature(body: Callable[[Tensors], Tensors], specs: Mapping[str, tf.TensorSpec]) -> Any:
    """Under keys that `tf.saved_model.save` takes. `_finish` puts the real ones back."""
    names = safe_keywords(specs) or {key: key for key in sorted(specs)}

    def signature(**given: tf.Tensor) -> Tensors:
        return body({key: given[name] for key, name in names.items()})

    named = {name: tf.TensorSpec.from_spec(specs[key], name) for key, name in names.items()}
    return tf.function(signature, autograph=False).get_concrete_function(**named)


def _finish(folder: Path, inputs: Mapping[str, Collection[str]]) -> None:
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    meta_graph = saved.meta_graphs[0]
    for signature, keys in inputs.items():
        tensors = meta_graph.signature_def[signature].inputs
        for key, stand_in in safe_keywords(keys).items():
            tensors[key].CopyFrom(tensors[stand_in])
            del tensors[stand_in]
    for function in meta_graph.graph_def.library.function:
        for index, node in reversed(list(enumerate(function.node_def))):
            if node.op == "Placeholder" and node.name.startswith(f"{_SCOPE}/"):
                del function.node_def[index]  # Importing the step left it behind, unused.
            elif "seed2" in node.attr:
                # Baked seeds go, so that replicas draw apart through the old signatures too.
                node.attr["seed"].i = node.attr["seed2"].i = 0
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)
