"""Traces every library's driver calls on every thread, and times their work, through CUPTI and the native listener."""

import ctypes
import functools
import struct
import threading
from collections.abc import Sequence
from time import perf_counter_ns as now
from typing import Any, NamedTuple

from timing.clocks import driver
from timing.clocks.installing import CUPTI_PACKAGES, install_command
from timing.clocks.markers import DisposableEvent, Marker, WholeContext
from timing.sources import native
from timing.sources.cupti_library import Unavailable, load_cupti
from timing.sources.driver_calls import rule_for

_DRIVER_DOMAIN = 1
_MOST_CALLBACK_IDS = 2000
_ANOTHER_SUBSCRIBER = 39
# This is CUDA 12.8. Under an R580 driver, CUPTI 12.4, 12.5 and 12.6 each gave wrong times for graphs that allocate, and
# crashed in the launch of a graph, even after the subscription had ended.
_OLDEST_VERSION = 26
_VERSION_SAFE_TO_DECLINE = 27  # Before CUDA 12.9, CUPTI crashes if it is given no buffer when it requests one.
# CUPTI 12.9 never finishes some of its records of whole graphs. It also waits for the device when a kind of record is
# turned off. The first version that is known to do neither is 13.0 Update 1.
_VERSION_GOOD_FOR_GRAPHS = 130001
_KEEPING_GIL_NS = 300_000
_STUCK_NS = 1_000_000_000  # Records this late may be stuck. A recorder waits twice as long for its last ones.


class AlreadySubscribed(Unavailable):
    """CUPTI takes one subscriber, and has one already."""


def _thread_list(threads: Sequence[int]) -> bytes:
    return struct.pack(f"{len(threads) + 1}Q", *threads, 0) if threads else bytes(8)


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _version(cupti: ctypes.CDLL) -> int:
    version = ctypes.c_uint32()
    cupti.cuptiGetVersion(ctypes.byref(version))
    return version.value


class _Abilities(NamedTuple):
    """What this version of CUPTI can do. These are the last fields of `native.CuptiFunctions`."""

    is_good_for_graphs: bool
    may_decline_requests: bool


def _abilities(cupti: ctypes.CDLL) -> _Abilities:
    version = _version(cupti)
    return _Abilities(version >= _VERSION_GOOD_FOR_GRAPHS, version >= _VERSION_SAFE_TO_DECLINE)


@functools.cache
def _configure_listener(cupti: ctypes.CDLL, listener: native.Listener) -> None:
    """Give the listener the driver's functions and CUPTI's, and its rules by the numbers that this CUPTI uses."""
    driver.call_untraced = listener.call_untraced
    driver_functions = (driver.address_of(field[0]) for field in native.DriverFunctions._fields_)
    listener.set_driver(ctypes.byref(native.DriverFunctions(*driver_functions)))
    names = (field[0] for field in native.CuptiFunctions._fields_ if field[0].startswith("cupti"))
    cupti_functions = (_address(cupti[name]) for name in names)
    listener.set_cupti(ctypes.byref(native.CuptiFunctions(*cupti_functions, *_abilities(cupti))))
    name = ctypes.c_char_p()
    for number in range(1, _MOST_CALLBACK_IDS):
        is_known = not cupti.cuptiGetCallbackName(_DRIVER_DOMAIN, number, ctypes.byref(name))
        if is_known and name.value and (rule := rule_for(name.value.decode())):
            listener.set_rule(number, *rule)


def _ready_listener() -> native.Listener:
    """Return the listener, once it has the functions of a CUPTI that is safe to call. Otherwise raise `Unavailable`."""
    try:
        listener = native.load_listener()
    except OSError as error:
        raise Unavailable(f"the timer's listener would not load: {error}") from None
    if listener is None:
        raise Unavailable("NVIDIA makes no CUPTI for this platform")
    if _version(cupti := load_cupti()) < _OLDEST_VERSION:
        update = install_command("-U", CUPTI_PACKAGES[12])
        raise Unavailable(
            "a CUPTI before 12.8 can crash a program that launches graphs; "
            f"update PyTorch if that brought it, or else run `{update}`"
        )
    _configure_listener(cupti, listener)
    return listener


