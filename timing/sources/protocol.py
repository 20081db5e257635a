"""What sources report. All times are integer nanoseconds on the host's monotonic clock."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from timing.clocks.protocol import Lane


class Launch(StrEnum):
    """A call that puts something in a stream's queue, and stalls only when that is full."""

    WORK = "a kernel, a fill or a copy"
    GRAPH = "a graph"
    EVENT = "one of the program's own events"
    BUILD = "work during which the call waits for the device, so that it cannot run behind a gate"


class Call(StrEnum):
    """A call that keeps the host. None may be made behind a closed gate."""

    SYNC = "waits for the device"
    MAY_WAIT = "waits for the device, or does host work, as a free or an upload does"
    POLL = "asks whether the device has finished"
    READBACK = "copies to the host from a device that has finished"
    COMPILE = "compiles or loads code, or builds a graph"


@dataclass(frozen=True)
class Visibility:
    """How much of the program a source can see."""

    source: str
    sees_launches: bool = True
    """Whether it sees Warp's launches, at least."""
    unseen: str | None = None
    """What it misses and why, in words for the summary. None if it sees every call."""
    ungated: str | None = None
    """Why no gate may be used, if none may."""


class Listener(Protocol):
    """Hears the program's calls, on whichever thread makes them.

    `entered` is when the source got control. From then until `start` was the timer's own time.
    """

    clock: Any
    capturing: dict[int, int]
    """The thread that began each capture in progress, by stream."""
    device_thread: int | None
    """The thread that plays the device, for an emulated queue."""
    device_compile_time: int
    """How long that thread has spent compiling so far."""

    def add_rival(self, rival: Any) -> None:
        """Another listener is open too, and will hear some of the calls in this one's place."""

    def remove_rival(self, rival: Any) -> None: ...

    def claim_on_this_thread(self) -> int:
        """Of several listeners, the one with the highest claim hears a thread."""

    def set_visibility(self, visibility: Visibility) -> None: ...

    def before_launch(self, lane: Lane, kind: Launch, copied: int = 0) -> Any:
        """Returns what `after_launch` needs, or None if the launch is not timed. `copied` is bytes to the host."""

    def after_launch(self, span: Any, entered: int, start: int, end: int, usual: int, slots: int = 1) -> None:
        """`usual` is what such a call costs when nothing holds it up, and `slots` what it takes of the queue."""

    def after_event(self, span: Any, entered: int, is_timer: bool) -> None: ...

    def before_call(self, call: Call, lane: Lane | None = None) -> None: ...

    def after_call(self, call: Call, entered: int, start: int, end: int, nbytes: int = 0) -> None: ...

    def before_cpu_work(self) -> int:
        """The CPU device is about to do some work, at once. Returns the time."""

    def after_cpu_work(self, name: str, start: int, end: int, nbytes: int | None) -> None: ...

    def end_spans(self) -> None:
        """Leave no mark or gate pending: a stream is about to be captured or destroyed."""

    def tick(self) -> None:
        """Time has passed."""

    def recover(self) -> None:
        """An exception cut a report short, so its `after_` call may never come."""


class Source(ABC):
    """Watches the whole process for as long as any listener is attached."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self._changing = threading.RLock()

    def attach(self, listener: Listener) -> None:
        with self._changing:
            self.listeners = [*self.listeners, listener]
            if len(self.listeners) == 1:
                self.start()

    def detach(self, listener: Listener) -> None:
        with self._changing:
            if self.listeners == [listener]:
                self.stop()
            self.listeners = [other for other in self.listeners if other is not listener]

    def listener(self) -> Listener | None:
        """Who hears this thread. Among equal claims, the newest listener does."""
        listeners = self.listeners
        if len(listeners) > 1:
            return max(reversed(listeners), key=lambda listener: listener.claim_on_this_thread())
        return listeners[-1] if listeners else None

    def forget_listeners(self) -> None:
        """In a forked child, whose calls are not the parent's to record."""
        self.listeners = []
        self._changing = threading.RLock()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...
