"""Joins the calls that were made in a frame to its scopes, and assigns each call's time to its phase.

Making an `Attribution` changes nothing outside it, so an interrupt in the middle of one costs nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from timing.log.records import Record
from timing.recording.frames import Frame, Scope
from timing.recording.lines import LineCost
from timing.recording.stalls import COPY_PHASES, Stall, ThreadStalls
from timing.sources.calls import Call, Kind
from timing.support.overlap import Coverage, Interval

_NEVER = 1 << 62
_LAST_PLAIN_LAUNCH = int(Kind.GRAPH)
_WORK = (Kind.LAUNCH, Kind.GRAPH, Kind.UNSEEN_WORK)
_NOT_SUBMITTING = ("communicate", "wait")


@dataclass(slots=True)
class History:
    """What one frame's attribution needs to know of the run, and of the frames before it."""

    origin: int
    is_queued: bool
    is_sync: bool
    busy: Coverage = field(default_factory=Coverage)
    cpu_busy: Coverage = field(default_factory=Coverage)
    busy_until: int = 0
    """When the device finished all the work of the earlier frames."""


@dataclass(slots=True)
class ImplicitScope:
    """A stall or a copy, which becomes a scope of its own in the log."""

    parent: Scope | None
    stall: Stall
    is_hidden: bool = False
    """Whether this is a wait that a stopwatch would take for submission."""
    queued_copy: Call | None = None
    """The call, if this is a queued copy, which takes none of the host's time."""


class Extras:
    """The rarer parts of a frame's attribution, which are made only when a frame needs them."""

    def __init__(self) -> None:
        self.implicit_scopes: list[ImplicitScope] = []
        self.costs: list[LineCost] = []
        self.threads: dict[int, ThreadStalls] = {}
        self.blocked: dict[Scope, int] = {}
        self.timers_own: list[tuple[Scope | None, Call]] = []
        self.compiling: list[Interval] = []
        self.cpu_work: list[Interval] = []
        self.values: Record = {}
        """Amounts to add to the record's values of the same names. Times among them are in nanoseconds."""

    def count(self, key: str, amount: int) -> None:
        self.values[key] = self.values.get(key, 0) + amount