def restore_clock(listener: native.Listener) -> None:
    """Give CUPTI its default clock back. It keeps the timer's after a subscription, which may mislead a profiler."""
    if listener.is_on_pythons_clock():
        load_cupti().cuptiActivityRegisterTimestampCallback(listener.address_of("default_clock"))


def shut_down() -> None:
    """End CUPTI's thread, in a process that has not started CUDA. Its next call starts it again."""
    load_cupti().cuptiFinalize()


def shut_down_if_idle() -> bool:
    """End the subscription of a profiler that is recording no kernels, and return whether that could be done."""
    listener = _ready_listener()
    return bool(listener.call_with_threads_paused(listener.shut_down_if_idle))


class Subscription:
    """The listener traces the process from when a subscription is made until it is closed. There is one at a time."""

    def __init__(self) -> None:
        listener = self.listener = _ready_listener()
        self.is_good_for_graphs = _abilities(load_cupti()).is_good_for_graphs
        listener.unsubscribe()  # A Ctrl-C may have left an earlier subscription with no owner.
        listener.forget_streams()
        listener.reset(False)
        listener.keeps_kernels.value = False
        self._is_over = ctypes.c_int()
        self._flusher = threading.Thread(
            target=listener.keep_flushing, args=[ctypes.byref(self._is_over)], name="timing flusher", daemon=True
        )
        try:
            self._subscribe()
            self._lost_before = listener.lost_records.value
            self._flusher.start()
        except BaseException:
            self._is_over.value = True
            listener.unsubscribe()
            raise

    def _subscribe(self) -> None:
        """Subscribe. After another profiler this forces a flush, which can crash a thread that is inside CUDA."""
        listener = self.listener
        # CUPTI is still on Python's clock only if the timer has subscribed before, and has not given way since.
        may_follow_profiler = driver.is_started() and not listener.is_on_pythons_clock()
        status = listener.call_with_threads_paused(listener.subscribe) if may_follow_profiler else listener.subscribe()
        if status == _ANOTHER_SUBSCRIBER:
            raise AlreadySubscribed("it gave way to another profiler, which holds CUPTI")
        if status:
            text = ctypes.c_char_p()
            load_cupti().cuptiGetResultString(status, ctypes.byref(text))
            raise Unavailable(f"CUPTI would not start: {(text.value or b'error %d' % status).decode()}")

    def keep_kernels(self, wanted: bool) -> None:
        """Record each kernel, or else whole graphs where CUPTI can, which does not slow their kernels."""
        if wanted != bool(self.listener.keeps_kernels.value):
            self.listener.flush(False)
            self.listener.keeps_kernels.value = wanted
            self.listener.record_whole_graphs(self.is_good_for_graphs and not wanted)

    def free_stuck_records(self) -> None:
        """Force out the records that wait behind one that CUPTI will never finish.

        CUPTI 12.9 can spoil one launch's records when two threads begin to launch at once. It then hands over no later
        buffer. Forcing loses the times of unfinished work, so this does nothing unless every stream is idle.
        """
        listener = self.listener
        stalled_at = listener.complete_until.value
        if self.is_good_for_graphs or now() - stalled_at < _STUCK_NS or not self.launches_finish_soon(0, ()):
            return
        listener.flush(False)
        # In an exit handler Python may start no thread to keep the GIL, and unsubscribing will force the records out.
        if listener.complete_until.value == stalled_at and threading.main_thread().is_alive():
            listener.call_with_threads_paused(listener.force_flush)

    def lost_records(self) -> int:
        return self.listener.lost_records.value - self._lost_before

    def has_launched(self, since: int, others: Sequence[int]) -> bool:
        return bool(self.listener.count_streams(since, _thread_list(others)))

    def launches_finish_soon(self, since: int, others: Sequence[int]) -> bool:
        """Wait a moment for the launches without giving up the GIL, which a function in a stream might need."""
        timeout = 0 if self.listener.has_host_functions.value else _KEEPING_GIL_NS
        return bool(self.listener.streams_finish(since, _thread_list(others), timeout))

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

    def close(self) -> None:
        """Unsubscribe. Work that has not finished by now is reported as lost."""
        self._is_over.value = True
        try:
            self._flusher.join()
        finally:
            self.listener.unsubscribe()
