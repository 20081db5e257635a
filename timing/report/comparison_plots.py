"""The plots of a comparison."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from timing.analysis.compare import Comparison
from timing.report.colors import PHASE_COLORS
from timing.report.figures import new_axes

_SIDES = {"A": "#9a9a9a", "B": PHASE_COLORS["execute"]}
_VERDICT_COLORS = {"slower": PHASE_COLORS["blocked"], "faster": PHASE_COLORS["readback"]}
_MOST_POINTS = 1000


def _phases(comparison: Comparison) -> Figure:
    changes = comparison.changes
    figure, (axes,) = new_axes("Each phase, before and after", height=1.3 + 0.42 * len(changes))
    rows = np.arange(len(changes))
    times = {"A": [change.before_ms for change in changes], "B": [change.after_ms for change in changes]}
    for (side, color), offset in zip(_SIDES.items(), (-0.19, 0.19), strict=True):
        axes.barh(rows + offset, times[side], 0.36, color=color, label=side)
    for row, change in enumerate(changes):
        ratio = "" if change.ratio is None else f"{change.ratio:.2f} times: "
        place, color = (max(change.before_ms, change.after_ms), row), _VERDICT_COLORS.get(change.verdict, "#5b6673")
        axes.annotate(ratio + change.verdict, place, (5, 0), textcoords="offset points", va="center", color=color)
    axes.set(yticks=rows, yticklabels=[change.label for change in changes], xlabel="ms a frame")
    axes.set_xlim(0, 1.3 * max(*times["A"], *times["B"]))
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _frames(comparison: Comparison) -> Figure:
    figure, panels = new_axes("Wall and the time between frames", "Execute")
    for axes, columns in zip(panels, (("wall_ms", "idle_ms"), ("execute_ms",)), strict=True):
        for (side, color), runs in zip(_SIDES.items(), (comparison.before, comparison.after), strict=True):
            for index, run in enumerate(runs):
                table = run.frames.measured
                edges = np.unique(np.linspace(0, table["frame"].size, _MOST_POINTS + 1).astype(int))
                frames, times = (
                    np.add.reduceat(series, edges[:-1]) / np.diff(edges)
                    for series in (table["frame"], np.sum([table[column] for column in columns], axis=0))
                )
                label = side if axes is panels[0] and not index else None
                axes.plot(frames, times, color=color, linewidth=1.2, marker="." if frames.size < 3 else "", label=label)
        axes.set(xlabel="frame", ylabel="ms", ylim=(0, axes.get_ylim()[1] * 1.1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def comparison_plots(comparison: Comparison) -> Iterator[Figure]:
    if comparison.changes:
        yield _phases(comparison)
        yield _frames(comparison)