class Attribution:
    """One frame's calls, by scope and phase.

    `calls` returned between the previous frame's end and this one's, and are in that order.
    """

    __slots__ = ("_busy_until", "_calls", "_counted", "extras", "frame", "history", "launches")

    def __init__(self, frame: Frame, calls: Sequence[Call], history: History) -> None:
        self.frame, self.history, self._calls = frame, history, calls
        self.launches: dict[Scope | None, list[Call]] = {}
        """The calls whose work is `execute`, by the submit scope that made them."""
        self.extras: Extras | None = None
        self._busy_until, self._counted = history.busy_until, 0

        scopes, upcoming = frame.scopes, 0
        scope: Scope | None = None
        launches: list[Call] | None = None
        unchanged_until = frame.start  # Up to this time, calls are in the same scope as the one before.
        for index, call in enumerate(calls):
            if call.end > unchanged_until:
                while upcoming < len(scopes) and scopes[upcoming].start < call.end:
                    scope, upcoming = scopes[upcoming], upcoming + 1
                while scope and scope.end < call.end:
                    scope = scope.parent
                unchanged_until = scopes[upcoming].start if upcoming < len(scopes) else _NEVER
                if scope and scope.end < unchanged_until:
                    unchanged_until = scope.end
                launches = self.launches.setdefault(scope.owner, []) if scope and scope.owner else None
            if launches is not None and call.kind <= _LAST_PLAIN_LAUNCH and not (call.blocked or call.compiling):
                launches.append(call)
            elif call.end <= frame.start:
                self._assign_between_frames(call, index)
            else:
                self._assign(call, index, scope)

    def need_extras(self) -> Extras:
        if self.extras is None:
            self.extras = Extras()
        return self.extras

    def busy_until(self, index: int | None = None) -> int:
        """Return when the work of the calls before `index`, or of all, finished. `index` may never decrease."""
        for call in self._calls[self._counted : index]:
            if call.work_end > self._busy_until:
                self._busy_until = call.work_end
        self._counted = len(self._calls) if index is None else index
        return self._busy_until

    def _stalls(self, call: Call, index: int) -> list[Stall]:
        extras = self.need_extras()
        thread = extras.threads.get(call.thread) or extras.threads.setdefault(call.thread, ThreadStalls())
        return thread.add(call, self.busy_until(index), extras.costs)

    def _assign_between_frames(self, call: Call, index: int) -> None:
        extras = self.need_extras()
        is_work = call.kind in (*_WORK, Kind.LOST) or (call.kind == Kind.CPU_WORK and not self.history.is_queued)
        if is_work and self.frame.counts_untimed:
            extras.count("untimed_launches", 1)
        for stall in self._stalls(call, index):
            if stall.phase == "wait" and call.thread == self.frame.thread:
                extras.count("idle_wait_ms", stall.end - stall.start)

    def _assign(self, call: Call, index: int, scope: Scope | None) -> None:
        kind, is_own = call.kind, call.thread == self.frame.thread
        if call.compiling:
            self.need_extras().compiling.append((call.start, min(call.end, call.start + call.compiling)))
        if call.blocked and is_own and scope and scope.phase == "submit" and kind not in (Kind.UPLOAD, Kind.READBACK):
            blocked = self.need_extras().blocked
            blocked[scope] = blocked.get(scope, 0) + call.blocked
        if kind in _WORK:
            self._assign_work(call, scope, is_own)
        elif kind == Kind.LOST:
            self.need_extras().values["unseen"] = 1
        elif kind == Kind.COMPILE:
            self.need_extras().compiling.append((max(call.start, self.frame.start), call.end))
        elif kind == Kind.CPU_WORK:
            self._assign_cpu_work(call, scope)
        elif kind == Kind.BOOKKEEPING:
            self.need_extras().timers_own.append((scope, call))
        else:
            self._assign_stalls(call, index, scope, is_own)

    def _assign_work(self, call: Call, scope: Scope | None, is_own: bool) -> None:
        owner = scope.owner if scope else None
        if owner or not (is_own and scope and scope.phase == "render"):
            self.launches.setdefault(owner, []).append(call)
        elif not self.history.is_sync:  # Drawing's own kernels are part of drawing, where sync mode waits for them.
            self.need_extras().count("untimed_launches", 1)

    def _assign_cpu_work(self, call: Call, scope: Scope | None) -> None:
        """Count CPU work as `execute`, unless it is part of drawing or copying, where it stays in that phase."""
        if scope is None or scope.phase in ("other", "communicate", "execute", "submit"):
            self.need_extras().cpu_work.append((max(call.start, self.frame.start), call.end))

    def _assign_stalls(self, call: Call, index: int, scope: Scope | None, is_own: bool) -> None:
        extras, phase = self.need_extras(), scope.phase if scope else "other"
        if is_own and phase == "readback":  # The recorder's own copy has its line and its time already.
            return
        stalls = self._stalls(call, index)
        if call.kind == Kind.ALLOCATE:
            extras.count("allocations", 1)
        if call.kind in COPY_PHASES and (not is_own or not stalls or phase == "wait"):
            copy = Stall(COPY_PHASES[Kind(call.kind)], call.end, call.end, call.nbytes)
            extras.implicit_scopes.append(ImplicitScope(scope, copy, queued_copy=call))
        for stall in stalls:
            if not is_own:
                waited = stall.end - max(stall.start, self.frame.start) if stall.phase == "wait" else 0
                extras.count("thread_wait_ms", max(0, waited))
            elif phase == "wait" or (phase == "render" and stall.phase == "wait" and self.history.is_sync):
                continue  # A render scope in sync mode begins on an idle device, so it waits only for its own work.
            else:
                is_hidden = stall.phase == "wait" and bool(scope and scope.owner) and phase not in _NOT_SUBMITTING
                start = max(stall.start, scope.start if scope else self.frame.start)
                extras.implicit_scopes.append(
                    ImplicitScope(scope, stall._replace(start=min(start, stall.end)), is_hidden)
                )

    def waiting(self) -> list[Interval]:
        """Return the intervals in which the frame's thread waited for the device."""
        implicit_scopes = self.extras.implicit_scopes if self.extras else ()
        waits = [(scope.start, scope.end) for scope in self.frame.scopes if scope.phase == "wait"]
        return waits + [(it.stall.start, it.stall.end) for it in implicit_scopes if it.stall.phase == "wait"]
