"""Setting up a device's clocks, also from several threads at once, on a pretend driver."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from time import perf_counter_ns as now
from unittest.mock import Mock

import numpy as np
import pytest

from timing.clocks import driver, events, gate
from timing.clocks.stamps.cuda import CudaStamps
from timing.clocks.stamps.ring import NUMBER_BITS, SLOTS
from timing.sources import native
from timing.support.errors import DeviceError

THREADS = 4


@pytest.fixture(autouse=True)
def pretend_driver(monkeypatch):
    memory, handles = np.zeros(2 * SLOTS, np.int64), count(100)
    monkeypatch.setattr(driver, "in_context", lambda context: nullcontext())
    monkeypatch.setattr(driver, "get", lambda *arguments: next(handles))
    monkeypatch.setattr(driver, "new_stream", lambda: next(handles))
    monkeypatch.setattr(driver, "load_kernel", lambda ptx, name: let_other_threads_run())
    monkeypatch.setattr(driver, "mapped_memory", lambda size: (memory.ctypes.data, 0))


def let_other_threads_run():
    time.sleep(0.003)


def at_once(function):
    ready = threading.Barrier(THREADS)

    def call(_):
        ready.wait(30)
        return function()

    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(call, range(THREADS)))


@pytest.mark.skipif(not native.library_path().exists(), reason="the listener is not built for this platform")
def test_a_finishing_time_is_read_after_the_wait_and_a_failure_is_raised(monkeypatch):
    seen, function = [], ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint64)
    functions = {
        "queue": function(lambda status: status),
        "cuStreamSynchronize": function(lambda stream: seen.append((stream, now())) or 0),
    }
    monkeypatch.setattr(driver, "address_of", lambda name: ctypes.cast(functions[name], ctypes.c_void_p).value)
    monkeypatch.setattr(driver, "attempt", Mock())
    monkeypatch.setattr(driver, "call_and_wait", native.load_listener().call_and_wait)
    finished = driver.finishing_time(7, "queue", 0)
    with pytest.raises(DeviceError, match="CUDA error 700"):
        driver.finishing_time(8, "queue", 700)
    ((stream, waited),) = seen
    assert stream == 7 and waited <= finished <= now()


def test_no_thread_takes_anothers_stamp_for_its_own(monkeypatch):
    stamps, true_offset, writing = CudaStamps(context=1), 123_456_789, threading.Lock()

    def finishing_time(stream, name, number):
        with writing:
            stamps.ring.slots[stamps.ring.end()] = 1 << NUMBER_BITS | number, now() - true_offset
        seen = now()
        let_other_threads_run()
        return seen

    monkeypatch.setattr(driver, "arguments_for_one_thread", lambda kernel, stream, ring, number: nullcontext([number]))
    monkeypatch.setattr(driver, "finishing_time", finishing_time)
    assert min(at_once(stamps.clock_offset)) >= true_offset  # Waking can only make an offset too large.


def test_events_are_placed_rightly_while_other_threads_align(monkeypatch):
    passed_at, queue_ns = {}, 1_000_000

    def record(name, event, stream, wait=0):
        passed_at[event] = now() + wait

    def finishing_time(stream, *call):
        record(*call)
        seen = now()
        let_other_threads_run()
        return seen

    def error_of_a_pair():
        pool.align()
        first, second = pool.record(stream=7), pool.record(stream=7)
        truth = passed_at[first.handle]
        let_other_threads_run()
        return pool.read(first, second)[0] - truth

    monkeypatch.setattr(driver, "call", record)
    monkeypatch.setattr(driver, "attempt_traced", lambda *call: record(*call, wait=queue_ns) or 0)
    monkeypatch.setattr(driver, "finishing_time", finishing_time)
    monkeypatch.setattr(events, "_elapsed", lambda first, second: passed_at[second] - passed_at[first])
    pool = events.EventPool(context=1)
    assert min(at_once(error_of_a_pair)) >= 0  # Waking can only make a time too late.


def test_threads_that_begin_together_open_the_gate_that_they_closed(monkeypatch):
    monkeypatch.setattr(gate, "_gates", {})
    assert set(at_once(lambda: gate.gate_of(1))) == {gate.gate_of(1)}
