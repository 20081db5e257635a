"""A frame and its scopes while they are being measured, and how they become a log record."""

from typing import Any

from timing.clocks.protocol import Lane
from timing.overlap import covered

MS = 1e6
_STILL_QUEUED_NS = 300_000
_SAME_LEVEL = 0.95


class Span:
    """A scope's work on one lane, between two marks."""

    __slots__ = ("closed", "covered", "end", "gated", "lane", "launches", "length", "start", "time")

    def __init__(self, lane: Lane, start: Any, gated: bool, covered: bool) -> None:
        self.lane = lane
        self.start = start
        self.end: Any = None
        self.gated = gated
        self.covered = covered  # an enclosing scope's span holds the same work
        self.closed = 0  # host time of the end mark
        self.launches = 0  # launches made by then, since the run began
        self.time: int | None = None
        self.length = 0


class Scope:
    """One named stretch of host time. Class attributes are the values of a scope that did nothing."""

    end = 0
    inner = 0  # time that belongs to nested scopes
    stalled = 0  # time in launches beyond their usual cost
    blocked = 0
    launched_before = 0
    launches = 0
    level = 0  # launches outstanding at the end
    compiled = 0
    nbytes: int | None = None
    hidden = False  # a wait that the program made inside a submit scope
    ungated: str | None = None
    lane: Lane | None = None  # None for a scope that times only the launches that it sees
    executed = 0  # CPU work that was seen to run at once inside it
    timer: int | None = None  # what the program's own timer read

    def __init__(self, name: str, phase: str, depth: int, start: int) -> None:
        self.name = name
        self.phase = phase
        self.depth = depth
        self.start = start
        self.spans: list[Span] = []
        self.open: dict[Lane, Span] = {}

    def judge_stall(self, shallowest: int, latest_level: int) -> None:
        """Count slow launches as `blocked` only if the queue was full.

        It was if many launches were outstanding, if later submissions got no more of them in, and
        if the device was still behind afterwards. Anything else is jitter on the host.
        """
        # The level is known only as of the last scope that finished, hence the allowance of one scope.
        if self.level >= max(shallowest, _SAME_LEVEL * latest_level - self.launches) and self.spans:
            if all(span.gated for span in self.spans):  # a full queue would have forced the gate open
                return
            behind = max((span.time or 0) + span.length - span.closed for span in self.spans)
            if behind >= _STILL_QUEUED_NS:
                self.blocked = self.stalled


class Frame:
    aside = False  # made for a scope that was opened outside any frame
    in_flight = 0
    end = 0
    executed = 0
    collected = 0  # garbage collection
    untimed = 0  # launches outside any submit scope
    values: dict[str, Any] | None = None

    def __init__(self, index: int, warmup: bool, start: int, idle: int) -> None:
        self.index = index
        self.warmup = warmup
        self.start = start
        self.idle = idle
        self.scopes: list[Scope] = []
        self.spans: list[Span] = []

    def record(self, origin: int) -> dict[str, Any]:
        """The frame as it goes in the log; times count from `origin`."""
        own = {"submit": 0, "execute": 0, "wait": 0, "readback": 0, "render": 0, "other": 0}
        blocked = hidden = compiled = nbytes = ungated = 0
        entries = []
        for scope in self.scopes:
            length = scope.end - scope.start
            own[scope.phase] += length - scope.inner - scope.blocked
            entry: dict[str, Any] = {
                "name": scope.name,
                "phase": scope.phase,
                "depth": scope.depth,
                "start_ms": (scope.start - origin) / MS,
                "host_ms": length / MS,
            }
            if scope.spans:
                entry["execute_ms"] = _busy(scope.spans) / MS
                entry["device"] = [
                    {
                        "stream": span.lane.name,
                        "start_ms": ((span.time or 0) - origin) / MS,
                        "execute_ms": span.length / MS,
                        "gated": span.gated,
                    }
                    for span in scope.spans
                ]
                if scope.spans[0].covered:
                    entry["nested"] = True
                if scope.blocked:
                    blocked += scope.blocked
                    entry["blocked_ms"] = scope.blocked / MS
                if scope.ungated:
                    ungated += 1
                    entry["ungated"] = scope.ungated
            elif scope.executed:
                entry["execute_ms"] = scope.executed / MS
            elif scope.hidden:
                hidden += length
                entry["hidden"] = True
            if scope.nbytes is not None:
                nbytes += scope.nbytes
                entry["bytes"] = scope.nbytes
            if scope.timer is not None:
                entry["timer_ms"] = scope.timer / MS
            compiled += scope.compiled
            entries.append(entry)

        spans = self.spans
        busy = spans[0].length if len(spans) == 1 else _busy([span for span in spans if not span.covered])
        wall = self.end - self.start
        at_once = own["execute"] + self.executed
        named = own["submit"] + blocked + own["wait"] + own["readback"] + own["render"] + at_once
        record: dict[str, Any] = {
            "type": "aside" if self.aside else "frame",
            "frame": self.index,
            "warmup": self.warmup,
            "start_ms": (self.start - origin) / MS,
            "idle_ms": self.idle / MS,
            "wall_ms": wall / MS,
            "submit_ms": own["submit"] / MS,
            "blocked_ms": blocked / MS,
            "execute_ms": (at_once + busy) / MS,
            "wait_ms": own["wait"] / MS,
            "readback_ms": own["readback"] / MS,
            "render_ms": own["render"] / MS,
            "other_ms": (wall - named) / MS,
            "in_flight": self.in_flight,
            "readback_bytes": nbytes,
            "hidden_sync_ms": hidden / MS,
            "compile_ms": compiled / MS,
            "gc_ms": self.collected / MS,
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
    return covered((((span.time or 0), (span.time or 0) + span.length) for span in spans), 0)
