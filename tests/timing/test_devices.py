"""The recorder on real devices. How accurate its times are is for benchmarks/timer.py."""

import numpy as np
import pytest
import warp as wp
from loads import busy
from virtual import MS, VirtualGpu, records

import timing
from timing.log.table import COLUMNS, PHASES, FrameTable
from timing.recording.devices.cpu import CpuDevice


def test_a_readback_changes_only_if_reuse_was_asked_for(device):
    a, b = wp.full(5, 1.0, device=device), wp.full(5, 7.0, device=device)
    with timing.Recorder(device=device, output="none") as recorder, recorder.frame():
        kept, reused = recorder.readback(a), recorder.readback(a, reuse=True)
        a.fill_(2.0)
        recorder.readback(b)
        recorder.readback(b, reuse=True)
        assert kept.tolist() == reused.tolist() == [1] * 5
        recorder.readback(a, reuse=True)
    assert (kept.tolist(), reused.tolist()) == ([1] * 5, [2] * 5)


@pytest.mark.parametrize("reuse", [False, True])
def test_any_array_reads_back(device, reuse):
    values = np.arange(72, dtype=np.float32).reshape(4, 6, 3)
    array = wp.array(values, dtype=wp.vec3, device=device)
    with timing.Recorder(device=device, output="none") as recorder:
        assert np.array_equal(recorder.readback(array, reuse=reuse), values)
        assert np.array_equal(recorder.readback(array[:, ::2], reuse=reuse), values[:, ::2])
        assert recorder.readback(wp.empty(0, wp.vec3, device=device), reuse=reuse).shape == (0, 3)


def test_a_readback_during_a_real_capture_is_refused(device):
    array = wp.zeros(4, device=device)
    with timing.Recorder(device=device, output="none") as recorder, wp.ScopedCapture(device):
        array.fill_(1.0)
        with pytest.raises(timing.CaptureError):
            recorder.readback(array)


def test_on_the_cpu_work_is_execute(log, monkeypatch):
    virtual, array = VirtualGpu(), wp.zeros(1000, device="cpu")
    monkeypatch.setattr(CpuDevice, "now", staticmethod(virtual.now))
    with timing.Recorder(log, device="cpu", output="none") as recorder, recorder.frame():
        with recorder.submit():
            virtual.time += 7 * MS
        with recorder.render():
            virtual.time += 3 * MS
        virtual.time += 2 * MS
        recorder.readback(array)
    (frame,) = records(log)
    counted = {phase: frame[f"{phase}_ms"] for phase in PHASES if frame[f"{phase}_ms"]}
    assert counted == {"execute": 7, "render": 3, "other": 2}


def test_a_long_run_is_sampled_with_exact_totals():
    table = FrameTable(limit=2000)
    for frame in range(50_000):
        table.add(dict.fromkeys(COLUMNS, 0) | {"frame": frame, "wall_ms": frame})
    assert table["wall_ms"].size == 2000
    assert (table.total("wall_ms"), table.peak("wall_ms")) == (50_000 * 49_999 / 2, 49_999)
    assert np.median(table["wall_ms"]) == pytest.approx(25_000, rel=0.06)


def fresh_kernel():
    nonce = int(np.random.default_rng().integers(2**31))

    @wp.kernel(module="unique")
    def kernel(out: wp.array[int]):
        out[0] = nonce

    wp.launch(kernel, 1, [wp.zeros(1, dtype=int, device="cuda")], device="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["CUPTI", "adapter"])
@pytest.mark.parametrize(
    "disturb",
    [
        lambda: None,
        wp.synchronize,
        lambda: wp.zeros(1, device="cuda").numpy(),
        fresh_kernel,
        lambda: [busy(0.001) for _ in range(5000)],
    ],
    ids=["nothing", "synchronize", "read", "compile", "many launches"],
)
def test_whatever_a_scope_does_its_work_is_timed(log, monkeypatch, source, disturb):
    if source == "adapter":
        monkeypatch.setenv("TIMING_CUPTI", "0")
    busy()
    with timing.Recorder(log, device="cuda", output="none") as recorder:
        for _ in range(3):
            with recorder.frame(), recorder.submit():
                busy()
                disturb()
    assert [frame["execute_ms"] >= 0.1 and not frame.get("unseen") for frame in records(log)] == [True] * 3


@pytest.mark.gpu
def test_real_streams_are_followed(log):
    busy()
    side = wp.Stream("cuda")
    with timing.Recorder(log, device="cuda", output="none") as recorder, recorder.frame():
        with recorder.submit("given", stream=side):
            busy(2, stream=side)
        with wp.ScopedStream(side), recorder.submit("current"):
            busy(2)
        with recorder.submit("found"):
            busy(2, stream=side)
        with recorder.submit("dropped"):
            busy(2, stream=wp.Stream("cuda"))
    executes = [scope["execute_ms"] for scope in records(log)[0]["scopes"] if scope["phase"] == "submit"]
    assert len(executes) == 4
    assert min(executes) >= 1.99


@pytest.mark.gpu
def test_blocking_launches_do_not_hang(command, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    command("warp_examples.dem", "--particles", 1000, "--frames", 4, "--log", "run.jsonl")
    frame = records(tmp_path / "run.jsonl")[-1]
    assert frame["wait_ms"] > 0.8 * frame["execute_ms"] > 0
