"""`upgrade`: the same SavedModel, in a form that any loader opens."""

from contextlib import suppress
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format

from policyport.errors import UnsupportedError, mismatch
from policyport.export.report import Report, make_report
from policyport.runtime.saved import SavedBackend
from policyport.savedmodel import structures
from policyport.savedmodel.locate import Location, locate
from policyport.savedmodel.savers import tf_agents
from policyport.tf.model import load_model
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.scope import eager_on_cpu
from policyport.tf.upgrading import write_upgraded
from policyport.verification.exports import Verification


def write_upgrade(source: SavedBackend, folder: Path) -> Report:
    write_upgraded(source.model, folder, _policy_specs(source))
    verification = verify_upgrade(source, locate(folder), trust=source.model.trusted)
    return make_report(folder, "upgrade", source, verification)


def verify_upgrade(source: SavedBackend, upgraded: Location, *, trust: bool) -> Verification:
    """Nothing is traced again, so this can ask for the very same functions and weights."""
    if load_model(upgraded, "saved", trust=trust).fingerprint() != source.model.fingerprint():
        raise mismatch("Its functions, assets or weights are not the source's.")
    try:
        with eager_on_cpu(), quiet_tensorflow():
            tf.saved_model.load(str(upgraded.plain_path))
    except Exception as error:  # TensorFlow's loader raises many kinds.
        raise mismatch(f"A bare tf.saved_model.load fails on it: {str(error)[:300]!r}") from error
    return Verification(rows=0, identical=True)


def _policy_specs(source: SavedBackend) -> str | None:
    """What TF-Agents' `policy_loader` needs, and releases before 0.6 did not write."""
    with suppress(UnsupportedError):
        if source.step.convention.saver == tf_agents.SAVER:
            interface = source.interface
            specs = {
                "collect_data_spec": interface.trajectory,
                "policy_state_spec": interface.state,
            }
            return text_format.MessageToString(structures.encode(specs))
    return None
