"""`export-serving`: write a version's model and side files, then verify them as loaded."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from policyport.export.checking import Check
from policyport.export.plan import plan_export
from policyport.export.publish import Version
from policyport.export.report import Report, make_report
from policyport.export.serving_files import describe_serving, write_serving_files
from policyport.export.serving_model import save_for_serving
from policyport.export.verification import Verification, mismatch
from policyport.loading.model import load_model
from policyport.manifest import SERVING_FILE, Manifest
from policyport.runtime.saved_backend import SavedBackend
from policyport.runtime.serving_backend import ServingBackend
from policyport.source.locate import locate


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
    served = ServingBackend(load_model(locate(version.draft), "saved", trust=source.model.trusted))
    ops = Counter(n.op for n in plan.graph.nodes if n.op not in ("Const", "Input", "Weight"))
    return Written(plan.manifest, verify_version(check, served), ops)


def verify_version(check: Check, served: ServingBackend) -> Verification:
    verification = check.run(served, served.original_engine())
    # The original signatures read the variables, even where the step holds constants.
    held = served.weights.arrays.values()
    for key in {node.attrs["key"] for node in check.reference.graph.nodes if node.op == "Weight"}:
        wanted = check.source.weights.arrays[key]
        if not any(
            np.array_equal(wanted, array, wanted.dtype.kind == "f")
            for array in held
            if array.dtype == wanted.dtype
        ):
            raise mismatch(f"Its variables/ lacks the source's weights {key!r}.")
    return verification
