"""A frame and its scopes while they are being measured, and how they become a log record."""

from dataclasses import dataclass, field
from typing import Any

from timing.clocks.protocol import Lane
from timing.folding import folded_entries
from timing.graphs.entries import ScopeRun, captured_entries
from timing.overlap import covered
from timing.units import MS

_MOST_UNFOLDED = 48  # scopes and spans, in a frame that communicates
_BLANK_RECORD: dict[str, Any] = {
    **dict.fromkeys(("type", "frame", "warmup")),
    **dict.fromkeys(("start_ms", "idle_ms", "wall_ms", "submit_ms", "blocked_ms", "execute_ms", "wait_ms"), 0.0),
    **dict.fromkeys(("readback_ms", "render_ms", "other_ms"), 0.0),
    **dict.fromkeys(("in_flight", "readback_bytes"), 0),
    **dict.fromkeys(("hidden_sync_ms", "compile_ms", "gc_ms", "overhead_ms", "unsure_ms"), 0.0),
    **dict.fromkeys(("overlapped_readback_ms", "thread_wait_ms"), 0.0),
    **dict.fromkeys(("ungated", "untimed_launches"), 0),
    **dict.fromkeys(("communicate_ms", "rank_wait_ms"), 0.0),
    "communicate_bytes": 0,
    "scopes": None,
}
"""Copying this and changing a few values takes half as long as building each record anew."""


@dataclass(slots=True, eq=False, repr=False)
class Span:
    """Work on one lane, between two marks."""

    lane: Lane
    start: Any
    gated: bool
    scope: "Scope"
    frame: "Frame"
    end: Any = None
    has_work: bool = False  # false while it holds only the program's own events
    copied: int = 0  # bytes, if it is a copy to the host
    launching: int = 0  # launches into it that have not returned yet
    end_requested: bool = False  # it ends as soon as they have
    end_marked_at: int = 0  # on the host
    released_at: int = 0  # when its gate opened, if it had ended by then
    slots_at_end: int = 0  # queue slots filled by then, since the run began
    is_read: bool = False  # the device has finished it, and the next two are known
    device_start: int = 0
    length: int = 0
    ends_with_launch: bool = False  # the host goes on to other things than launching
    is_whole_stretch: bool = False  # under `timing run`, a graph launch that is a stretch of its own
    has_graph: bool = False  # a graph was heard to be launched in it
    bracket: int = 0  # the number of the stamp ahead of it, if its device has captured scopes

    @property
    def interval(self) -> tuple[int, int]:
        return self.device_start, self.device_start + self.length


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """One named stretch of host time."""

    name: str
    phase: str
    depth: int
    start: int
    end: int = 0
    spans: list[Span] = field(default_factory=list)
    inner: int = 0  # time that belongs to nested scopes, or to the timer
    stalled: int = 0  # time in launches beyond their usual cost
    own_stalled: int = 0  # the same for the timer's marks and gates
    blocked: int = 0
    launched: int = 0  # the program's launches in it, less those in nested submit scopes
    last_launch: int = 0  # when the latest of them returned
    pauses: frozenset[int] | set[int] = frozenset()  # the launches after which the host has been seen to pause
    timed_lanes: tuple[Lane, ...] = ()  # where the program has recorded a timing event of its own
    slots_before: int = 0
    slots: int = 0  # queue slots that it filled, the timer's included
    queue_length: int = 0  # launches outstanding at the end
    compiled: int = 0
    executed: int = 0  # CPU work that was seen to run at once inside it
    nbytes: int | None = None
    hidden: bool = False  # a wait that the program made inside a submit scope
    nested: bool = False  # an enclosing scope lists the same spans
    ungated: str | None = None
    lane: Lane | None = None  # the one to time even if no launch on it is seen
    waiting: bool = False  # a communicate scope that waits for a slower rank
    communicated: int = 0  # the time of communicate scopes inside it

    @property
    def own_execute(self) -> int:
        """The CPU's work in it."""
        if self.phase == "execute":
            return self.end - self.start - self.compiled - self.communicated
        return self.executed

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
        if self.spans and (device := self._device_entries(origin)):
            entry["execute_ms"] = device[0]["execute_ms"] if len(device) == 1 else self._busy() / MS
            entry["device"] = device
            if self.nested:
                entry["nested"] = True
            if self.blocked:
                entry["blocked_ms"] = self.blocked / MS
            if self.ungated:
                entry["ungated"] = self.ungated
        elif self.hidden:
            entry["hidden"] = True
        elif self.phase == "execute":
            if self.compiled or self.communicated:
                entry["execute_ms"] = self.own_execute / MS
        elif self.executed:
            entry["execute_ms"] = self.executed / MS
        if self.nbytes is not None:
            entry["bytes"] = self.nbytes
        if self.waiting:
            entry["waiting"] = True
        return entry

    @property
    def has_device_work(self) -> bool:
        return any(self._is_own(span) for span in self.spans)

    def _is_own(self, span: Span) -> bool:
        """Copies to the host are listed under readback scopes, and all other work under the rest."""
        return span.has_work and bool(span.copied) == (self.phase == "readback")

    def _device_entries(self, origin: int) -> list[dict[str, Any]]:
        return [
            {
                "stream": span.lane.name,
                "start_ms": (span.device_start - origin) / MS,
                "execute_ms": span.length / MS,
                "submitted_ms": ((span.released_at or span.end_marked_at) - origin) / MS,
                "gated": span.gated,
            }
            for span in self.spans
            if self._is_own(span)
        ]

    def _busy(self) -> int:
        """How long at least one of its spans was running."""
        return covered((span.interval for span in self.spans if self._is_own(span)), 0)


