"""The files of a SavedModel beside its graph and its weights, held in memory."""

from collections.abc import Mapping
from pathlib import Path

from policyport.savedmodel.paths import readable
from policyport.savedmodel.protos import SavedModel
from policyport.savedmodel.scan import Scan

# fingerprint.pb is left out: it would be wrong for any other graph or weights.
_TOP_LEVEL = ("policy_specs.pbtxt", "collect_data_spec.pbtxt", "keras_metadata.pb", "assets.extra")


def read_side_files(scan: Scan) -> dict[str, bytes]:
    """The assets and the spec files, by their paths within the model's folder."""
    folder = scan.location.path
    names = [*_TOP_LEVEL, *(f"assets/{asset.filename}" for asset in scan.assets)]
    with readable(scan.location.shown):
        paths = [path for name in names for path in (folder / name, *(folder / name).rglob("*"))]
        return {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes `files` into `folder`, along with the `assets/` that some tools insist on."""
    (folder / "assets").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def graph_file(model: SavedModel) -> dict[str, bytes]:
    """`saved_model.pb`, with the same bytes for the same model."""
    return {"saved_model.pb": model.SerializeToString(deterministic=True)}
