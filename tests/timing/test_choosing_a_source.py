"""When the timer listens through CUPTI, and when it gives way to a profiler or to events. CUPTI is a stand-in."""

import importlib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import warp as wp

from timing.recording.devices import brackets
from timing.sources import cupti, gpu, profilers, warp_cuda


def test_a_profiler_is_announced_before_it_starts_and_after_it_stops_whenever_it_is_imported(tmp_path, monkeypatch):
    code = "class Profile:\n    def __init__(self, seen): seen.append('started')\n    def stop(self): pass"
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
    seen, early = [], importlib.import_module("early_profiler")
    profilers.announce_profilers(seen.append, lambda: seen.append("stopped"))
    early.Profile(seen)
    importlib.import_module("late_profiler").Profile(seen).stop()
    assert seen == ["early", "started", "late", "started", "stopped"]


def test_cupti_is_taken_back_from_a_profiler_that_fails_to_start_or_to_stop(tmp_path, monkeypatch):
    (tmp_path / "failing_profiler.py").write_text("def start(): 1 / 0\ndef stop(): 1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(profilers, "_STARTS", [("failing_profiler", "start", "gave way")])
    monkeypatch.setattr(profilers, "_STOPS", [("failing_profiler", "stop")])
    seen, profiler = [], importlib.import_module("failing_profiler")
    profilers.announce_profilers(seen.append, lambda: seen.append("took back"))
    for call in (profiler.start, profiler.stop):
        with pytest.raises(ZeroDivisionError):
            call()
    assert seen == ["gave way", "took back", "took back"]


class Subscription:
    """Stands in for CUPTI, which takes one subscriber."""

    holder = None
    listener = None

    def __init__(self):
        if Subscription.holder:
            raise cupti.AlreadySubscribed("it gave way to another profiler, which holds CUPTI")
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
    ((since, until),) = source.periods_without_cupti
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
    assert [until < float("inf") for _, until in brackets.unseen_periods()] == [True] * has_other_threads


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
