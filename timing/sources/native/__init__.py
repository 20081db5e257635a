"""The listener: the native library that CUPTI calls. listener.h says what it may do, and build.py how it is built."""

import ctypes
import functools
import platform
import struct
import sys
import threading
import time
from collections.abc import Callable
from ctypes import c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

from timing.sources import sites
from timing.sources.calls import Activity, Call, unpacked
from timing.sources.native.interpreter import describe_interpreter

MOST_STREAMS = 256
MOST_CAPTURES = 64
AS_A_WHOLE, BY_ITS_KERNELS = range(2)
"""What `prepare_for_graph` returns for a launch that CUPTI times from end to end, and kernel by kernel."""
_KERNEL_ROW = struct.Struct(f"{len(Activity._fields)}q")
_STACK_DEFINITION = 0
_NOT_YET, _OVER = 0, 3  # These are states in quiet.c.
_COPIES = {1: "copy, host to device", 2: "copy, device to host", 8: "copy, device to device", 10: "copy, peer to peer"}


class DriverFunctions(ctypes.Structure):
    _fields_ = tuple(
        (name, c_void_p)
        for name in (
            *("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuThreadExchangeStreamCaptureMode"),
            *("cuStreamIsCapturing", "cuStreamQuery", "cuEventCreate", "cuEventRecord"),
        )
    )


class CuptiFunctions(ctypes.Structure):
    _fields_ = (
        *((f"cupti{name}", c_void_p) for name in ("Subscribe", "Unsubscribe", "EnableCallback", "EnableAllDomains")),
        ("cuptiGetTimestamp", c_void_p),
        *((f"cuptiActivity{name}", c_void_p) for name in ("RegisterTimestampCallback", "RegisterCallbacks")),
        *((f"cuptiActivity{name}", c_void_p) for name in ("Enable", "Disable", "GetNextRecord", "FlushAll")),
        ("cuptiFinalize", c_void_p),
        *((name, c_int64) for name in ("is_good_for_graphs", "may_decline_requests")),
    )


class _ListReader:
    """Reads one of the listener's lists. What `peek` gives is given again until `position` moves past it."""

    def __init__(self, read: Callable[[int, Any, int], int]) -> None:
        self.position = 0
        self._read, self._buffer = read, ctypes.create_string_buffer(1 << 16)

    def peek(self) -> bytes:
        while (size := self._read(self.position, self._buffer, len(self._buffer))) > len(self._buffer):
            self._buffer = ctypes.create_string_buffer(2 * size)
        return ctypes.string_at(self._buffer, size) if size else b""


