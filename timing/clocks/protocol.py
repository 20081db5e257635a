"""What a clock must do. All times are integer nanoseconds on the host's monotonic clock."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # `timing run` needs this module before the program has imported NumPy
    import numpy as np

    from timing.graphs.ring import Ring

GATE_TIMEOUT_NS = 250_000_000
"""A gate lets go by itself after this long, well inside the 2 s after which Windows resets a busy display card."""


@dataclass(eq=False, slots=True)
class Lane:
    """One in-order queue of device work: a stream."""

    name: str
    handle: Any = None
    card: Any = None
    needs_context: bool = False
    """A default stream's handle is the same on every card, so its card must be made current first."""
    private: bool = False
    """Only the thread that launches on it can reach it."""
    destroyed: bool = False

    def is_same_stream(self, other: "Lane") -> bool:
        """Whether another clock's lane stands for the same stream."""
        if self.card is None or other.card is None or self.private:
            return False
        return int(self.handle) == int(other.handle) and self.card.alias == other.card.alias


class Copy(Protocol):
    """A device-to-host copy whose buffers are ready, so that `run` is the transfer alone."""

    nbytes: int

    def run(self) -> None: ...

    def result(self) -> "np.ndarray": ...


class Clock(Protocol):
    """A device, as the recorder sees it."""

    shallowest_queue: int
    """A slow launch with fewer launches than this outstanding did not meet a full queue."""
    counts_idle_time: bool
    """Whether the time between two marks includes time in which the device had nothing to do."""

    def describe(self) -> dict[str, Any]:
        """The `device`, `device_name`, `queued` and `emulated` keys of the log's first record."""

    def close(self) -> None: ...

    def now(self) -> int: ...

    def lane(self, device: Any, stream: Any) -> Lane | None:
        """Where work goes now; None if it runs at once. Raises `CaptureError` during a capture."""

    def is_capturing(self, lane: Lane) -> bool: ...

    def mark(self, lane: Lane) -> Any:
        """Queue a timestamp."""

    def read(self, start: Any, end: Any) -> tuple[int, int] | None:
        """The start and the length of the work between two marks, which this uses up; None if unfinished."""

    def wait(self, mark: Any) -> None: ...

    def drain(self, array: Any = None) -> None:
        """Wait for all work on the array's device, or on the clock's own."""

    def hold(self, lane: Lane) -> None:
        """Keep the lane from starting later work until `release`."""

    def release(self) -> bool:
        """Let all held lanes go. False if one had already let go by itself."""

    def stamp_ring(self, lane: Lane | None) -> "Ring | None":
        """Where the stamps of the lane's device go; None if no scope has been captured for it."""

    def stamp(self, lane: Lane, number: int) -> None:
        """Queue a stamp, outside any graph."""

    def copy(self, array: Any, reuse: bool) -> Copy: ...

    def peak_memory(self) -> int | None:
        """The most device memory in use so far [bytes]."""
