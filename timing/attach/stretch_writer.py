"""The *writer*: a process of the timer's own, which turns a program's calls into the stretches of its log.

The conversion takes some microseconds for each launch. In the program's own process it would hold the GIL for that
long.
"""

import itertools
import os
import pickle
import signal
import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from timing.attach.cutter import Cutter, Mark
from timing.log.records import Record
from timing.log.writer import encode
from timing.recording.attribution import Attribution, History
from timing.recording.frames import Frame
from timing.recording.lines import LineTotals
from timing.recording.record_builder import RecordBuilder
from timing.sources import sites
from timing.sources.calls import RETURN_TIME, Call, Kind, unpacked
from timing.sources.garbage import take_collections
from timing.support.overlap import Interval, covered_by_both, length_of, overlaps_any
from timing.support.units import MS

_KIND_AND_THREAD = itemgetter(0, 1)


class Start(NamedTuple):
    """The first message that the writer gets."""

    origin: int
    is_sync: bool
    first_thread: int


class Batch(NamedTuple):
    """Each later message: what the program has done since the one before."""

    number: int
    """Batches count from 1. After an interrupt, the same batch may be sent again."""
    complete_until: int
    """No call that returned by this time is still to come."""
    packed_calls: bytes
    marks: list[Mark]
    sites: dict[int, sites.Site]
    collections: list[Interval]
    """When the garbage collector ran."""
    unseen_periods: list[list[float]]
    """All the periods so far in which work may have been launched unseen."""
    records: list[Record]
    """Records that go into the log as they are."""
    program_end: int | None
    """When the program ended. Only the last batch has this."""


class StretchWriter:
    def __init__(self, start: Start) -> None:
        self._history = History(start.origin, is_queued=True, is_sync=start.is_sync)
        self._cutter = Cutter(start.first_thread, start.origin, self._add_stretch)
        self._lines = LineTotals()
        self._calls: list[Call] = []
        self._marks: deque[Mark] = deque()
        self._collections: deque[Interval] = deque()
        self._unseen_periods: list[list[float]] = []
        self._records: list[Record] = []
        self._has_timers = False

    def records_of(self, batch: Batch) -> list[Record]:
        """The log's next records: the batch's own, and the stretches that it completes."""
        sites.by_key.update(batch.sites)
        self._calls = sorted(self._calls + unpacked(batch.packed_calls), key=RETURN_TIME)
        self._marks += batch.marks
        self._collections += batch.collections
        self._unseen_periods, self._records = batch.unseen_periods, list(batch.records)
        self._cut_until(batch.complete_until)
        if batch.program_end is not None:
            self._cutter.finish(batch.program_end)
        return self._records + self._lines.take()

    def _cut_until(self, time: int) -> None:
        calls, marks, done = self._calls, self._marks, 0
        while True:
            mark = marks.popleft() if marks and marks[0].time <= time else None
            count = bisect_right(calls, mark.time if mark else time, done, key=RETURN_TIME)
            self._cut_calls(calls[done:count])
            done = count
            if mark is None:
                break
            self._cutter.add_mark(mark)
            self._has_timers = True
        del calls[:done]
        self._cutter.catch_up(time)

    def _cut_calls(self, calls: list[Call]) -> None:
        for (kind, _), alike in itertools.groupby(calls, _KIND_AND_THREAD):
            if kind == Kind.LAUNCH:
                self._cutter.add_launches(list(alike))
            else:
                for call in alike:
                    self._cutter.add_call(call)

    def _add_stretch(self, stretch: Frame, calls: list[Call]) -> None:
        history = self._history
        builder = RecordBuilder(Attribution(stretch, calls, history))
        record = builder.record
        record.update(record.pop("values"))
        if edges := builder.cpu_edges:  # This is `execute` only if the program turns out to use no GPU.
            record["cpu_ms"] = length_of(edges) / MS
            record["cpu_busy_ms"] = history.cpu_busy.uncovered(edges) / MS  # Here threads count once.
            history.cpu_busy.add(edges)
        collections = list(itertools.takewhile(lambda it: it[1] <= stretch.end, self._collections))
        record["gc_ms"] = take_collections(self._collections, stretch.start, stretch.end) / MS
        own_times = [(call.start, call.end) for call in calls if call.kind == Kind.BOOKKEEPING]
        if collections or own_times:  # The frame that begins or ends with this stretch leaves these parts out.
            totals = {"gc_ms": collections, "overhead_ms": own_times}
            record["pause_before"] = _parts_within(totals, stretch.start, stretch.scopes[0].start)
            record["pause_after"] = _parts_within(totals, max(scope.end for scope in stretch.scopes), stretch.end)
        may_lack_work = overlaps_any(self._unseen_periods, stretch.start, stretch.end)
        # Inside timers, sync mode also waits for the work that it cannot see.
        if may_lack_work and not (history.is_sync and self._has_timers):
            record["unseen"] = 1
        self._records.append({key: value for key, value in record.items() if value})
        builder.commit(self._lines)


def _parts_within(totals: dict[str, list[Interval]], start: int, end: int) -> Record:
    """How much of each total's intervals lies between two times [ms]."""
    parts = {key: covered_by_both(intervals, [(start, end)]) for key, intervals in totals.items()}
    return {key: length / MS for key, length in parts.items() if length}


def _batches(source: BinaryIO) -> Iterator[Batch]:
    """Yield the batches. The last has the program's end, which for a killed program is where its known calls end."""
    latest = empty = Batch(0, 0, b"", [], {}, [], [], [], None)
    while latest.program_end is None:
        try:
            batch: Batch = pickle.load(source)
        except (EOFError, pickle.UnpicklingError):
            batch = empty._replace(
                number=latest.number + 1,
                complete_until=latest.complete_until,
                unseen_periods=latest.unseen_periods,
                program_end=latest.complete_until,
            )
        if batch.number > latest.number:
            latest = batch
            yield batch


def main(busy_file: str) -> None:
    """Reads messages from standard input, and writes the log to standard output. Standard error says what failed."""
    # The writer ends only after the program, with all of the log written.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    try:
        writer, failure = StretchWriter(pickle.load(sys.stdin.buffer)), None
        for batch in _batches(sys.stdin.buffer):
            try:
                if failure is None:
                    sys.stdout.buffer.write(b"".join(map(encode, writer.records_of(batch))))
                    sys.stdout.buffer.flush()
            except OSError as error:  # A write error must not stop the program, so the batches are still read.
                failure = error
        print(failure.strerror if failure else "", end="", file=sys.stderr, flush=True)
    finally:
        Path(busy_file).unlink(missing_ok=True)
    os._exit(0)  # Python's own ending would try a failed write again.
