"""A launch queue for machines with no GPU: real CPU kernels, run by a worker thread."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter_ns as now
from typing import Any

from timing.clocks.markers import Marker
from timing.log.records import Record
from timing.recording.devices.cpu import CpuDevice
from timing.recording.spans import EMULATED_STREAM
from timing.sources.calls import Call, Kind
from timing.sources.host import host_calls
from timing.sources.protocol import CallSink, Source
from timing.support.errors import DeviceError


@dataclass(slots=True, eq=False)
class _Launch:
    """One queued call, which is also the `Marker` of its work."""

    queue: "_Queue"
    work: Callable[[], object]
    call: Call
    has_run: bool = False

    def is_done(self) -> bool:
        self.queue.wait_until(lambda: True)
        return self.has_run

    def wait(self) -> None:
        self.queue.wait_until(lambda: self.has_run)


class _Queue(Source):
    """The queue and its worker thread. Every launch goes through the queue, so it is its own `Source`."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.last: _Launch | None = None
        self._depth = depth
        self._waiting: deque[_Launch] = deque()
        self._unreported: deque[_Launch] = deque()
        self._changed = threading.Condition()
        self._failure: Exception | None = None
        self._is_open = False

    def attach(self, sink: CallSink) -> None:
        super().attach(sink)
        sink.note_conditions(source="the emulated queue", unseen=None)

    def start(self) -> None:
        self._is_open, self.last = True, None
        self._worker = threading.Thread(target=self._serve, name="emulated queue", daemon=True)
        self._worker.start()

    def stop(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        self._worker.join()

    def launch(self, work: Callable[[], object]) -> None:
        if not self._is_open:
            raise RuntimeError("an emulated queue runs only while its recorder is open")
        start = now()
        with self._changed:
            was_full = len(self._waiting) >= self._depth
            self.wait_until(lambda: len(self._waiting) < self._depth)
            end = now()
            blocked = end - start if was_full else 0
            call = Call(Kind.LAUNCH, threading.get_ident(), start, end, stream=EMULATED_STREAM, blocked=blocked)
            self.last = launch = _Launch(self, work, call)
            self._waiting += (launch,)
            self._unreported += (launch,)
            self._changed.notify_all()

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._failure is not None or is_ready())
        if self._failure is not None:
            raise DeviceError(f"the emulated device failed: {self._failure}") from self._failure

    def _serve(self) -> None:
        """Run the queued calls, including any that are still queued when the recorder closes."""
        while self._failure is None:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or not self._is_open)
                if not self._waiting:
                    return
            self._run(self._waiting[0])
            with self._changed:
                self._waiting.popleft()
                self._changed.notify_all()

    def _run(self, launch: _Launch) -> None:
        thread = threading.get_ident()
        start, compiled = now(), host_calls.compile_time[thread]
        try:
            launch.work()
        except Exception as error:
            self._failure = error
            return
        start += host_calls.compile_time[thread] - compiled
        launch.call, launch.has_run = launch.call._replace(work_start=start, work_end=now()), True

    def gather(self, ready: list[Call], until: int, is_urgent: bool) -> int:
        launches = self._unreported
        while launches and (launches[0].has_run or not self._is_open):
            launch = launches.popleft()
            ready.append(launch.call if launch.has_run else launch.call._replace(kind=Kind.LOST))
        return min(until, launches[0].call.end - 1) if launches else until


class EmulatedQueue(CpuDevice):
    """Makes the CPU behave like a GPU: `launch` returns at once, until `depth` launches are waiting.

    Pass it as `Recorder(clock=...)`. Everything made from that recorder's log then says "emulated".
    """

    replay_kinds = (Kind.LAUNCH,)

    def __init__(self, depth: int = 48) -> None:
        if depth < 4:
            raise ValueError(f"an emulated queue needs a depth of at least 4, not {depth}")
        super().__init__()
        self._depth, self._queue = depth, _Queue(depth)
        self.sources = (self._queue, host_calls)

    def launch(self, work: Callable[[], object]) -> None:
        """Queue a call. Blocks while the queue is full."""
        self._queue.launch(work)

    def describe(self) -> Record:
        return super().describe() | {"queued": True, "emulated": True, "queue_depth": self._depth}

    def stream_of(self, device: Any, stream: Any) -> Any:
        super().stream_of(device, stream)
        return self._queue

    def has_launched(self, since: int, others: Sequence[int]) -> bool:
        return bool(self.mark_launches(since, others))

    def mark_launches(self, since: int, others: Sequence[int]) -> Sequence[Marker]:
        last = self._queue.last
        return (last,) if last and last.call.end >= since else ()

    def drain(self, array: Any = None) -> None:
        self.wait_for_launches(0, ())
