"""After the program: rewrites a log of stretches as a log of frames, and says what it shows."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from timing.analysis.summary import summarize
from timing.attach.children import Plan
from timing.errors import LogError
from timing.log.journal import Journal, first_record, outcome
from timing.log.reader import read_log, read_records
from timing.log.run import Record, Run, device_ends
from timing.outputs import replacing_by_name
from timing.report import sections
from timing.report.blocks import Block, Note
from timing.report.terminal import show
from timing.units import MS, counted

if TYPE_CHECKING:
    from timing.attach.observer import Observer

_ALIGNED_MS = 0.01
_SLOW_TO_REWRITE_BYTES = 30_000_000


class _Window:
    """When the measured frames' work ran [ms]."""

    def __init__(self) -> None:
        self.since, self.until, self._warm_until = math.inf, 0.0, 0.0

    def add(self, frame: Record) -> None:
        finished = max(device_ends(frame), default=0.0)
        if frame["warmup"]:
            self._warm_until = max(self._warm_until, finished)
        else:
            self.since = min(self.since, max(frame["start_ms"], self._warm_until))
            self.until = max(self.until, frame["start_ms"] + frame["wall_ms"], finished + _ALIGNED_MS)


def finish_log(path: Path, observer: "Observer | None", failure: BaseException | None) -> Run:
    """The log of stretches is replaced only once the new one is whole. Another process's comes with no `observer`."""
    if path.stat().st_size > _SLOW_TO_REWRITE_BYTES:
        show([Note("Finding the frames, which takes a while in so long a run.")], sys.__stderr__)
    records = (record for _, record, _ in read_records(path, []))
    header, window = next(records), _Window()  # by now every stretch has been read
    in_place = not os.access(path.parent, os.W_OK)
    with nullcontext(path) if in_place else replacing_by_name(path) as name, closing(Journal(header, name)) as journal:
        collector = observer.collectors.get(header["device"].partition(":")[0]) if observer else None
        for record in records:
            if record["type"] == "frame":
                window.add(record)
            elif record["type"] == "conditions":
                record["kernel_timing"] = collector and collector.source
            journal.add(record)
        if observer and collector:
            since, until = (observer.origin + ms * MS for ms in (window.since, window.until))
            for record in collector.records(observer.origin, since, until):
                journal.add(record)
        clock = observer and (observer.clock if journal.run.queued else observer.cpu_clock)
        journal.summarize({**outcome(failure), "peak_memory_bytes": clock.peak_memory() if clock else None})
        journal.raise_failure()
    return journal.run


def write_idle_log(path: Path, settings: Record, failure: BaseException | None) -> None:
    """The log of a process that never started Warp."""
    journal = Journal(first_record({"device": "cpu", "queued": False, "emulated": False}, settings), path)
    journal.summarize(outcome(failure))
    journal.close()
    journal.raise_failure()


def _child_run(plan: Plan, child: int) -> Run:
    run = read_log(plan.log_of(child))
    if not run.records("summary") and child in plan.enlisted("terminated") and not psutil.pid_exists(child):
        return finish_log(plan.log_of(child), None, None)
    return run


def describe_program(plan: Plan, run: Run | None, logs_are_kept: bool) -> Iterator[Block]:
    """The first process's report, and a line for each child. If only children had frames, their whole reports."""
    children = plan.enlisted("child")
    has_frames = run is not None and run.frames.count > 0 and not run.has_no_loop
    if run is not None and (has_frames or not children):
        yield from sections.describe(run, details=True)
    elif not children:
        yield Note("The program never started Warp, so nothing was timed.", "warning")
    for child in children:
        try:
            child_run = _child_run(plan, child)
        except LogError as error:
            yield Note(str(error), "warning")
            continue
        where = f" Its log is {plan.log_of(child)}." if logs_are_kept else ""
        if has_frames:
            summary = summarize(child_run)
            yield Note(f"Child process {child}: {counted(summary.frames, 'frame')}. {summary.verdict}{where}")
        else:
            yield from (*sections.describe(child_run, details=True), Note(where.strip()))
