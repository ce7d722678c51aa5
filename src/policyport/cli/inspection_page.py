"""An inspection, for people: one screen."""

from collections import defaultdict
from collections.abc import Iterator

from policyport.cli.terminal import Line, Page, Row
from policyport.cli.wording import (
    abridged,
    columns,
    counted,
    export_command,
    path_argument,
    shell_line,
    weights_used,
)
from policyport.formats import BY_SUFFIX
from policyport.inspection.description import SOURCE_FORMATS, Inspection, Leaves
from policyport.inspection.obstacles import EXPORTS
from policyport.schema.strict_json import plain

_FORMATS = {
    "saved_model": "SavedModel",
    "upgrade": "upgraded SavedModel",
    "serving": "TF Serving export",
    **{target.name: f"{target.title} export" for target in BY_SUFFIX.values()},
}
_LONGEST_VALUE = 40


def inspection_page(found: Inspection, checkpoint: str | None) -> Page:
    """Its problems are not here: they go to standard error."""
    yield Line(found.path, "bold")
    yield Row("Kind", [_kind(found)])
    yield Row("Observation", _specs(found.observation, "observation"))
    yield Row("Action", _specs(found.action, "action"))
    if found.saver:
        yield Row("State", _specs(found.state, "state") or ["none"])
    if found.batch_size:
        yield Row("Batch", [f"fixed at {found.batch_size}"])
    if found.stochastic is not None:
        draws = f" ({', '.join(found.draws)})" if found.draws else ""
        yield Row("Stochastic", [f"yes{draws}" if found.stochastic else "no"])
    if found.weights:
        weights = weights_used(found.weights, found.train_step)
        is_untrained = found.untrained
        yield Row("Weights", [weights + ": untrained" * is_untrained], "yellow" * is_untrained)
    yield Row("Checkpoints", _checkpoints(found.checkpoints))
    yield Row("Metadata", _one_line([f"{k}={_brief(v)}" for k, v in found.metadata.items()]))
    yield Row("Options", _one_line([f"{k}={_brief(v)}" for k, v in found.options.items()]))
    yield Row("Functions", _one_line(list(found.functions)))
    yield Row("Signatures", _one_line(list(found.signatures)))
    yield Row("Type specs", abridged(_type_specs(found)))
    if failures := found.plain_load_failures:
        yield Row("Plain load", abridged([f"fails: {failures[0]}", *failures[1:]], 3), "yellow")
    elif failures is not None:
        yield Row("Plain load", ["no obstacle found"])
    yield Row("Unsafe", abridged(list(map(str, found.unsafe_ops))), "red")
    if found.format in SOURCE_FORMATS:
        yield Row("Exports", list(_exports(found)))
    yield Row("Next", list(_next_step(found, checkpoint)), wrap=False)


def _kind(found: Inspection) -> str:
    kind = _FORMATS[found.format]
    if found.saver:
        kind += f" of a policy ({found.saver})"
    return kind + (f", saved by TensorFlow {v}" if (v := found.tensorflow_version) else "")


def _specs(leaves: Leaves, root: str) -> list[str]:
    described = {
        name.removeprefix(root): str(spec or "known only once it runs")
        for name, spec in leaves.items()
    }
    return list(described.values()) if "" in described else abridged(columns(described.items()))


def _checkpoints(steps: tuple[int, ...]) -> list[str]:
    shown = steps if len(steps) <= 6 else (*steps[:2], "...", *steps[-3:])
    return [f"{counted(len(steps), 'train step')}: {', '.join(map(str, shown))}"] if steps else []


def _one_line(items: list[str]) -> list[str]:
    return [", ".join(abridged(items, 10))] if items else []


def _brief(value: object) -> str:
    text = repr(plain(value))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _type_specs(found: Inspection) -> list[str]:
    classes = defaultdict(set)
    for spec in found.type_specs:
        classes[spec.resolution].add(spec.class_name.rpartition(".")[2] or spec.generation)
    return [f"{', '.join(sorted(names))}: {resolution}" for resolution, names in classes.items()]


def _open_exports(found: Inspection) -> list[str]:
    blocked = {export for obstacle in found.obstacles for export in obstacle.exports}
    return [export for export in EXPORTS if export not in blocked]


def _exports(found: Inspection) -> Iterator[str]:
    unblocked, unsure = _open_exports(found), {e for each in found.unknowns for e in each.exports}
    if clear := [export for export in unblocked if export not in unsure]:
        yield f"{', '.join(clear)}: no obstacle found"
    for unknown in found.unknowns:
        if names := ", ".join(export for export in unknown.exports if export in unblocked):
            yield f"{names}: only trying can tell, because of {unknown.reason}"
    for obstacle in found.obstacles:
        names = "all" if obstacle.exports == EXPORTS else ", ".join(obstacle.exports)
        yield f"{names}: {obstacle.reason}"


def _next_step(found: Inspection, checkpoint: str | None) -> Iterator[str]:
    if found.problems:
        return
    if found.format not in SOURCE_FORMATS:
        yield shell_line(["policyport", "verify", "SOURCE", path_argument(found.path)])
        return
    commands = {
        "tflite": ("convert", "policy.tflite"),
        "serving": ("export-serving", "models/policy"),
        "upgrade": ("upgrade", "upgraded"),
    }
    if best := next((commands[e] for e in _open_exports(found) if e in commands), None):
        command, output = best
        chosen = ["--checkpoint", checkpoint] if checkpoint else []
        yield export_command(command, found.path, output, chosen)
