"""The recorder, whose frames and scopes users write."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import warp as wp

from timing.analysis.ranks import RankFigures, rank_figures
from timing.clocks import driver
from timing.clocks.devices import select_device
from timing.log.ranks import Communicator, join_job, rank_log
from timing.log.writer import LOG
from timing.recording.children import inherited_plan
from timing.recording.devices.cpu import CpuDevice
from timing.recording.devices.cuda import CudaDevice
from timing.recording.devices.protocol import Device
from timing.recording.frames import Frame
from timing.recording.scopes import FrameContext, ScopeContext, SessionSlot, frame_for_scope
from timing.recording.session import Session
from timing.report import notebook, ranks, sections
from timing.report.blocks import Note
from timing.report.progress import Progress
from timing.sources import sites
from timing.sources.calls import Activity
from timing.support.claims import Claims

Output = Literal["progress", "frames", "summary", "details", "none"]


class _WaitRequest(NamedTuple):
    frame: Frame
    site: int
    """The line of the program that asked to wait."""
    entered: int
    """When it asked. From then until the wait begins is the timer's own time."""


class Recorder:
    """Times the frames of a program, phase by phase. Use it in a `with` block.

    One thread at a time may have a frame or a scope open. What other threads launch meanwhile is timed too.
    `frame`, `submit`, `scope`, `render` and `communicate` are decorators too, which time nothing unless it is open.
    A scope that opens while a graph is being captured is timed in each of the graph's replays.

    Args:
        log: A JSON Lines file, written as the run goes. It may replace an earlier log, but no other file. If writing
            it fails, `OSError` is raised at the end of that frame.
        mode: `"sync"` keeps the phases apart. `"async"` adds no synchronization.
        device: The device that submit scopes time. By default, the current one when each opens.
        max_in_flight: In async mode, wait before a frame so that at most this many are unfinished.
        warmup: How many first frames stay out of the statistics.
        kernels: Also time each kernel.
        frames: The number of frames to expect, for the progress bar.
        first_frame: The first frame's number, for a run that continues another.
        name: What to call the run.
        parameters: Anything worth keeping in the log. With `particles` and `steps_per_frame`, the
            summary gives particle-steps/s. With `count_changes=True`, it takes `particles` from each
            frame's `note` instead.
        output: What to print. `"progress"`: a bar, then the summary. `"frames"`: a row a frame, then
            the summary. `"summary"`: only that. `"details"`: that with the scopes and the critical
            path. `"none"`: nothing.
        clock: An `EmulatedQueue`, to stand in for the device.
        comm: An mpi4py communicator, if the program runs on several ranks. Each rank then writes its own
            log, and rank 0 prints for them all. Entering and leaving the `with` block are collective.
    """

    def __init__(
        self,
        log: str | os.PathLike[str] | None = None,
        *,
        mode: Literal["sync", "async"] = "sync",
        device: Any = None,
        max_in_flight: int | None = None,
        warmup: int = 2,
        kernels: bool = False,
        frames: int | None = None,
        first_frame: int = 0,
        name: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        output: Output = "progress",
        clock: Device | None = None,
        comm: Communicator | None = None,
    ) -> None:
        if mode not in ("sync", "async"):
            raise ValueError(f'mode is "sync" or "async", not {mode!r}')
        if output not in get_args(Output):
            raise ValueError(f"output is one of {', '.join(get_args(Output))}, not {output!r}")
        if max_in_flight is not None and (mode != "async" or max_in_flight < 1):
            raise ValueError('max_in_flight is at least 1, and needs mode="async"')
        if warmup < 0:
            raise ValueError(f"warmup is a number of frames, not {warmup}")
        self._log, self._device, self._clock, self._output, self._expected = (log, device, clock, output, frames)
        self._settings = {
            "name": name,
            "mode": mode,
            "max_in_flight": max_in_flight,
            "first_frame": first_frame,
            "warmup": warmup,
            "kernels": kernels,
            "parameters": dict(parameters or {}),
        }
        self._comm = comm if comm is not None and comm.size > 1 else None
        if self._comm is not None and self._comm.rank != 0:
            self._output = "none"
        self._process = 0
        self._opened: Session | None = None
        self._slot = SessionSlot()
        self._claims = Claims()
        self._frame = FrameContext(self._slot)

    def __enter__(self) -> Self:
        if self._opened is not None:
            raise RuntimeError("a recorder times one run; make a new one")
        # The other ranks wait in this call, so it comes before anything that can fail.
        job = {} if self._comm is None else join_job(self._comm)
        name = "cpu" if self._device is None and self._clock is not None else self._device
        device, log, self._process = select_device(name), self._log, os.getpid()
        if job and log is not None:
            log = rank_log(log, job["rank"])
        with ExitStack() as on_failure:
            on_failure.callback(self._claims.release)
            if log is not None:
                self._claims.claim(Path(log), LOG)
            self._open(device, job, log)
            on_failure.pop_all()
        return self

    def _open(self, device: wp.Device, job: dict[str, Any], log: str | os.PathLike[str] | None) -> None:
        if job and device.is_cuda and self._clock is None:
            job["card"] = device.uuid
        clock, progress = self._clock, None
        if clock is None:
            is_sync, follows_current = self._settings["mode"] == "sync", self._device is None
            clock = CudaDevice(device, is_sync, follows_current) if device.is_cuda else CpuDevice()
        if self._output in ("progress", "frames"):
            if not wp.is_cuda_available() and driver.has_no_gpu():
                notebook.show([Note("No GPU here, so this runs on the CPU.")])
            progress = Progress(self._expected, self._output == "frames", clock.describe()["emulated"], bool(job))
        plan = inherited_plan()
        logs = (log, plan.log_of_recorder() if plan else None)
        self._opened = self._slot.session = Session(clock, self._settings | job, logs, progress, self._slot.owner)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        session = self._session
        self._slot.session = None
        if os.getpid() != self._process:  # A forked child is leaving, and the run is still its parent's.
            return
        gathered = None
        try:
            session.close(error)
            # After an error the other ranks may never get here, so a collective call could hang.
            if self._comm is not None and error is None:
                gathered = self._comm.gather(rank_figures(session.run), root=0)
        finally:
            self._claims.release()
            if self._output != "none" and (error is None or session.run.frames.count):
                self._show_summary(session, gathered)

    def _show_summary(self, session: Session, gathered: list[RankFigures] | None) -> None:
        details = self._output == "details" or session.backlog.wants_kernels
        if gathered:
            notebook.show(ranks.describe_gathered(session.run, gathered, details))
            return
        blocks = sections.describe(session.run, details)
        if self._comm is not None:
            merged = "" if self._log is None else " `python -m timing report` merges the logs of all ranks."
            blocks.append(Note(f"These are rank 0's figures alone, because the run was cut short.{merged}", "warning"))
        notebook.show(blocks)

    @property
    def _session(self) -> Session:
        return self._slot.require()

    def frame(self) -> FrameContext:
        """One frame: the unit of the log and the statistics."""
        return self._frame

    def submit(self, name: str = "step", *, device: Any = None, stream: Any = None) -> ScopeContext:
        """Code that hands work to the device. Its host time is `submit`, and the work's is `execute`.

        It times what any library launches inside it, on any stream and any thread. Without CUPTI it
        times Warp's launches, and all work on the current stream or the `stream` or `device` given.
        `stream` may be Warp's, PyTorch's or CuPy's.
        """
        return ScopeContext(self._slot, name, "submit", device, stream)

    def render(self, name: str = "render") -> ScopeContext:
        """Drawing or writing a frame. In sync mode it first waits for the device, counted as `wait`."""
        return ScopeContext(self._slot, name, "render")

    def communicate(
        self, name: str = "communicate", *, waiting: bool = False, nbytes: int | None = None
    ) -> ScopeContext:
        """An exchange between ranks. In sync mode it first waits for the device, counted as `wait`.

        `waiting=True` marks time spent waiting for a slower rank, as in a barrier ahead of the payload.
        `nbytes` is how much the exchange moves. Inside a graph, the scope's time on the device is `communicate`.
        """
        if nbytes is not None and (nbytes := int(nbytes)) < 0:
            raise ValueError(f"nbytes is a number of bytes, not {nbytes}")
        return ScopeContext(self._slot, name, "communicate", None, None, bool(waiting), nbytes)

    def scope(self, name: str) -> ScopeContext:
        """Other host work. It counts as `other`, or as the phase of the scope around it."""
        return ScopeContext(self._slot, name, None)

    def readback(self, array: Any, *, name: str = "readback", reuse: bool = False) -> np.ndarray:
        """Wait for the device (`wait`), then copy a Warp, PyTorch or CuPy array to the host (`readback`).

        The result is yours to keep. With `reuse=True` it is instead a view of a buffer that the
        next such readback of the same array overwrites, which saves a copy on the host.
        """
        with self._waiting() as request:
            session, timeline, frame = self._session, self._session.timeline, request.frame
            self._wait(request, name, array)
            entered = session.now()
            copy = session.device.copy(array, reuse)
            scope = timeline.begin(frame, name, "readback", entered)
            scope.nbytes, scope.site = copy.nbytes, request.site
            try:
                copy.run()
            finally:
                timeline.end(frame, scope)
            if session.backlog.wants_kernels and session.device.card and not self._sees_graphs:
                session.backlog.add_kernels(
                    [Activity("copy, device to host", 0, scope.start, scope.end, copy.nbytes)], True
                )
            if reuse:
                return copy.result()
            holder = timeline.begin(frame, f"{name} buffer", "other", session.now())
            try:
                return copy.result()
            finally:
                timeline.end(frame, holder)

    def wait(self, name: str = "wait", *, meanwhile: Callable[[], object] | None = None) -> None:
        """Wait for the device to finish, counted as `wait`.

        `meanwhile` is called first, while the device runs, and its time is `wait` too. It is for host
        work that ends when the device's does, such as driving a non-blocking exchange.
        """
        with self._waiting() as request:
            self._wait(request, name, meanwhile=meanwhile)

    @contextmanager
    def _waiting(self) -> Iterator[_WaitRequest]:
        session = self._session
        entered = session.now()
        session.device.stream_of(None, None)  # This refuses to wait during a capture.
        frame, opened_aside = frame_for_scope(session, entered, sys._getframe(2))
        try:
            yield _WaitRequest(frame, sites.here(), max(entered, frame.start))
        finally:
            if opened_aside:
                session.end_frame(frame)

    def _wait(
        self, request: _WaitRequest, name: str, array: Any = None, meanwhile: Callable[[], object] | None = None
    ) -> None:
        session = self._session
        if session.run.queued:
            session.timeline.drain(request.frame, name, request.entered, request.site, array, meanwhile)
        else:
            if meanwhile is not None:
                meanwhile()
            session.device.drain(array)

    def drain(self) -> None:
        """After the last frame, wait for those still in flight. Leaving the `with` block does this too."""
        self._session.drain()

    @contextmanager
    def startup(self, name: str) -> Iterator[None]:
        """Work before the frames, such as compiling. It is reported, and kept out of the statistics."""
        session = self._session
        start = session.now()
        yield
        session.device.drain()
        session.leave_out(session.now() - start)
        session.log_interval("startup", start, session.now(), "host_ms", name=str(name))

    def note(self, **values: Any) -> None:
        """Put values in the log: in the open frame's `values`, or else among the run's parameters."""
        frame = self._session.timeline.frame
        if frame is None:
            self._session.add({"type": "note", "values": values})
        else:
            frame.values = (frame.values or {}) | values

    @property
    def kernels_need_plain_launches(self) -> bool:
        """Whether kernels are being timed by a source that cannot see inside a graph."""
        return self._session.backlog.wants_kernels and not self._sees_graphs

    @property
    def _sees_graphs(self) -> bool:
        return self._session.device.kernel_timing().source == "CUPTI"

    @property
    def last_frame(self) -> dict[str, Any] | None:
        """The log record of the latest frame that the device has finished."""
        if self._opened is None:
            return None
        if self._slot.session:
            self._slot.session.bring_up_to_date()
        return self._opened.latest

    @property
    def summary(self) -> dict[str, Any]:
        """The log's `summary` record, once the `with` block has ended."""
        if self._opened is None or self._slot.session is not None:
            raise RuntimeError("the summary is ready when the recorder's `with` block has ended")
        return self._opened.run.last("summary")
