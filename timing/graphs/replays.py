"""Reads stamps back, and gives each run of a captured scope to the frame whose replay it was part of."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from timing.clocks.protocol import Clock, Lane
from timing.frames import Frame, Scope, Span
from timing.graphs import sites
from timing.graphs.entries import ScopeRun
from timing.graphs.ring import Ring, RingReader, Stamp
from timing.graphs.sites import FIRST_BRACKET, Label, Owner
from timing.log.run import Record

_NEVER_RAN = "it did not run in any graph replay that this recorder timed"
_OVERWRITTEN = "captured scopes ran too often between two looks at the device for their times to be kept"


class _StampedRun(NamedTuple):
    label: Label
    start: int
    end: int


class CpuReplay(NamedTuple):
    """On the plain CPU a replay has finished when it returns, and its stamps are on the host's clock."""

    start: int
    end: int
    scope: Scope | None


@dataclass(slots=True, eq=False)
class _Bracket:
    """A span, as it shows among the stamps."""

    span: Span
    opened_at: int | None = None
    runs: list[_StampedRun] = field(default_factory=list)
    is_damaged: bool = False


class _Source:
    """One ring, and what has begun in it and not yet ended."""

    def __init__(self, ring: Ring) -> None:
        self._reader = RingReader(ring)
        self.open_brackets: dict[int, _Bracket] = {}
        self.begun: dict[int, int] = {}
        """When each site began, by its number."""

    def take(self) -> tuple[list[Stamp], bool]:
        """The new stamps, and whether some were overwritten, which spoils all that had begun."""
        stamps, overwritten = self._reader.take()
        if overwritten:
            for bracket in self.open_brackets.values():
                bracket.is_damaged = True
            self.open_brackets.clear()
            self.begun.clear()
        return stamps, overwritten


class Replays:
    """Its methods need the lock of the spans. It does nothing until some scope has been captured."""

    def __init__(self, clock: Clock, owner: Owner) -> None:
        self._clock, self._owner = clock, owner
        self._sources: dict[Ring, _Source] = {}
        self._unread: dict[int, _Bracket] = {}
        self._lost_some = False
        self.cpu_replays: list[CpuReplay] = []
        """Those of the open frame. Any thread may add one."""

    def _source(self, lane: Lane | None) -> _Source | None:
        ring = self._clock.stamp_ring(lane)
        if ring is not None and ring not in self._sources:
            self._sources[ring] = _Source(ring)
        return None if ring is None else self._sources[ring]

    def open_bracket(self, lane: Lane) -> int:
        """Stamp the lane ahead of a span. Returns the stamp's number, or 0 if its device has no captured scopes."""
        if self._source(lane) is None:
            return 0
        number = sites.next_bracket()
        self._clock.stamp(lane, number)
        return number

    def expect(self, span: Span) -> None:
        self._unread[span.bracket] = _Bracket(span)

    def close_bracket(self, span: Span) -> None:
        if span.end is None:  # it will never be read
            self._unread.pop(span.bracket, None)
            for source in self._sources.values():
                source.open_brackets.pop(span.bracket, None)
        else:
            self._clock.stamp(span.lane, span.bracket + 1)

    def read_span(self, span: Span) -> None:
        """The device has finished the span, so all the stamps inside it have been written."""
        source = self._source(span.lane)
        assert source is not None
        stamps, _ = source.take()
        for run in self._finished_runs(stamps, source):
            if bracket := _bracket_of(run, source):
                bracket.runs.append(run)
        bracket = self._unread.pop(span.bracket)
        source.open_brackets.pop(span.bracket, None)
        if bracket.opened_at is None or bracket.is_damaged:
            self._lost_some = True
        elif bracket.runs:
            # The device's clock has an origin of its own, so the runs are placed from the span's start.
            first, last = min(run.start for run in bracket.runs), max(run.end for run in bracket.runs)
            lead = max(0, min(first - bracket.opened_at, span.length - (last - first)))
            self._add(bracket.runs, span.frame, span.scope, span.device_start + lead - first)

    def before_cpu_replay(self) -> None:
        self._source(None)

    def read_cpu_replays(self, frame: Frame) -> None:
        replays, self.cpu_replays = sorted(self.cpu_replays, key=lambda replay: replay.start), []
        source = self._source(None)
        assert source is not None
        stamps, overwritten = source.take()
        if overwritten and stamps[0].time > replays[0].start:
            self._lost_some = True
            return
        starts = [replay.start for replay in replays]
        for run in self._finished_runs(stamps, source):
            latest = bisect_right(starts, run.start) - 1
            # Only on several threads can a replay that began earlier still be going.
            around = (replays[index] for index in range(latest, -1, -1) if run.end <= replays[index].end)
            if replay := next(around, None):
                self._add([run], frame, replay.scope, 0)

    def _add(self, runs: list[_StampedRun], frame: Frame, scope: Scope | None, shift: int) -> None:
        for label, start, end in runs:
            label.has_time = True
            frame.scope_runs.append(ScopeRun(label.path, scope, start + shift, end - start))

    def _finished_runs(self, stamps: list[Stamp], source: _Source) -> Iterator[_StampedRun]:
        for stamp in stamps:
            site, is_end = divmod(stamp.number, 2)
            if stamp.number >= FIRST_BRACKET:
                self._pass_bracket(stamp, source)
            elif not is_end:
                source.begun[site] = stamp.time
            elif (start := source.begun.pop(site, None)) is not None:
                label = sites.labels_by_site[site]
                if self._owner.reports(label):
                    yield _StampedRun(label, start, stamp.time)

    def _pass_bracket(self, stamp: Stamp, source: _Source) -> None:
        if stamp.number % 2:
            source.open_brackets.pop(stamp.number - 1, None)
        elif bracket := self._unread.get(stamp.number):
            bracket.opened_at = stamp.time
            source.open_brackets[stamp.number] = bracket

    def missing_times(self) -> Iterator[Record]:
        """The log's records of the captured scopes that lack times, with the reasons."""
        for label in tuple(self._owner.labels.values()):
            if label.obstacle or not (label.has_time or self._lost_some):
                why = {"reason": label.obstacle or _NEVER_RAN, "has_other_times": label.has_time}
                yield {"type": "untimed_scope", "name": " > ".join(label.path), **why}
        if self._lost_some:
            yield {"type": "untimed_scope", "name": None, "reason": _OVERWRITTEN}


def _bracket_of(run: _StampedRun, source: _Source) -> _Bracket | None:
    """Several are open only while streams overlap. Then it is the first that is known to have launched a graph."""
    around = [bracket for bracket in source.open_brackets.values() if (bracket.opened_at or 0) <= run.start]
    with_graphs = [bracket for bracket in around if bracket.span.has_graph]
    return next(iter(with_graphs or around), None)
