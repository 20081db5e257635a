"""The parts of observing a GPU that can be tested without one."""

import gc
import importlib
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import warp as wp

from timing.clocks import driver
from timing.recording.devices import brackets
from timing.sources import cupti, cupti_library, gpu, libraries, profilers, sites, warp_cuda
from timing.sources.blocking import BlockingEstimate
from timing.sources.calls import Call, Kind
from timing.sources.conditions import Conditions
from timing.sources.garbage import GarbageClock
from timing.support.patches import Patches


@pytest.mark.parametrize("known_as", ["GPU-1f", "MIG-1f", "nothing"])
def test_a_cards_state_is_read_or_said_to_be_unknown(monkeypatch, known_as):
    import pynvml

    def find(uuid):
        if uuid != known_as:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return "instance" if uuid.startswith("MIG") else "card"

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580",
        "nvmlDeviceGetHandleByUUID": find,
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": {"instance": "card"}.get,
        "nvmlDeviceGetClockInfo": lambda card, clock: 1000,
        "nvmlDeviceGetTemperatureV": lambda card, sensor: 90,
        "nvmlDeviceGetCurrentClocksEventReasons": {"card": 0x20}.get,
        "nvmlDeviceGetComputeRunningProcesses": lambda part: ["this process", "another"],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    conditions = Conditions(driver.Card("cuda:0", "A card", "GPU-1f"))
    conditions.close()
    record = conditions.record
    if known_as == "nothing":
        assert record["unreadable"] == "Not Found"
    else:
        assert (record["throttled"], record["other_processes"]) == (["heat"], 1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("wp_volume_create_device", Kind.LAUNCH),
        ("wp_volume_from_active_voxels_device", Kind.LAUNCH),
        ("wp_mesh_create_device", Kind.LAUNCH),
        ("wp_bvh_create_device", Kind.LAUNCH),
        ("wp_mesh_refit_device", Kind.LAUNCH),
        ("wp_memcpy_p2p", Kind.LAUNCH),
        ("wp_memcpy_batch", Kind.LAUNCH),
        ("wp_texture_copy_device", Kind.LAUNCH),
        ("wp_cuda_graph_launch", Kind.GRAPH),
        ("wp_cuda_stream_synchronize", Kind.WAIT),
        ("wp_apic_get_cuda_graph_exec", Kind.COMPILE),
        ("wp_texture_get_mip_level_array_device", None),
    ],
)
def test_without_cupti_warps_native_calls_are_heard_as_what_they_are(monkeypatch, name, kind):
    wp.init()
    heard, arguments = [], [0] * len(getattr(libraries.warp_library(), name).argtypes)
    core = SimpleNamespace(**{name: lambda *_: "result"})
    monkeypatch.setattr(warp_cuda, "warp_library", lambda: core)
    monkeypatch.setattr(warp_cuda, "_place", lambda *_: (1, 2))
    monkeypatch.setattr(warp_cuda.host_calls, "report", lambda kind, start: heard.append(kind))
    pairs = SimpleNamespace(begin=lambda *_: "a pair", end=lambda pair, kind, *_: heard.append(kind))
    warp_cuda.hear_warps_calls(Patches(), pairs)
    assert getattr(core, name)(*arguments) == "result"
    assert [it for it in heard if it != Kind.BOOKKEEPING] == ([] if kind is None else [kind])


def test_without_cuptis_word_a_slow_launch_is_blocked_only_at_a_full_queue():
    def blocked(outstanding):
        estimate = BlockingEstimate()
        for index in range(outstanding):
            estimate.applied_to(Call(Kind.LAUNCH, 1, index * 5000, index * 5000 + 5000, work_end=2_000_000 + index))
        return estimate.applied_to(Call(Kind.LAUNCH, 1, 1_000_000, 2_000_000, work_end=9_000_000)).blocked

    assert (blocked(100), blocked(3)) == (995_000, 0)


