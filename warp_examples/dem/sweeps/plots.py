"""The plot of a sweep, and that of a calibration."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from timing.report.figures import new_axes
from warp_examples.core.checks import is_finite_number
from warp_examples.dem.sweeps.calibration import WIDE, Calibration
from warp_examples.dem.sweeps.cases import Case, Outcome, short

_MOST_PANELS, _MOST_LABELS, _PANEL_WIDTH = 4, 16, 4.6
_MOST_LETTERS = 40  # in labels side by side along an axis
_NO_RESULT: dict[str, Any] = {"marker": "x", "color": "#c0392b", "ls": ""}
_BAND = "#f2b134"
_BEST: dict[str, Any] = {"marker": "*", "markersize": 15, "color": "#c0392b", "markeredgecolor": "white", "ls": ""}


def _panels(units: Mapping[str, str]) -> tuple[Figure, dict[str, Axes]]:
    names = list(units)[:_MOST_PANELS]
    titles = [f"{name} [{units[name]}]" if units[name] else name for name in names]
    figure, panels = new_axes(*titles, width=max(6.4, _PANEL_WIDTH * len(names)), height=4.2)
    return figure, dict(zip(names, panels, strict=True))


def _add_legend(figure: Figure, handles: Sequence[Any], columns: int, title: str | None = None) -> None:
    labels = [handle.get_label() for handle in handles]
    figure.legend(handles, labels, title=title, loc="outside lower center", ncols=columns, frameon=False)


def _draw_line(axes: Axes, found: Mapping[Any, list[float]], **style: Any) -> Line2D:
    """Draw the means of each place's results. Several seeds are dots, and a place with no result is a cross."""
    finite = {place: [value for value in values if math.isfinite(value)] for place, values in found.items()}
    (line,) = axes.plot(list(finite), [np.mean(own).item() if own else math.nan for own in finite.values()], **style)
    if seeds := [(place, value) for place, values in finite.items() if values[1:] for value in values]:
        axes.plot(*zip(*seeds, strict=True), ".", color=style["color"], alpha=0.4)
    if lacking := [place for place, values in finite.items() if not values]:
        axes.plot(lacking, [0] * len(lacking), **_NO_RESULT, transform=axes.get_xaxis_transform(), clip_on=False)
    return line


@mpl.rc_context({"text.parse_math": False})
def sweep_plot(rows: Sequence[tuple[Case, Outcome]], units: Mapping[str, str]) -> Figure:
    """Plot each result against the first key. Other keys give lines, which go through the means of any seeds."""
    keys = list(rows[0][0].values)
    across, *others = [key for key in keys if key != "seed"] or keys or ["world"]
    given = [case.values.get(across, "0") for case, _ in rows]
    are_numbers, lines = all(map(is_finite_number, given)), dict[str, dict[Any, list[Outcome]]]()
    for place, (case, outcome) in zip(given, rows, strict=True):
        label = ", ".join(short(case.values[key]) for key in others)
        lines.setdefault(label, {}).setdefault(place if are_numbers else short(place), []).append(outcome)
    colors = mpl.colormaps["viridis"](np.linspace(0.15, 0.85, len(lines)))
    figure, panels = _panels(units)
    for name, axes in panels.items():
        handles = []
        for color, marker, (label, at) in zip(colors, itertools.cycle("os^Dv"), lines.items(), strict=False):
            found = {place: [own[name] for own in at[place]] for place in (sorted(at) if are_numbers else at)}
            handles.append(_draw_line(axes, found, color=color, label=label, marker=marker, markersize=5))
        axes.set_xlabel(across)
        if are_numbers and 0 < WIDE * min(given) <= max(given):
            axes.set_xscale("log")
        elif not are_numbers and sum(map(len, at)) > _MOST_LETTERS:
            axes.set_xticks(range(len(at)), list(at), rotation=40, ha="right")
    shown = handles[:: math.ceil(len(handles) / _MOST_LABELS)] if others else []
    title = ", ".join(others) + f" ({len(shown)} of {len(handles)} lines)" * (1 < len(shown) < len(handles))
    if any(math.isnan(outcome[name]) for _, outcome in rows for name in panels):
        shown += axes.plot([], [], **_NO_RESULT, label="no result")
    if shown:
        _add_legend(figure, shown, 4, title)
    return figure


def _draw_curve(axes: Axes, search: Calibration, column: int) -> None:
    line = np.linspace(0, 1, 200)[:, None]
    target, tolerance = search.targets[column].value, search.tolerances[column]
    axes.axhspan(target - tolerance, target + tolerance, color=_BAND, alpha=0.6, linewidth=0)
    axes.plot(search.ranges.values_at(line), search.surrogates[column](line), color="#33608c")
    axes.plot(search.ranges.values_at(search.points), search.results[:, column], ".", color="#555555")
    axes.plot(*search.best.values.values(), search.best.mean[column], **_BEST)


def _draw_map(axes: Axes, search: Calibration, column: int) -> None:
    """Draw contours over the first two keys. Any others have their best values."""
    ranges, side = search.ranges, np.linspace(0, 1, 120)
    grid = np.tile(ranges.points_of(np.array([*search.best.values.values()])), (len(side) ** 2, 1))
    grid[:, :2] = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    x, y, guess, miss = (
        values.reshape(len(side), -1)
        for values in (*ranges.values_at(grid).T[:2], search.surrogates[column](grid), search.worst_misses_at(grid))
    )
    axes.grid(False)
    if (miss <= 1).any():
        axes.contourf(x, y, miss, [-1, 1], colors=_BAND, alpha=0.6)
    if np.ptp(guess):
        axes.clabel(axes.contour(x, y, guess, 7, colors="#33608c", linewidths=0.9), fontsize=9)
    axes.plot(*ranges.values_at(search.points).T[:2], ".", color="#555555", clip_on=False)
    axes.plot(*list(search.best.values.values())[:2], **_BEST, clip_on=False)
    axes.set(ylabel=ranges.keys[1], yscale="log" if ranges.is_wide[1] else "linear")


@mpl.rc_context({"text.parse_math": False})
def calibration_plot(search: Calibration, units: Mapping[str, str]) -> Figure:
    figure, panels = _panels({target.name: units[target.name] for target in search.targets})
    for column, axes in enumerate(panels.values()):
        (_draw_map if search.ranges.keys[1:] else _draw_curve)(axes, search, column)
        axes.set(xlabel=search.ranges.keys[0], xscale="log" if search.ranges.is_wide[0] else "linear")
    runs, best = axes.plot([], [], ".", color="#555555", label="a run"), "best" if search.fits else "nearest"
    _add_legend(
        figure, [*runs, Patch(color=_BAND, alpha=0.6, label="fits"), *axes.plot([], [], **_BEST, label=best)], 3
    )
    return figure