@dataclass(slots=True, eq=False, repr=False)
class Frame:
    index: int
    warmup: bool
    start: int
    idle: int
    thread: int
    kind: str = "frame"  # its record's type
    scopes: list[Scope] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    scope_runs: list[ScopeRun] = field(default_factory=list)  # of the scopes inside its graphs
    in_flight: int = 0
    end: int = 0
    unread: int = 0  # spans whose device times are not known yet
    busy: int = 0  # how long the device ran its work
    unsure: int = 0  # how much of that may be the device waiting for the host
    executed: int = 0  # CPU work outside submit scopes
    compiled: int = 0
    gc_time: int = 0  # garbage collection
    overhead: int = 0  # the timer's own time
    thread_wait: int = 0  # other threads' waits for the device
    queued_copies: int = 0  # copies to the host that this thread did not stop for
    untimed: int = 0  # launches that could not be timed
    values: dict[str, Any] | None = None
    communicates: bool = False  # it has a communicate scope
    communicated: int = 0
    rank_wait: int = 0  # the part of that spent waiting for slower ranks
    communicate_bytes: int = 0

    def record(self, origin: int) -> dict[str, Any]:
        """The frame as it goes in the log; times count from `origin`."""
        record = _BLANK_RECORD.copy()
        own = {"submit": 0, "execute": 0, "wait": 0, "readback": 0, "render": 0, "other": 0}
        blocked = 0
        for scope in self.scopes:
            if scope.phase == "communicate":  # added up when it ended
                continue
            length = scope.end - scope.start
            own[scope.phase] += length - scope.inner - scope.blocked
            blocked += scope.blocked
            if scope.hidden:
                record["hidden_sync_ms"] += length / MS
            elif scope.nbytes:
                record["readback_bytes"] += scope.nbytes
            elif scope.ungated and scope.has_device_work:
                record["ungated"] += 1
        if self.communicates:
            record["communicate_ms"] = self.communicated / MS
            record["rank_wait_ms"] = self.rank_wait / MS
            record["communicate_bytes"] = self.communicate_bytes
        if self.communicates and len(self.scopes) + len(self.spans) > _MOST_UNFOLDED:
            record["folded"] = True
            record["scopes"] = folded_entries(self.scopes, origin)
        else:
            record["scopes"] = [scope.entry(origin) for scope in self.scopes]
        if self.scope_runs:
            record["graph_scopes"] = captured_entries(self.scope_runs, origin)

        wall = self.end - self.start
        other = wall - own["submit"] - blocked - own["wait"] - own["readback"] - own["render"] - self.communicated
        if at_once := own["execute"] + self.executed:
            at_once = min(at_once, other)  # several threads' kernels can overlap
            other -= at_once
        record["type"], record["frame"], record["warmup"] = self.kind, self.index, self.warmup
        record["start_ms"] = (self.start - origin) / MS
        record["idle_ms"] = self.idle / MS
        record["wall_ms"] = wall / MS
        record["submit_ms"] = own["submit"] / MS
        record["execute_ms"] = (at_once + self.busy) / MS
        record["wait_ms"] = own["wait"] / MS
        record["readback_ms"] = own["readback"] / MS
        record["render_ms"] = own["render"] / MS
        record["other_ms"] = other / MS
        record["in_flight"] = self.in_flight
        record["overhead_ms"] = (self.overhead if self.overhead < other else other) / MS
        if self.unsure > blocked:
            record["unsure_ms"] = min(self.unsure - blocked, self.busy) / MS
        if blocked or self.queued_copies or self.compiled or self.gc_time or self.thread_wait or self.untimed:
            record |= self._rare_values(blocked, own["wait"], own["readback"])
        if self.values:
            record["values"] = self.values
        return record

    def drop_spans(self) -> None:
        """Spans point back to their frame and scope, and such cycles would set off the garbage collector."""
        self.spans.clear()
        for scope in self.scopes:
            scope.spans.clear()

    def _awaited_copies(self) -> int:
        """How long the host waited while the device only copied. The rest of the copying overlapped other phases."""
        if not self.queued_copies:
            return 0
        waits = [(scope.start, scope.end) for scope in self.scopes if scope.phase == "wait"]
        copies = [span.interval for span in self.spans if span.copied]
        work = [span.interval for span in self.spans if span.has_work and not span.copied]
        waiting_beside_no_work = covered(waits + work, 0) - covered(work, 0)
        waiting_beside_nothing = covered(waits + work + copies, 0) - covered(work + copies, 0)
        return waiting_beside_no_work - waiting_beside_nothing

    def _rare_values(self, blocked: int, wait: int, readback: int) -> dict[str, Any]:
        awaited_copies = min(self._awaited_copies(), wait)
        return {
            "blocked_ms": blocked / MS,
            "wait_ms": (wait - awaited_copies) / MS,
            "readback_ms": (readback + self.queued_copies) / MS,
            "overlapped_readback_ms": (self.queued_copies - awaited_copies) / MS,
            "compile_ms": self.compiled / MS,
            "gc_ms": self.gc_time / MS,
            "thread_wait_ms": self.thread_wait / MS,
            "untimed_launches": self.untimed,
        }
