"""A TF Serving version: the step as `serving_default`, beside the policy's own signatures."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from policyport import nests
from policyport.export.checking import Check
from policyport.export.plan import Plan, plan_export
from policyport.export.publish import Version
from policyport.export.report import Report, make_report
from policyport.export.serving_files import SERVED_TYPES, describe_serving, write_serving_files
from policyport.export.verification import Verification
from policyport.graph.emitting import Emitted
from policyport.loading.model import Model, load_model
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.manifest import SERVING_FILE, Manifest
from policyport.runtime.saved_backend import SavedBackend
from policyport.runtime.serving_backend import ServingBackend
from policyport.source.functions import signatures
from policyport.source.locate import Location, locate
from policyport.source.protos import SavedModel
from policyport.source.structures import Opaque


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    verification: Verification
    ops: Counter[str]

    def report(self, version: Version, source: SavedBackend) -> Report:
        """Call it once the version is published, and has its number."""
        report = make_report(
            version.path, "serving", source, self.manifest, self.verification, self.ops
        )
        return replace(report, serving=describe_serving(version))


def write_version(
    source: SavedBackend,
    version: Version,
    *,
    deterministic: bool,
    observations: Any,
    seed: int | None,
) -> Written:
    plan = plan_export(source, portable=False, deterministic=deterministic)
    check = Check(source, plan.manifest, observations, seed=seed)
    _save(source.model, plan, version.draft)
    (version.draft / SERVING_FILE).parent.mkdir()
    (version.draft / SERVING_FILE).write_text(plan.manifest.to_json())
    batches = [check.first_step(rows) for rows in {plan.manifest.batch_size or n for n in (1, 8)}]
    write_serving_files(version, plan.manifest, batches)
    served = ServingBackend(load_model(locate(version.draft), "saved", trust=source.model.trusted))
    ops = Counter(n.op for n in plan.graph.nodes if n.op not in ("Const", "Input", "Weight"))
    return Written(plan.manifest, check.run(served, served.original_engine()), ops)


def _save(model: Model, plan: Plan, folder: Path) -> None:
    kept = {
        key: model.root.signatures[key]
        for key, signature in signatures(model.scan).items()
        if signature.name
        and key != plan.manifest.signature
        and Opaque(is_composite=True) not in nests.leaves((signature.inputs, signature.outputs))
    }
    # A new root, since the old one's functions hold the type specs that nobody else can read.
    root = tf.Module()
    root.weights = list(model.variables.values())
    stateful = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
    root.resources = [
        o for o in tf.train.TrackableView(model.root).descendants() if isinstance(o, stateful)
    ]
    alias = Location(folder, str(folder))
    with eager_on_cpu(), quiet_tensorflow():
        try:
            functions = {**kept, plan.manifest.signature: _step_function(model, plan)}
            tf.saved_model.save(root, str(alias.plain_path), functions)
        except tf.errors.OpError as error:
            raise OSError(error.message) from error
    _finish_graph(folder, model, list(kept))


def _step_function(model: Model, plan: Plan) -> Any:
    graph = plan.graph
    emitted = Emitted(graph, graph.outputs.values())

    def step(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        fed = {
            emitted.inputs[name]: tf.cast(inputs[name], spec.dtype)
            for name, spec in graph.inputs.items()
        }
        fed |= {
            emitted.name(n.output): model.variables[n.attrs["key"]].value() for n in emitted.fed
        }
        wanted = [emitted.name(tensor) for tensor in graph.outputs.values()]
        results = tf.graph_util.import_graph_def(emitted.graph_def, fed, wanted, name="step")
        outputs = {}
        for (name, spec), tensor in zip(
            plan.manifest.interface.outputs.items(), results, strict=True
        ):
            outputs[name] = tf.identity(tf.cast(tensor, SERVED_TYPES.get(spec.dtype, spec.dtype)))
            outputs[name].set_shape((graph.batch_size, *spec.shape))
        return outputs

    specs = {
        name: tf.TensorSpec((graph.batch_size, *s.shape), SERVED_TYPES.get(s.dtype, s.dtype), name)
        for name, s in graph.inputs.items()
    }
    return tf.function(step, autograph=False).get_concrete_function(**specs)


def _finish_graph(folder: Path, model: Model, kept: list[str]) -> None:
    """Clears baked seeds, so that replicas draw apart through the old signatures too."""
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if "seed2" in node.attr:
                node.attr["seed"].i = node.attr["seed2"].i = 0
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)
