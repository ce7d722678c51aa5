"""`upgrade`: the same SavedModel, in a form that any loader opens."""

from contextlib import suppress
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format

from policyport.errors import UnsupportedError
from policyport.loading.model import load_model
from policyport.loading.quiet import quiet_tensorflow
from policyport.loading.scope import eager_on_cpu
from policyport.loading.upgrading import write_upgraded
from policyport.runtime.saved_backend import SavedBackend
from policyport.source import structures, tf_agents
from policyport.source.locate import Location, locate
from policyport.verification.exports import Verification
from policyport.verification.judge import mismatch


def write_upgrade(source: SavedBackend, folder: Path) -> Verification:
    source.weights.flush()
    write_upgraded(source.model, folder, _policy_specs(source))
    return verify_upgrade(source, locate(folder), trust=source.model.trusted)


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
        if source.saver == tf_agents.SAVER:
            interface = source.interface
            specs = {
                "collect_data_spec": interface.trajectory,
                "policy_state_spec": interface.state,
            }
            return text_format.MessageToString(structures.encode(specs))
    return None
