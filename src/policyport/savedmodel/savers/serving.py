"""What `export-serving` writes: a signature that its manifest describes."""

from policyport.errors import SourceError
from policyport.savedmodel.functions import signatures
from policyport.savedmodel.savers.convention import Convention
from policyport.savedmodel.scan import Scan
from policyport.schema import PolicyStep, nests
from policyport.schema.manifest import SERVING_FILE, read_manifest


def read(scan: Scan) -> Convention | None:
    if not (path := scan.location.path / SERVING_FILE).is_file():
        return None
    manifest = read_manifest(path.read_bytes(), scan.location.shown)
    interface, signature = manifest.interface, signatures(scan).get(manifest.signature)
    keys = manifest.inputs.keys(), manifest.outputs.keys()
    if signature is None or (signature.inputs.keys(), signature.outputs.keys()) != keys:
        raise SourceError(
            f"The manifest in {scan.location.shown!r} belongs to another model.\n"
            "Export the policy again."
        )

    def split(outputs: nests.Nest) -> PolicyStep:
        specs = PolicyStep(interface.action, interface.state)
        return nests.pack(specs, map(outputs.get, interface.outputs))

    arguments, size = signature.key_order, manifest.batch_size
    return Convention(
        manifest.saver, interface, signature, arguments, split, size, True, manifest=manifest
    )