class Listener:
    """The library's functions. Only the ones that can block release the GIL, since getting it back from a busy thread
    takes up to 5 ms."""

    def __init__(self, path: Path) -> None:
        self._keeping_gil, self._freeing_gil = ctypes.PyDLL(str(path)), ctypes.CDLL(str(path))
        quick, blocking = (functools.partial(self._declare, dll) for dll in (self._keeping_gil, self._freeing_gil))
        self.set_rule = quick("set_rule", None, *[c_int] * 5)
        self.set_driver = quick("set_driver", None, c_void_p)
        self.set_cupti = quick("set_cupti", None, c_void_p)
        self.reset = quick("reset", None, c_int)
        self.capturing_streams = quick("capturing_streams", c_int, c_void_p)
        self.count_streams = quick("count_streams", c_int, c_int64, c_void_p)
        self.streams_finish = quick("streams_finish", c_int, c_int64, c_void_p, c_int64)
        self.prepare_for_graph = quick("prepare_for_graph", c_int, c_void_p)
        self.time_by_events = quick("time_by_events", None, c_void_p)
        self._keep_quiet = quick("keep_quiet", None, c_void_p)
        self._call_when_quiet = blocking("call_when_quiet", c_int64, c_void_p, c_void_p)
        self.subscribe = blocking("subscribe", c_int64)
        self.unsubscribe = blocking("unsubscribe", None)
        self.shut_down_if_idle = blocking("shut_down_if_idle", c_int64)
        self.is_on_pythons_clock = blocking("is_on_pythons_clock", c_int)
        self.record_whole_graphs = blocking("record_whole_graphs", c_int, c_int)
        self.mark_streams = blocking("mark_streams", c_int, c_int64, c_void_p, c_void_p)
        self.forget_streams = blocking("forget_streams", None)
        self.call_untraced = blocking("call_unheard", c_int, c_void_p, c_void_p)
        self.call_and_wait = blocking("call_and_wait", c_int, *[c_void_p] * 5)
        self.flush = blocking("flush", None, c_int)
        self.force_flush = blocking("force_flush", c_int64)
        self.keep_flushing = blocking("keep_flushing", None, c_void_p)
        self.keeps_kernels, self.captures, self.older_graphs, self.has_host_functions = (
            c_int.in_dll(self._keeping_gil, f"timing_{name}")
            for name in ("keeps_kernels", "captures", "older_graphs", "has_host_functions")
        )
        self.has_slowed_graphs = c_int.in_dll(self._keeping_gil, "timing_has_slowed_graphs")
        self.has_stuck_thread = c_int.in_dll(self._keeping_gil, "timing_has_stuck_thread")
        self.complete_until = c_int64.in_dll(self._keeping_gil, "timing_complete_until")
        self.lost_records = c_int64.in_dll(self._keeping_gil, "timing_lost_records")
        self._calls, self._kernels, self._definitions = (
            _ListReader(quick(f"read_{name}", c_int64, c_int64, c_void_p, c_int64))
            for name in ("calls", "kernels", "definitions")
        )
        self._kernel_names: dict[int, str] = {}
        if interpreter := describe_interpreter():
            quick("set_interpreter", None, c_void_p)(ctypes.byref(interpreter))

    @staticmethod
    def _declare(dll: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
        function = dll[f"timing_{name}"]
        function.restype, function.argtypes = result, arguments
        return function

    def address_of(self, name: str) -> c_void_p:
        return ctypes.cast(self._freeing_gil[f"timing_{name}"], c_void_p)

    def call_with_threads_paused(self, function: Any) -> int:
        """Call a native function of no arguments, while Python's other threads are kept from starting CUDA calls."""
        state = c_int(_NOT_YET)

        def keep_gil() -> None:
            while state.value == _NOT_YET:  # The caller needs the GIL until it has reached the native code.
                time.sleep(0.001)
            self._keep_quiet(ctypes.byref(state))

        try:
            threading.Thread(target=keep_gil, name="timing GIL holder", daemon=True).start()
            return self._call_when_quiet(ctypes.cast(function, c_void_p), ctypes.byref(state))
        finally:
            state.value = _OVER

    def move_calls(self, target: list[Call] | bytearray) -> None:
        """Add the finished calls to `target`, in the order of their returns. A bytearray gets them packed."""
        if data := self._calls.peek():
            self.read_definitions()
            calls: Any = data if isinstance(target, bytearray) else unpacked(data)
            position = self._calls.position + len(data)
            # Python handles no signal between these two lines, so an interrupt neither loses calls nor repeats them.
            target += calls
            self._calls.position = position

    def take_kernels(self) -> list[Activity]:
        data = self._kernels.peek()
        self.read_definitions()
        rows = [
            Activity(self._kernel_names.get(name, "kernel"), stream, start, end)
            if nbytes < 0
            else Activity(_COPIES.get(-name, "copy, other"), stream, start, end, nbytes)
            for name, stream, start, end, nbytes in _KERNEL_ROW.iter_unpack(data)
        ]
        self._kernels.position += len(data)
        return rows

    def read_definitions(self) -> None:
        """Learn the stacks and the kernels' names that the listener has met since the last time."""
        data = self._definitions.peek()
        words, index = memoryview(data).cast("i"), 0
        while index < len(words):
            kind, key, length = struct.unpack_from("=iqi", data, 4 * index)
            contents, index = words[index + 4 : index + 4 + length], index + 4 + length
            if kind == _STACK_DEFINITION:
                sites.define(key, _places(contents))
            else:
                self._kernel_names[key] = _text(contents)
        self._definitions.position += len(data)


def _text(words: memoryview) -> str:
    return words.tobytes().decode("utf-32-le", "surrogatepass")


def _places(words: memoryview) -> list[sites.Place]:
    places = []
    while words:
        line, column, end_column, length = words[:4]
        places.append(sites.Place(_text(words[4 : 4 + length]), line, column, end_column))
        words = words[4 + length :]
    return places


def library_path() -> Path:
    suffix = "dll" if sys.platform == "win32" else "so"
    return Path(__file__).with_name(f"listener-{sys.platform}-{platform.machine().lower()}.{suffix}")


_loaded: dict[None, Listener] = {}


def load_listener() -> Listener | None:
    """The process's one listener, or None on a platform for which NVIDIA makes no CUPTI."""
    if not _loaded and library_path().exists():
        _loaded.setdefault(None, Listener(library_path()))
    return _loaded.get(None)
