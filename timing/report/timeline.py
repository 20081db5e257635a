"""The plot of a few frames, with the host's time above the device's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from timing.analysis.intervals import own_time
from timing.log.records import Record, span_end
from timing.log.run import Run
from timing.log.stretches.names import OUTSIDE
from timing.report.colors import BETWEEN_COLOR, MOVING_COLOR, PHASE_COLORS
from timing.report.details import labelled
from timing.report.figures import new_axes

_FRAMES_SHOWN = 3
_MOST_STREAMS = 6
_MOSTLY_GAPS = 0.8
_SPARSE = "execute, with gaps"
_COLORS = PHASE_COLORS | {"communicate": MOVING_COLOR, "between frames": BETWEEN_COLOR}


class _Bar(NamedTuple):
    row: str
    start: float
    end: float
    phase: str
    name: str


def _typical_frames(run: Run) -> list[Record]:
    """The neighbouring frames whose length is nearest to the median for that many."""
    frames = [frame for frame in run.frames.detail if not frame["warmup"] and "start_ms" in frame]
    count = min(_FRAMES_SHOWN, len(frames))
    if not count:
        return []
    lengths = np.convolve([frame["wall_ms"] + frame.get("idle_ms", 0) for frame in frames], np.ones(count), "valid")
    first = int(np.argsort(lengths)[lengths.size // 2])
    return frames[first : first + count]


def _host_bars(run: Run, frames: list[Record]) -> Iterator[_Bar]:
    reached = frames[0]["start_ms"]
    for frame in frames:
        yield _Bar("host", reached, frame["start_ms"], "between frames", "")
        for piece in own_time(frame, run.queued):
            is_on_cpu = piece.phase == "execute"
            yield _Bar("CPU kernels" if is_on_cpu else "host", piece.start, piece.end, piece.phase, piece.name)
        reached = frame["start_ms"] + frame["wall_ms"]


def _device_bars(run: Run, shown: list[Record]) -> Iterator[_Bar]:
    """Yield the device's bars from all frames, since it may be at work on earlier frames than the host is."""
    numbers = {frame["frame"] for frame in shown}
    for frame in run.frames.detail:
        for scope in frame.get("scopes", ()):
            for span in () if scope.get("nested") else scope.get("device", ()):
                phase = scope["phase"] if scope["phase"] in ("readback", "upload") else "execute"
                if phase == "execute" and span["execute_ms"] < _MOSTLY_GAPS * (span_end(span) - span["start_ms"]):
                    phase = _SPARSE
                name = scope["name"] if frame["frame"] in numbers else f"{scope['name']} of frame {frame['frame']}"
                yield _Bar(span["stream"], span["start_ms"], span_end(span), phase, name)
        reached, depth = 0.0, np.inf
        for scope in frame.get("graph_scopes", ()):
            if scope.get("depth", 0) > depth:  # This scope is inside an exchange.
                continue
            depth = scope.get("depth", 0) if "communicate_ms" in scope else np.inf
            if "communicate_ms" in scope:  # Sums have no place in time, so they are laid end to end.
                is_sum = "calls" in scope
                start = max(scope["start_ms"], reached * is_sum)
                reached = start + scope["communicate_ms"]
                yield _Bar("in graphs", start, reached, "communicate", scope["name"] + " (sum)" * is_sum)


def _style(phase: str) -> dict[str, Any]:
    if phase == _SPARSE:
        return {"facecolor": "white", "edgecolor": _COLORS["execute"], "hatch": "||||", "linewidth": 0}
    return {"facecolor": _COLORS.get(phase, _COLORS["other"]), "linewidth": 0}


def _draw(axes: Axes, bars: list[_Bar], rows: list[str], length: float) -> None:
    for row, phase in dict.fromkeys((bar.row, bar.phase) for bar in bars):
        # A bar is at least a pixel wide, so that a short copy or wait still shows.
        ranges = [(it.start, max(it.end - it.start, length / 800)) for it in bars if (it.row, it.phase) == (row, phase)]
        axes.broken_barh(ranges, (rows.index(row) - 0.33, 0.66), **_style(phase))
    for bar in bars:
        is_named = bar.name != "other" and not bar.name.startswith(OUTSIDE)
        if is_named and bar.phase != _SPARSE and bar.end - bar.start > length * 0.009 * (len(bar.name) + 1):
            color = "white" if bar.phase in ("execute", "blocked", "communicate", "readback") else "black"
            place = (bar.start + bar.end) / 2, rows.index(bar.row)
            axes.text(*place, bar.name, ha="center", va="center", fontsize=8, color=color, parse_math=False)


def host_and_device(run: Run) -> Figure | None:
    if not (frames := _typical_frames(run)):
        return None
    start, end = frames[0]["start_ms"], frames[-1]["start_ms"] + frames[-1]["wall_ms"]
    if end <= start:
        return None
    bars = [
        bar._replace(start=max(bar.start, start) - start, end=min(bar.end, end) - start)
        for bar in (*_host_bars(run, frames), *_device_bars(run, frames))
        if min(bar.end, end) > max(bar.start, start)
    ]
    rows = list(dict.fromkeys(["host", *(bar.row for bar in bars)]))[: 1 + _MOST_STREAMS]
    bars = [bar for bar in bars if bar.row in rows]
    figure, (axes,) = new_axes(
        labelled(run, "The host and the device in typical frames"), height=1.7 + 0.45 * len(rows)
    )
    _draw(axes, bars, rows, end - start)
    for frame in frames:
        axes.axvline(frame["start_ms"] - start, color="#555555", linewidth=0.7)
        axes.annotate(
            f"frame {frame['frame']}",
            (frame["start_ms"] - start, -0.42),
            (3, 0),
            textcoords="offset points",
            fontsize=8,
        )
    axes.set(xlim=(0, end - start), ylim=(len(rows) - 0.5, -0.8), xlabel="ms", yticks=range(len(rows)))
    axes.set_yticklabels(rows, parse_math=False)
    axes.grid(visible=False)
    handles = [
        Patch(label=phase, **_style(phase)) for phase in (*_COLORS, _SPARSE) if any(bar.phase == phase for bar in bars)
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=7, frameon=False)
    return figure
