"""Cuts each thread's time into stretches, once the device has finished their work.

A stretch ends at every *boundary*, which is a place where a frame could begin: a timer, a graph launch or a read.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from timing.attach.loops import nesting_of
from timing.log.records import CALL_NAMES, Record
from timing.log.stretches.names import OUTSIDE, REAL_COMPILE_MS, without_numbers
from timing.recording.frames import Frame, Scope
from timing.recording.lines import line_of
from timing.sources import sites
from timing.sources.calls import Call, Kind
from timing.support.units import MS

_LONGEST_STRETCH_NS = 1_000_000_000
_LONGEST_PENDING_NS = 50_000_000
_MOST_CALLS = 10_000
_MARGIN_NS = 200_000  # The Python code just before and after a call is part of making it.
_READS = (Kind.WAIT, Kind.READBACK, Kind.POLL, Kind.CPU_READ)
_COPIES_TO_HOST = (Kind.READBACK, Kind.QUEUED_READBACK)


class Action(Enum):
    OPENS_TIMER = auto()
    CLOSES_TIMER = auto()
    WAITED = auto()
    """Sync mode has waited for a graph."""
    ENTERS_TIMERS_CODE = auto()
    LEAVES_TIMERS_CODE = auto()
    """Between ENTERS and LEAVES, a `wp.ScopedTimer` starts or stops, and waits because the program asked it to."""


class Mark(NamedTuple):
    """Something that a thread did in Python."""

    time: int
    thread: int
    action: Action
    wait_start: int = 0
    """When sync mode began a wait that lasted until `time`, or 0 if it did not wait."""
    timers: tuple[tuple[str, int], ...] = ()
    """The name and the number of each timer that is open from now on."""
    reading_ms: float | None = None
    """What the program's own timer read."""
    is_in_frame: bool = False
    """Whether the open timers have repeated, so that a graph inside them cannot be the frame."""


@dataclass(slots=True, eq=False)
class _Thread:
    identity: int
    number: int
    start: int
    """This field and the later ones describe the open stretch."""
    mark: Mark | None = None
    """The last mark that opened or closed a timer."""
    facts: Record = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    own_waits: list[Call] = field(default_factory=list)
    boundaries_seen: int = 0
    ending: Call | None = None
    """The read or graph launch that ends the stretch, unless the next call turns out to be part of the same read."""
    is_in_timers_code: bool = False

    @property
    def timers(self) -> tuple[tuple[str, int], ...]:
        return self.mark.timers if self.mark else ()


def is_programs_work(call: Call) -> bool:
    """Whether the call is the program's work. A process with no such call and no timer has no stretches."""
    return call.kind not in (Kind.ORDERING, Kind.COMPILE, Kind.BOOKKEEPING)


def _logged_site(key: int) -> list[object]:
    """A site as the log has it: its number, its line, its loops, and whether it is conditional."""
    site = sites.by_key[key]
    return [site.number, f"{os.path.basename(site.file)}:{site.line}", *(nesting_of(site) or ())]


