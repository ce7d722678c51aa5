"""What an upgrade took out of a SavedModel, kept so that policyport can put it back.

The record is JSON. `structures` maps each place that held a type spec (see `saved_structures`) to
the original `StructuredValue`, and `signatures` maps keys to the original `SignatureDef`, both in
base64.
"""

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from policyport.errors import SourceError, UnsupportedError
from policyport.loading.object_graph import saved_structures
from policyport.loading.side_files import graph_file, write_files
from policyport.source.locate import Location
from policyport.source.protos import MetaGraphDef, SavedModel
from policyport.source.scan import Scan, scan
from policyport.source.scratch import Scratch

RECORD_FILE = "assets.extra/policyport_upgrade.json"
FORMAT_VERSION = 1


def is_upgraded(folder: str | os.PathLike[str]) -> bool:
    """Whether `policyport upgrade` wrote this folder."""
    return Path(folder, RECORD_FILE).is_file()


def make_record(original: MetaGraphDef, upgraded: MetaGraphDef) -> bytes:
    """The record of each part that differs between the two."""
    record: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for (section, before), after in zip(
        _parts(original).items(), _parts(upgraded).values(), strict=True
    ):
        record[section] = {
            place: base64.b64encode(part.SerializeToString(deterministic=True)).decode()
            for place, part in before.items()
            if part != after[place]
        }
    return json.dumps(record, indent=2, sort_keys=True).encode() + b"\n"


def with_original_specs(upgraded: Scan, record: bytes) -> Scan:
    """The scan of the model as it was before its type specs were taken out."""
    model = SavedModel()
    model.CopyFrom(upgraded.model)
    meta_graph = model.meta_graphs[list(upgraded.model.meta_graphs).index(upgraded.meta_graph)]
    subject = f"{RECORD_FILE} in {upgraded.location.shown!r}"
    try:
        _put_back(_parse(record, subject), meta_graph)
    except (ValueError, DecodeError, RecursionError) as error:
        raise SourceError(
            f"{subject} is damaged, or belongs to another policy: {error}\n"
            "Upgrade the original policy again, or delete that file: the policy then still acts, "
            "but has no distributions."
        ) from error
    if model == upgraded.model:
        return upgraded
    scratch = Scratch()
    write_files(scratch.path, graph_file(model))
    found = scan(Location(scratch.path, upgraded.location.shown))
    return replace(
        upgraded, model=found.model, meta_graph=found.meta_graph, type_specs=found.type_specs
    )


def _parts(meta_graph: MetaGraphDef) -> dict[str, Mapping[str, Any]]:
    return {"structures": saved_structures(meta_graph), "signatures": meta_graph.signature_def}


def _parse(record: bytes, subject: str) -> dict[str, Any]:
    fields = json.loads(record)
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format_version")
    if version > FORMAT_VERSION:
        raise UnsupportedError(
            f"{subject} has format version {version}, and this policyport reads up to "
            f"{FORMAT_VERSION}.\nRun: pip install --upgrade policyport"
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
