"""What a clock must do. All times are integer nanoseconds on the host's monotonic clock."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import numpy as np


class Call(Enum):
    """What a call into the device's driver does to the host that makes it."""

    LAUNCH = "launch"  # queues work; stalls only when the queue is full
    SYNC = "sync"  # waits for queued work
    COMPILE = "compile"  # compiles or loads code, or builds a graph
    RUN = "run"  # does the work at once, on the CPU


@dataclass(eq=False, slots=True)
class Lane:
    """One in-order queue of device work: a stream."""

    name: str
    handle: Any = None
    device: Any = None


class Listener(Protocol):
    """Hears the program's own calls into the driver."""

    def before_call(self, call: Call, lane: Lane | None) -> None: ...

    def after_call(self, call: Call, start: int, end: int, usual: int = ...) -> None:
        """`usual` is what such a call costs when nothing holds it up."""

    def lane_closing(self, lane: Lane) -> None: ...


class Copy(Protocol):
    """A device-to-host copy whose buffers are ready, so that `run` is the transfer alone."""

    nbytes: int

    def run(self) -> None: ...

    def result(self) -> np.ndarray: ...


class Clock(Protocol):
    """A device, as the recorder sees it."""

    shallowest_queue: int
    """A slow launch with fewer launches than this outstanding did not meet a full queue."""

    def describe(self) -> dict[str, Any]:
        """The `device`, `device_name`, `queued` and `emulated` keys of the log's first record."""

    def open(self, listener: Listener) -> None: ...

    def close(self) -> None: ...

    def now(self) -> int: ...

    def lane(self, device: Any, stream: Any) -> Lane | None:
        """Where work goes now; None if it runs at once. Raises `CaptureError` during a capture."""

    def mark(self, lane: Lane) -> Any:
        """Queue a timestamp."""

    def read(self, start: Any, end: Any) -> tuple[int, int] | None:
        """The start and the length of the work between two marks, which this uses up; None if unfinished."""

    def wait(self, mark: Any) -> None: ...

    def drain(self, array: Any = None) -> None:
        """Wait for all work on the array's device, or on the clock's own."""

    def hold(self, lane: Lane) -> bool:
        """Keep the lane from starting later work until `release`. False if that cannot be done."""

    def release(self) -> bool:
        """Let all held lanes go. False if one had already let go by itself."""

    def copy(self, array: Any, reuse: bool) -> Copy: ...

    def peak_memory(self) -> int | None:
        """The most device memory in use so far [bytes]."""
