"""What an upgrade changed in a SavedModel's object graph, kept so that policyport can undo it.

The record is JSON. Beside `format_version` it has three objects, whose values are the original
protos in base64: `objects` (`SavedObject` by node id), `traces` (`SavedConcreteFunction` by name)
and `signatures` (`SignatureDef` by key).
"""

import base64
import copy
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from policyport.errors import SourceError, UnsupportedError
from policyport.savedmodel.locate import Location
from policyport.savedmodel.paths import readable
from policyport.savedmodel.protos import MetaGraphDef, SavedModel
from policyport.savedmodel.scan import Scan, scan
from policyport.savedmodel.scratch import Scratch
from policyport.savedmodel.side_files import graph_file, write_files

RECORD_FILE = "assets.extra/policyport_upgrade.json"
FORMAT_VERSION = 1


def is_upgraded(folder: str | os.PathLike[str]) -> bool:
    """Whether `policyport upgrade` wrote this folder."""
    return Path(folder, RECORD_FILE).is_file()


def make_record(original: Scan, upgraded: SavedModel) -> bytes:
    """The record of each part that differs between the two."""
    record: dict[str, Any] = {"format_version": FORMAT_VERSION}
    after = _parts(_counterpart(original, upgraded))
    for section, before in _parts(original.meta_graph).items():
        record[section] = {
            place: base64.b64encode(part.SerializeToString(deterministic=True)).decode()
            for place, part in before.items()
            if part != after[section][place]
        }
    return json.dumps(record, indent=2, sort_keys=True).encode() + b"\n"


def before_upgrade(stored: Scan) -> Scan:
    """The scan with its original type specs and names. `stored` itself if they never changed."""
    location = stored.location
    if not is_upgraded(location.path):
        return stored
    with readable(location.shown):
        record = (location.path / RECORD_FILE).read_bytes()
    model = copy.deepcopy(stored.model)
    subject = f"{RECORD_FILE} in {location.shown!r}"
    try:
        _put_back(_parse(record, subject), _counterpart(stored, model))
    except (ValueError, DecodeError, RecursionError) as error:
        raise SourceError(
            f"{subject} is damaged, or belongs to another policy: {error}\n"
            "Upgrade the original policy again, or delete that file and do without distributions."
        ) from error
    if model == stored.model:
        return stored
    scratch = Scratch()
    write_files(scratch.path, graph_file(model))
    found = scan(Location(scratch.path, location.shown))
    return replace(
        stored, model=found.model, meta_graph=found.meta_graph, type_specs=found.type_specs
    )


def _counterpart(scanned: Scan, edited: SavedModel) -> MetaGraphDef:
    """The meta graph of `edited` that stands where the scanned one does."""
    tags = scanned.meta_graph.meta_info_def.tags
    return next(graph for graph in edited.meta_graphs if graph.meta_info_def.tags == tags)


def _parts(meta_graph: MetaGraphDef) -> dict[str, Mapping[str, Any]]:
    objects = meta_graph.object_graph_def
    return {
        "objects": {str(index): node for index, node in enumerate(objects.nodes)},
        "traces": objects.concrete_functions,
        "signatures": meta_graph.signature_def,
    }


def _parse(record: bytes, subject: str) -> dict[str, Any]:
    fields = json.loads(record)
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format_version")
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"{subject} has format version {version}, and this policyport reads up to "
            f"{FORMAT_VERSION}.\nUpgrade policyport."
        )
    return fields


def _put_back(record: dict[str, Any], meta_graph: MetaGraphDef) -> None:
    parts = _parts(meta_graph)
    if record.keys() != parts.keys() or not all(isinstance(v, dict) for v in record.values()):
        raise ValueError(f"expected the objects {list(parts)}")
    for section, originals in record.items():
        for place, encoded in originals.items():
            if place not in parts[section] or not isinstance(encoded, str):
                raise ValueError(f"{place!r} does not fit saved_model.pb")
            parts[section][place].ParseFromString(base64.b64decode(encoded, validate=True))
