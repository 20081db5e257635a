"""The tables that say where the time went: scopes, kernels, the critical path, spikes and conditions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from timing.analysis.critical_path import critical_path
from timing.analysis.lines import UNKNOWN_LINE, line_label, lines_of
from timing.analysis.scopes import NamedScope, named_scopes
from timing.analysis.spikes import spikes
from timing.analysis.summary import kernel_rows
from timing.log.records import CALL_NAMES, OUTSIDE_SCOPES, Record, all_scopes
from timing.log.run import DETAILED_FRAMES, Run
from timing.log.stretches.names import OUTSIDE
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, duration, number, size

_MOST_ROWS = 14
_MOST_NAMES = 60
"""The limit on rows of scopes, and of kernels. A program that numbers its names can have any number."""


def labelled(run: Run, title: str) -> str:
    if run.ranks > 1:
        title = f"Rank {run.rank}: {title}"
    return f"{title} (emulated)" if run.emulated else title


def _optional(value: float | None) -> str:
    return "" if value is None else number(value)


def _detail_limit(run: Run) -> list[str]:
    return [f"From the first {DETAILED_FRAMES:,} frames."] if run.frames.count > DETAILED_FRAMES else []


def _has_folded_frames(run: Run) -> bool:
    return run.communicates and any(frame.get("folded") for frame in run.frames.detail)


def _has_named_scopes(run: Run) -> bool:
    unnamed = {OUTSIDE, OUTSIDE_SCOPES, *CALL_NAMES.values()} if "frames_by" in run.header else set()
    return any(scope["name"] not in unnamed for frame in run.frames.detail for scope in all_scopes(frame))


def _kind_of(scope: NamedScope) -> str:
    kind = f"{scope.phase}, waiting" if scope.waiting else scope.phase
    return f"{kind}, in a graph".removeprefix("execute, ") if scope.captured else kind


def _longest_and_rest(scopes: list[NamedScope]) -> list[NamedScope]:
    """Keep the rows of the scopes that take the most time, in their order, and merge the others into one."""
    if len(scopes) <= _MOST_NAMES:
        return scopes
    times = [scope.calls * max(scope.host_ms, scope.execute_ms or 0.0) for scope in scopes]
    order = np.argsort(times)[::-1]
    rest = [scopes[index] for index in order[_MOST_NAMES - 1 :]]
    executing = [scope for scope in rest if scope.execute_ms is not None]

    def typical(values: list[Any], among: list[NamedScope]) -> float:
        return float(np.average(values, weights=[max(1, scope.calls) for scope in among]))

    together = NamedScope(
        f"the other {len(rest):,}, on average",
        phase="",
        calls=sum(scope.calls for scope in rest),
        host_ms=typical([scope.host_ms for scope in rest], rest),
        execute_ms=typical([scope.execute_ms for scope in executing], executing) if executing else None,
        timer_ms=None,
    )
    return [*(scopes[index] for index in sorted(order[: _MOST_NAMES - 1])), together]


def _longest_kernels_and_rest(kernels: list[Record]) -> list[Record]:
    if len(kernels) <= _MOST_NAMES:
        return kernels
    ordered = sorted(kernels, key=lambda row: -row["total_ms"])
    rest = ordered[_MOST_NAMES - 1 :]
    total, calls = sum(row["total_ms"] for row in rest), sum(row["calls"] for row in rest)
    together = {
        "name": f"the other {len(rest):,}",
        "total_ms": total,
        "calls": calls,
        "mean_ms": total / max(1, calls),
        "min_ms": min(row["min_ms"] for row in rest),
        "max_ms": max(row["max_ms"] for row in rest),
    }
    return [*ordered[: _MOST_NAMES - 1], together]


def _with_device_time(scope: NamedScope) -> NamedScope:
    if scope.communicate_ms is None:
        return scope
    return replace(scope, execute_ms=scope.communicate_ms, execute_p99_ms=scope.communicate_p99_ms)


def scope_table(run: Run) -> Iterator[Block]:
    scopes = named_scopes(run)
    clock = "execute" if all(scope.communicate_ms is None for scope in scopes) else "device"
    scopes = _longest_and_rest(list(map(_with_device_time, scopes)))
    columns = ["scope", "phase", "calls", "host\nmedian", "host\np99", f"{clock}\nmedian", f"{clock}\np99"]
    rows = []
    for scope in scopes:
        host = (None, None) if scope.captured else (scope.host_ms, scope.host_p99_ms)
        times = map(_optional, (*host, scope.execute_ms, scope.execute_p99_ms))
        rows.append([scope.name, _kind_of(scope), f"{scope.calls:,}", *times])
    footnotes = _detail_limit(run)
    if any("calls" in scope for frame in run.frames.detail for scope in all_scopes(frame)):
        footnotes.append("The log sums the repeats within a frame, so each call counts as their mean.")
    if any(scope.timer_ms is not None for scope in scopes):
        columns.append("ScopedTimer\nread")
        rows = [[*row, _optional(scope.timer_ms)] for row, scope in zip(rows, scopes, strict=True)]
        if run.queued:
            footnotes.append("A wp.ScopedTimer that does not synchronize reads the host's time; the work's is execute.")
    if _has_named_scopes(run):  # Unnamed scopes only repeat the phases.
        yield Table(labelled(run, "Scopes, ms a call"), columns, rows, 2, footnotes)


def wait_table(run: Run) -> Iterator[Block]:
    waits = lines_of(run, "waits")
    shown, rest = waits[:_MOST_ROWS], waits[_MOST_ROWS:]
    has_namesakes = len({line_label(row) for row in shown}) < len(shown)
    lines = [(line_label(row, folders=2 * has_namesakes), row) for row in shown]
    if rest:
        together = {key: sum(row[key] for row in rest) for key in ("calls", "total_ms", "bytes")}
        lines.append((f"the other {len(rest):,}", together))
    rows = [
        [
            label,
            f"{row['calls']:,}",
            number(row["total_ms"]),
            number(row["total_ms"] / max(1, row["calls"])),
            size(row["bytes"]) if row["bytes"] else "",
        ]
        for label, row in lines
    ]
    footnotes = ["These are for the whole run, with its start-up and warm-up."]
    if not run.queued:
        footnotes.append("A read on the CPU neither waits nor copies, so its time is part of other.")
    if any(row["file"] is None for row in shown):
        footnotes.append(f"{UNKNOWN_LINE} stands for waits inside a launch, or on a library's own thread.")
    if rows:
        title = labelled(run, "Waits and readbacks, by line")
        yield Table(title, ["line", "calls", "total ms", "mean ms", "read"], rows, footnotes=footnotes)


def kernel_tables(run: Run) -> Iterator[Block]:
    record = run.last("kernels")
    rows = kernel_rows(run)
    kernels, copies = ([row for row in rows if (row["bytes"] is not None) == is_copy] for is_copy in (False, True))
    whole, frames = sum(row["total_ms"] for row in kernels) or 1.0, max(1, run.frames.measured.count)
    if record:
        columns = ["kernel", "share", "total ms", "calls", "a frame", "mean µs", "min µs", "max µs"]
        lines = [
            [
                row["name"],
                f"{row['total_ms'] / whole:.1%}",
                number(row["total_ms"]),
                f"{row['calls']:,}",
                f"{row['calls'] / frames:.4g}",
                *(number(1e3 * ms) for ms in (row["mean_ms"], row["min_ms"], row["max_ms"])),
            ]
            for row in _longest_kernels_and_rest(kernels)
        ]
        limits = [record["limits"]] if record.get("limits") else []
        limits += [f"Incomplete: {reason}." for reason in record.get("incomplete", ())]
        title = f"Kernels, from {record['source']}" + (" (incomplete)" if record.get("incomplete") else "")
        yield Table(labelled(run, title), columns, lines, footnotes=limits)
    if copies:
        lines = [
            [
                c["name"],
                f"{c['calls']:,}",
                size(c["bytes"]),
                number(c["total_ms"]),
                number(c["bytes"] / (c["total_ms"] or np.inf) / 1e6),
            ]
            for c in copies
        ]
        yield Table(labelled(run, "Copies"), ["copy", "count", "bytes", "total ms", "GB/s"], lines)
    if stalls := record.get("queue_full"):
        table = run.frames.measured
        began = table["frame"][table["start_ms"] <= stalls[0][0]]
        if began.size:
            yield Note(f"CUPTI reports a full command buffer, first in frame {began[-1]:.0f}.", "finding")


def critical_path_table(run: Run) -> Iterator[Block]:
    if (path := critical_path(run)) is None:
        return
    shown = [step for step in path.steps if max(step.path_ms, step.waiting_ms) >= 0.001 * path.length_ms]
    shown = shown[:_MOST_ROWS] + [step for step in shown[_MOST_ROWS:] if step.waiting_ms][:_MOST_ROWS]
    outside = OUTSIDE if _has_named_scopes(run) else "the program"
    rows = [
        [s.name.replace(OUTSIDE, outside), s.side, f"{s.share:.1%}", number(s.path_ms), number(s.waiting_ms)]
        for s in shown
    ]
    if (rest := path.length_ms - sum(step.path_ms for step in shown)) > 0.0005 * path.length_ms:
        rows.append(["the rest", "", f"{rest / path.length_ms:.1%}", number(rest), ""])
    idle = f"The device was idle for {duration(path.device_idle_ms)} ({path.device_idle_ms / path.length_ms:.1%})."
    columns = ["name", "where", "share", "on the path, ms", "waiting, ms"]
    title = labelled(run, f"Critical path, {duration(path.length_ms)}")
    footnotes = [idle] * bool(run.frames.measured.total("execute_ms")) + _detail_limit(run)
    if _has_folded_frames(run):
        footnotes.append("Where the log sums a frame's repeats, the path comes from those sums, and names no kernels.")
    table = run.frames.measured
    if (overhead := (table.total("overhead_ms") + table.total("logging_ms")) / run.length_ms) >= 0.1:
        footnotes.append(f"The host's rows include the cost of timing, which is {overhead:.0%} of the run.")
    yield Table(title, columns, rows, 2, footnotes)


def spike_table(run: Run) -> Iterator[Block]:
    count, largest = spikes(run)
    if count:
        rows = [
            [f"{s.frame:,}", s.phase, *map(number, (s.growth_ms, s.wall_ms, s.usual_ms, s.idle_before_ms))]
            for s in largest
        ]
        title = counted(count, "latency spike") + (f", the {len(largest)} largest" if count > len(largest) else "")
        yield Table(labelled(run, f"{title}, ms"), ["frame", "grew", "by", "wall", "usual", "pause before"], rows, 2)


def idle_table(run: Run) -> Iterator[Block]:
    rows = []
    for record in run.records("idle"):
        host, device = np.array(record["host_ms"]) * 1e3, np.array(record["device_ms"]) * 1e3
        figures = (np.median(host), np.median(device), np.median(host + device), (host + device).max())
        rows.append([duration(record["pause_s"] * 1e3), str(host.size), *map(number, figures)])
    if rows:
        footnote = "host is the time to submit one small kernel; device is from then until it has finished."
        columns = ["pause", "tries", "host", "device", "total", "worst"]
        yield Table("Latency after a pause, median µs", columns, rows, footnotes=[footnote])


def conditions_note(run: Run) -> Iterator[Block]:
    conditions = run.last("conditions")
    parts = [f"driver {conditions['driver']}"] if "driver" in conditions else []
    for key, words in (
        ("clock_mhz", "clock {} MHz"),
        ("memory_clock_mhz", "memory {} MHz"),
        ("temperature_c", "{} °C"),
    ):
        if key in conditions:
            parts.append(words.format(" to ".join(map(str, dict.fromkeys(conditions[key])))))
    if parts:
        yield Note(f"Conditions: {', '.join(parts)}.")
