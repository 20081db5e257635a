"""How the listener takes CUPTI, gives it up, and keeps the memory that CUPTI writes in."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pretend_cupti as pretend
import pytest

from timing.sources import cupti as source
from timing.sources import gpu, native

pytestmark = pytest.mark.skipif(not native.library_path().exists(), reason="NVIDIA makes no CUPTI for this platform")


@pytest.fixture
def cupti(tmp_path, monkeypatch):
    """A `Subscription` is made to this CUPTI, in a process that has started CUDA."""
    cupti = pretend.PretendCupti(tmp_path)
    # This CUPTI is written in Python, so a real pause, which keeps the GIL, would hold it up for a second.
    cupti.listener.call_with_threads_paused = Mock(side_effect=lambda function: function())
    monkeypatch.setattr(native, "load_listener", lambda: cupti.listener)
    monkeypatch.setattr(source, "load_cupti", Mock())
    monkeypatch.setattr(source, "_version", lambda library: 28)
    monkeypatch.setattr(source, "_configure_listener", Mock())
    monkeypatch.setattr(source.driver, "is_started", lambda: True)
    return cupti


def test_a_subscription_turns_on_what_the_listener_sees_and_leaves_nothing_on(cupti):
    cupti.call("cuLaunchKernel")  # This gives the listener its first rule.
    subscription = source.Subscription()
    assert cupti.enabled > pretend.WORK_RECORDS | {pretend.GRAPH_RECORDS}
    assert {(pretend.DRIVER_DOMAIN, 1), (pretend.RESOURCE_DOMAIN, pretend.GRAPH_NODE_CREATED)} < cupti.callbacks
    assert (pretend.DRIVER_DOMAIN, 2) not in cupti.callbacks
    subscription.close()
    assert not (cupti.enabled or cupti.callbacks or cupti.is_subscribed)


@pytest.mark.parametrize("own_calls", [0, 1])
@pytest.mark.parametrize("call", ["cuLaunchKernel", "cuEventQuery"])
def test_other_threads_get_time_to_leave_cupti_before_it_frees_their_memory(cupti, call, own_calls):
    subscription = source.Subscription()
    for _ in range(own_calls):
        cupti.call("cuLaunchKernel")
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(cupti.call, call).result()
    subscription.close()
    assert cupti.flushed_at - cupti.disabled_at > 15_000_000


def test_after_another_profiler_threads_rest_and_its_buffers_go_back_before_the_clock_changes(cupti):
    cupti.unfinished.append(cupti.request_buffer())
    source.Subscription().close()
    source.Subscription().close()
    cupti.listener.call_with_threads_paused.assert_called_once_with(cupti.listener.subscribe)
    assert cupti.clock_changes == [0]


def test_a_cupti_that_is_taken_is_left_as_it_is(cupti):
    source.Subscription().close()
    cupti.is_taken, cupti.enabled = True, set(pretend.WORK_RECORDS)
    with pytest.raises(source.AlreadySubscribed):
        source.Subscription()
    assert cupti.enabled == pretend.WORK_RECORDS


@pytest.mark.parametrize("use", [source.Subscription, source.shut_down_if_idle])
def test_a_cupti_that_can_crash_is_never_subscribed_to_or_restarted(cupti, monkeypatch, use):
    monkeypatch.setattr(source, "_version", lambda library: 24)
    with pytest.raises(source.Unavailable, match=r"before 12\.8.* install .*-U nvidia-cuda-cupti-cu12"):
        use()
    assert not (cupti.is_subscribed or cupti.callbacks)
    cupti.listener.call_with_threads_paused.assert_not_called()


@pytest.fixture
def impatient_subscription(cupti, monkeypatch):
    monkeypatch.setattr(source, "_STUCK_NS", 0)
    subscription = source.Subscription()
    yield subscription
    subscription.close()


@pytest.mark.parametrize("device", ["idle", "busy", "busy once the threads have paused"])
def test_records_that_are_held_back_are_forced_out_only_on_an_idle_device(cupti, impatient_subscription, device):
    def pause_and_call(function):
        cupti.is_busy = device != "idle"
        return function()

    cupti.listener.call_with_threads_paused = Mock(side_effect=pause_and_call)
    cupti.unfinished.append(cupti.request_buffer())
    cupti.call("cuLaunchKernel")
    cupti.is_busy = device == "busy"
    assert not cupti.finished_calls()
    impatient_subscription.free_stuck_records()
    assert len(cupti.finished_calls()) == (device == "idle")
    assert cupti.listener.call_with_threads_paused.called == (device != "busy")


def test_records_that_are_only_late_are_not_forced(cupti, impatient_subscription):
    cupti.complete(pretend.kernel(cupti.call("cuLaunchKernel"), 1000, 3000))
    impatient_subscription.free_stuck_records()
    cupti.listener.call_with_threads_paused.assert_called_once_with(cupti.listener.subscribe)


def test_a_listener_that_will_not_load_leaves_the_timing_to_events(monkeypatch):
    monkeypatch.setattr(native, "load_listener", Mock(side_effect=OSError("blocked by a policy")))
    monkeypatch.setenv("TIMING_CUPTI", "1")
    monkeypatch.setattr(gpu, "announce_profilers", Mock())
    (calls := gpu.GpuCalls()).start()
    assert calls.subscription is None and "blocked by a policy" in calls.why_no_cupti


@pytest.mark.parametrize("records", [set(), pretend.WORK_RECORDS])
def test_only_an_idle_profiler_loses_cupti(cupti, records):
    cupti.is_taken, cupti.enabled = True, set(records)
    assert source.shut_down_if_idle() == (not records)
    cupti.listener.call_with_threads_paused.assert_called_once()
    assert (cupti.is_taken, cupti.enabled) == (bool(records), records)


def test_buffers_are_given_out_only_during_a_subscription(cupti):
    for _ in range(2):
        subscription = source.Subscription()
        assert used_buffer(cupti)
        subscription.close()
        assert not cupti.request_buffer()


def test_an_old_cupti_always_gets_its_buffer(cupti):
    cupti.introduce(may_decline_requests=False)
    source.Subscription().close()
    assert used_buffer(cupti)


def test_a_subscription_that_is_interrupted_or_has_no_owner_is_ended(cupti, monkeypatch):
    cupti.listener.subscribe()
    cupti.listener.has_stuck_thread.value = True
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        source.Subscription()
    assert not (cupti.enabled or cupti.is_subscribed or cupti.listener.has_stuck_thread.value)


def used_buffer(cupti):
    cupti.complete(buffer=(buffer := cupti.request_buffer()))
    return buffer.value


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_buffer_is_left_alone_for_a_second_and_is_then_used_again(cupti, is_forced):
    first, start = cupti.request_buffer(), time.perf_counter()
    ctypes.memset(first, 7, 64)
    if is_forced:
        cupti.unfinished.append(first)
        cupti.finished_calls(is_last=True)
    else:
        cupti.complete(buffer=first)
    while used_buffer(cupti) != first.value:
        assert time.perf_counter() < start + 8
        time.sleep(0.01)
    assert time.perf_counter() > start + 1
    assert ctypes.string_at(first, 64) == bytes([7] * 64)


def test_another_profilers_buffer_is_never_given_out(cupti):
    foreign = ctypes.create_string_buffer(1024)
    cupti.complete(buffer=ctypes.c_void_p(ctypes.addressof(foreign)))
    ours = used_buffer(cupti)
    time.sleep(1.05)
    assert used_buffer(cupti) == ours


@pytest.fixture
def listener(tmp_path):
    return pretend.PretendCupti(tmp_path).listener


def test_other_threads_rest_before_and_during_a_quiet_call(listener):
    awake_at, is_over = [], threading.Event()

    def stay_awake():
        while not is_over.wait(0.0005):
            awake_at.append(time.perf_counter_ns())

    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(stay_awake)
        while not awake_at:
            time.sleep(0.001)
        called_at = listener.call_with_threads_paused(listener.address_of("pythons_clock"))
        is_over.set()
    assert not [moment for moment in awake_at if called_at - 15_000_000 < moment <= called_at]


def test_a_quiet_call_that_needs_the_gil_still_returns(listener):
    assert listener.call_with_threads_paused(ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: 42)) == 42
