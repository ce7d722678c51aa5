"""An exporter's report, for people."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from rich.filesize import decimal

from policyport.cli.terminal import Line, Page, Row
from policyport.cli.wording import abridged, columns, counted, shell_line, weights_used
from policyport.schema import ArraySpec
from policyport.schema.interface import FAILED_CHECK
from policyport.schema.manifest import SERVING_FILE

if TYPE_CHECKING:  # It imports TensorFlow.
    from policyport.export.report import Report, Serving

_MOST_TENSORS = 12


def export_page(report: "Report") -> Page:
    yield Line(f"Wrote {report.path}", "bold green")
    yield from _facts(report)
    if micro := report.micro:
        yield Row("C files", [str(micro.source), str(micro.header)])
        yield Row("Arena", [f"{micro.arena_size:,} bytes"])
    if FAILED_CHECK in report.outputs:
        yield Row("Checks", [f"Use an action only if {FAILED_CHECK} is 0."])
    yield Row("State", list(_how_to_start(report)))
    if report.serving:
        yield from _serving(report.serving)
    else:
        yield Row("Next", [_next_step(report)], wrap=False)


def verification_page(report: "Report") -> Page:
    yield Line(f"{report.path} acts as its source does", "bold green")
    yield from _facts(report)


def _facts(report: "Report") -> Page:
    tensors = columns(_tensor_cells(report.inputs, report) + _tensor_cells(report.outputs, report))
    yield Row("Inputs", abridged(tensors[: len(report.inputs)], _MOST_TENSORS))
    yield Row("Outputs", abridged(tensors[len(report.inputs) :], _MOST_TENSORS))
    if report.stochastic is not None:
        yield Row("Actions", ["stochastic" if report.stochastic else "deterministic"])
    yield Row("Weights", [weights_used(report.weights, report.train_step)])
    yield Row("Size", [decimal(report.size)])
    if ops := Counter(report.ops):
        kinds = abridged([f"{count} {op}" for op, count in ops.most_common()], 8)
        yield Row("Ops", [f"{ops.total()}: {', '.join(kinds)}"])
    yield Row("Runs on", [f"{report.oldest_runtime} or later"] if report.oldest_runtime else [])
    yield Row("Verified", list(_findings(report)))


def _tensor_cells(specs: Mapping[str, ArraySpec], report: "Report") -> list[tuple[str, ...]]:
    def shape(spec: ArraySpec) -> str:
        sizes = (report.batch_size or "batch", *("any" if n is None else n for n in spec.shape))
        return f"[{', '.join(map(str, sizes))}]"

    return [(key, spec.dtype_name, shape(spec)) for key, spec in specs.items()]


def _findings(report: "Report") -> Iterator[str]:
    found = report.verification
    if found.identical:
        yield "its functions and weights are the source's, and a plain load opens it"
    # The distance between two discrete choices means nothing: their agreement says it all.
    is_discrete = all(spec.dtype.kind != "f" for spec in report.outputs.values())
    if found.largest_error is not None and not (is_discrete and found.agreement is not None):
        ties = f", apart from {counted(found.ties, 'tie')}" if found.ties else ""
        yield f"{found.rows} steps, largest error {found.largest_error:.2g}{ties}"
    if found.draws:
        held = "distributed as the source's are" if report.stochastic else "from the source, agree"
        yield f"{counted(found.draws, 'draw')}, {held}"
    if found.agreement is not None:
        yield f"{found.agreement:.1%} agreement with the source on held-out observations"
    if found.export_return is not None:
        yield f"mean return {found.export_return:.6g}; the source's is {found.source_return:.6g}"


def _how_to_start(report: "Report") -> Iterator[str]:
    if "state_0" in report.inputs:
        manifest = SERVING_FILE if report.serving else "the file's manifest"
        sample = "the sample request, or from " if report.serving else ""
        yield f"Start an episode with each state_i from {sample}initial_state in {manifest}."
        yield "Then feed each next_state_i back as state_i."
    if "step_type" in report.inputs:
        yield "Send step_type 0 on an episode's first step, and 1 after it."


def _serving(serving: "Serving") -> Page:
    yield Row("Config", [str(serving.config)])
    yield Row("Request", [str(serving.sample_request)])
    for heading, command in (("Serve it:", serving.docker_run), ("Call it:", serving.curl)):
        yield Line()
        yield Line(heading, "bold")
        yield Line(shell_line(shlex.split(command)))


def _next_step(report: "Report") -> str:
    if report.micro:
        return f"compile the .c file into your firmware, and include {report.micro.header.name}"
    if report.format == "upgrade":
        return f"tf.saved_model.load({str(report.path)!r})"
    return f"policyport.load_policy({str(report.path)!r}).predict(observation)"
