"""Divides the calls that block the host into waiting, copying and allocating."""

from typing import NamedTuple

from timing.clocks.agreement import CLOCK_SLACK_NS
from timing.recording.lines import LineCost, line_of
from timing.sources.calls import Call, Kind
from timing.support.overlap import Interval

COPY_PHASES = {
    Kind.READBACK: "readback",
    Kind.QUEUED_READBACK: "readback",
    Kind.UPLOAD: "upload",
    Kind.QUEUED_UPLOAD: "upload",
}


class Stall(NamedTuple):
    """A part of a call."""

    phase: str
    """`wait`, `readback`, `upload` or `allocate`."""
    start: int
    end: int
    nbytes: int = 0


def stalls_of(call: Call, busy_until: int) -> list[Stall]:
    """Split a call into stalls. `busy_until` is when the device finished the work launched before this call."""
    kind, start, end = call.kind, call.start, call.end
    if kind == Kind.WAIT:
        return [Stall("wait", start, end)]
    if kind == Kind.POLL:  # Asking again and again is waiting only for as long as the device has work.
        return [Stall("wait", start, min(end, busy_until))] if busy_until > start else []
    if kind in (Kind.READBACK, Kind.UPLOAD):
        waited_until = min(call.work_start, busy_until, end)
        copy = Stall(COPY_PHASES[Kind(kind)], max(start, waited_until), end, call.nbytes)
        return [Stall("wait", start, waited_until), copy] if waited_until > start else [copy]
    if kind in (Kind.ALLOCATE, Kind.FREE, Kind.MAY_WAIT):
        # Such a call has waited if it returned only once the device had finished.
        has_waited = start + CLOCK_SLACK_NS < busy_until <= end + CLOCK_SLACK_NS
        waited_until = min(busy_until, end) if has_waited else start
        stalls = [Stall("wait", start, waited_until)] if has_waited else []
        return stalls if kind == Kind.MAY_WAIT else [*stalls, Stall("allocate", waited_until, end, call.nbytes)]
    return []


class ThreadStalls:
    """One thread's stalls. A library's wait can have the driver's calls inside it, whose time must not count twice."""

    def __init__(self) -> None:
        self._intervals: list[Interval] = []
        self._previous: Call | None = None

    def add(self, call: Call, busy_until: int, costs: list[LineCost]) -> list[Stall]:
        """Return the call's stalls, and add what it cost its line to `costs`."""
        stalls = [part for stall in stalls_of(call, busy_until) for part in self._uncovered_parts(stall)]
        self._intervals += [(stall.start, stall.end) for stall in stalls]
        waiting = sum(stall.end - stall.start for stall in stalls if stall.phase in ("wait", "readback"))
        is_read = call.kind in (Kind.WAIT, Kind.READBACK, Kind.QUEUED_READBACK, Kind.CPU_READ)
        if waiting or (is_read and call.site):
            length = call.end - call.start if call.kind in (Kind.QUEUED_READBACK, Kind.CPU_READ) else waiting
            calls = 0 if self._continues_previous(call) else 1
            costs.append(LineCost("waits", call.site, calls, length, call.nbytes if is_read else 0))
            self._previous = call
        if call.kind in (Kind.UPLOAD, Kind.QUEUED_UPLOAD):
            length = call.end - call.start - waiting if call.kind == Kind.UPLOAD else call.work_end - call.work_start
            costs.append(LineCost("uploads", call.site, 1, length, call.nbytes))
        elif call.kind in (Kind.ALLOCATE, Kind.FREE):
            calls = int(call.kind == Kind.ALLOCATE)
            costs.append(LineCost("allocations", call.site, calls, call.end - call.start - waiting, call.nbytes))
        return stalls

    def _continues_previous(self, call: Call) -> bool:
        """Whether the call continues the last read. A read is often a copy and a wait, or a wait around other calls."""
        previous = self._previous
        if previous is None or call.kind != Kind.WAIT or line_of(previous.site) != line_of(call.site):
            return False
        return previous.kind in COPY_PHASES or call.start < previous.end

    def _uncovered_parts(self, stall: Stall) -> list[Stall]:
        parts, end = [], stall.end
        for low, high in reversed(self._intervals):
            if high <= stall.start:
                break
            if high < end:
                parts.append(stall._replace(start=high, end=end))
            end = min(end, low)
        if end > stall.start or end == stall.end:
            parts.append(stall._replace(end=end))
        return parts[::-1]
