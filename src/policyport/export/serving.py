"""`export-serving`: write a version's model and side files, then verify them as loaded."""

from collections import Counter
from dataclasses import replace
from functools import partial

from policyport.errors import mismatch
from policyport.export.checking import Check
from policyport.export.plan import plan_export
from policyport.export.report import Report, make_report, with_tensors
from policyport.publishing import Version
from policyport.runtime.saved import SavedBackend
from policyport.savedmodel.locate import Location, locate
from policyport.schema.manifest import SERVING_FILE
from policyport.schema.options import ExportOptions
from policyport.targets.serving.engine import Served
from policyport.targets.serving.files import write_serving_files
from policyport.targets.serving.writer import kept_signatures, save_for_serving
from policyport.verification.exports import Verification
from policyport.verification.signatures import compare_signature


def write_version(source: SavedBackend, version: Version, options: ExportOptions) -> Report:
    """Its path is the draft's, since a version has its number only once it is published."""
    program, manifest = plan_export(source, options, portable=False)
    check = Check(source, manifest, options)
    save_for_serving(source.model, program, manifest, version.draft)
    (version.draft / SERVING_FILE).parent.mkdir()
    (version.draft / SERVING_FILE).write_text(manifest.to_json())
    sizes = [manifest.batch_size] if manifest.batch_size else [1, 8]
    batches = [check.first_step(rows) for rows in sizes]
    write_serving_files(version, manifest, batches)
    ops = Counter(n.op for n in program.nodes if n.op not in ("Const", "Input", "Weight"))
    report = make_report(
        version.draft, "serving", source, verify_version(check, locate(version.draft))
    )
    return replace(with_tensors(report, manifest), ops=dict(ops))


def verify_version(check: Check, location: Location) -> Verification:
    source, served = check.source, Served(location.plain_path, check.manifest)
    verification = check.run([served])
    keys = source.step.convention.signature_keys
    inputs = check.first_step(source.batch_size or 3)
    known = {key: inputs[name] for name, key in keys.items() if name in source.interface.inputs}
    step = source.step.on_copies(source.weights.arrays)
    writes = bool(check.derivation.stochastic.writes)
    for key, signature in kept_signatures(source.model, check.manifest).items():
        found = served.signatures.get(key)
        if found is None or set(found.inputs) != signature.inputs.keys():
            raise mismatch(f"It lacks the source's signature {key!r}, or its inputs differ.")
        if signature.outputs:
            call = partial(served.call, key)
            compare_signature(step, signature, call, known if key == "action" else {}, writes)
    return verification
