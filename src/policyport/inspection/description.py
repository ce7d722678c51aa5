"""`policyport inspect`: all that can be read of a policy, however damaged it is."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from policyport.errors import InputError, SourceError, UnsupportedError
from policyport.formats import BY_SUFFIX
from policyport.graph.outline import step_dependence
from policyport.inspection import obstacles
from policyport.inspection.obstacles import EXPORTS, STEP_EXPORTS, Obstacle
from policyport.inspection.plain_load import plain_load_failures
from policyport.runtime.opening import open_backend
from policyport.savedmodel.checkpoints import CheckpointChoice, choose_weights, list_checkpoints
from policyport.savedmodel.damage import RESTORE
from policyport.savedmodel.diagnose import file_problems
from policyport.savedmodel.functions import function_names, signatures
from policyport.savedmodel.guard import UnsafeOp, unsafe_ops
from policyport.savedmodel.locate import Location, locate
from policyport.savedmodel.paths import readable
from policyport.savedmodel.savers import recognise
from policyport.savedmodel.scan import Scan, scan
from policyport.savedmodel.type_specs.resolution import SpecDescription, describe
from policyport.savedmodel.upgrade_record import before_upgrade, is_upgraded
from policyport.schema import ArraySpec, Interface, Manifest, Nest, nests
from policyport.schema.manifest import SERVING_FILE, read_manifest

SOURCE_FORMATS = ("saved_model", "upgrade")
"""Those that can be exported. The others are exports."""

Leaves = Mapping[str, ArraySpec | None]
"""By the way Python would index each. None is a leaf that only running the model can describe."""


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass
class Inspection:
    """A field that could not be read, or does not apply, stays None or empty."""

    path: str
    format: str
    """One of "saved_model", "upgrade", "serving", "tflite" and "onnx"."""
    tensorflow_version: str | None = None
    saver: str | None = None
    observation: Leaves = field(default_factory=dict)
    action: Leaves = field(default_factory=dict)
    state: Leaves = field(default_factory=dict)
    batch_size: int | None = None
    stochastic: bool | None = None
    draws: tuple[str, ...] = ()
    """The random ops that the action or the next state depends on."""
    weights: str | None = None
    """Those that loading takes: a checkpoint's path, "saved", or "exported"."""
    train_step: int | None = None
    untrained: bool = False
    checkpoints: tuple[int, ...] = ()
    """The train step of each."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those that an export was made with."""
    functions: tuple[str, ...] = ()
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    type_specs: tuple[SpecDescription, ...] = ()
    plain_load_failures: tuple[str, ...] | None = None
    unsafe_ops: tuple[UnsafeOp, ...] = ()
    obstacles: list[Obstacle] = field(default_factory=list)
    unknowns: list[Obstacle] = field(default_factory=list)
    """The ops that only trying an export can judge."""
    problems: list[str] = field(default_factory=list)
    """What keeps it from loading, each with its remedy."""


def inspect_policy(path: str | os.PathLike[str], checkpoint: CheckpointChoice = None) -> Inspection:
    """Raises `SourceError` only if there is no policy at `path`."""
    location = locate(path)
    found = Inspection(location.shown, _format(location))
    if found.format not in SOURCE_FORMATS and checkpoint not in (None, "saved"):
        raise InputError(
            f"{found.path!r} has only the weights that it was exported with.\n"
            "Leave out --checkpoint, or inspect the SavedModel that it was made from."
        )
    with _noting_damage(found):
        if location.path.is_file() and (manifest := open_backend(location).manifest):
            _add_manifest(found, manifest)
        else:
            _add_saved_model(found, scan(location), checkpoint)
    if found.format in SOURCE_FORMATS:
        found.obstacles = [*_general_obstacles(found), *found.obstacles]
        found.obstacles += obstacles.in_the_installation()
    return found


def _format(location: Location) -> str:
    if location.path.is_file():
        return BY_SUFFIX[location.path.suffix.lower()].name
    if (location.path / SERVING_FILE).is_file():
        return "serving"
    return "upgrade" if is_upgraded(location.path) else "saved_model"


@contextmanager
def _noting_damage(found: Inspection) -> Iterator[None]:
    try:
        with readable(found.path):
            yield
        return
    except SourceError as error:
        problem = str(error)
    except LookupError:
        problem = f"The graph in {found.path!r} refers to parts that it does not hold. {RESTORE}"
    if problem not in found.problems:
        found.problems.append(problem)


