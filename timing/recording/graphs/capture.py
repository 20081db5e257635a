"""Finds the capture that a scope is opened in, and puts the scope's stamps into it."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import warp as wp

from timing.clocks import driver
from timing.clocks.stamps.cuda import stamps_of
from timing.recording.graphs.sites import Label, Owner, add_site
from timing.sources.libraries import current_streams, warp_runtime


class Capture(Protocol):
    """A graph that is being recorded."""

    obstacle: str | None
    """Why the graph cannot hold stamps, if it cannot."""

    def is_going(self) -> bool: ...

    def stamp(self, number: int) -> None: ...


class _CpuCapture:
    def __init__(self) -> None:
        self.obstacle: str | None = None
        if getattr(getattr(warp_runtime(), "_apic_graph", None), "apic", False):
            self.obstacle = "its graph can be saved (apic=True), and a saved CPU graph cannot hold a clock"

    def is_going(self) -> bool:
        return bool(wp.get_device("cpu").is_capturing)

    def stamp(self, number: int) -> None:
        from timing.clocks.stamps import cpu  # That module has a kernel, which `wp.force_load` would compile.

        cpu.of_this_process().capture(number)


class _StreamCapture:
    obstacle: str | None = None

    def __init__(self, stream: int) -> None:
        self._stream = stream

    def is_going(self) -> bool:
        return driver.is_recording(self._stream)

    def stamp(self, number: int) -> None:
        stamps_of(self._stream).stamp(self._stream, number)


def _likely_streams(device: Any, known_captures: Mapping[int, int]) -> Iterator[int]:
    """Each library's current stream, and then any other whose capture this thread may have begun."""
    card = wp.get_device(device)
    if card.is_cuda and card.has_context:
        yield card.stream.cuda_stream or 0
    yield from current_streams()
    this_thread = threading.get_ident()
    yield from (stream for stream, thread in tuple(known_captures.items()) if thread == this_thread)
    for card in wp.get_cuda_devices():
        streams = [stream.cuda_stream for stream in tuple(card.captures)]
        yield from (stream for stream in streams if stream not in known_captures)


def find_capture(device: Any, stream: Any, known_captures: Mapping[int, int] | None = None) -> Capture | None:
    """Return the capture that a launch made now would go into. `known_captures` maps streams to their threads."""
    if warp_runtime() is None:
        return None
    if wp.get_device("cpu").is_capturing:
        return _CpuCapture()
    if not wp.is_cuda_available():
        return None
    for handle in _likely_streams(device, known_captures or {}) if stream is None else [driver.stream_handle(stream)]:
        if driver.is_recording(handle):
            return _StreamCapture(handle)
    return None


class _OpenScopes(threading.local):
    innermost = Label((), Owner())


_open_scopes = _OpenScopes()


class CapturedScope:
    """Making one puts the first stamp into the graph, and `end` the second."""

    def __init__(
        self, owner: Owner, name: str, capture: Capture, communicates: bool, waiting: bool, nbytes: int
    ) -> None:
        self._capture, self._outer = capture, (outer := _open_scopes.innermost)
        path, kind = (*outer.path, name), (communicates or outer.communicates, waiting or outer.waiting)
        self._label = owner.labels.setdefault((path, kind), Label(path, owner, *kind))
        self._number: int | None = None
        if capture.obstacle:
            self._label.obstacle = capture.obstacle
        else:
            self._number = add_site(self._label, nbytes)
            capture.stamp(self._number)
        _open_scopes.innermost = self._label

    def end(self) -> None:
        _open_scopes.innermost = self._outer
        if self._number is None:
            return
        if self._capture.is_going():
            self._capture.stamp(self._number + 1)
        else:
            self._label.obstacle = "its capture ended or failed before the scope had closed"
