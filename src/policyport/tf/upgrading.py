"""Writes a SavedModel that needs neither TFP, TF-Agents nor policyport."""

from pathlib import Path

from policyport.savedmodel.upgrade_record import RECORD_FILE, make_record
from policyport.tf.model import Model
from policyport.tf.repairs.applying import repair
from policyport.tf.repairs.plain_specs import strip_type_specs

SPECS_FILE = "policy_specs.pbtxt"


def write_upgraded(model: Model, folder: Path, policy_specs: str | None = None) -> None:
    """Writes `model` into `folder`, repaired, without foreign type specs, with its present weights.

    Only protos are edited: nothing is traced again, so the functions, signatures and checkpoint
    keys stay as they were. An upgraded model comes out byte for byte as it went in.

    Args:
        policy_specs: The text of `policy_specs.pbtxt`, used if the model has none.
    """
    upgraded = repair(model.scan.model).model
    for meta_graph in upgraded.meta_graphs:
        strip_type_specs(meta_graph)
    files = {**model.side_files, RECORD_FILE: make_record(model.scan, upgraded)}
    if policy_specs is not None:
        files.setdefault(SPECS_FILE, policy_specs.encode())
    model.write_as(folder, upgraded, files)
