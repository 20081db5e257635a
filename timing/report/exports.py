"""Runs as files for other programs: a CSV table of frames, and a Chrome trace."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from timing.analysis.intervals import kernel_intervals, own_time, scope_label
from timing.log.records import Record, span_end
from timing.log.run import Run
from timing.log.table import COLUMNS
from timing.support.claims import Kind
from timing.support.outputs import head_of, replacing

_US = 1000.0
_TRACKS_A_RUN = 100_000
_PAGE_HEAD = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
PAGE_START = f'<!doctype html>\n<html lang="en"><head>{_PAGE_HEAD}<title>'


def _starts_with(start: str) -> Callable[[Path], bool]:
    return lambda path: head_of(path).replace(b"\r", b"").startswith(start.encode())


PAGE = Kind("a page that this command wrote", _starts_with(PAGE_START))
CSV = Kind("a table that this command wrote", _starts_with("log,queue,warmup,"))
TRACE = Kind("a trace that this command wrote", _starts_with('{"traceEvents":[{"ph":'))


def csv_text(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
        csv.writer(text).writerows(rows)


def _frame_rows(runs: Sequence[tuple[str, Run]]) -> Iterator[Sequence[Any]]:
    yield ["log", "queue", "warmup", *COLUMNS, "rank"]
    for name, run in runs:
        queue = "emulated" if run.emulated else "real" if run.queued else "none"
        for warmup, table in ((1, run.frames.warmup), (0, run.frames.measured)):
            columns = [table[c] if c.endswith("_ms") else table[c].astype(np.int64) for c in COLUMNS]
            label = (csv_text(name), queue, warmup)
            yield from ((*label, *row, run.rank) for row in zip(*(c.tolist() for c in columns), strict=True))


def write_csv(path: Path, runs: Sequence[tuple[str, Run]]) -> None:
    write_table(path, _frame_rows(runs))


class _Trace:
    """One run's events. The host and the device are two processes, and each stream is a thread."""

    def __init__(self, run: Run, number: int) -> None:
        self._run, self._host, self._device = run, 2 * number + 1, 2 * number + 2
        self._tracks: dict[tuple[int, str], int] = {}
        self._first_track = number * _TRACKS_A_RUN + 1
        self._scopes = self._track(self._host, "scopes")
        self._arrows = number << 32
        self._reached: dict[str, float] = {}

    def _track(self, pid: int, name: str) -> dict[str, int]:
        """Return a track's ids. Perfetto names threads by id alone, so ids are unique even across processes."""
        return {"pid": pid, "tid": self._tracks.setdefault((pid, name), self._first_track + len(self._tracks))}

    def _slice(self, name: str, category: str, start: float, length: float, **args: Any) -> Record:
        # Whole nanoseconds, so that rounding cannot make a child outlast its parent.
        begin, end = round(start * 1e6), round((start + length) * 1e6)
        event = {"ph": "X", "name": name, "cat": category, "ts": begin / _US, "dur": (end - begin) / _US, "args": args}
        return event | self._scopes

    def _on_device(self, name: str, track_name: str, start: float, length: float, phase: str = "execute") -> Record:
        start = max(start, self._reached.get(track_name, start))  # the two clocks are aligned only to microseconds
        self._reached[track_name] = start + length
        return self._slice(name, phase, start, length) | self._track(self._device, track_name)

    def _as_sum(self, event: Record, calls: int, track_name: str, frame_start: float) -> Record:
        """Place a sum on a track of its own, from the frame's start, since it has a length but no place in time."""
        start = max(frame_start, self._reached.get(track_name, frame_start))
        self._reached[track_name] = start + event["dur"] / _US
        name = f"{event['name']} (sum of {calls:,})"
        placed = self._slice(name, event["cat"], start, event["dur"] / _US, calls=calls, **event["args"])
        return placed | self._track(event["pid"], track_name)

    def _cpu_pieces(self, frame: Record) -> Iterator[Record]:
        for piece in own_time(frame, queued=False):
            if piece.phase == "execute":
                name, track = (f"{piece.name} (sum)", "sums: cpu") if piece.is_sum else (piece.name, "cpu")
                yield self._on_device(name, track, piece.start, piece.end - piece.start)

    def _captured_scopes(self, frame: Record) -> Iterator[Record]:
        """Yield the scopes inside graphs. They can run side by side, so each name has a track."""
        for scope in frame.get("graph_scopes", ()):
            phase = scope.get("phase", "execute")
            name, start, length = scope_label({"phase": phase} | scope), scope["start_ms"], scope[f"{phase}_ms"]
            args = {"args": {"bytes": scope["bytes"]} if "bytes" in scope else {}}
            if "calls" in scope:
                work = self._slice(name, phase, start, length) | {"pid": self._device} | args
                yield self._as_sum(work, scope["calls"], f"sums in graphs: {name}", start)
            else:
                yield self._on_device(name, f"in graphs: {name}", start, length, phase) | args

    def _frame(self, frame: Record) -> Iterator[Record]:
        start, name = frame.get("start_ms", 0.0), f"frame {frame['frame']}" + " (warm-up)" * frame["warmup"]
        yield self._slice(name, "frame", start, frame["wall_ms"], **{k: frame[k] for k in COLUMNS if k in frame})
        counter = {"ph": "C", "name": "frames in flight", "pid": self._host, "ts": (start + frame["wall_ms"]) * _US}
        yield counter | {"args": {"frames": frame["in_flight"]}}
        # On the CPU, a submit scope that holds exchanges is not execute from end to end.
        in_pieces = not self._run.queued and bool(frame.get("communicate_ms") or frame.get("folded"))
        if in_pieces:
            yield from self._cpu_pieces(frame)
        yield from self._captured_scopes(frame)
        for scope in frame.get("scopes", ()):
            name, phase = scope["name"], scope["phase"]
            label = scope_label(scope) if phase in (name, "communicate") else f"{phase}: {name}"
            host = self._slice(label, phase, scope["start_ms"], scope["host_ms"], blocked_ms=scope.get("blocked_ms", 0))
            if phase == "communicate" and "bytes" in scope:
                host["args"]["bytes"] = scope["bytes"]
            if "calls" in scope:
                host = self._as_sum(host, scope["calls"], f"sums: {label}, depth {scope.get('depth', 0)}", start)
            if "thread" in scope:
                host |= self._track(self._host, f"thread {scope['thread']}")
            yield host
            if phase == "execute" and not in_pieces:
                yield self._on_device(name, "cpu", scope["start_ms"], scope["host_ms"])
            for span in scope.get("device", ()):
                track = span["stream"] + (f", depth {scope['depth']}" if scope.get("nested") else "")
                if "calls" in span:
                    work = self._slice(name, "execute", span["start_ms"], span["execute_ms"]) | {"pid": self._device}
                    yield self._as_sum(work, span["calls"], f"sums: {name}, {track}", start)
                    continue
                length = span_end(span) - span["start_ms"]
                gaps = f" ({span['execute_ms'] / length:.0%} busy)" if span["execute_ms"] < 0.95 * length else ""
                work = self._on_device(name + gaps, track, span["start_ms"], length)
                yield work | {"args": {"execute_ms": span["execute_ms"]}}
                self._arrows += 1
                for kind, end in (("s", host), ("f", work)):
                    place = {key: end[key] for key in ("pid", "tid", "ts")}
                    yield {"ph": kind, "bp": "e", "name": "submitted", "cat": "flow", "id": self._arrows, **place}

    def events(self) -> Iterator[Record]:
        run = self._run
        for record in run.records("startup"):
            yield self._slice(record["name"], "startup", record.get("start_ms", 0.0), record["host_ms"])
        for frame in run.frames.detail:
            yield from self._frame(frame)
        for record in run.records("drain"):
            yield self._slice("final drain", "wait", record["start_ms"], record["wait_ms"])
        for kernel in sorted(kernel_intervals(run)):
            yield self._on_device(
                kernel.name, f"kernels, stream {kernel.stream}", kernel.start, kernel.end - kernel.start
            )
        for pid, side in ((self._host, "host"), (self._device, "device")):
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"{side}: {run.title}"}}
        for (pid, name), tid in self._tracks.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}


def write_trace(path: Path, runs: Sequence[Run]) -> None:
    events = [event for number, run in enumerate(runs) for event in _Trace(run, number).events()]
    with replacing(path) as file:
        file.write(orjson.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))
