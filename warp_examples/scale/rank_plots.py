"""The plots of strong and weak scaling."""

from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from timing.report.colors import PHASE_COLORS
from timing.report.figures import new_axes
from warp_examples.scale.series import RankRow, Series

_COLORS = [PHASE_COLORS[phase] for phase in ("execute", "submit", "readback", "render", "blocked")]
_IDEAL: dict[str, Any] = {"color": "#777777", "linestyle": "--", "linewidth": 1.2}
_HOLLOW: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "linestyle": "none"}


def _draw(axes: Axes, series: Sequence[Series], value: Callable[[RankRow], float | None]) -> None:
    for index, one in enumerate(series):
        color = _COLORS[index % len(_COLORS)]
        axes.plot(
            [row.ranks for row in one.done],
            [value(row) or 0 for row in one.done],
            "o-",
            color=color,
            label=one.particles,
        )
        crowded = [row for row in one.done if row.shares_hardware]
        axes.plot([row.ranks for row in crowded], [value(row) or 0 for row in crowded], color=color, **_HOLLOW)
    if any(one.crowding for one in series):
        axes.plot([], [], color=_IDEAL["color"], label="ranks share a card or a core", **_HOLLOW)
    axes.set_xscale("log", base=2)
    ranks = sorted({row.ranks for one in series for row in one.done})
    axes.set_xticks(ranks, [str(count) for count in ranks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("ranks")


def _strong(axes: Axes, series: Sequence[Series]) -> None:
    _draw(axes, series, lambda row: row.speed_up)
    most = max(one.done[-1].ranks for one in series)
    for index, base in enumerate(sorted({one.done[0].ranks for one in series})):
        axes.plot([base, most], [1, most / base], label=None if index else "ideal", zorder=1, **_IDEAL)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}×"))
    axes.set_ylabel("speed-up")


def _weak(axes: Axes, series: Sequence[Series]) -> None:
    _draw(axes, series, lambda row: row.efficiency)
    axes.axhline(1, label="ideal", zorder=1, **_IDEAL)
    axes.set_ylim(0, 1.1 * max(row.efficiency or 0 for one in series for row in one.done))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("efficiency")


def scaling_plots(series: Sequence[Series]) -> Figure | None:
    """Plot strong scaling beside weak scaling, for the series that have at least two points."""
    drawn = [one for one in series if len(one.done) > 1]
    scalings = list(dict.fromkeys(one.scaling for one in drawn))
    if not scalings:
        return None
    figure, panels = new_axes(*(f"{scaling.capitalize()} scaling" for scaling in scalings), height=4.2)
    for axes, scaling in zip(panels, scalings, strict=True):
        (_strong if scaling == "strong" else _weak)(axes, [one for one in drawn if one.scaling == scaling])
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), frameon=False)
    return figure
