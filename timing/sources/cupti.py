"""Hears every library's driver calls on every thread, and times their work, through CUPTI and the native listener."""

import ctypes
import functools
import struct
import threading
import time
from collections.abc import Sequence
from typing import Any

from timing.clocks import driver
from timing.clocks.markers import DisposableEvent, Marker, WholeContext
from timing.sources import native
from timing.sources.cupti_library import Unavailable, load_cupti
from timing.sources.driver_calls import rule_for

_DRIVER_DOMAIN, _RESOURCE_DOMAIN = 1, 3
_RESOURCE_CALLBACKS = (2, 13)  # A context is destroyed, and a graph gains a node.
_MOST_CALLBACK_IDS = 2000
_WORK_RECORDS = (1, 2, 10, 22)  # These are copies, fills, kernels, and copies between cards.
_OVERHEAD_RECORDS = 17
_ANOTHER_SUBSCRIBER = 39
_VERSION_WITH_CAUSES = 22  # From CUDA 12.4 on, a record says when a call met a full queue or loaded a kernel.
_VERSION_SAFE_TO_RESTART = 24  # Before CUDA 12.6, restarting CUPTI can crash a program that has graphs.
_VERSION_SAFE_TO_DECLINE = 27  # Before CUDA 12.9, CUPTI crashes if it is given no buffer when it requests one.
# CUPTI 12.9 never finishes some of its records of whole graphs. It also waits for the device when a kind of record is
# turned off. The first version that is known to do neither is 13.0 Update 1.
_VERSION_GOOD_FOR_GRAPHS = 130001
_SERIAL_KERNEL_RECORDS = 3
_KEEPING_GIL_NS = 300_000


class Taken(Unavailable):
    """CUPTI takes one subscriber, and has one already."""


@functools.cache
def _heard_calls(cupti: ctypes.CDLL, listener: native.Listener) -> list[int]:
    """Give the listener its rules, and return the numbers by which this CUPTI knows those calls."""
    numbers, name = [], ctypes.c_char_p()
    for number in range(1, _MOST_CALLBACK_IDS):
        is_known = not cupti.cuptiGetCallbackName(_DRIVER_DOMAIN, number, ctypes.byref(name))
        if is_known and name.value and (rule := rule_for(name.value.decode())):
            listener.set_rule(number, *rule)
            numbers.append(number)
    return numbers


def _thread_list(threads: Sequence[int]) -> bytes:
    return struct.pack(f"{len(threads) + 1}Q", *threads, 0) if threads else bytes(8)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _version(cupti: ctypes.CDLL) -> int:
    version = ctypes.c_uint32()
    cupti.cuptiGetVersion(ctypes.byref(version))
    return version.value


def _is_on_pythons_clock(cupti: ctypes.CDLL) -> bool:
    reading, before = ctypes.c_uint64(), time.perf_counter_ns()
    cupti.cuptiGetTimestamp(ctypes.byref(reading))
    return before <= reading.value <= time.perf_counter_ns()


def _change_clock(listener: native.Listener, clock: str) -> int:
    """Returns CUPTI's status. A thread whose wait for the device ends during the change can crash."""
    if not driver.is_started():
        return int(load_cupti().cuptiActivityRegisterTimestampCallback(listener.address_of(clock)))
    return listener.call_while_threads_rest(listener.address_of("change_clock"), listener.address_of(clock))


def restore_clock(listener: native.Listener) -> None:
    """CUPTI keeps the timer's clock after a subscription has ended, and another profiler may expect the default."""
    if _is_on_pythons_clock(load_cupti()):
        _change_clock(listener, "default_clock")


def shut_down() -> None:
    """End CUPTI's thread and its subscription, whoever holds that. Its next call starts it again."""
    finalize, listener = load_cupti().cuptiFinalize, native.load_listener()
    if listener and driver.is_started():  # A thread that is inside CUDA meanwhile can crash.
        listener.call_while_threads_rest(finalize)
    else:
        finalize()


def is_held_idle() -> bool:
    """Whether the holder of CUPTI is recording no kernels, and CUPTI may be restarted to get it back."""
    cupti = load_cupti()
    # CUPTI refuses this kind of record while the kind that profilers use is on.
    if _version(cupti) < _VERSION_SAFE_TO_RESTART or cupti.cuptiActivityEnable(_SERIAL_KERNEL_RECORDS):
        return False
    cupti.cuptiActivityDisable(_SERIAL_KERNEL_RECORDS)
    return True


