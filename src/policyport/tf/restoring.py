"""The call to `tf.saved_model.load`, and what its failures mean."""

import shutil
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from policyport.errors import PolicyError, SourceError, UnsupportedError
from policyport.savedmodel.damage import RESTORE
from policyport.savedmodel.diagnose import check_files
from policyport.savedmodel.protos import SavedModel
from policyport.savedmodel.scan import Scan
from policyport.savedmodel.scratch import Scratch, mirror
from policyport.savedmodel.side_files import graph_file, write_files
from policyport.savedmodel.variables import match_variables
from policyport.tf import forks, versions
from policyport.tf.quiet import quiet_tensorflow
from policyport.tf.repairs.applying import repair
from policyport.tf.repairs.missing_ops import describe_missing_ops, needed_missing_ops
from policyport.tf.scope import eager_on_cpu
from policyport.tf.type_specs.registration import register
from policyport.tf.weights import Weights

# TensorFlow's loader edits process-wide tables of functions and gradients.
_loading = threading.Lock()


@dataclass(frozen=True)
class Restored:
    """A model's live objects."""

    root: Any
    weights: Weights
    repairs: tuple[str, ...]
    staged: Scratch | None
    """The private folder that it was loaded from, where its functions find their assets."""


def restore(scan: Scan, side_files: Mapping[str, bytes], *, differs_from_disk: bool) -> Restored:
    """Loads the scanned model with its own weights."""
    versions.check_tensorflow(tf.__version__)
    with _loading, quiet_tensorflow(), eager_on_cpu():
        try:
            _refuse_missing_ops(scan)
            register(scan)
            repaired = repair(scan.model)
            # Assets are read by path at any later time, when the source may be gone.
            needs_staging = differs_from_disk or repaired.repairs or scan.assets
            staged = _stage(scan, repaired.model, side_files) if needs_staging else None
            folder = staged.path if staged else scan.location.plain_path
            tags = list(scan.meta_graph.meta_info_def.tags)
            root = tf.saved_model.load(str(folder), tags, _load_options(scan))
            if staged:
                shutil.rmtree(staged.path / "variables", ignore_errors=True)  # It may be a copy.
            _protect_forked_children(scan, root)
            return Restored(root, Weights(scan, root), repaired.repairs, staged)
        except PolicyError:
            raise
        except Exception as error:  # TensorFlow's loader raises errors of every kind
            check_files(scan)  # with all checksums, this time
            raise _load_failure(scan, error) from error


def _refuse_missing_ops(scan: Scan) -> None:
    if missing := needed_missing_ops(scan):
        newer = versions.newer_file_remedy(scan.tensorflow_version, tf.__version__)
        raise UnsupportedError(
            f"{scan.location.shown!r} needs ops that TensorFlow {tf.__version__} lacks:\n"
            + "\n".join(filter(None, [describe_missing_ops(missing), newer]))
        )


def _load_options(scan: Scan) -> tf.saved_model.LoadOptions:
    """TensorFlow's strict check warns, at exit, of each value that it had no use for."""
    lacks_values = scan.bundle and match_variables(scan.meta_graph, scan.bundle).absent
    return tf.saved_model.LoadOptions(allow_partial_checkpoint=not lacks_values)


def _stage(scan: Scan, model: SavedModel, side_files: Mapping[str, bytes]) -> Scratch:
    staged = Scratch()
    write_files(staged.path, {**side_files, **graph_file(model)})
    mirror([scan.location.path / "variables"], staged.path)
    return staged


def _protect_forked_children(scan: Scan, root: Any) -> None:
    """A restored table calls a function to destroy itself."""
    if any(node.HasField("resource") for node in scan.meta_graph.object_graph_def.nodes):
        for child in tf.train.TrackableView(root).descendants():
            if isinstance(child, tf.saved_model.experimental.TrackableResource):
                forks.never_finalise_in_children(child)


def _load_failure(scan: Scan, error: Exception) -> SourceError:
    lines = str(getattr(error, "message", error)).strip().splitlines()
    cause = f"{type(error).__name__}: {' '.join(lines[:3])[:400]!r}"
    remedy = versions.newer_file_remedy(scan.tensorflow_version, tf.__version__)
    return SourceError(
        f"TensorFlow {tf.__version__} cannot load {scan.location.shown!r}.\n{cause}\n"
        + (remedy or f"Its saved_model.pb may be damaged. {RESTORE}")
    )
