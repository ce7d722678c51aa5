"""Draws return against train step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from policyport.errors import InputError
from policyport.evaluation.comparison import Comparison, Result
from policyport.extras import import_extra
from policyport.publishing import publish_files

_SUFFIXES = (".png", ".svg", ".pdf")
_MARKERS = "Dos^v"


@contextmanager
def plotting(
    output: str, sources: Sequence[Path], *, force: bool
) -> Iterator[Callable[[Comparison], None]]:
    """Yields the function that draws. Whatever would stop it is refused now, before the work."""
    path = Path(output).expanduser()
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{output!r} must end in one of {', '.join(_SUFFIXES)}.")
    import_extra("matplotlib", "gym")
    around = next((s for s in sources if path.resolve().is_relative_to(s.resolve())), None)
    with publish_files([output], force=force, source=around) as (draft,):
        yield lambda comparison: draw(comparison).savefig(draft)


def draw(comparison: Comparison) -> Any:
    """A matplotlib figure with a curve for each path, and a standard error either side of it."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    paths = list(dict.fromkeys(result.path for result in comparison.results))
    # The legend takes a line for each path.
    figure = Figure(figsize=(7, 3.8 + 0.2 * len(paths)), dpi=150, layout="constrained")
    axes = figure.subplots()
    handles = [
        _draw_path(axes, [result for result in comparison.results if result.path == path], i)
        for i, path in enumerate(paths)
    ]
    legend = figure.legend(handles, map(_drawable, paths), loc="outside lower left", frameon=False)
    for label in legend.get_texts():
        label.set(parse_math=False, fontsize="small")
    title = f"{_drawable(comparison.env)}, {comparison.results[0].episodes} episodes per point"
    axes.set_title(title, loc="left", parse_math=False)
    axes.set(xlabel="Train step", ylabel="Mean return \N{PLUS-MINUS SIGN} standard error")
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    return figure


def _draw_path(axes: Any, results: list[Result], index: int) -> Any:
    colour = f"C{index}"
    results = sorted(results, key=lambda result: result.train_step or 0)
    steps = [result.train_step for result in results]
    means = np.array([result.mean_return for result in results])
    errors = np.array([result.standard_error or 0 for result in results])
    if steps[0] in (None, -1):  # With no train step, it is a level to compare the others with.
        axes.axhspan(means[0] - errors[0], means[0] + errors[0], color=colour, alpha=0.15, lw=0)
        return axes.axhline(means[0], color=colour, linestyle="--")
    if len(results) == 1:
        # Hollow, because an export lands on its source's point.
        marker = {"fmt": _MARKERS[index % len(_MARKERS)], "fillstyle": "none", "markersize": 8}
        return axes.errorbar(steps, means, errors, color=colour, capsize=4, **marker)
    axes.fill_between(steps, means - errors, means + errors, color=colour, alpha=0.2, lw=0)
    return axes.plot(steps, means, "o-", color=colour, markersize=4)[0]


def _drawable(name: str) -> str:
    """Fonts and SVG take neither control characters nor undecodable bytes."""
    return name if name.isprintable() else ascii(name)
