"""A second card, Windows's driver model, an older NVML and a coarse clock, as stand-ins."""

import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pynvml
import pytest
import warp as wp
from virtual import VirtualGpu, VirtualStamps, record, recording, records, steady

from timing.benchmark.device import WrongCardError, bench_on_device
from timing.benchmark.sampling import Job
from timing.clocks import driver
from timing.clocks.events import Event
from timing.log.reader import read_log
from timing.recording.devices import brackets
from timing.sources import conditions, event_pairs, libraries, warp_cuda
from timing.sources.calls import Kind, stream_key
from timing.support.patches import Patches

FIRST, SECOND = (
    SimpleNamespace(context=context, stream=SimpleNamespace(cuda_stream=context + 1), is_cpu=False)
    for context in (100, 200)
)


@pytest.fixture
def two_cards(monkeypatch):
    names = vars(libraries.warp_library())
    core, pairs = SimpleNamespace(**{name: lambda *_: 1 for name in names}), Mock()
    runtime = Mock(core=core, context_map={100: FIRST, 200: SECOND})
    for module in (warp_cuda, brackets):
        monkeypatch.setattr(module, "warp_runtime", lambda: runtime)
    monkeypatch.setattr(warp_cuda, "warp_library", lambda: core)
    monkeypatch.setattr(wp, "get_device", lambda name: FIRST)
    monkeypatch.setattr(driver, "context_of", lambda stream: stream // 100 * 100)
    warp_cuda.wrap_warps_calls(Patches(), pairs)
    return runtime, lambda: [call.args[:2] for call in pairs.begin.call_args_list]


def test_a_call_is_timed_in_its_own_context_or_else_the_current_one(two_cards):
    runtime, places = two_cards
    for name in ("array_scan_int", "memset", "memtile", "array_fill", "mesh_create", "volume_index_from_tiles"):
        getattr(runtime.core, f"wp_{name}_device")(200, 0, 0, 0, 2**64 - 1)
    wp.Mesh.refit(Mock(id=7, device=SECOND, runtime=runtime))
    assert places() == [(100, 101)] + [(200, 201)] * 6


def test_another_cards_stream_is_not_bracketed_with_this_cards_events(two_cards, monkeypatch):
    monkeypatch.setattr(brackets, "current_streams", lambda: [105])
    monkeypatch.setattr(brackets.gpu_calls, "sees_warp", True)
    assert (brackets.likeliest_handle(100), brackets.likeliest_handle(200)) == (105, 201)


@pytest.fixture
def nvml(monkeypatch):
    """An old driver's NVML, in which a card is its id."""

    def add(name, answer):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)

    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", Mock(side_effect=pynvml.NVMLError_FunctionNotFound))
    add("HandleByUUID", str)
    add("Temperature", lambda card, _: int(card))
    add("CurrentClocksThrottleReasons", int)
    for name in ("nvmlInit", "nvmlShutdown", "nvmlSystemGetDriverVersion"):
        monkeypatch.setattr(pynvml, name, str)
    return add


class OnTheSecondCard(VirtualGpu):
    card, follows_work = driver.Card("cuda:0", "First", "32"), True

    def move_to(self, alias):
        self.card = driver.Card(alias, "Second", "68")

    def gather(self, ready, until, is_urgent):
        complete_until = super().gather(ready, until, is_urgent)
        ready[:] = [call._replace(stream=stream_key(1, 7)) for call in ready]
        return complete_until


def test_the_log_and_the_conditions_are_those_of_the_card_that_did_the_work(log, nvml):
    record(log, 3, steady(1), OnTheSecondCard())
    run = read_log(log)
    assert (run.header["device"], run.header["device_name"]) == ("cuda:1", "Second")
    noted = run.last("conditions")
    assert (noted["card"], noted["temperature_c"], noted["throttled"]) == ("Second", [68, 68], ["heat", "power cap"])


