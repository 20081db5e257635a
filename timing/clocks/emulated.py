"""A launch queue for machines with no GPU: real CPU kernels, run by a worker thread."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from timing.clocks.cpu import CpuClock
from timing.clocks.protocol import Lane
from timing.errors import DeviceError
from timing.sources.protocol import Launch, Listener, Visibility

_USUAL_LAUNCH_NS = 10_000


class _Mark:
    time: int | None = None
    busy = 0
    """How long the worker had spent on launches by then."""


class EmulatedQueue(CpuClock):
    """Makes the CPU behave like a GPU: `launch` returns at once, until `depth` launches are waiting.

    As on a GPU, each of the recorder's timestamps takes a slot too. Pass it as `Recorder(clock=...)`;
    everything made from that recorder's log then says "emulated". It is its own source, since every
    launch goes through it.
    """

    def __init__(self, depth: int = 48) -> None:
        if depth < 4:
            raise ValueError(f"an emulated queue needs a depth of at least 4, not {depth}")
        super().__init__()
        self._depth = depth
        self.shallowest_queue = depth - 2
        self._lane = Lane("emulated queue")
        self._work: deque[Callable[[], object] | _Mark] = deque()
        self._busy = 0
        self._changed = threading.Condition()
        self._held = False
        self._let_go = False
        self._failure: Exception | None = None
        self._listener: Listener | None = None

    def launch(self, work: Callable[[], object]) -> None:
        """Queue a call. Blocks while the queue is full."""
        listener = self._listener
        if listener is None:
            raise RuntimeError("an emulated queue runs only while its recorder is open")
        entered = self.now()
        span = listener.before_launch(self._lane, Launch.WORK)
        start = self.now()
        try:
            self._put(work)
        finally:
            if span is not None:
                listener.after_launch(span, entered, start, self.now(), _USUAL_LAUNCH_NS)

    def _put(self, work: Callable[[], object] | _Mark) -> None:
        with self._changed:
            if self._held and len(self._work) >= self._depth:
                self._held, self._let_go = False, True
                self._changed.notify_all()
            self._until(lambda: len(self._work) < self._depth)
            self._work.append(work)
            self._changed.notify_all()

    def _until(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._failure is not None or ready())
        if self._failure is not None:
            raise DeviceError(f"the emulated device failed: {self._failure}") from self._failure

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._listener is None or (self._work and not self._held))
                listener = self._listener
                if listener is None:
                    return
            try:
                self._run(self._work[0], listener)
            except Exception as error:
                self._failure = error
            with self._changed:
                self._work.popleft()
                self._changed.notify_all()
            if self._failure is not None:
                return

    def _run(self, work: Callable[[], object] | _Mark, listener: Listener) -> None:
        start, compiled = self.now(), listener.device_compile_time
        if isinstance(work, _Mark):
            work.busy, work.time = self._busy, start
        else:
            work()
            self._busy += self.now() - start - (listener.device_compile_time - compiled)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"queued": True, "emulated": True, "queue_depth": self._depth}

    def attach(self, listener: Listener) -> None:
        self._listener = listener
        listener.set_visibility(Visibility("the emulated queue"))
        self._worker = threading.Thread(target=self._serve, name="emulated queue", daemon=True)
        self._worker.start()
        listener.device_thread = self._worker.ident

    def detach(self, listener: Listener) -> None:
        with self._changed:
            self._held = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._failure is not None or not self._work)
            self._listener = None
            self._changed.notify_all()
        self._worker.join()

    def lane(self, device: Any, stream: Any) -> Lane | None:
        super().lane(device, stream)
        return self._lane

    def mark(self, lane: Lane) -> _Mark:
        self._put(mark := _Mark())
        return mark

    def stamp(self, lane: Lane, number: int) -> None:
        self._put(partial(super().stamp, lane, number))

    def read(self, start: Any, end: Any) -> tuple[int, int] | None:
        return None if end.time is None else (start.time, end.busy - start.busy)

    def wait(self, mark: Any) -> None:
        self._until(lambda: mark.time is not None)

    def drain(self, array: Any = None) -> None:
        self._until(lambda: not self._work)

    def hold(self, lane: Lane) -> None:
        self._held = True

    def release(self) -> bool:
        with self._changed:
            held, self._held, self._let_go = not self._let_go, False, False
            self._changed.notify_all()
        return held
