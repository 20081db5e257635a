"""The plots of a report."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from timing.analysis.ranks import RankFigures
from timing.analysis.saturation import naive_times, saturation
from timing.analysis.scaling import scaling
from timing.log.run import Run
from timing.report.colors import BETWEEN_COLOR, MOVING_COLOR, RANK_WAIT_COLOR
from timing.report.colors import PHASE_COLORS as COLORS
from timing.report.details import labelled
from timing.report.figures import new_axes
from timing.report.timeline import host_and_device

_MOST_POINTS = 1500
_MOVING, _WAITING = "communicate: moving", "communicate: waiting"


def _plain_log(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.set_ylim(10 ** np.floor(np.log10(low)), 10 ** np.ceil(np.log10(high)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _per_frame(
    run: Run, title: str, unit: str, height: float = 3.2
) -> tuple[Figure, Axes, Callable[[np.ndarray], np.ndarray]]:
    """Axes over the frames, and a function that averages a column down to what can be drawn."""
    size = run.frames.measured["frame"].size
    edges = np.unique(np.linspace(0, size, _MOST_POINTS + 1).astype(int))
    figure, (axes,) = new_axes(labelled(run, title), height=height)
    averaged = f" (means of about {size / _MOST_POINTS:.0f} frames)" if size >= 2 * _MOST_POINTS else ""
    axes.set(xlabel=f"frame{averaged}", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0.005)
    return figure, axes, lambda column: np.add.reduceat(column, edges[:-1]) / np.diff(edges)


def _mark_saturation(run: Run, axes: Axes) -> None:
    if (first := saturation(run).first_blocked_frame) is not None:
        axes.axvline(first, color=COLORS["blocked"], linestyle="--", linewidth=1, label=f"first blocked frame: {first}")


def _legend(figure: Figure) -> None:
    labels = [label for axes in figure.axes for label in axes.get_legend_handles_labels()[1]]
    columns = 4 if _WAITING in labels and len(labels) > 5 else 7  # The labels of communicate are long.
    figure.legend(loc="outside lower center", ncols=columns, frameon=False)


def naive_against_true(run: Run, title: str = "What a timer reads, and what the device does") -> Figure:
    table = run.frames.measured
    figure, axes, thin = _per_frame(run, title, "ms a frame", 3.6)
    frames = thin(table["frame"])
    axes.plot(frames, thin(table["execute_ms"]), color=COLORS["execute"], linewidth=3.5, label="execute: the true time")
    axes.plot(frames, thin(naive_times(table)), color=COLORS["submit"], linewidth=1.2, label="an unsynchronized timer")
    _mark_saturation(run, axes)
    _plain_log(axes)
    _legend(figure)
    return figure


def frames_in_flight(run: Run) -> Figure:
    table = run.frames.measured
    figure, axes, thin = _per_frame(run, "Frames in flight", "frames", 2.4)
    axes.plot(thin(table["frame"]), thin(table["in_flight"]), color=COLORS["execute"])
    axes.set_ylim(0, table.peak("in_flight") * 1.1 + 0.5)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _mark_saturation(run, axes)
    return figure


def stacked_phases(run: Run) -> Figure:
    table = run.frames.measured
    figure, axes, thin = _per_frame(run, "Where each frame's time goes", "ms a frame")
    names = [name for name in COLORS if table.total(f"{name}_ms") and not (name == "execute" and run.queued)]
    layers = [thin(table[f"{name}_ms"]) for name in names]
    colors = [COLORS[name] for name in names]
    if run.communicates:
        names += [_MOVING, _WAITING]
        in_wall = table["communicate_ms"] - table["overlapped_communicate_ms"]
        unhidden = np.maximum(table["communicate_ms"] - table["hidden_communicate_ms"], 1e-9)
        waiting = (table["rank_wait_ms"] - table["hidden_rank_wait_ms"]) * in_wall / unhidden
        layers += [thin(in_wall - waiting), thin(waiting)]
        colors += [MOVING_COLOR, RANK_WAIT_COLOR]
    if run.between_frames_ms > 0.01 * run.length_ms:
        names, layers, colors = [*names, "between frames"], [*layers, thin(table["idle_ms"])], [*colors, BETWEEN_COLOR]
    if layers:
        axes.stackplot(thin(table["frame"]), layers, labels=names, colors=colors, step="mid", linewidth=0)
        _legend(figure)
    return figure


def phases_by_rank(ranks: Sequence[RankFigures]) -> Figure:
    """Plot each rank's phases. Communicating is on top, so that the ranks' own times stand side by side."""
    figure, (axes,) = new_axes("Where each rank's time goes", height=3.8)
    numbers = [rank.rank for rank in ranks]
    layers = [
        (name, color, [0.0 if name == "execute" and rank.queued else rank.mean_ms[name] for rank in ranks])
        for name, color in COLORS.items()
    ]
    layers.append((_MOVING, MOVING_COLOR, [rank.moving_ms for rank in ranks]))
    layers.append((_WAITING, RANK_WAIT_COLOR, [rank.waiting_ms for rank in ranks]))
    width, below = (0.6 if len(ranks) <= 8 else 0.85), np.zeros(len(ranks))
    for name, color, heights in layers:
        if any(heights):
            axes.bar(numbers, heights, width, bottom=below, color=color, linewidth=0, label=name)
            below += heights
    if queued := [rank for rank in ranks if rank.queued]:
        middles = np.array([rank.rank for rank in queued])
        execute = [rank.mean_ms["execute"] for rank in queued]
        axes.hlines(execute, middles - width / 2, middles + width / 2, COLORS["execute"], linewidth=2, label="execute")
    axes.set(xlabel="rank", ylabel="mean ms a frame", xlim=(min(numbers) - 0.6, max(numbers) + 0.6))
    axes.set_ylim(0, 1.05 * max(below.max(), *(rank.mean_ms["execute"] for rank in ranks)) or 1)
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 4, 8, 10]))
    axes.grid(axis="x", visible=False)
    _legend(figure)
    return figure


def idle_latency(run: Run) -> Figure:
    records = run.records("idle")
    figure, (axes,) = new_axes("Latency of one small kernel after a pause")
    pauses = [f"{record['pause_s']:g}" for record in records]
    host, device = (np.array([np.median(record[key]) * 1e3 for record in records]) for key in ("host_ms", "device_ms"))
    axes.bar(pauses, host, 0.6, color=COLORS["submit"], label="host: submitting it")
    axes.bar(pauses, device, 0.6, bottom=host, color=COLORS["execute"], label="device: until it has finished")
    axes.set(xlabel="pause, s", ylabel="median µs")
    _legend(figure)
    return figure


def _against_counts(axes: Axes, unit: str) -> None:
    axes.set(xscale="log", xlabel="particles", ylabel=unit)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _plain_log(axes)


def across_counts(runs: Sequence[Run]) -> Figure | None:
    points = scaling(runs)
    if len(points) < 2:
        return None
    emulated = " (emulated)" * any(run.emulated for run in runs)
    figure, (time, speed) = new_axes(f"Time a frame{emulated}", f"Throughput{emulated}", height=3.6)
    counts = [point.particles for point in points]
    time.plot(
        counts, [p.execute_ms for p in points], "o-", color=COLORS["execute"], label="execute, over the same frames"
    )
    naive = {
        run.fixed_count: saturation(run).naive_before_ms
        for run in runs
        if run.mode == "async" and not run.header.get("max_in_flight")
    }
    if seen := [count for count in counts if naive.get(count)]:
        label = "an unsynchronized timer, before the queue fills"
        time.plot(seen, [naive[count] or 0 for count in seen], "o-", color=COLORS["submit"], label=label)
    speed.plot(counts, [point.particle_steps_per_s for point in points], "o-", color=COLORS["execute"])
    _against_counts(time, "ms")
    _against_counts(speed, "particle-steps/s")
    speed.yaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(figure)
    return figure


def process_times(seconds: dict[int, float]) -> Figure:
    """Plot the time of the whole process. `seconds` is by particle count."""
    figure, (axes,) = new_axes("Time for the whole process")
    axes.plot(list(seconds), list(seconds.values()), "o-", color=COLORS["submit"])
    _against_counts(axes, "s")
    return figure


def run_plots(run: Run) -> Iterator[Figure]:
    if run.records("idle"):
        yield idle_latency(run)
        return
    if timeline := host_and_device(run):
        yield timeline
    if run.frames.measured.count > 1:
        if run.queued and run.frames.measured.total("execute_ms") and not run.communicates:
            yield naive_against_true(run)
            if run.mode == "async":
                yield frames_in_flight(run)
        yield stacked_phases(run)