class Cutter:
    """Takes calls and marks in time order, and gives each stretch with its calls to `write`."""

    def __init__(self, first_thread: int, start: int, write: Callable[[Frame, list[Call]], None]) -> None:
        self._write = write
        self._latest = _Thread(first_thread, 1, start)
        self._threads = {first_thread: self._latest}
        self._boundaries = 0
        self._has_unread_work = self._has_begun = False

    def _own(self, identity: int, time: int) -> _Thread:
        """Return a thread's own state. Each thread that passes a boundary has stretches of its own."""
        if identity not in self._threads:
            self._threads[identity] = _Thread(identity, len(self._threads) + 1, time, boundaries_seen=self._boundaries)
        return self._threads[identity]

    def _thread_for(self, call: Call) -> _Thread:
        """Return the thread whose stretch gets the call.

        A thread with no timer open works for whichever thread has opened one since, as autograd's threads do.
        """
        if call.site and (call.kind in _READS or call.kind in (Kind.GRAPH, Kind.CPU_WORK)):
            return self._own(call.thread, call.start)
        thread, latest = self._threads.get(call.thread), self._latest
        return latest if thread is None or (latest.timers and not thread.timers) else thread

    def add_mark(self, mark: Mark) -> None:
        thread, self._has_begun = self._own(mark.thread, mark.wait_start or mark.time), True
        if mark.action in (Action.ENTERS_TIMERS_CODE, Action.LEAVES_TIMERS_CODE):
            thread.is_in_timers_code = mark.action is Action.ENTERS_TIMERS_CODE
            return
        if mark.action is Action.WAITED:
            self._cut(thread, mark.time, mark.wait_start)
            return
        if thread.ending:
            self._cut(thread, thread.ending.end)
        if mark.action is Action.CLOSES_TIMER and thread.timers:
            thread.facts |= {"closes_timer": True, "timer_ms": mark.reading_ms}
        self._boundaries += 1
        self._cut(thread, mark.time, mark.wait_start)
        thread.mark, thread.is_in_timers_code = mark, False
        if mark.action is Action.OPENS_TIMER:
            thread.facts["opens_timer"] = True

    def add_launches(self, calls: list[Call]) -> None:
        """Add one thread's plain launches, which have no other call or mark between them."""
        self.add_call(calls[0])
        self._thread_for(calls[0]).calls += calls[1:]

    def add_call(self, call: Call) -> None:
        thread, kind = self._thread_for(call), call.kind
        if kind == Kind.BOOKKEEPING:
            thread.calls += [call] if self._has_begun else []
            return
        self._has_begun |= is_programs_work(call)
        if thread.ending and not self._continues_ending(thread, call):
            self._cut(thread, thread.ending.end)
        is_graph = bool(call.site) and kind in (Kind.GRAPH, Kind.CPU_WORK)
        if is_graph and not (thread.mark and thread.mark.is_in_frame):
            self._boundaries += 1
            self._cut(thread, call.start)
            thread.facts["graph"], thread.ending = _logged_site(call.site), call
        elif call.work_end or kind == Kind.CPU_WORK:
            # Work goes to the frame in which its stretch begins, so that stretch must be recent.
            is_stale = thread.boundaries_seen != self._boundaries or call.start - thread.start > _LONGEST_STRETCH_NS
            # A cut could fall inside the thread's own wait, so another thread's work cuts only to bound memory.
            if is_stale and (thread.identity == call.thread or len(thread.calls) > _MOST_CALLS):
                self._cut(thread, call.start)
        self._has_unread_work |= bool(call.work_end) or kind == Kind.CPU_WORK
        if kind in (Kind.WAIT, Kind.CPU_READ) and thread.is_in_timers_code and thread.identity == call.thread:
            thread.own_waits += [call] if kind == Kind.WAIT else []
            return
        thread.calls.append(call)
        if call.site and kind in _READS and not thread.ending:
            self._end_with_read(thread, call)
        elif kind == Kind.COMPILE and call.end - call.start > REAL_COMPILE_MS * MS and thread.identity == call.thread:
            self._cut(thread, call.end)

    def _end_with_read(self, thread: _Thread, call: Call) -> None:
        """End the stretch at a read. A read on the CPU is free, so it counts only after new work."""
        if call.kind != Kind.CPU_READ or self._has_unread_work:
            self._has_unread_work = False
            self._boundaries += 1
            thread.facts["read"], thread.ending = _logged_site(call.site), call

    def _continues_ending(self, thread: _Thread, call: Call) -> bool:
        """Whether the call continues the read that ends the stretch.

        One read is often a copy and a wait. If the same line also reads events, a library is tuning itself there, and
        the read is no boundary.
        """
        ending = thread.ending
        assert ending is not None
        if "read" not in thread.facts or call.thread != thread.identity or line_of(call.site) != line_of(ending.site):
            return False
        if call.kind == Kind.STOPWATCH:
            del thread.facts["read"]
            thread.ending = None
            return True
        is_same_read = call.kind == Kind.WAIT and (ending.kind in _COPIES_TO_HOST or call.start < ending.end)
        if is_same_read:
            thread.ending = call
        return is_same_read

    def catch_up(self, time: int) -> None:
        """End the stretches that are overdue, given that no call that returned before `time` is still to come."""
        for thread in self._threads.values():
            if thread.ending and time - thread.ending.end > _LONGEST_PENDING_NS:
                self._cut(thread, thread.ending.end)

    def finish(self, time: int) -> None:
        for thread in self._threads.values() if self._has_begun else ():
            if thread.ending:
                self._cut(thread, thread.ending.end)
            self._cut(thread, time)

    def _cut(self, thread: _Thread, time: int, wait_start: int = 0) -> None:
        """End the thread's stretch at `time`, and begin the next. Sync mode waited from `wait_start` on, if at all."""
        calls = thread.calls
        later: list[Call] = []  # The timer may have worked since the read that turns out to end the stretch.
        while calls and calls[-1].kind == Kind.BOOKKEEPING and calls[-1].start >= time:
            later.insert(0, calls.pop())
        stretch = _stretch_of(thread, max(time, thread.start + 1), wait_start)
        thread.start, thread.facts, thread.calls, thread.own_waits, thread.ending = stretch.end, {}, later, [], None
        thread.boundaries_seen, self._latest = self._boundaries, thread
        self._write(stretch, calls)


def _stretch_of(thread: _Thread, end: int, wait_start: int) -> Frame:
    """Make the thread's open stretch a `Frame`. Its first scope, the *root*, is the part spent handing over work."""
    start, timers = thread.start, thread.timers
    wait_start = max(wait_start, start) if wait_start else end
    root = Scope(without_numbers(timers[-1][0]) if timers else OUTSIDE, "submit", None, 0, start, wait_start)
    root.owner = root
    first, last = (
        next((call for call in calls if call.kind != Kind.BOOKKEEPING), None)
        for calls in (thread.calls, reversed(thread.calls))
    )
    if first and last and not timers:  # The program may have been waiting for input, before its calls or after them.
        root.start = min(wait_start, max(start, first.start - _MARGIN_NS))
        root.end = max(root.start, min(wait_start, last.end + _MARGIN_NS))
    scopes = [root]
    for call in thread.own_waits:
        scopes.append(
            Scope(CALL_NAMES["wait"], "wait", root, 1, max(start, call.start), call.end, root, site=call.site)
        )
    if wait_start < end:
        scopes.append(Scope(root.name, "wait", None, 0, wait_start, end))
    is_quiet = not (first or thread.facts or len(scopes) > 1)
    values = {"thread": thread.number, "timers": timers, "quiet": is_quiet, **thread.facts}
    return Frame("stretch", 0, False, thread.identity, start, scopes, end, values=values)
