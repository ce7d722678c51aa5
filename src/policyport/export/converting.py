"""`convert`: plan, lower, write, verify and publish a `.tflite` or `.onnx` file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from policyport.errors import SourceError
from policyport.export import onnx, tflite
from policyport.export.c_source import c_header, c_source
from policyport.export.checking import Check
from policyport.export.micro import MicroEngine, lower_for_micro, substitute_ops
from policyport.export.options import ConvertOptions
from policyport.export.plan import plan_export
from policyport.export.refusal import cannot_lower
from policyport.export.report import Micro, Report, make_report
from policyport.export.verification import Verification
from policyport.graph.lowering import lower
from policyport.graph.passes.lower_for_runtimes import FOR_LITERT, FOR_ONNX
from policyport.runtime.file_backend import FileBackend
from policyport.runtime.saved_backend import SavedBackend


@dataclass(frozen=True)
class Converted:
    """A file's content, verified."""

    content: bytes
    backend: FileBackend
    ops: Mapping[str, int]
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
        if not self.arena_size:
            return report
        return replace(report, micro=Micro(c_files[0], c_files[1], self.arena_size))


def convert_in_memory(source: SavedBackend, suffix: str, options: ConvertOptions) -> Converted:
    plan = plan_export(
        source,
        portable=True,
        deterministic=options.deterministic,
        batch_size=1 if options.micro else options.batch_size,
        signature=options.signature,
        quantize=options.quantize,
        micro=options.micro,
    )
    manifest = onnx.with_distinct_keys(plan.manifest) if suffix == ".onnx" else plan.manifest
    check = Check(
        source, manifest, options.observations, options.env, options.min_agreement, options.seed
    )
    graph = lower(plan.graph, plan.weights, FOR_ONNX if suffix == ".onnx" else FOR_LITERT)
    if suffix == ".onnx":
        model = onnx.to_onnx_model(graph, manifest)
        content, ops = model.SerializeToString(), onnx.count_ops(model)
    else:
        graph = lower_for_micro(graph) if options.micro else graph
        calibration = check.calibration_inputs() if options.quantize == "int8" else []
        model = tflite.to_tflite_model(graph, options.quantize, calibration)
        if options.micro:
            substitute_ops(model)
        content, ops = tflite.to_tflite_file(model, manifest), tflite.count_ops(model)
    del model
    try:
        backend = FileBackend(suffix, content, source.shown, options.seed)
    except SourceError as error:
        target = "ONNX Runtime" if suffix == ".onnx" else "LiteRT"
        raise cannot_lower(target, (), graph, str(error.__cause__)) from error
    verification = check.run(backend, backend.file_engine)
    if not options.micro:
        return Converted(content, backend, ops, verification)
    engine = MicroEngine(content, manifest, graph)
    return Converted(content, backend, ops, check.run(backend, engine), engine.arena_size)
