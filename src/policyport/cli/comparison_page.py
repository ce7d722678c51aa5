"""An evaluation's results, for people and for scripts."""

from collections.abc import Sequence
from typing import Any

from policyport.cli.terminal import Line, Page, Row
from policyport.cli.wording import columns, counted, export_command, weights_used
from policyport.evaluation.comparison import Comparison, Result


def comparison_document(found: Comparison, *, is_single: bool) -> Any:
    """The shape follows the command line, not how many checkpoints happen to exist."""
    return {"env": found.env, "seed": found.seed, **vars(found.results[0])} if is_single else found


def comparison_page(
    found: Comparison, plot: str | None, *, is_ranked: bool, flags: Sequence[str]
) -> Page:
    """`flags` are those that an export needs in order to act as the policy did here."""
    first = found.results[0]
    yield Line(f"{found.env}, {counted(first.episodes, 'episode')} from seed {found.seed}", "bold")
    if len(found.results) == 1:
        error = "" if first.standard_error is None else f" (standard error {_error(first)})"
        yield Row("Policy", [first.path])
        yield Row("Weights", [weights_used(first.weights, first.train_step)])
        yield Row("Mean return", [f"{_number(first.mean_return)}{error}"])
        yield Row("Mean length", [f"{first.mean_length:.1f} steps"])
    else:
        yield from _table(found.results)
    if len(found.results) > 1 and (plot or is_ranked):
        yield Line()
    yield Row("Plot", [] if plot is None else [plot])
    best = next((r for r in found.results if r.weights != "exported"), None)
    if is_ranked and best:
        chosen = ["--checkpoint", str(best.train_step), *flags]
        command = export_command("convert", best.path, "policy.tflite", chosen)
        yield Row("Next", [command], wrap=False)


def _table(results: tuple[Result, ...]) -> Page:
    headings = ("Policy", "Weights", "Train step", "Mean return", "Std. error", "Mean length")
    rows = [
        (
            result.path,
            result.weights if result.weights in ("saved", "exported") else "checkpoint",
            "-" if result.train_step in (None, -1) else str(result.train_step),
            _number(result.mean_return),
            _error(result),
            f"{result.mean_length:.1f}",
        )
        for result in results
    ]
    # The checkpoints of one policy need no column to repeat its name.
    start = 2 if len({row[:2] for row in rows}) == 1 else 0
    if start:
        yield Row("Policy", [results[0].path])
    heading, *lines = columns([row[start:] for row in (headings, *rows)], numeric_from=2 - start)
    yield Line()
    yield Line(heading, "bold")
    yield from map(Line, lines)


def _error(result: Result) -> str:
    return "-" if result.standard_error is None else _number(result.standard_error)


def _number(value: float) -> str:
    return f"{value:.2e}" if 0 < abs(value) < 0.01 else f"{value:.2f}"
