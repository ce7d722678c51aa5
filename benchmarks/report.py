"""Rows as tables for a terminal or for the docs, or as JSON."""

import json
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import rich
import rich.box
import rich.table
from rich.text import Text

from benchmarks.results import Failure, Figure, Row, Table

_FIGURES = "## Figures\n\n"
_PACKAGES = (
    "policyport",
    "tensorflow",
    "tensorflow-probability",
    "tf-agents",
    "ai-edge-litert",
    "onnxruntime",
    "tf2onnx",
    "numpy",
)
_SCALES: dict[str, dict[str, float]] = {
    "s": {"s": 1, "ms": 1e-3, "µs": 1e-6},
    "bytes": {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1},
    "ops": {"ops": 1},
}


def show(rows: list[Row]) -> None:
    for table, (header, *body), notes in _layouts(rows):
        grid = rich.table.Table(*header, box=rich.box.SIMPLE_HEAD)
        for cells in body:
            grid.add_row(*cells, style="red" if cells[-1] in ("missed", "failed") else None)
        rich.print(Text(table.title, "bold"), grid, *map(Text, notes), "", sep="\n")


def write_figures(page: Path, rows: list[Row], quick: bool) -> None:
    """Keeps what the page says above its figures."""
    above = page.read_text("utf-8").partition(_FIGURES)[0] if page.exists() else ""
    page.write_text(above + _FIGURES + _markdown(rows, quick), "utf-8")


def document(rows: list[Row], quick: bool) -> str:
    entries = [asdict(row) | {"ratio": row.ratio, "verdict": row.verdict} for row in rows]
    return json.dumps({"machine": _machine(), "quick": quick, "rows": entries}, indent=2)


def _markdown(rows: list[Row], quick: bool) -> str:
    machine = _machine()
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    lines = [
        f"Measured by `python -m benchmarks{' --quick' * quick}` on {machine['cores']} cores of "
        f"{machine['processor']} with {machine['memory_bytes'] / 1e9:.0f} GB, on "
        f"{machine['system']}: {versions}. A ratio is the peer's figure over policyport's."
    ]
    for table, (header, *body), notes in _layouts(rows):
        ruler = ["---", *["---:"] * (len(header) - 1)]
        lines += ["", f"### {table.title}", ""]
        lines += [f"| {' | '.join(cells)} |" for cells in (header, ruler, *body)]
        lines += ["", *(f"- {note}" for note in notes)] if notes else []
    return "\n".join(lines) + "\n"


def _layouts(rows: list[Row]) -> Iterator[tuple[Table, list[list[str]], list[str]]]:
    """Each table with its cells, less the empty columns, and the reasons for its failures."""
    for table in dict.fromkeys(row.table for row in rows):
        own = [row for row in rows if row.table == table]
        header = ["Case", "policyport", table.peer or "", "Ratio", "Goal", "Result"]
        columns = [c for c in zip(header, *map(_cells, own), strict=True) if any(c[1:])]
        notes = [
            f"{row.case}, {who}: {figure.reason}"
            for row in own
            for who, figure in (("policyport", row.ours), (table.peer, row.peer))
            if isinstance(figure, Failure)
        ]
        yield table, list(map(list, zip(*columns, strict=True))), notes


def _cells(row: Row) -> list[str]:
    unit = row.table.unit
    goal = f"≥ {row.least_ratio:g}x" if row.least_ratio else ""
    return [
        row.case,
        _amount(row.ours, unit),
        _amount(row.peer, unit),
        f"{_rounded(row.ratio)}x" if row.ratio else "",
        goal if row.at_most is None else f"≤ {_amount(row.at_most, unit)}",
        row.verdict or "",
    ]


def _amount(figure: Figure | None, unit: str) -> str:
    if isinstance(figure, Failure | None):
        return "failed" if figure else ""
    scales = _SCALES[unit]
    name = next((name for name, size in scales.items() if abs(figure) >= size), [*scales][-1])
    return f"{_rounded(figure / scales[name])} {name}"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def _machine() -> dict[str, Any]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": names[0] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"Python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    }
