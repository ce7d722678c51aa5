"""`export-serving`: write a version's model and side files, then verify them as loaded."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from policyport.export.checking import Check
from policyport.export.plan import plan_export
from policyport.export.publish import Version
from policyport.export.report import Report, make_report
from policyport.export.served import Served
from policyport.export.serving_files import describe_serving, write_serving_files
from policyport.export.serving_model import kept_signatures, save_for_serving
from policyport.manifest import SERVING_FILE, Manifest
from policyport.runtime.saved_backend import SavedBackend
from policyport.source.locate import Location, locate
from policyport.verification.exports import Verification
from policyport.verification.judge import mismatch
from policyport.verification.signatures import compare_signature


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
    save_for_serving(source.model, plan, version.draft)
    (version.draft / SERVING_FILE).parent.mkdir()
    (version.draft / SERVING_FILE).write_text(plan.manifest.to_json())
    sizes = [plan.manifest.batch_size] if plan.manifest.batch_size else [1, 8]
    batches = [check.first_step(rows) for rows in sizes]
    write_serving_files(version, plan.manifest, batches)
    ops = Counter(n.op for n in plan.graph.nodes if n.op not in ("Const", "Input", "Weight"))
    return Written(plan.manifest, verify_version(check, locate(version.draft)), ops)


def verify_version(check: Check, location: Location) -> Verification:
    source, served = check.source, Served(location.plain_path, check.manifest)
    verification = check.run(None, [served])
    keys = source.step.convention.signature_keys
    inputs = check.first_step(source.batch_size or 3)
    known = {key: inputs[name] for name, key in keys.items() if name in source.interface.inputs}
    step, writes = (
        source.step.on_copies(source.weights.arrays),
        bool(check.derivation.stochastic.writes),
    )
    for key, signature in kept_signatures(source.model, check.manifest).items():
        if (
            key not in served.signatures
            or set(served.signatures[key].inputs) != signature.inputs.keys()
        ):
            raise mismatch(f"It lacks the source's signature {key!r}, or its inputs differ.")
        if signature.outputs:
            call = partial(served.call, key)
            compare_signature(step, signature, call, known if key == "action" else {}, writes)
    return verification
