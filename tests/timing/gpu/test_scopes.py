"""Scopes that wait, copy, pause, compile or launch very often."""

import time

import numpy as np
import pytest
import warp as wp
from loads import busy, near, torch_busy
from pytest import approx

pytestmark = pytest.mark.gpu(shared=False)
both_modes = pytest.mark.parametrize("mode", ["sync", "async"])


@both_modes
def test_a_torch_item_is_a_hidden_wait(measure, torch, mode):
    value = torch.ones(1, device="cuda")
    run = measure(lambda _: (busy(10), value.item()), mode=mode)
    assert (run.execute, run.wait) == (near(10), approx(10, abs=0.4))
    assert run.submit < 1
    assert (run.bound, run.causes) == ("device", ["hidden synchronization"])
    assert run.frames[-1]["readback_bytes"] == 4
    assert (run.path[0].name, run.path[0].side, run.path[0].path_ms) == ("step", "device", approx(100, rel=0.03))


def test_an_occasional_item_does_not_stall(measure, torch):
    value = torch.ones(1, device="cuda")
    value.item()
    run = measure(lambda frame: (busy(2), frame % 5 == 4 and value.item()), frames=30)
    assert run.table.peak("wall_ms") < 15
    assert run.table["execute_ms"] == near(2)


@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_an_occasional_volume_does_not_stall(measure, request, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    points = wp.array(np.random.default_rng(0).random((100, 3)) * 20, dtype=wp.vec3)
    wp.Volume.allocate_by_voxels(points, 1.0)
    run = measure(lambda frame: (busy(2), frame % 3 == 2 and wp.Volume.allocate_by_voxels(points, 1.0)), frames=30)
    assert run.table.peak("wall_ms") < 25
    assert run.execute == near(2)


@both_modes
@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
def test_a_copy_to_pinned_memory_is_readback(measure, request, mode, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    on_device, pinned = wp.zeros(64 << 20), wp.empty(64 << 20, device="cpu", pinned=True)
    run = measure(lambda _: wp.copy(pinned, on_device), mode=mode)
    assert run.execute < 0.05 < 1 < run.readback
    assert run.frames[-1]["readback_bytes"] == 256 << 20
    assert "Readback bounds" in run.summary["verdict"] or (source == "adapter" and run.bound == "unknown")


@pytest.mark.parametrize(("mode", "source"), [("sync", "CUPTI"), ("async", "CUPTI"), ("sync", "adapter")])
def test_a_sleep_after_a_read_is_not_execute(measure, request, mode, source):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    word = wp.zeros(1)
    run = measure(lambda _: (busy(1), word.numpy(), time.sleep(0.02), busy(1)), mode=mode)
    assert run.execute == approx(2, abs=0.03 if source == "CUPTI" else 0.3)
    assert run.submit > 20


def test_three_thousand_launches_hold_no_host_gaps(measure):
    run = measure(lambda _: [busy(0) for _ in range(3000)], frames=6)
    assert run.execute < 12
    assert run.table.total("unsure_ms") == run.table.total("blocked_ms") == 0
    assert run.bound == "host"


def test_the_cost_of_many_scopes_is_the_timers(measure):
    launch = wp.launch(wp.get_module("timing.clocks.spin").kernels["spin"], 1, [40_000], record_cmd=True)

    def body(recorder, frame):
        for _ in range(200):
            with recorder.submit():
                launch.launch()

    run = measure(body=body)
    assert run.execute == near(200 * 0.0406)
    assert (run.bound, run.causes) == ("device", [])
    assert run.summary["overhead"]["median_ms"] > 0.6 * run.other
    assert "cost of timing" in run.text


@both_modes
def test_polling_an_event_is_waiting(measure, torch, mode):
    done = torch.cuda.Event()

    def work(_):
        torch_busy(8)
        done.record()
        while not done.query():
            pass

    run = measure(work, mode=mode)
    assert (run.execute, run.bound) == (near(8), "device")
    assert run.table.peak("wall_ms") < 20
    assert run.wait > 7


def test_polling_pinned_memory_does_not_stall(measure):
    source, flag = wp.ones(1), wp.zeros(1, device="cpu", pinned=True)
    seen = flag.numpy()

    def work(_):
        seen[0] = 0
        busy(3)
        wp.copy(flag, source)
        while not seen[0]:
            time.sleep(0)

    run = measure(work)
    assert (run.execute, run.bound) == (near(3), "device")
    assert run.table.peak("wall_ms") < 15


@both_modes
def test_a_long_sleep_is_never_execute(measure, mode):
    run = measure(lambda _: (busy(1), time.sleep(0.3), busy(1)), frames=4, mode=mode)
    assert (run.execute, run.bound) == (near(2), "host")
    assert run.frames[0]["execute_ms"] == near(2)


def test_compiling_and_first_launches_are_never_execute(measure, torch, cupy):
    value, nonce = torch.ones(8, device="cuda"), time.time_ns() % 2**31

    @wp.kernel(module="unique", enable_backward=False)
    def fresh(out: wp.array[int]):
        out[0] = nonce

    def work(_):
        for first_use in (
            lambda: torch.erfinv(value).cumprod(0).sort(),
            lambda: cupy.RawKernel(f'extern "C" __global__ void k{nonce}() {{}}', f"k{nonce}")((1,), (1,), ()),
            lambda: wp.launch(fresh, 1, [wp.zeros(1, dtype=int)]),
        ):
            busy(1)
            first_use()

    (frame,) = measure(work, frames=1, warmup=0).frames
    assert 3 < frame["execute_ms"] < 3.5
    assert frame["compile_ms"] > 20


def test_freeing_and_uploading_do_not_stall(measure, torch):
    host = torch.zeros(4 << 20)

    def work(_):
        busy(2)
        host.cuda()
        busy(2)
        torch.cuda.empty_cache()

    run = measure(work)
    assert run.execute == near(4)
    assert run.table.peak("wall_ms") < 28


@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
@pytest.mark.parametrize("builder", ["sah", "median", "lbvh"])
def test_building_and_refitting_a_mesh_does_not_stall(measure, request, source, builder):
    if source == "adapter":
        request.getfixturevalue("without_cupti")
    points = wp.array(np.random.default_rng(0).random((300, 3)), dtype=wp.vec3)
    indices = wp.array(np.arange(300), dtype=int)

    def work(_):
        busy(2)
        wp.Mesh(points, indices, bvh_constructor=builder).refit()
        busy(2)

    run = measure(work)
    assert run.table.peak("wall_ms") < 25
    assert 4 < run.execute < (4.3 if source == "CUPTI" else 6)


@pytest.mark.slow
def test_a_later_recorder_sees_its_first_kernel_after_the_card_has_idled(measure):
    """CUPTI 12.9 loses its next few kernels if it is given a clock again after a pause of this length."""
    measure(lambda _: busy(1), warmup=0)
    time.sleep(11)
    run = measure(lambda _: busy(1), warmup=0)
    assert run.table.total("unseen") == 0
    assert run.table["execute_ms"] == approx(1, abs=0.005)
