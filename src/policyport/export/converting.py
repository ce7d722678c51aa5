"""`convert`: plan, lower, write, verify and publish a `.tflite` or `.onnx` file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import tensorflow as tf

from policyport.engine import Engine
from policyport.errors import InputError, SourceError, UnsupportedError
from policyport.export import onnx, tflite
from policyport.export.c_source import c_header, c_source
from policyport.export.checking import Check
from policyport.export.micro import MicroEngine, lower_for_micro, substitute_ops
from policyport.export.options import ConvertOptions
from policyport.export.plan import Plan, plan_export
from policyport.export.refusal import cannot_lower
from policyport.export.report import Micro, Report, make_report, with_file_facts
from policyport.graph.ir import Graph, walk_with_bodies
from policyport.graph.lowering import lower
from policyport.graph.passes.lower_for_runtimes import FOR_LITERT, FOR_ONNX, separate_streams
from policyport.graph.passes.report_checks import report_checks
from policyport.runtime.file_backend import FileBackend
from policyport.runtime.saved_backend import SavedBackend
from policyport.verification.exports import Verification


@dataclass(frozen=True)
class Converted:
    """A file's content, verified."""

    content: bytes
    backend: FileBackend
    ops: Mapping[str, int]
    oldest_runtime: str | None
    verification: Verification
    arena_size: int | None = None

    def write(self, drafts: list[Path]) -> None:
        """The model and, for Micro, its C source and header."""
        model, *c_files = drafts
        model.write_bytes(self.content)
        if self.arena_size:
            header = c_header(model.stem, self.backend.manifest, self.arena_size, self.ops)
            c_files[0].write_text(c_source(model.stem, self.content))
            c_files[1].write_text(header)

    def report(self, paths: list[Path], source: SavedBackend) -> Report:
        model, *c_files = paths
        manifest, format = self.backend.manifest, model.suffix.lower()[1:]
        report = make_report(model, format, source, manifest, self.verification, self.ops)
        report = with_file_facts(report, self.backend.file_engine, self.oldest_runtime)
        if not self.arena_size:
            return report
        return replace(report, micro=Micro(c_files[0], c_files[1], self.arena_size))


def convert_in_memory(
    source: SavedBackend, suffix: str, options: ConvertOptions, keeps_variables: bool = False
) -> Converted:
    plan = plan_export(
        source,
        portable=True,
        deterministic=options.deterministic,
        batch_size=1 if options.micro else options.batch_size,
        signature=options.signature,
        keeps_variables=keeps_variables,
        quantize=options.quantize,
        micro=options.micro,
    )
    check = Check(
        source,
        plan.manifest,
        options.observations,
        options.env,
        options.min_agreement,
        options.seed,
    )
    if suffix == ".tflite":
        return _to_tflite(plan, check, options)
    if any(tf.float64 in node.dtypes for node in walk_with_bodies(plan.graph.results)):
        with suppress(UnsupportedError):  # ONNX Runtime has some of its ops in float32 only.
            return _to_onnx(plan, check, keeps_float64=True)
    return _to_onnx(plan, check, keeps_float64=False)


def _to_onnx(plan: Plan, check: Check, keeps_float64: bool) -> Converted:
    graph = lower(plan.graph, plan.weights, FOR_ONNX, keeps_float64)
    manifest = replace(onnx.with_distinct_keys(plan.manifest), checks=tuple(graph.checks))
    model = onnx.to_onnx_model(report_checks(separate_streams(graph)), manifest)
    content, ops, runtime = (
        model.SerializeToString(),
        onnx.count_ops(model),
        onnx.oldest_runtime(model),
    )
    del model
    backend = _opened(".onnx", content, check, graph)
    return Converted(content, backend, ops, runtime, check.run(backend, engines_of(backend)))


def _to_tflite(plan: Plan, check: Check, options: ConvertOptions) -> Converted:
    graph = lower(plan.graph, plan.weights, FOR_LITERT)
    manifest = replace(plan.manifest, checks=tuple(graph.checks))
    graph = lower_for_micro(report_checks(graph)) if options.micro else report_checks(graph)
    calibration = check.calibration_inputs() if options.quantize == "int8" else []
    model = tflite.to_tflite_model(graph, options.quantize, calibration)
    if options.micro:
        substitute_ops(model)
    content, ops = tflite.to_tflite_file(model, manifest), tflite.count_ops(model)
    runtime = tflite.oldest_runtime(model)
    del model
    backend = _opened(".tflite", content, check, graph)
    verification = check.run(backend, engines_of(backend))
    if not options.micro:
        return Converted(content, backend, ops, runtime, verification)
    engine = MicroEngine(content, manifest, graph)
    verification = check.run(backend, [engine], survives_bad_input=False)
    return Converted(content, backend, ops, runtime, verification, engine.arena_size)


def engines_of(backend: FileBackend) -> list[Engine]:
    """The file on the bare runtime and, if that differs, as `load_policy` seeds it."""
    engine = backend.file_engine
    return [engine.bare(), engine] if backend.manifest.stochastic else [engine]


def _opened(suffix: str, content: bytes, check: Check, graph: Graph) -> FileBackend:
    try:
        return FileBackend(suffix, content, check.source.shown, check.seed)
    except (SourceError, InputError) as error:
        target = "ONNX Runtime" if suffix == ".onnx" else "LiteRT"
        raise cannot_lower(target, (), graph, str(error.__cause__ or error)) from error