def _add_saved_model(found: Inspection, stored: Scan, checkpoint: CheckpointChoice) -> None:
    found.tensorflow_version = stored.tensorflow_version or None
    found.problems += file_problems(stored)
    is_whole = not found.problems
    original = stored
    with _noting_damage(found):
        original = before_upgrade(stored)
    with _noting_damage(found):
        damage = () if is_whole else ("Its files are damaged.",)
        found.plain_load_failures = (*plain_load_failures(stored), *damage)
        found.type_specs = tuple(dict.fromkeys(map(describe, original.type_specs)))
    found.unsafe_ops = tuple(unsafe_ops(original))
    with _noting_damage(found):
        found.functions = tuple(sorted(function_names(original)))
        found.signatures = {
            key: Signature(tuple(sorted(each.inputs)), tuple(sorted(each.outputs)))
            for key, each in sorted(signatures(original).items())
        }
    if found.format == "serving":
        _add_manifest(
            found, read_manifest((stored.location.path / SERVING_FILE).read_bytes(), found.path)
        )
        return
    with _noting_damage(found):
        _add_step(found, original)
    found.checkpoints = tuple(each.train_step for each in list_checkpoints(original))
    if is_whole:
        _add_weights(found, original, checkpoint)


def _add_step(found: Inspection, scanned: Scan) -> None:
    try:
        convention = recognise(scanned)
    except UnsupportedError as error:
        cause = str(error).replace(found.path, "it", 1).partition("\n")[0]
        found.obstacles.append(Obstacle(STEP_EXPORTS, cause.rstrip(".")))
        return
    found.saver, found.batch_size = convention.saver, convention.batch_size
    _add_interface(found, convention.interface)
    depends = step_dependence(scanned, convention)
    found.draws = tuple(sorted(depends.draws))
    # A module's action is a draw from the distribution that it returns.
    classes = [spec.class_name for spec in found.type_specs]
    samples = convention.draws_from_distribution and not any(
        "Deterministic" in name for name in classes
    )
    found.stochastic = bool(found.draws) or samples
    found.obstacles += obstacles.in_the_step(scanned, convention, depends.ops, found.stochastic)
    found.unknowns = obstacles.unknowns(depends.ops)


def _add_weights(found: Inspection, scanned: Scan, checkpoint: CheckpointChoice) -> None:
    weights = choose_weights(scanned, checkpoint)
    found.weights, found.train_step = weights.origin, weights.train_step
    found.untrained = weights.presumed_untrained
    if scanned.bundle:
        read = scanned.bundle.read if weights.is_saved else weights.read().get
        paths = {key: variable.path for key, variable in scanned.variables.items()}
        found.metadata = {
            "/".join(path[1:]): read(key) for key, path in paths.items() if path[0] == "metadata"
        }


def _add_manifest(found: Inspection, manifest: Manifest) -> None:
    _add_interface(found, manifest.interface)
    found.saver, found.batch_size = manifest.saver, manifest.batch_size
    found.stochastic, found.options = manifest.stochastic, manifest.options
    found.weights, found.train_step = "exported", manifest.train_step
    found.metadata = manifest.metadata
    keys = Signature(tuple(manifest.inputs.values()), tuple(manifest.output_keys.values()))
    found.signatures = {**found.signatures, manifest.signature: keys}


def _add_interface(found: Inspection, interface: Interface) -> None:
    found.observation = _leaves("observation", interface.time_step.observation)
    found.action = _leaves("action", interface.action)
    found.state = _leaves("state", interface.state)


def _leaves(root: str, nest: Nest) -> Leaves:
    return {
        nests.spell(root, path): spec if isinstance(spec, ArraySpec) else None
        for path, spec in nests.leaves_with_paths(nest)
    }


def _general_obstacles(found: Inspection) -> Iterator[Obstacle]:
    if found.problems:
        yield Obstacle(EXPORTS, "it does not load")
    if found.unsafe_ops:
        yield Obstacle(EXPORTS, "it can do more than compute, so it needs --trust")
    if found.untrained:
        yield Obstacle(EXPORTS, "it is untrained, so it needs --checkpoint PATH, or saved")
