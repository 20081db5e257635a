"""How a source hands its calls to the runs that are listening."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from timing.sources.calls import Activity, Call, Kind


class _Locks:
    """Holds the lock for collecting calls. Bookkeeping and a frame's end take it, but a driver callback never does."""

    collecting = threading.RLock()

    def is_held_here(self) -> bool:
        """Whether this thread holds the lock, as when a finalizer or a signal handler interrupts its bookkeeping."""
        return bool(self.collecting._is_owned())  # type: ignore[attr-defined]  # `threading.Condition` uses it too.


locks = _Locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(locks, "collecting", threading.RLock()))


class Claim(NamedTuple):
    """A sink's bid for a call. The sink with the highest claim gets the call."""

    strength: int
    frame_start: int = 0
    """If two frames are open on one thread, the inner one, which began later, gets the call."""


WHOLE_PROCESS, OTHER_THREAD, OWN_THREAD, OWN_FRAME = range(4)
"""The strengths of claims. A recorder of the program's own always comes before `timing run`."""


class CallSink(Protocol):
    """A run that takes calls: a recorder, or `timing run`."""

    calls: list[Call]
    """Sources add to this, under the lock."""
    packed_calls: bytearray | None = None
    """If this is not None, a source may add packed calls here instead, which saves making Python objects."""
    wants_kernels: bool
    allows_gates: bool
    """Whether a graph's work may be held back until its launch has returned."""

    def claim(self, thread: int, time: int) -> Claim: ...

    def busy_threads(self) -> Iterable[int]:
        """The threads that run frames of this sink's."""

    def add_kernels(self, activities: Iterable[Activity], on_gpu: bool) -> None: ...

    def note_conditions(self, **facts: str | None) -> None: ...


class Source(ABC):
    """Watches the whole process for as long as any sink is attached."""

    def __init__(self) -> None:
        self.sinks: list[CallSink] = []
        self._ready: list[Call] = []
        self._stream_users: dict[int, tuple[CallSink, Call]] = {}
        self._orphaned_until: dict[int, int] = {}
        """By thread, when its sink left with calls still to come. Those calls are no other sink's work."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Stop watching. The next `gather` must give all that is left."""

    @abstractmethod
    def gather(self, ready: list[Call], until: int, is_urgent: bool) -> int:
        """Add the calls whose work has finished to `ready`, and return the time up to which none is missing.

        The source need not look past `until`. With `is_urgent`, it may spend time to be up to date.
        """

    def attach(self, sink: CallSink) -> None:
        with locks.collecting:
            self.sinks = [*self.sinks, sink]
            if len(self.sinks) == 1:
                self.start()

    def detach(self, sink: CallSink, now: int) -> int:
        """Give the sink its last calls and remove it. Return the time up to which no call is missing."""
        with locks.collecting:
            try:
                if self.sinks == [sink]:
                    self.stop()
                complete_until = self.collect(now, is_urgent=False)
                staying = {thread for other in self.sinks if other is not sink for thread in other.busy_threads()}
                if staying and complete_until < now:
                    self._orphaned_until |= dict.fromkeys(set(sink.busy_threads()) - staying, now)
                return complete_until
            finally:
                self.sinks = [other for other in self.sinks if other is not sink]
                self._stream_users.clear()

    def forget_sinks(self) -> None:
        """Drop the sinks in a forked child, whose calls are not the parent's to record."""
        self.sinks, self._ready = [], []

    def collect(self, until: int, is_urgent: bool) -> int:
        """Hand the calls that are ready to the sinks, and return what `gather` does. The caller holds the lock."""
        ready = self._ready
        complete_until = self.gather(ready, until, is_urgent)
        if orphaned := self._orphaned_until:
            ready[:] = [call for call in ready if call.end > orphaned.get(call.thread, 0)]
            self._orphaned_until = {thread: time for thread, time in orphaned.items() if time > complete_until}
        if len(self.sinks) == 1:
            self.sinks[0].calls += ready
        elif self.sinks:
            for call in ready:
                self._sink_of(call).calls.append(call)
        ready.clear()
        return complete_until

    def give_kernels(self, activities: list[Activity], on_gpu: bool) -> None:
        for sink in self.sinks:
            if sink.wants_kernels:
                sink.add_kernels(activities, on_gpu)

    def _sink_of(self, call: Call) -> CallSink:
        """Return the sink that gets the call: the newest among equal claims. A sink that loses work is told so."""
        claims = {sink: sink.claim(call.thread, call.end) for sink in reversed(self.sinks)}
        winner = max(claims, key=claims.__getitem__)
        if not call.work_end and call.kind != Kind.CPU_WORK:
            return winner
        for sink, claim in claims.items():
            if claim.strength == OWN_FRAME and sink is not winner:
                sink.note_conditions(rival="a recorder that was opened inside this run timed some of its launches")
        if call.work_end and claims[winner].strength == OWN_FRAME:
            user, earlier = self._stream_users.get(call.stream, (winner, call))
            if user is not winner and earlier.thread != call.thread:
                for sink in (user, winner):
                    sink.note_conditions(rival="another recorder launched on the same stream; give each thread its own")
            self._stream_users[call.stream] = winner, call
        return winner
