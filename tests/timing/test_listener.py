"""The native listener, on any machine that it is built for."""

import gc
import importlib.util
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pretend_cupti as pretend
import pytest
from hypothesis import given
from hypothesis import strategies as st

from timing.clocks.events import Event
from timing.sources import event_pairs, native, sites
from timing.sources.calls import Kind
from timing.sources.driver_calls import Special, rule_for
from timing.sources.gpu import GpuCalls
from timing.sources.native import build

pytestmark = pytest.mark.skipif(not native.library_path().exists(), reason="NVIDIA makes no CUPTI for this platform")


@pytest.fixture
def cupti(tmp_path, monkeypatch):
    monkeypatch.setattr(sites, "by_key", {})
    return pretend.PretendCupti(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", build.TARGETS)
def test_each_committed_library_is_what_its_source_builds(need, tmp_path, name):
    need(importlib.util.find_spec("ziglang"), "needs the extra `dev`")
    assert build.build(name, tmp_path).read_bytes() == (build.HERE / name).read_bytes()


def test_a_launch_gets_its_work_on_pythons_own_clock(cupti):
    before = time.perf_counter_ns()
    launch = cupti.call("cuLaunchKernel")
    after = time.perf_counter_ns()
    cupti.complete(pretend.kernel(launch, 1000, 3000))
    (call,) = cupti.finished_calls()
    assert (call.kind, call.thread, call.stream) == (Kind.LAUNCH, threading.get_ident(), pretend.STREAM)
    assert (call.work_start, call.work_end) == (1000, 3000)
    assert before <= call.start <= call.end <= after


def test_records_in_any_order_reach_their_own_calls(cupti):
    @given(st.permutations(range(12)))
    def check(order):
        launches = [cupti.call("cuLaunchKernel") for _ in order]
        for first in range(0, 12, 3):
            cupti.complete(*(pretend.kernel(launches[i], 100 + i, 200 + i) for i in order[first : first + 3]))
        assert [call.work_start for call in cupti.finished_calls()] == list(range(100, 112))

    check()


def test_a_call_is_held_back_while_its_record_may_still_come(cupti):
    buffer = cupti.request_buffer()
    launch = cupti.call("cuLaunchKernel")
    returned = time.perf_counter_ns()
    cupti.call("cuCtxSynchronize")
    assert cupti.finished_calls() == []
    assert cupti.listener.complete_until.value < returned
    cupti.complete(pretend.kernel(launch, 1000, 3000), buffer=buffer)
    assert [call.kind for call in cupti.finished_calls()] == [Kind.LAUNCH, Kind.WAIT]
    assert cupti.listener.complete_until.value > returned


def test_work_with_no_time_is_lost_and_is_not_short(cupti):
    unfinished, _ = cupti.call("cuLaunchKernel"), cupti.call("cuLaunchKernel")
    cupti.complete(pretend.kernel(unfinished, 1000, 0))
    assert [call.kind for call in cupti.finished_calls(is_last=True)] == [Kind.LOST] * 2
    assert cupti.listener.lost_records.value == 1


@pytest.mark.parametrize("has_record", [True, False])
def test_a_launch_with_no_record_at_all_shows_that_cupti_has_lost_track_of_a_thread(cupti, has_record):
    cupti.complete(pretend.kernel(cupti.call("cuLaunchKernel"), 1000, 0))
    cupti.finished_calls(is_last=True)
    cupti.complete(pretend.kernel(999, 1000, 0))  # This record of an earlier subscription must excuse no launch.
    cupti.listener.reset(False)
    launch = cupti.call("cuLaunchKernel")
    cupti.call("cuMemcpyAsync", 1, 2, 4096)  # A copy from the host to the host has no record either.
    cupti.complete(*[pretend.kernel(launch, 1000, 0)] * has_record)
    cupti.finished_calls(is_last=True)
    assert cupti.listener.has_stuck_thread.value == (not has_record)


def test_launches_that_share_a_correlation_are_lost_and_none_takes_the_work_of_the_others(cupti):
    stuck = cupti.call("cuLaunchKernel")
    cupti.call("cuStreamSynchronize", correlation=stuck)
    with ThreadPoolExecutor(1) as other_thread:
        sound = other_thread.submit(cupti.call, "cuLaunchKernel").result()
    assert not cupti.listener.has_stuck_thread.value
    cupti.call("cuMemcpyAsync", 1, 2, 4096, correlation=stuck)
    assert cupti.listener.has_stuck_thread.value
    cupti.complete(pretend.kernel(stuck, 100, 200), pretend.kernel(sound, 300, 400), pretend.kernel(stuck, 800, 900))
    seen = [(call.kind, call.work_end) for call in cupti.finished_calls()]
    assert seen == [(Kind.LOST, 0), (Kind.WAIT, 0), (Kind.LAUNCH, 400), (Kind.LOST, 0)]

    cupti.call("cuLaunchKernel", correlation=stuck)
    cupti.complete(pretend.kernel(stuck, 1000, 1100))
    assert [call.kind for call in cupti.finished_calls()] == [Kind.LOST]


def test_a_new_subscription_may_use_a_correlation_again(cupti):
    for _ in range(2):
        cupti.listener.reset(False)
        cupti.complete(pretend.kernel(cupti.call("cuLaunchKernel", correlation=5), 100, 200))
        assert [(call.kind, call.work_end) for call in cupti.finished_calls()] == [(Kind.LAUNCH, 200)]


@pytest.mark.parametrize(
    ("name", "direction", "memory", "kind"),
    [
        ("cuMemcpyAsync", pretend.TO_DEVICE, pretend.PAGEABLE, Kind.UPLOAD),
        ("cuMemcpyAsync", pretend.TO_DEVICE, pretend.PINNED, Kind.QUEUED_UPLOAD),
        ("cuMemcpyDtoHAsync_v2", pretend.TO_HOST, pretend.PAGEABLE, Kind.READBACK),
        ("cuMemcpyDtoHAsync_v2_ptsz", pretend.TO_HOST, pretend.PINNED, Kind.QUEUED_READBACK),
        ("cuMemcpyDtoH_v2", pretend.TO_HOST, pretend.PINNED, Kind.READBACK),
        ("cuMemcpyAsync", pretend.WITHIN_DEVICE, pretend.DEVICE, Kind.LAUNCH),
    ],
)
def test_a_copy_is_known_by_its_record(cupti, name, direction, memory, kind):
    cupti.complete(pretend.copy(cupti.call(name, 1, 2, 4096), 1000, 3000, direction, memory, 4096))
    assert [(call.kind, call.nbytes) for call in cupti.finished_calls()] == [(kind, 4096)]


@pytest.mark.parametrize("place", range(3))
def test_a_graph_with_an_unfinished_kernel_is_lost_and_not_short(cupti, place):
    launch = cupti.call("cuGraphLaunch", 1)
    records = [pretend.kernel(launch, 1000, 3000), pretend.kernel(launch, 3000, 4000)]
    records.insert(place, pretend.kernel(launch, 0, 0))
    cupti.complete(*records)
    assert [(call.kind, call.work_end) for call in cupti.finished_calls()] == [(Kind.LOST, 0)]


def test_an_unfinished_kernel_is_remembered_until_its_launch_returns(cupti):
    def hand_over_early():
        cupti.complete(pretend.kernel(9, 0, 0))
        cupti.finished_calls()

    cupti.complete(pretend.kernel(cupti.call("cuGraphLaunch", 1, meanwhile=hand_over_early, correlation=9), 1000, 2000))
    assert [call.kind for call in cupti.finished_calls()] == [Kind.LOST]


def test_a_full_queue_is_attributed_to_the_call_that_met_it(cupti):
    launch = cupti.call("cuLaunchKernel")
    cupti.complete(pretend.overhead(launch, 10, 510, pretend.COMMAND_BUFFER_FULL), pretend.kernel(launch, 1000, 3000))
    assert [(call.blocked, call.work_end) for call in cupti.finished_calls()] == [(500, 3000)]


def test_what_runs_nothing_is_not_seen(cupti):
    cupti.call("cuLaunchKernel", meanwhile=cupti.add_graph_node)
    cupti.call("cuLaunchKernel", status=1)
    cupti.call("cuMemcpyAsync", 1, 2, 0)
    cupti.call("cuEventQuery", status=pretend.NOT_READY)
    assert cupti.finished_calls() == []


def test_a_loop_of_queries_is_one_wait(cupti):
    for status in [pretend.NOT_READY] * 200 + [0]:
        cupti.call("cuStreamQuery", status=status)
    calls = cupti.finished_calls()
    assert {call.kind for call in calls} == {Kind.POLL}
    assert len(calls) < 50  # A busy machine can pause the loop, and so divide it.


def test_a_wait_is_named_by_the_line_that_made_it_on_any_thread(cupti, tmp_path):
    script = tmp_path / "größe 模型.py"
    code = compile("def wait():\n    cupti.call('cuCtxSynchronize')\n", str(script), "exec")
    exec(code, names := {"cupti": cupti})
    thread = threading.Thread(target=names["wait"])
    thread.start()
    thread.join()
    (call,) = cupti.finished_calls()
    assert (call.kind, call.thread) == (Kind.WAIT, thread.ident)
    assert sites.by_key[call.site].users_places[1][:2] == (str(script), 2)


def test_code_that_takes_the_place_of_freed_code_has_its_own_lines(cupti):
    for cell in range(8):
        exec(compile("\n" * (cell % 2) + "cupti.call('cuCtxSynchronize')", f"cell{cell // 2}.py", "exec"))
    places = [sites.by_key[call.site].users_places[1][:2] for call in cupti.finished_calls()]
    assert places == [(f"cell{cell // 2}.py", 1 + cell % 2) for cell in range(8)]


def test_two_threads_can_each_capture_their_default_stream(cupti):
    def capture():
        cupti.call("cuStreamBeginCapture_v2_ptsz", 0)
        cupti.call("cuStreamEndCapture_ptsz", 0)

    cupti.call("cuStreamBeginCapture_v2_ptsz", 0)
    thread = threading.Thread(target=capture)
    thread.start()
    thread.join()
    assert cupti.listener.captures.value == 1


def test_no_python_runs_in_a_callback(cupti):
    called = []
    cupti.call("cuCtxSynchronize")
    gc.collect()  # A collection would run the callbacks of Hypothesis, which are Python.
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    cupti.call("cuCtxSynchronize")
    sys.setprofile(None)
    assert called == ["call"]


def test_graphs_are_recorded_whole_until_one_from_before_is_launched(cupti):
    """CUPTI would crash on that one."""
    cupti.build_graph(11)
    cupti.complete(pretend.graph(cupti.call("cuGraphLaunch", 11), 1000, 9000))
    assert pretend.GRAPH_RECORDS in cupti.enabled
    while_launching = []
    older = cupti.call("cuGraphLaunch", 22, meanwhile=lambda: while_launching.extend(cupti.enabled))
    assert pretend.GRAPH_RECORDS not in while_launching
    cupti.complete(pretend.kernel(older, 9000, 9500), pretend.kernel(older, 9600, 9900))
    graphs = [call for call in cupti.finished_calls() if call.kind == Kind.GRAPH]
    assert [(call.work_start, call.work_end) for call in graphs] == [(1000, 9000), (9000, 9900)]


def test_a_graph_between_events_is_timed_from_its_first_kernel_to_its_second_event(cupti, monkeypatch):
    def record(stream):
        return Event(1, time.perf_counter_ns())

    pool = Mock(context=1, card=0, record=record, read=lambda first, _: (first.issued, first.issued + 5_100_000))
    monkeypatch.setattr(event_pairs, "pool_of", lambda context: pool)
    monkeypatch.setattr(event_pairs, "driver", MagicMock(LEGACY_STREAM=1, PER_THREAD_STREAM=2, is_capturing=bool))
    source, ready = GpuCalls(), []
    source.subscription, source._native = Mock(), cupti.listener
    source.sinks = [SimpleNamespace(packed_calls=bytearray(), note_conditions=Mock())]
    cupti.listener.prepare_for_graph(22)
    cupti.listener.time_by_events(22)

    buffer, pair = cupti.request_buffer(), source.pairs.begin(1, 0)
    launch = cupti.call("cuGraphLaunch", 22)
    source.pairs.end(pair, Kind.GRAPH)
    assert source.gather(ready, time.perf_counter_ns(), True) < pair.call.end and not ready
    began = pair.first.issued + 100_000
    cupti.complete(pretend.kernel(launch, began, began + 2000), buffer=buffer)
    source.gather(ready, time.perf_counter_ns(), True)
    assert [(call.kind, call.work_end - call.work_start) for call in ready if call.work_end] == [
        (Kind.GRAPH, 5_000_000)
    ]


def graph_between_events(cupti):
    cupti.enabled |= pretend.WORK_RECORDS
    cupti.listener.prepare_for_graph(22)
    cupti.listener.time_by_events(22)


def records_during_a_launch(cupti, status=0, meanwhile=lambda: None):
    during = set()
    cupti.call("cuGraphLaunch", 22, status=status, meanwhile=lambda: (meanwhile(), during.update(cupti.enabled)))
    return during


def launch_on_another_thread(cupti):
    thread = threading.Thread(target=cupti.call, args=["cuLaunchKernel"])
    thread.start()
    thread.join()


@pytest.mark.parametrize("status", [0, 1])
def test_a_graph_between_events_is_not_traced(cupti, status):
    graph_between_events(cupti)
    assert records_during_a_launch(cupti, status) == set()
    assert cupti.enabled == pretend.WORK_RECORDS and not cupti.listener.has_slowed_graphs.value


def test_tracing_is_not_paused_for_a_table_of_kernels(cupti):
    graph_between_events(cupti)
    cupti.listener.keeps_kernels.value = True
    assert records_during_a_launch(cupti) == pretend.WORK_RECORDS
    assert cupti.listener.has_slowed_graphs.value


@pytest.mark.parametrize(("kernels", "is_told"), [(3, False), (100, True)])
def test_tracing_a_large_graph_is_told(cupti, kernels, is_told):
    source, conditions, buffer = GpuCalls(), {}, cupti.request_buffer()
    source.subscription, source._native = Mock(), cupti.listener
    source.sinks = [SimpleNamespace(packed_calls=None, note_conditions=conditions.update)]
    launch = cupti.call("cuGraphLaunch", 22)
    for index in range(kernels):
        cupti.complete(pretend.kernel(launch, 1000 + index, 1001 + index))
    cupti.complete(buffer=buffer)
    source.gather([], time.perf_counter_ns(), True)
    assert ("graph_tracing" in conditions) == is_told


def test_another_threads_launch_ends_the_pauses(cupti):
    graph_between_events(cupti)
    assert records_during_a_launch(cupti, meanwhile=lambda: launch_on_another_thread(cupti)) == pretend.WORK_RECORDS
    assert records_during_a_launch(cupti) == pretend.WORK_RECORDS


def test_kernels_are_kept_by_name_only_when_wanted(cupti):
    cupti.complete(pretend.kernel(cupti.call("cuLaunchKernel"), 1000, 3000))
    cupti.listener.keeps_kernels.value = True
    cupti.complete(pretend.kernel(2, 4000, 5000), pretend.copy(3, 6000, 6500, pretend.TO_HOST, pretend.PINNED, 64))
    assert cupti.listener.take_kernels() == [
        ("step", pretend.STREAM, 4000, 5000, None),
        ("copy, device to host", pretend.STREAM, 6000, 6500, 64),
    ]


def test_only_the_streams_of_the_wanted_threads_are_waited_for(cupti):
    since, nobody = time.perf_counter_ns(), bytes(8)
    for stream in (0x100, 0x200, 0x100):
        cupti.call("cuLaunchKernel", 0, 0, 0, 0, 0, stream)
    assert cupti.listener.count_streams(since, nobody) == 2
    assert cupti.listener.count_streams(since, threading.get_ident().to_bytes(8, "little") + nobody) == 0
    assert cupti.listener.count_streams(time.perf_counter_ns() + 1, nobody) == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("cuLaunchKernelEx_ptsz", Kind.LAUNCH),
        ("cuMemsetD8Async", Kind.LAUNCH),
        ("cuMemcpyHtoD_v2_ptds", Special.BLOCKING_COPY),
        ("cuMemAllocFromPoolAsync", Kind.ALLOCATE),
        ("cuCtxSynchronize_v2", Kind.WAIT),
        ("cuCtxGetCurrent", None),
    ],
)
def test_the_drivers_calls_have_rules(name, kind):
    rule = rule_for(name)
    assert (rule and rule.kind) == kind
