"""The scopes that users write."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from types import TracebackType
from typing import Any, Literal, Self

import numpy as np

from timing.clocks.cpu import CpuClock
from timing.clocks.cuda import CudaClock
from timing.clocks.protocol import Clock
from timing.devices import select_device
from timing.errors import CaptureError, DeviceError
from timing.frames import MS, Frame, Scope
from timing.report import sections, terminal
from timing.report.blocks import Note
from timing.report.progress import Progress
from timing.session import Session
from timing.timeline import Timeline

_OUTPUTS = ("progress", "frames", "summary", "none")


class _FrameContext:
    __slots__ = ("recorder",)

    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder

    def __enter__(self) -> None:
        recorder = self.recorder
        timeline = recorder._open_timeline()
        if timeline.frame is not None:
            raise RuntimeError("a frame cannot begin inside another frame or a scope; nest scopes instead")
        index = recorder._next_frame
        recorder._next_frame += 1
        timeline.begin_frame(index, index < recorder._measured_from)

    def __exit__(self, *exception: object) -> None:
        self.recorder._open_timeline().end_frame()


class _ScopeContext:
    """A scope of any phase. Outside a frame it makes a frame of its own, which the log calls an aside."""

    __slots__ = ("alone", "device", "name", "phase", "recorder", "scope", "stream")

    def __init__(
        self, recorder: "Recorder", name: str, phase: str | None, device: Any = None, stream: Any = None
    ):
        self.recorder = recorder
        self.name = str(name)
        self.phase = phase
        self.device = device
        self.stream = stream

    def __enter__(self) -> None:
        recorder = self.recorder
        timeline = recorder._open_timeline()
        lane = timeline.clock.lane(self.device, self.stream)
        self.alone = recorder._ensure_frame()
        if self.phase == "submit":
            self.scope: Scope = timeline.begin_submit(self.name, lane)
            return
        if self.phase == "render" and recorder._sync and lane is not None:
            timeline.drain(self.name)
            timeline.resume()
        inherited = timeline.stack[-1].phase if timeline.stack else "other"
        self.scope = timeline.begin(self.name, self.phase or inherited)

    def __exit__(self, *exception: object) -> None:
        timeline = self.recorder._open_timeline()
        try:
            timeline.end(self.scope)
        finally:
            if self.alone:
                timeline.end_frame()


class Recorder:
    """Times the frames of a Warp program, phase by phase. Use it from one thread, in a `with` block.

    Args:
        log: A JSON Lines file, written as the run goes.
        mode: `"sync"` keeps the phases apart. `"async"` adds no synchronization.
        device: The device that submit scopes time. By default, the current one when each opens.
        max_in_flight: In async mode, wait before a frame so that at most this many are unfinished.
        warmup: How many first frames stay out of the statistics.
        frames: The number of frames to expect, for the progress bar.
        first_frame: The first frame's number, for a run that continues another.
        name: What to call the run.
        parameters: Anything worth keeping in the log. With `particles` and `steps_per_frame`, the
            summary gives particle-steps/s.
        output: `"progress"` shows progress and the summary, `"frames"` a row a frame and the
            summary, `"summary"` only that, and `"none"` nothing.
        clock: A stand-in for the device, such as an `EmulatedQueue`.
    """

    def __init__(
        self,
        log: str | os.PathLike[str] | None = None,
        *,
        mode: Literal["sync", "async"] = "sync",
        device: Any = None,
        max_in_flight: int | None = None,
        warmup: int = 2,
        frames: int | None = None,
        first_frame: int = 0,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        output: Literal["progress", "frames", "summary", "none"] = "progress",
        clock: Clock | None = None,
    ) -> None:
        if mode not in ("sync", "async"):
            raise ValueError(f'mode is "sync" or "async", not {mode!r}')
        if output not in _OUTPUTS:
            raise ValueError(f"output is one of {', '.join(_OUTPUTS)}, not {output!r}")
        if max_in_flight is not None and (mode != "async" or max_in_flight < 1):
            raise ValueError('max_in_flight is at least 1, and needs mode="async"')
        if warmup < 0:
            raise ValueError(f"warmup is a number of frames, not {warmup}")
        self._log, self._device, self._clock, self._output = log, device, clock, output
        self._sync, self._max_in_flight, self._expected = mode == "sync", max_in_flight, frames
        self._next_frame, self._measured_from = first_frame, first_frame + warmup
        self._header = {"name": name, "mode": mode, "max_in_flight": max_in_flight, "warmup": warmup}
        self._parameters = dict(parameters or {})
        self._frame_context = _FrameContext(self)
        self._timeline: Timeline | None = None
        self._session: Session | None = None
        self._origin = self._collecting_since = self._asides = 0
        self._latest: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        if self._session is not None:
            raise RuntimeError("a recorder times one run; make a new one")
        clock = self._clock = self._clock or self._device_clock()
        header = clock.describe() | self._header | {"parameters": self._parameters}
        live = self._output in ("progress", "frames")
        progress = Progress(self._expected, self._output == "frames", header["emulated"]) if live else None
        self._session = Session(header, self._log, progress)
        self._origin = clock.now()
        self._timeline = Timeline(clock, self._sync, self._max_in_flight, self._emit)
        clock.open(self._timeline)
        gc.callbacks.append(self._on_collection)
        return self

    def _device_clock(self) -> Clock:
        import warp as wp

        device = select_device(self._device)
        if device.is_cuda:
            return CudaClock(device, gated=self._sync, follow_current=self._device is None)
        if not wp.is_cuda_available() and self._output in ("progress", "frames"):
            terminal.show([Note("No GPU here, so this runs on the CPU, where work is never queued.")])
        return CpuClock()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        timeline, session = self._open_timeline(), self._session
        assert session is not None
        try:
            if timeline.frame is not None:
                timeline.end_frame()
            self.drain()
        except (DeviceError, CaptureError, KeyboardInterrupt) as late:
            if error is None:
                error = late
                raise
        finally:
            self._timeline = None
            gc.callbacks.remove(self._on_collection)
            timeline.clock.close()
            session.finish({**_outcome(error), "peak_memory_bytes": timeline.clock.peak_memory()})
            if self._output != "none":
                terminal.show(sections.describe(session.run))

    def drain(self) -> None:
        """After the last frame, wait for those still in flight. Leaving the `with` block does this too."""
        timeline, session = self._open_timeline(), self._session
        assert session is not None
        backlog, start = timeline.backlog, timeline.now()
        if not backlog.frames and session.run.records("drain"):
            return
        backlog.poll()
        frames = backlog.unfinished()
        try:
            while backlog.frames:  # frame by frame, so that progress shows and Ctrl-C is heard
                backlog.wait_for(backlog.frames[0])
                timeline.flush()
        finally:
            if not self._sync:
                waited = (timeline.now() - start) / MS if frames else 0.0
                began = (start - self._origin) / MS
                session.add({"type": "drain", "start_ms": began, "wait_ms": waited, "frames": frames})

    def _open_timeline(self) -> Timeline:
        if self._timeline is None:
            raise RuntimeError("this recorder is not open; use it as `with timing.Recorder() as recorder:`")
        return self._timeline

    def _ensure_frame(self) -> bool:
        """Begin an aside unless a frame is open. True if it did."""
        timeline = self._open_timeline()
        if timeline.frame is not None:
            return False
        timeline.begin_frame(self._asides, False).aside = True
        self._asides += 1
        return True

    def _emit(self, frame: Frame) -> None:
        assert self._session is not None
        record = frame.record(self._origin)
        if not frame.aside:
            self._latest = record
        self._session.add(record)

    def _on_collection(self, stage: str, info: dict[str, int]) -> None:
        if self._timeline is not None and (frame := self._timeline.frame) is not None:
            if stage == "start":
                self._collecting_since = self._timeline.now()
            else:
                frame.collected += self._timeline.now() - self._collecting_since

    def frame(self) -> AbstractContextManager[None]:
        """One frame: the unit of the log and the statistics."""
        return self._frame_context

    def submit(
        self, name: str = "step", *, device: Any = None, stream: Any = None
    ) -> AbstractContextManager[None]:
        """Code that hands work to the device. Its host time is `submit`, and the work's is `execute`.

        It times the current stream of the current device, or the `stream` or `device` given, and
        any other stream that Warp launches on inside it.
        """
        return _ScopeContext(self, name, "submit", device, stream)

    def render(self, name: str = "render") -> AbstractContextManager[None]:
        """Drawing or writing a frame. In sync mode it first waits for the device, booked as `wait`."""
        return _ScopeContext(self, name, "render")

    def scope(self, name: str) -> AbstractContextManager[None]:
        """Other host work. It counts as `other`, or as the phase of the scope around it."""
        return _ScopeContext(self, name, None)

    def readback(self, array: Any, *, name: str = "readback", reuse: bool = False) -> np.ndarray:
        """Wait for the device (`wait`), then copy a Warp array to the host (`readback`).

        The result is yours to keep. With `reuse=True` it is instead a view of a buffer that the
        next such readback of the same array overwrites, which saves a copy on the host.
        """
        timeline = self._open_timeline()
        timeline.clock.lane(None, None)
        alone, muted = self._ensure_frame(), timeline.muted
        try:
            timeline.drain(name, array)
            timeline.muted = True
            holder = timeline.begin(f"{name} buffers", "other")
            try:
                copy = timeline.clock.copy(array, reuse)
                scope = timeline.begin(name, "readback")
                scope.nbytes = copy.nbytes
                copy.run()
                timeline.end(scope)
                return copy.result()
            finally:
                timeline.end(holder)
                timeline.muted = muted
                timeline.resume()
        finally:
            if alone:
                timeline.end_frame()

    def wait(self, name: str = "wait") -> None:
        """Wait for the device to finish, booked as `wait`."""
        with self.scope(name):
            timeline = self._open_timeline()
            timeline.drain(name)
            timeline.resume()

    @contextmanager
    def startup(self, name: str) -> Iterator[None]:
        """Work before the frames, such as compiling or capturing. It is reported, and kept out of the statistics."""
        timeline = self._open_timeline()
        assert self._session is not None
        start = timeline.now()
        yield
        timeline.clock.drain()
        began, length = (start - self._origin) / MS, (timeline.now() - start) / MS
        self._session.add({"type": "startup", "name": name, "start_ms": began, "host_ms": length})

    def note(self, **values: Any) -> None:
        """Put values in the log: in the open frame's `values`, or else among the run's parameters."""
        frame = self._open_timeline().frame
        assert self._session is not None
        if frame is None:
            self._session.add({"type": "note", "values": values})
        else:
            frame.values = (frame.values or {}) | values

    @property
    def last_frame(self) -> dict[str, Any] | None:
        """The log record of the latest frame that the device has finished."""
        return self._latest

    @property
    def summary(self) -> dict[str, Any]:
        """The log's `summary` record, once the `with` block has ended."""
        if self._session is None or not self._session.run.records("summary"):
            raise RuntimeError("the summary is ready when the recorder's `with` block has ended")
        return self._session.run.last("summary")


def _outcome(error: BaseException | None) -> dict[str, str]:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return {"status": "done"}
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted"}
    return {"status": "failed", "error": f"{type(error).__name__}: {error}"}
