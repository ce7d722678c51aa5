"""Reads a SavedModel's protos, without TensorFlow and without running any of it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path

from google.protobuf.message import DecodeError

from policyport.errors import SourceError
from policyport.savedmodel import protos
from policyport.savedmodel.bundle import Bundle
from policyport.savedmodel.calls import CallGraph
from policyport.savedmodel.damage import RESTORE, explain_damage, impostor
from policyport.savedmodel.locate import MODEL_FILES, Location
from policyport.savedmodel.object_graph import saved_structures, walk
from policyport.savedmodel.paths import readable
from policyport.savedmodel.protos import MetaGraphDef, SavedModel, TensorInfo, TypeSpecProto
from policyport.savedmodel.table import read_varint
from policyport.savedmodel.variables import Variable, match_variables

# Both limits are protobuf's own, so TensorFlow can load nothing beyond them either.
MAX_MODEL_SIZE = 2**31
_MALFORMED = "is damaged, or nests its messages deeper than the limit of 100"


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """What a SavedModel's files say. All of it is in memory, and shared: never change it."""

    location: Location
    model: SavedModel
    meta_graph: MetaGraphDef
    """The one to load."""
    tensorflow_version: str
    type_specs: tuple[TypeSpecProto, ...]
    """Every distinct one, each after those nested in it."""
    bundle: Bundle | None = None
    """The model's own `variables/`. None if that is damaged, or a frozen graph needs none."""
    bundle_problem: str | None = None

    @cached_property
    def calls(self) -> CallGraph:
        return CallGraph(self.meta_graph)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The model's variables, by their keys in its own `variables/`."""
        if self.bundle is None:
            return {}
        keys = match_variables(self.meta_graph, self.bundle).keys
        return {key: variable for variable, key in keys.items()}

    @cached_property
    def assets(self) -> tuple[protos.AssetFileDef, ...]:
        """The files in `assets/` that the model uses."""
        assets = list(self.meta_graph.asset_file_def)
        if collection := self.meta_graph.collection_def.get("saved_model_assets"):  # TF 1
            with suppress(DecodeError):
                assets += (
                    protos.AssetFileDef.FromString(a.value) for a in collection.any_list.value
                )
        return tuple(assets)


def scan(location: Location) -> Scan:
    """Parses the SavedModel at `location`. Only a graph that cannot be parsed raises."""
    with readable(location.shown):
        model = _read_model(location)
        meta_graph = _choose_meta_graph(model, location)
        bundle, problem = None, None
        if meta_graph.HasField("object_graph_def") or meta_graph.HasField("saver_def"):
            try:
                bundle = _open_bundle(location.path / "variables")
            except SourceError as error:
                problem = str(error)
    specs = {spec.SerializeToString(deterministic=True): spec for spec in _type_specs(meta_graph)}
    version = meta_graph.meta_info_def.tensorflow_version
    return Scan(location, model, meta_graph, version, tuple(specs.values()), bundle, problem)


def _read_model(location: Location) -> SavedModel:
    path = next((p for name in MODEL_FILES if (p := location.path / name).is_file()), None)
    if path is None:
        raise SourceError(f"{location.shown!r} has no readable saved_model.pb. {RESTORE}")
    subject = f"{path.name!r} in {location.shown!r}"
    if path.stat().st_size >= MAX_MODEL_SIZE:
        raise SourceError(f"{subject} is over the limit of 2 GiB, so it is not a SavedModel.")
    data = path.read_bytes()
    if found := impostor(data):
        raise SourceError(f"{subject} {found}")
    try:
        is_text = path.suffix == ".pbtxt"
        model = protos.parse_text(data, SavedModel) if is_text else SavedModel.FromString(data)
    except DecodeError as error:
        if is_text:
            raise SourceError(f"{subject} {_MALFORMED}. {RESTORE}") from error
        damage = explain_damage(data, missing=_missing_bytes(data), otherwise=_MALFORMED)
        raise SourceError(f"{subject} {damage}") from error
    if not any(graph.HasField("graph_def") for graph in model.meta_graphs):
        raise SourceError(
            f"{subject} holds no model: it is truncated, or another kind of file under that "
            f"name. {RESTORE}"
        )
    return model


def _missing_bytes(data: bytes) -> int:
    """How much a file falls short of the length that it states for its first meta graph."""
    stream = BytesIO(data)
    with suppress(ValueError):
        if stream.read(3) == b"\x08\x01\x12":  # schema version 1, then the meta graph's tag
            return read_varint(stream) + stream.tell() - len(data)
    return 0


def _choose_meta_graph(model: SavedModel, location: Location) -> MetaGraphDef:
    graphs = model.meta_graphs
    serving = [graph for graph in graphs if "serve" in graph.meta_info_def.tags]
    if not serving and len(graphs) > 1:
        tags = [list(graph.meta_info_def.tags) for graph in graphs]
        raise SourceError(
            f"{location.shown!r} has graphs tagged {tags}, and none tagged 'serve'. "
            "Export it again for serving."
        )
    # Further tags, such as "gpu", mark a variant of the plain graph.
    return min(serving or graphs, key=lambda graph: len(graph.meta_info_def.tags))


def _open_bundle(folder: Path) -> Bundle:
    if not folder.is_dir():
        raise SourceError(
            "There is no variables/ folder, so the policy has no weights. Copy the whole policy "
            "folder again; a .gitignore may have left it out."
        )
    return Bundle(folder / "variables")


def _type_specs(meta_graph: MetaGraphDef) -> Iterator[TypeSpecProto]:
    for structure in saved_structures(meta_graph).values():
        yield from _specs_in_structure(structure)
    for signature in meta_graph.signature_def.values():
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            yield from _specs_in_tensor(tensor)


def _specs_in_structure(structure: protos.StructuredValue) -> Iterator[TypeSpecProto]:
    for value in walk(structure):
        if value.HasField("type_spec_value"):
            yield from _specs_in_spec(value.type_spec_value)


def _specs_in_spec(spec: TypeSpecProto) -> Iterator[TypeSpecProto]:
    yield from _specs_in_structure(spec.type_state)
    yield spec


def _specs_in_tensor(tensor: TensorInfo) -> Iterator[TypeSpecProto]:
    if tensor.HasField("composite_tensor"):
        yield from _specs_in_spec(tensor.composite_tensor.type_spec)
        for component in tensor.composite_tensor.components:
            yield from _specs_in_tensor(component)