@pytest.mark.parametrize(("length", "blocked"), [(7_000_000, 6_900_000), (600_000, 0)])
def test_without_cuptis_word_a_few_large_graphs_can_fill_the_queue(length, blocked):
    estimate = BlockingEstimate()
    for index in range(5):
        estimate.applied_to(Call(Kind.GRAPH, 1, index * 10**5, (index + 1) * 10**5, work_end=(index + 1) * 8_000_000))
    assert estimate.applied_to(Call(Kind.GRAPH, 1, 8_000_000 - length, 8_000_000, work_end=10**8)).blocked == blocked


def test_a_profiler_is_announced_before_it_starts_and_after_it_stops_whenever_it_is_imported(tmp_path, monkeypatch):
    code = "class Profile:\n    def __init__(self, heard): heard.append('started')\n    def stop(self): pass"
    for name in ("early_profiler", "late_profiler"):
        (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    starts = [
        ("early_profiler", "Profile.__init__", "early"),
        ("late_profiler", "Profile.__init__", "late"),
        ("late_profiler", "a_call_of_another_version", "late"),
    ]
    monkeypatch.setattr(profilers, "_STARTS", starts)
    monkeypatch.setattr(profilers, "_STOPS", [("late_profiler", "Profile.stop")])
    heard, early = [], importlib.import_module("early_profiler")
    profilers.announce_profilers(heard.append, lambda: heard.append("stopped"))
    early.Profile(heard)
    importlib.import_module("late_profiler").Profile(heard).stop()
    assert heard == ["early", "started", "late", "started", "stopped"]


def test_cupti_is_taken_back_from_a_profiler_that_fails_to_start_or_to_stop(tmp_path, monkeypatch):
    (tmp_path / "failing_profiler.py").write_text("def start(): 1 / 0\ndef stop(): 1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(profilers, "_STARTS", [("failing_profiler", "start", "gave way")])
    monkeypatch.setattr(profilers, "_STOPS", [("failing_profiler", "stop")])
    heard, profiler = [], importlib.import_module("failing_profiler")
    profilers.announce_profilers(heard.append, lambda: heard.append("took back"))
    for call in (profiler.start, profiler.stop):
        with pytest.raises(ZeroDivisionError):
            call()
    assert heard == ["gave way", "took back", "took back"]


class Subscription:
    """Stands in for CUPTI, which takes one subscriber."""

    holder = None
    listener, reports_blocking = None, True

    def __init__(self):
        if Subscription.holder:
            raise cupti.Taken("it gave way to another profiler, which holds CUPTI")
        Subscription.holder = self

    def close(self):
        Subscription.holder = None

    def keep_kernels(self, wanted):
        pass

    def mark_launches(self, since, others):
        return []

    def has_launched(self, since, others):
        return False


@pytest.fixture
def watching(monkeypatch):
    """Attaches a sink to a source of its own, and gives that, the noted conditions and the profilers' hooks."""

    def attach():
        source, conditions, hooks = gpu.GpuCalls(), {}, []
        monkeypatch.setattr(gpu, "announce_profilers", lambda *pair: hooks.extend(pair))
        source.attach(SimpleNamespace(wants_kernels=False, allows_gates=True, note_conditions=conditions.update))
        return source, conditions, hooks

    monkeypatch.setattr(cupti, "Subscription", Subscription)
    monkeypatch.setattr(Subscription, "holder", None)
    monkeypatch.setattr(gpu, "torch_on_gpu", lambda: None)
    monkeypatch.setattr(warp_cuda, "knows_this_warp", lambda: False)
    monkeypatch.delenv("TIMING_CUPTI", raising=False)
    return attach


def test_cupti_is_lent_to_a_profiler_and_taken_back(watching):
    source, conditions, (give_way, take_back) = watching()
    give_way("torch.profiler")
    assert Subscription.holder is None and "gave way to torch.profiler" in conditions["unseen"]
    take_back()
    assert (source.subscription, conditions["unseen"]) == (Subscription.holder, None)
    ((since, until),) = source.spells_without_cupti
    assert since < until < float("inf")


def test_cupti_is_taken_back_from_a_profiler_that_the_timer_does_not_know(watching, monkeypatch):
    seconds, tries = 0, []
    monkeypatch.setattr(gpu, "now", lambda: seconds * 10**9)
    monkeypatch.setattr(gpu, "_restart_cupti", lambda: tries.append(seconds))
    Subscription.holder = "another profiler"
    source, conditions, _ = watching()
    while (seconds := seconds + 1) < 120:
        source.retry_cupti()
    assert (conditions["source"], tries) == ("nothing", [0, 2, 6, 14, 30, 61, 92])
    Subscription.holder, seconds = None, 123
    source.retry_cupti()
    assert conditions["source"] == "CUPTI"


@pytest.mark.parametrize(("is_stuck", "has_torch", "restarts"), [(0, True, 0), (1, True, 1), (1, False, 0)])
def test_a_cupti_that_has_lost_track_of_a_thread_is_restarted(watching, monkeypatch, is_stuck, has_torch, restarts):
    source, _, (give_way, take_back) = watching()
    give_way("jax.profiler")
    source._native, shut_downs = SimpleNamespace(has_stuck_thread=SimpleNamespace(value=is_stuck)), []
    monkeypatch.setattr(gpu, "torch_on_gpu", lambda: has_torch)
    monkeypatch.setattr(cupti, "shut_down_if_idle", lambda: shut_downs.append(Subscription.holder))
    take_back()
    assert shut_downs == [None] * restarts
    assert source.subscription is Subscription.holder is not None


def test_cupti_is_restarted_after_each_of_the_first_few_of_pytorchs_profiles(watching, monkeypatch):
    source, _, (give_way, take_back) = watching()
    restarted_after = []
    monkeypatch.setattr(gpu, "_restart_cupti", lambda: restarted_after.append(profile))
    for profile in range(20):  # noqa: B007
        give_way("torch.profiler")
        take_back()
        source.stop()
        source.start()
    assert restarted_after == list(range(8))


def test_profiles_while_nothing_is_timed_leave_one_restart_due(watching, monkeypatch):
    source, _, (give_way, take_back) = watching()
    monkeypatch.setattr(gpu, "_restart_cupti", restart := Mock())
    sink = source.sinks.pop()
    source.stop()
    for _ in range(20):
        give_way("torch.profiler")
        take_back()
    source.attach(sink)
    restart.assert_called_once()


@pytest.fixture
def old_cupti(watching, monkeypatch):
    """The source is on an old CUPTI, in a program that uses only Warp."""
    monkeypatch.setattr(gpu.GpuCalls, "would_miss_work", False)
    monkeypatch.setattr(gpu, "sys", SimpleNamespace(modules={"warp": wp}))
    source, conditions, _ = watching()
    source.subscription.listener = SimpleNamespace(captures=SimpleNamespace(value=0))
    source.subscription.is_good_for_graphs = False
    return source, conditions


@pytest.mark.parametrize("has_other_threads", [False, True])
def test_what_other_threads_launch_while_cupti_is_left_is_unseen(old_cupti, monkeypatch, has_other_threads):
    source, _ = old_cupti
    monkeypatch.setattr(brackets, "gpu_calls", source)
    source.subscription.has_launched = lambda since, others: has_other_threads
    source._leave_old_cupti()
    assert [until < float("inf") for _, until in brackets.blind_spells()] == [True] * has_other_threads


OBSTACLES = {
    "a good CUPTI": lambda source: setattr(source.subscription, "is_good_for_graphs", True),
    "a capture": lambda source: setattr(source.subscription.listener.captures, "value", 1),
    "PyTorch": lambda source: gpu.sys.modules.update(torch=None),
    "kernels": lambda source: setattr(source.sinks[0], "wants_kernels", True),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_an_old_cupti_is_kept_where_events_would_lose_something(old_cupti, obstacle):
    source, _ = old_cupti
    OBSTACLES[obstacle](source)
    source._leave_old_cupti()
    assert source.subscription is Subscription.holder is not None


@pytest.mark.parametrize("need", ["PyTorch", "kernels"])
def test_an_old_cupti_is_left_for_events_until_it_is_needed(old_cupti, need):
    source, conditions = old_cupti
    source._leave_old_cupti()
    source.retry_cupti()
    assert Subscription.holder is None and "would slow" in conditions["why_no_cupti"]
    OBSTACLES[need](source)
    source.retry_cupti()
    assert (source.subscription, conditions["source"]) == (Subscription.holder, "CUPTI")


def test_graphs_are_gated_only_if_every_sink_allows_it_and_no_profiler_runs(watching):
    source, _, (give_way, take_back) = watching()
    give_way("torch.profiler")
    assert not source.pairs.has_gates
    take_back()
    assert source.pairs.has_gates
    source.attach(SimpleNamespace(wants_kernels=False, allows_gates=False, note_conditions=dict))
    assert not source.pairs.has_gates


def test_timing_cupti_0_leaves_cupti_alone(watching, monkeypatch):
    monkeypatch.setenv("TIMING_CUPTI", "0")
    _, conditions, _ = watching()
    assert (Subscription.holder, conditions["why_no_cupti"]) == (None, "TIMING_CUPTI is 0")


@pytest.mark.parametrize(
    ("system", "driver_version", "has_runtime_12", "wanted"),
    [
        ("linux", 13000, False, "cu13/lib/libcupti.so.13"),
        ("linux", 13000, True, "cuda_cupti/lib/libcupti.so.12"),
        ("linux", 12080, False, "cuda_cupti/lib/libcupti.so.12"),
        ("win32", 13000, False, "cu13/bin/x86_64/cupti64_2025.3.1.dll"),
        ("win32", 12080, False, "cuda_cupti/bin/cupti64_2025.2.1.dll"),
    ],
)
def test_the_cupti_that_suits_the_driver_is_loaded(
    tmp_path, monkeypatch, system, driver_version, has_runtime_12, wanted
):
    in_wheels = ["cu13/lib/libcupti.so.13", "cuda_cupti/lib/libcupti.so.12", "cu13/bin/x86_64/cupti64_2025.3.1.dll"]
    for file in [*in_wheels, "cuda_cupti/bin/cupti64_2025.2.1.dll", *["cuda_runtime/lib/any"] * has_runtime_12]:
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    wheels = SimpleNamespace(find_spec=lambda name: SimpleNamespace(submodule_search_locations=[tmp_path]))
    monkeypatch.setattr(cupti_library, "importlib", SimpleNamespace(util=wheels))
    monkeypatch.setattr(cupti_library, "sys", SimpleNamespace(platform=system, prefix=sys.prefix))
    monkeypatch.setattr(cupti_library, "ctypes", SimpleNamespace(CDLL=str))
    monkeypatch.setattr(cupti_library, "_already_loaded", tuple)
    monkeypatch.setattr(driver, "version", lambda: driver_version)
    assert cupti_library.load_cupti.__wrapped__() == str(tmp_path / wanted)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (["env/site-packages/trainer/loop.py", "home/model.py", "home/main.py"], "home/model.py"),
        ([wp.__file__, "<string>", "home/main.py"], "home/main.py"),
        ([wp.__file__, "env/site-packages/trainer/loop.py", "<frozen runpy>"], "env/site-packages/trainer/loop.py"),
        ([wp.__file__, "<string>"], "<string>"),
    ],
    ids=["a script", "generated code", "an installed program", "python -c"],
)
def test_a_call_is_named_by_the_users_line_and_not_a_librarys(monkeypatch, files, named):
    monkeypatch.setattr(sites, "by_key", {})
    sites.define(1, [sites.Place(file.replace("/", sites.os.sep), 5) for file in files])
    assert sites.by_key[1].file == named.replace("/", sites.os.sep)


def test_garbage_collections_are_timed_with_no_python_function():
    times, called = iter(range(10, 10**6, 10)), []
    gc.disable()
    clock = GarbageClock(times.__next__)
    try:
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_filename))
        gc.collect(0)
        gc.collect(0)
    finally:
        sys.setprofile(None)
        clock.close()
        gc.enable()
    assert clock.take(25, 100) == 10
    assert not [file for file in called if file.endswith("garbage.py")]
