"""`timing.bench`, on virtual clocks."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp
from pytest import approx
from virtual import MS, WARP_ONLY, VirtualGpu

import timing
from timing.benchmark.device import NoDeviceWork, bench_on_device
from timing.benchmark.host import bench_on_host
from timing.benchmark.sampling import Job, estimate
from timing.sources.conditions import Conditions


class Card(VirtualGpu):
    def launch(self, ms, stream="main"):
        if self.sinks:
            self.time += 3_000  # This is what being seen costs.
        super().launch(ms, stream)

    def close_bracket(self):
        """A pair of its events reads 2 µs too long."""
        if self._bracket:
            self._free["main"] = max(self.time, self._free.get("main", 0)) + 2_000
        super().close_bracket()


def on_card(work, setup=None, flush=None, seconds=1.0, unseen=None):
    card = Card(unseen=unseen)
    job = Job(lambda: work(card), setup and (lambda: setup(card)), seconds)

    def give(host_ms):
        card.foreign_launch(2 * host_ms + 1)
        return 2 * host_ms + 1

    head_start = SimpleNamespace(event_cost_ms=0.002, doubt_ms=0.001, give=give)
    return bench_on_device(job, card, None, flush and (lambda: flush(card)), lambda: head_start)


@pytest.mark.parametrize("ms", [0.002, 1, 400])
def test_its_own_cost_is_in_neither_time(ms):
    result = on_card(lambda card: card.launch(ms))
    assert (result.execute_ms, result.submit_ms) == (approx(ms, abs=1e-6), approx(0.005))
    assert result.execute_interval_ms == approx((ms, ms), abs=1e-6)
    assert not result.synchronizes and not result.warnings
    assert len(result.samples) == 6 if ms == 400 else len(result.samples) >= 20


def test_submit_is_taken_once_the_host_is_warm_again():
    def work(card):
        unwatched[0] += not card.sinks
        card.sleep(1 if 0 < unwatched[0] < 15 else 0)
        card.launch(0.01)

    unwatched = [0]
    assert max(sample["submit_ms"] for sample in on_card(work, seconds=0.001).samples) == approx(0.005)


def test_host_gaps_are_submit_and_parallel_streams_count_once():
    def work(card):
        card.launch(2)
        card.sleep(5)
        card.launch(2)
        card.launch(3, "side")

    result = on_card(work)
    assert (result.execute_ms, result.submit_ms) == (approx(5.008), approx(5.015))


def test_a_first_call_that_compiles_and_a_set_up_are_left_out():
    order, calls = [], itertools.count()

    def work(card):
        order.append("w")
        if not next(calls):
            card.compile(5000)
        card.launch(1)

    result = on_card(work, lambda card: (order.append("s"), card.launch(9), card.sleep(2)), lambda _: order.append("f"))
    assert (result.execute_ms, result.submit_ms) == (approx(1), approx(0.005))
    assert "".join(order) == "sfw" * (len(order) // 3)
    assert "L2 flushed" in str(result) and not result.warnings


def test_a_call_that_synchronizes_is_named_and_its_wait_is_not_submit():
    result = on_card(lambda card: (card.launch(4), card.synchronize(), card.launch(1)))
    assert (result.execute_ms, result.synchronizes) == (approx(5, abs=1e-3), True)
    assert result.submit_ms < 0.1
    assert "It synchronizes: the host waits 4.00 ms" in str(result) and "\n" not in str(result)


def test_throttling_is_named(monkeypatch):
    monkeypatch.setattr(Conditions, "close", lambda conditions: conditions.note(throttled=["power cap"]))
    assert "lowered its clocks during the run (power cap)" in repr(on_card(lambda card: card.launch(1)))


@pytest.mark.parametrize("unseen", [None, WARP_ONLY])
@pytest.mark.parametrize("ms", [1, 300])
def test_a_call_with_no_device_work_is_left_to_the_host(monkeypatch, unseen, ms):
    monkeypatch.setattr("timing.sources.conditions.other_gpu_libraries", list)
    assert on_card(lambda card: card.sleep(ms), unseen=unseen) == NoDeviceWork([])


def test_work_that_no_source_sees_is_still_timed():
    result = on_card(lambda card: card.foreign_launch(2), unseen=WARP_ONLY)
    assert result.execute_ms == approx(2, abs=1e-5)
    assert result.execute_interval_ms == approx((1.999, 2.001))
    assert not result.synchronizes


def test_a_wait_that_no_source_sees_is_still_named():
    result = on_card(lambda card: (card.foreign_launch(2), card.foreign_synchronize()), unseen=WARP_ONLY)
    assert result.synchronizes and "that wait is part of submit" in str(result)
    assert (result.execute_ms, result.submit_ms) == approx((2, 2), abs=0.01)


def test_a_call_that_launches_only_now_and_then_is_named():
    calls = itertools.count(1)
    result = on_card(lambda card: (card.sleep(30), next(calls) % 3 or card.launch(5)))
    launching = sum(sample["execute_ms"] > 0 for sample in result.samples)
    assert f"Only {launching} of {len(result.samples)} calls launched work" in str(result)


def on_host(lengths_ms, seconds=1.0):
    clock = VirtualGpu()

    def now():
        clock.time += 40
        return clock.time

    def work():
        clock.time += round(next(lengths_ms) * MS)

    return bench_on_host(Job(work, None, seconds), None, [], now)


def test_noise_gets_more_samples_until_time_is_up():
    random = np.random.default_rng(0)
    steady, noisy, wild = (on_host(iter(np.abs(random.normal(1, spread, 10**4)))) for spread in (0, 0.03, 0.5))
    assert (steady.execute_ms, steady.submit_ms) == (1, 0)
    assert len(steady.samples) < len(noisy.samples) < len(wild.samples) == approx(1000, rel=0.1)
    assert str(steady) == "execute 1.00 ms ± 0 ms (CPU, 40 samples)"


@pytest.mark.parametrize(("count", "memory"), [(6, 0), (10, 0), (400, 0), (400, 0.8)])
def test_the_interval_holds_the_true_median(count, memory):
    """`memory` is the correlation of neighbouring samples."""
    random, hits = np.random.default_rng(1), 0
    for _ in range(300):
        noise = list(itertools.accumulate(random.normal(size=count), lambda last, new: memory * last + new))
        found = estimate(np.exp(noise).tolist())
        hits += found.low <= 1 <= found.high
    assert 0.95 <= hits / 300 < 1


def test_for_real(device):
    calls = []
    result = timing.bench(
        lambda: sum(range(2000)), setup=lambda: calls.append(1), flush_l2=True, seconds=0.05, device=device
    )
    assert result.device == "CPU" and len(calls) > len(result.samples) >= 6
    assert result.execute_ms == np.median([sample["execute_ms"] for sample in result.samples]) > 0


def test_misuse_is_named():
    with pytest.raises(TypeError, match="without calling it"):
        timing.bench(None)
    with pytest.raises(ValueError, match="seconds"):
        timing.bench(list, seconds=float("nan"))
    with pytest.raises(ZeroDivisionError):
        timing.bench(lambda: 1 / 0)
    with wp.ScopedCapture(), pytest.raises(timing.CaptureError):
        timing.bench(list)
    with timing.Recorder(output="none"):
        assert "is open too" in str(timing.bench(list, seconds=0.01))