def test_a_card_is_read_where_python_starts_no_more_threads(nvml, monkeypatch):
    monkeypatch.setattr(conditions.threading.Thread, "start", Mock(side_effect=RuntimeError))
    (watcher := conditions.Conditions(driver.Card("cuda:0", "First", "32"))).close()
    assert watcher.record["temperature_c"] == [32, 32]


def test_a_benchmark_finds_its_card(nvml):
    card = OnTheSecondCard()
    card.follows_work = False
    with pytest.raises(WrongCardError, match="cuda:1"):
        bench_on_device(Job(lambda: card.launch(1), None, 1), card, None, None, Mock(), may_move=True)


@pytest.mark.parametrize(
    ("memory", "drawing", "others"), [(None, [-1, -2], 0), (None, [-1], 1), (None, None, 0), (5, None, 2)]
)
def test_on_windows_desktop_programs_are_not_rivals(nvml, monkeypatch, memory, drawing, others):
    def listing(*pids):
        return lambda card: [SimpleNamespace(pid=pid, usedGpuMemory=memory) for pid in pids]

    nvml("ComputeRunningProcesses", listing(-1, -2, os.getpid()))
    if drawing:
        nvml("GraphicsRunningProcesses", listing(*drawing))
    monkeypatch.setattr(conditions, "sys", SimpleNamespace(platform="win32", getprofile=bool, gettrace=bool))
    watcher = conditions.Conditions(OnTheSecondCard.card)
    watcher.close()
    assert watcher.record["other_processes"] == others


@pytest.mark.parametrize(("batches", "is_capturing"), [(True, False), (True, True), (False, False)])
def test_a_batch_is_flushed_behind_the_second_event_and_before_the_gate_opens(monkeypatch, batches, is_capturing):
    steps = []
    pool = Mock(card=0, record=lambda stream: steps.append("event") or Event(1, 0))
    gate = SimpleNamespace(close=lambda stream: 1, open=lambda ticket: steps.append("open"))
    monkeypatch.setattr(event_pairs, "pool_of", lambda context: pool)
    monkeypatch.setattr(event_pairs, "gate_of", lambda context: gate)
    monkeypatch.setattr(driver, "uses_wddm", batches)
    monkeypatch.setattr(driver, "in_context", nullcontext)
    monkeypatch.setattr(driver, "attempt", lambda name, *arguments: steps.append(name))
    monkeypatch.setattr(driver, "is_capturing", lambda stream: is_capturing and bool(steps))
    pairs = event_pairs.EventPairs()
    pairs.has_gates = True
    pairs.end(pairs.begin(100, 101, is_graph=True), Kind.GRAPH)
    assert steps == ["event", "event", *["cuStreamQuery"] * (batches and not is_capturing), "open"]


class CoarseStamps(VirtualStamps):
    def write(self, number, time):
        super().write(number, time // 1024 * 1024)


@pytest.mark.parametrize("error", [-0.02, 0.02])
@pytest.mark.parametrize("first_ms", [0.0001, 0.0021])
def test_a_coarse_clock_keeps_each_scope_in_its_place_and_right_to_a_tick(log, error, first_ms):
    clock, lengths = VirtualGpu(), {"a": first_ms, "b": 0.0002, "c": 0.0093}
    clock.clock_slack, clock.ring_of_stamps = 30_000, CoarseStamps(error)
    with recording(log, clock, mode="async") as (recorder, _):
        with clock.capture() as graph:
            for name, ms in lengths.items():
                with recorder.submit(name), recorder.submit(f"in {name}"):
                    graph.append(ms)
        for _ in range(200):
            with recorder.frame(), recorder.submit():
                clock.replay(graph)
    frames = [frame["graph_scopes"] for frame in records(log)]
    assert {tuple(scope["name"] for scope in frame) for frame in frames} == {("a", "in a", "b", "in b", "c", "in c")}
    times = [frame[0]["execute_ms"] for frame in frames]
    assert times == pytest.approx([first_ms] * 200, abs=0.001024)
    assert sum(times) / 200 == pytest.approx(first_ms, abs=0.0001)
