"""A frame and its scopes while they are being measured, and how they become a log record."""

from typing import Any

from timing.clocks.protocol import Lane
from timing.overlap import covered

MS = 1e6


class Span:
    """Work on one lane, between two marks. Class attributes are the values of one that has just begun."""

    end: Any = None
    has_work = False  # false while it holds only the program's own events
    copied = 0  # bytes, if it is a copy to the host
    calls = 0  # launches into it that have not returned yet
    closing = False  # it ends as soon as they have
    closed = 0  # host time of the end mark
    launches = 0  # launches made by then, since the run began
    time: int | None = None  # when the device began it
    length = 0
    is_marked_graph = False  # under `timing run`, a graph launch that is a stretch of its own

    def __init__(self, lane: Lane, start: Any, gated: bool, scope: "Scope", frame: "Frame") -> None:
        self.lane = lane
        self.start = start
        self.gated = gated
        self.scope = scope
        self.frame = frame

    @property
    def interval(self) -> tuple[int, int]:
        return self.time or 0, (self.time or 0) + self.length


class Scope:
    """One named stretch of host time. Class attributes are the values of a scope that did nothing."""

    end = 0
    inner = 0  # time that belongs to nested scopes, or to the timer
    stalled = 0  # time in launches beyond their usual cost
    own_stalled = 0  # the same for the timer's marks and gates
    blocked = 0
    launched = 0  # the program's launches in it, less those in nested submit scopes
    last_launch = 0  # when the latest of them returned
    pauses: frozenset[int] | set[int] = frozenset()  # the launches after which the host has been seen to pause
    timed_lanes: tuple[Lane, ...] = ()  # where the program has recorded a timing event of its own
    slots_before = 0
    slots = 0  # queue slots that it filled, the timer's included
    level = 0  # launches outstanding at the end
    compiled = 0
    executed = 0  # CPU work that was seen to run at once inside it
    nbytes: int | None = None
    hidden = False  # a wait that the program made inside a submit scope
    nested = False  # an enclosing scope lists the same spans
    ungated: str | None = None
    lane: Lane | None = None  # the one to time even if no launch on it is seen

    def __init__(self, name: str, phase: str, depth: int, start: int) -> None:
        self.name = name
        self.phase = phase
        self.depth = depth
        self.start = start
        self.spans: list[Span] = []

    def entry(self, origin: int) -> dict[str, Any]:
        """The scope as it goes in the log."""
        length = self.end - self.start
        entry: dict[str, Any] = {
            "name": self.name,
            "phase": self.phase,
            "depth": self.depth,
            "start_ms": (self.start - origin) / MS,
            "host_ms": length / MS,
        }
        is_copy = self.phase == "readback"
        if self.spans and (spans := [span for span in self.spans if span.has_work and bool(span.copied) == is_copy]):
            entry["execute_ms"] = _busy(spans) / MS
            entry["device"] = [
                {
                    "stream": span.lane.name,
                    "start_ms": ((span.time or 0) - origin) / MS,
                    "execute_ms": span.length / MS,
                    "submitted_ms": (span.closed - origin) / MS,
                    "gated": span.gated,
                }
                for span in spans
            ]
            if self.nested:
                entry["nested"] = True
            if self.blocked:
                entry["blocked_ms"] = self.blocked / MS
            if self.ungated:
                entry["ungated"] = self.ungated
        elif self.hidden:
            entry["hidden"] = True
        elif self.phase == "execute":
            if self.compiled:
                entry["execute_ms"] = (length - self.compiled) / MS
        elif self.executed:
            entry["execute_ms"] = self.executed / MS
        if self.nbytes is not None:
            entry["bytes"] = self.nbytes
        return entry


class Frame:
    kind = "frame"  # its record's type
    in_flight = 0
    end = 0
    unread = 0  # spans whose device times are not known yet
    busy = 0  # how long the device ran its work
    unsure = 0  # how much of that may be the device waiting for the host
    executed = 0  # CPU work outside submit scopes
    cpu_work = 0  # under `timing run`, CPU work that is `execute` only if the program uses no GPU
    compiled = 0
    collected = 0  # garbage collection
    overhead = 0  # the timer's own time
    thread_wait = 0  # other threads' waits for the device
    queued_copies = 0  # copies to the host that this thread did not stop for
    untimed = 0  # launches that could not be timed
    values: dict[str, Any] | None = None

    def __init__(self, index: int, warmup: bool, start: int, idle: int, thread: int) -> None:
        self.index = index
        self.warmup = warmup
        self.start = start
        self.idle = idle
        self.thread = thread
        self.scopes: list[Scope] = []
        self.spans: list[Span] = []

    def record(self, origin: int) -> dict[str, Any]:
        """The frame as it goes in the log; times count from `origin`."""
        own = {"submit": 0, "execute": 0, "wait": 0, "readback": 0, "render": 0, "other": 0}
        blocked = hidden = nbytes = ungated = 0
        entries = []
        for scope in self.scopes:
            length = scope.end - scope.start
            own[scope.phase] += length - scope.inner - scope.blocked
            entries.append(entry := scope.entry(origin))
            blocked += scope.blocked
            if scope.hidden:
                hidden += length
            elif scope.nbytes:
                nbytes += scope.nbytes
            elif "ungated" in entry:
                ungated += 1

        wall = self.end - self.start
        host = own["submit"] + blocked + own["wait"] + own["readback"] + own["render"]
        at_once = min(own["execute"] + self.executed, wall - host)  # several threads' kernels can overlap
        other = wall - host - at_once
        # The host spent part of its waiting on queued copies. The rest of those overlapped other phases.
        awaited_copies = min(self.queued_copies, own["wait"])
        record: dict[str, Any] = {
            "type": self.kind,
            "frame": self.index,
            "warmup": self.warmup,
            "start_ms": (self.start - origin) / MS,
            "idle_ms": self.idle / MS,
            "wall_ms": wall / MS,
            "submit_ms": own["submit"] / MS,
            "blocked_ms": blocked / MS,
            "execute_ms": (at_once + self.busy) / MS,
            "wait_ms": (own["wait"] - awaited_copies) / MS,
            "readback_ms": (own["readback"] + self.queued_copies) / MS,
            "render_ms": own["render"] / MS,
            "other_ms": other / MS,
            "in_flight": self.in_flight,
            "readback_bytes": nbytes,
            "hidden_sync_ms": hidden / MS,
            "compile_ms": self.compiled / MS,
            "gc_ms": self.collected / MS,
            "overhead_ms": min(self.overhead, other) / MS,
            "unsure_ms": min(max(0, self.unsure - blocked), self.busy) / MS,
            "overlapped_readback_ms": (self.queued_copies - awaited_copies) / MS,
            "thread_wait_ms": self.thread_wait / MS,
            "ungated": ungated,
            "untimed_launches": self.untimed,
            "scopes": entries,
        }
        if self.values:
            record["values"] = self.values
        return record


def _busy(spans: list[Span]) -> int:
    """How long at least one of the spans was running."""
    if len(spans) == 1:
        return spans[0].length
    if all(span.lane is spans[0].lane for span in spans):
        return sum(span.length for span in spans)
    return covered((span.interval for span in spans), 0)