class Subscription:
    """The listener hears the process from when this is made until it is closed."""

    def __init__(self) -> None:
        if (listener := native.load_listener()) is None:
            raise Unavailable("NVIDIA makes no CUPTI for this platform")
        self.listener, self._cupti = listener, load_cupti()
        self._subscriber = ctypes.c_void_p()
        status = self._cupti.cuptiSubscribe(ctypes.byref(self._subscriber), listener.address_of("on_callback"), None)
        if status == _ANOTHER_SUBSCRIBER:
            raise Taken("it gave way to another profiler, which holds CUPTI")
        self._check(status)
        self.reports_blocking = _version(self._cupti) >= _VERSION_WITH_CAUSES
        self.is_good_for_graphs = _version(self._cupti) >= _VERSION_GOOD_FOR_GRAPHS
        self._is_over = ctypes.c_int()
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        self._flusher = threading.Thread(
            target=listener.keep_flushing, args=[ctypes.byref(self._is_over)], name="timing flusher", daemon=True
        )
        self._flusher.start()

    def _check(self, status: int) -> None:
        if status:
            text = ctypes.c_char_p()
            self._cupti.cuptiGetResultString(status, ctypes.byref(text))
            raise Unavailable(f"CUPTI would not start: {(text.value or b'error %d' % status).decode()}")

    def _start(self) -> None:
        cupti, listener = self._cupti, self.listener
        driver.call_unheard = listener.call_unheard
        driver_functions = (driver.address_of(field[0]) for field in native.DriverFunctions._fields_)
        listener.set_driver(ctypes.byref(native.DriverFunctions(*driver_functions)))
        names = (field[0] for field in native.CuptiFunctions._fields_ if field[0].startswith("cupti"))
        cupti_functions = (_address(cupti[name]) for name in names)
        abilities = self.reports_blocking, self.is_good_for_graphs
        listener.set_cupti(ctypes.byref(native.CuptiFunctions(*cupti_functions, *abilities)))
        listener.forget_streams()
        listener.reset(False)
        listener.keeps_kernels.value = listener.declines_requests.value = listener.has_stuck_thread.value = False
        # CUPTI 12.9 loses the times of the next few kernels when it is given a clock again, even the same one.
        if not _is_on_pythons_clock(cupti):
            self._check(_change_clock(listener, "pythons_clock"))
        self._lost_before = listener.lost_records.value
        on_request, on_completion = map(listener.address_of, ("on_buffer_requested", "on_buffer_completed"))
        self._check(cupti.cuptiActivityRegisterCallbacks(on_request, on_completion))
        for kind in (*_WORK_RECORDS, _OVERHEAD_RECORDS):
            self._check(cupti.cuptiActivityEnable(kind))
        for number in _RESOURCE_CALLBACKS:
            self._check(cupti.cuptiEnableCallback(1, self._subscriber, _RESOURCE_DOMAIN, number))
        for number in _heard_calls(cupti, listener):
            self._check(cupti.cuptiEnableCallback(1, self._subscriber, _DRIVER_DOMAIN, number))
        self._check(listener.record_whole_graphs(self.is_good_for_graphs))  # This needs the callbacks to be on.

    def keep_kernels(self, wanted: bool) -> None:
        """A graph is otherwise recorded as a whole where CUPTI can, which does not slow its kernels."""
        if wanted != bool(self.listener.keeps_kernels.value):
            self.listener.flush(False)
            self.listener.keeps_kernels.value = wanted
            self.listener.record_whole_graphs(self.is_good_for_graphs and not wanted)

    def lost_records(self) -> int:
        return self.listener.lost_records.value - self._lost_before

    def has_launched(self, since: int, others: Sequence[int]) -> bool:
        return bool(self.listener.count_streams(since, _thread_list(others)))

    def launches_finish_soon(self, since: int, others: Sequence[int]) -> bool:
        """Wait a moment for the launches without giving up the GIL, which a function in a stream might need."""
        patience = 0 if self.listener.has_host_functions.value else _KEEPING_GIL_NS
        return bool(self.listener.streams_finish(since, _thread_list(others), patience))

    def mark_launches(self, since: int, others: Sequence[int]) -> list[Marker]:
        found = (ctypes.c_uint64 * 2 * native.MOST_STREAMS)()
        count = self.listener.mark_streams(since, _thread_list(others), found)
        driver.check(max(0, -count))
        # Waiting for a whole context, as a stream that is out of reach needs, would break any capture in it.
        may_wait_for_context = not self.listener.captures.value
        return [
            DisposableEvent(context, event) if event else WholeContext(context)
            for context, event in found[:count]
            if context and (event or may_wait_for_context)
        ]

    def capturing_streams(self) -> dict[int, int]:
        """The thread that began each capture in progress, by its stream."""
        captures = (ctypes.c_uint64 * 2 * native.MOST_CAPTURES)()
        return {capture[0]: capture[1] for capture in captures[: self.listener.capturing_streams(captures)]}

    def _stop(self) -> None:
        self.listener.record_whole_graphs(False)
        self._cupti.cuptiEnableAllDomains(0, self._subscriber)
        # The records are turned off before the flush, so that other threads begin no more of them during it.
        for kind in (*_WORK_RECORDS, _OVERHEAD_RECORDS):
            self._cupti.cuptiActivityDisable(kind)
        # A thread that is inside a call may still request a buffer, which the next profiler would not know.
        self.listener.declines_requests.value = _version(self._cupti) >= _VERSION_SAFE_TO_DECLINE
        self.listener.flush(True)
        self._cupti.cuptiUnsubscribe(self._subscriber)

    def close(self) -> None:
        """Work that has not finished by now is reported as lost."""
        self._is_over.value = True
        try:
            self._flusher.join()
        finally:
            self._stop()
