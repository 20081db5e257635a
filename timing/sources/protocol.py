"""How a source hands its calls to the runs that are listening."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from timing.sources.calls import Activity, Call, Kind


class _Locks:
    """Only the timer's own bookkeeping takes this lock. None of the program's calls ever waits for it."""

    collecting = threading.RLock()


locks = _Locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(locks, "collecting", threading.RLock()))


class Claim(NamedTuple):
    """Of several listeners, the one with the highest claim gets a call."""

    strength: int
    frame_start: int = 0
    """Of two frames that are open on one thread, the inner one gets the call."""


UNEDITED, OTHER_THREAD, OWN_THREAD, OWN_FRAME = range(4)
"""The strengths of claims. A recorder of the program's own always comes before `timing run`."""


class Listener(Protocol):
    calls: list[Call]
    """Sources add to this, under the lock."""
    packed_calls: bytearray | None = None
    """If a listener has this, a source may add calls here instead, which spares the program the making of objects."""
    wants_kernels: bool

    def claim(self, thread: int, time: int) -> Claim: ...

    def busy_threads(self) -> Iterable[int]:
        """The threads that run frames of this listener's."""

    def add_kernels(self, activities: Iterable[Activity], on_gpu: bool) -> None: ...

    def note_conditions(self, **facts: str | None) -> None: ...


class Source(ABC):
    """Watches the whole process for as long as any listener is attached."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self._ready: list[Call] = []
        self._stream_users: dict[int, tuple[Listener, Call]] = {}

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Stop watching. The next `gather` must give all that is left."""

    @abstractmethod
    def gather(self, ready: list[Call], until: int, is_urgent: bool) -> int:
        """Add the calls whose work has finished to `ready`, and return the time up to which none is missing.

        It need not look past `until`. With `is_urgent` it may spend time to be up to date.
        """

    def attach(self, listener: Listener) -> None:
        with locks.collecting:
            self.listeners = [*self.listeners, listener]
            if len(self.listeners) == 1:
                self.start()

    def detach(self, listener: Listener, now: int) -> int:
        """Returns what `gather` does."""
        with locks.collecting:
            try:
                if self.listeners == [listener]:
                    self.stop()
                return self.collect(now, is_urgent=False)
            finally:
                self.listeners = [other for other in self.listeners if other is not listener]
                self._stream_users.clear()

    def forget_listeners(self) -> None:
        """A forked child's calls are not the parent's to record."""
        self.listeners, self._ready = [], []

    def collect(self, until: int, is_urgent: bool) -> int:
        """Hand the calls that are ready to the listeners, and return what `gather` does. It needs the lock."""
        ready = self._ready
        complete_until = self.gather(ready, until, is_urgent)
        if len(self.listeners) == 1:
            self.listeners[0].calls += ready
        elif self.listeners:
            for call in ready:
                self._listener_of(call).calls.append(call)
        ready.clear()
        return complete_until

    def give_kernels(self, activities: list[Activity], on_gpu: bool) -> None:
        for listener in self.listeners:
            if listener.wants_kernels:
                listener.add_kernels(activities, on_gpu)

    def _listener_of(self, call: Call) -> Listener:
        """Among equal claims the newest listener wins. The others are told if they lose by it."""
        claims = {listener: listener.claim(call.thread, call.end) for listener in reversed(self.listeners)}
        winner = max(claims, key=claims.__getitem__)
        if not call.work_end and call.kind != Kind.CPU_WORK:
            return winner
        for listener, claim in claims.items():
            if claim.strength == OWN_FRAME and listener is not winner:
                listener.note_conditions(rival="a recorder that was opened inside this run timed some of its launches")
        if call.work_end and claims[winner].strength == OWN_FRAME:
            user, earlier = self._stream_users.get(call.stream, (winner, call))
            if user is not winner and earlier.thread != call.thread:
                for listener in (user, winner):
                    listener.note_conditions(
                        rival="another recorder launched on the same stream; give each thread its own"
                    )
            self._stream_users[call.stream] = winner, call
        return winner
