"""`timing.bench` on a real card."""

import time

import pytest
import warp as wp
from loads import busy, cupy_busy, near, torch_busy
from pytest import approx

import timing

pytestmark = pytest.mark.gpu(shared=False)


def close_to(ms):
    """A spinning kernel lasts some tenths of a microsecond longer than it spins."""
    return approx(ms + 0.0006, abs=0.001 + 0.005 * ms)


@pytest.mark.parametrize("ms", [0.002, 0.1, 10])
@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_a_kernel_of_a_known_length(request, source, ms):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    result = timing.bench(lambda: busy(ms), seconds=0.2)
    assert (result.execute_ms, result.synchronizes) == (close_to(ms), False)
    assert result.submit_ms > 0 and result.device == wp.get_device().name


def test_other_libraries_on_their_own_streams(torch, cupy):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True), wp.ScopedDevice("cpu"):
        assert timing.bench(lambda: cupy_busy(0.05)).execute_ms == close_to(0.05)
        assert timing.bench(lambda: torch_busy(1)).execute_ms == near(1)


def test_a_set_up_and_host_gaps_are_not_execute():
    result = timing.bench(lambda: (busy(1), time.sleep(0.003), busy(1)), setup=lambda: busy(5), seconds=0.2)
    assert result.execute_ms == near(2) and result.submit_ms >= 3


def test_more_launches_than_the_queue_holds():
    result = timing.bench(lambda: [busy(0.2) for _ in range(1500)], seconds=0.1)
    assert result.execute_ms == approx(300, rel=0.02) and "fills the launch queue" in str(result)


@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_a_call_that_synchronizes(request, torch, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    value = torch.zeros(1, device="cuda")
    result = timing.bench(lambda: (busy(2), value.item()), seconds=0.1)
    assert result.synchronizes and "synchronize" in str(result)
    assert result.execute_ms == (near(2) if source == "CUPTI" else approx(2, abs=0.5))


def test_a_flush_makes_the_call_read_from_memory(torch):
    values = torch.ones(2**21, device="cuda")
    cached, flushed = (timing.bench(lambda: values.mul_(1), flush_l2=flush, seconds=0.2) for flush in (False, True))
    assert flushed.execute_ms > 1.1 * cached.execute_ms


def test_an_error_does_not_spoil_the_next_bench():
    with pytest.raises(ZeroDivisionError):
        timing.bench(lambda: (busy(), 1 / 0))
    assert timing.bench(lambda: busy(1), seconds=0.1).execute_ms == close_to(1)
