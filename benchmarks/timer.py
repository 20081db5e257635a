"""How true the recorder is, against kernels of a known length, and what it costs."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

import timing
from benchmarks.harness import Row, main, run_example, seconds
from timing.analysis.critical_path import critical_path
from timing.analysis.saturation import diagnose, saturation
from timing.analysis.summary import summarize
from timing.clocks.spin import spin
from timing.log.reader import read_log
from timing.log.run import Run

_REPEATS = 1000
_FRAMES_PAST_A_FULL_QUEUE = 2000  # The queue holds about a thousand launches, and the device takes some meanwhile.


def busy(ms: float, stream: wp.Stream | None = None) -> None:
    wp.launch(spin, 1, [round(ms * 1e6)], stream=stream)


def recorded(frames: int, body: Callable[[timing.Recorder, int], object], **options: Any) -> Run:
    busy(0)
    wp.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        with timing.Recorder(Path(folder, "log"), output="none", **options) as recorder:
            for frame in range(frames):
                with recorder.frame():
                    body(recorder, frame)
        return read_log(Path(folder, "log"))


def submitting(work: Callable[[int], object]) -> Callable[[timing.Recorder, int], None]:
    def body(recorder: timing.Recorder, frame: int) -> None:
        with recorder.submit():
            work(frame)

    return body


def median(run: Run, phase: str) -> float:
    return summarize(run).phases[phase].median_ms


def accuracy(device: wp.Device) -> Iterator[Row]:
    for ms in (0.1, 1, 10, 100):
        run = recorded(12 if ms == 100 else 52, submitting(lambda _, ms=ms: busy(ms)))  # type: ignore[misc]
        error = (run.frames.measured["execute_ms"] - ms) * 1e3
        yield f"a {ms} ms kernel: error", f"{np.median(error):+.1f} µs (worst {np.abs(error).max():.1f})"

    def gap(_: int) -> None:
        busy(1)
        time.sleep(0.02)
        busy(1)

    run = recorded(12, submitting(gap))
    both = f"{median(run, 'submit'):.2f} ms, {median(run, 'execute'):.3f} ms"
    yield "two 1 ms kernels around a 20 ms sleep: submit, execute", both

    word = wp.zeros(1)

    def read(recorder: timing.Recorder, frame: int) -> None:
        submitting(lambda _: busy(100))(recorder, frame)
        recorder.readback(word)

    for mode in ("sync", "async"):
        run = recorded(7, read, mode=mode)
        yield f"4 bytes after a 100 ms kernel, {mode}: readback", f"{median(run, 'readback'):.3f} ms"

    # `other` is a remainder, so the sum is checked against a clock that the recorder knows nothing of.
    stamps = []

    def stamped(recorder: timing.Recorder, frame: int) -> None:
        stamps.append(time.perf_counter())
        submitting(lambda _: busy(5))(recorder, frame)
        recorder.readback(word)

    table = recorded(103, stamped).frames.measured
    booked = sum(table[f"{p}_ms"][:-1].sum() for p in ("submit", "blocked", "wait", "readback", "render", "other"))
    booked += table["idle_ms"][1:].sum() + table["logging_ms"][1:].sum()
    yield "host phases against an outside clock", f"{booked / (stamps[-1] - stamps[2]) / 1e3 - 1:+.2%}"


def _graph_launcher() -> Callable[[], None]:
    with wp.ScopedCapture() as capture:
        busy(0)
    return lambda: wp.capture_launch(capture.graph)


def _frame_cost_us(make_launch: Callable[[], Callable[[], None]], mode: Any, device: wp.Device) -> float:
    """A frame's time with the recorder, less that without. In sync mode the bare loop synchronizes too."""
    launch = make_launch()

    def bare() -> None:
        launch()
        if mode == "sync":
            wp.synchronize_stream()

    def frame() -> None:
        with recorder.frame(), recorder.submit():
            launch()

    without = min(seconds(bare, _REPEATS, device) for _ in range(5))
    with (
        tempfile.TemporaryDirectory() as folder,
        timing.Recorder(Path(folder, "log"), mode=mode, output="none") as recorder,
    ):
        launch = make_launch()
        timed = min(seconds(frame, _REPEATS, device) for _ in range(5))
    return (timed - without) / _REPEATS * 1e6


def cost(device: wp.Device) -> Iterator[Row]:
    older_graph = _graph_launcher()
    loads: dict[str, Callable[[], Callable[[], None]]] = {
        "a kernel": lambda: partial(busy, 0),
        "a graph": _graph_launcher,
        "a graph from before the recorder": lambda: older_graph,
    }
    for mode in ("sync", "async"):
        rounds = [[_frame_cost_us(load, mode, device) for load in loads.values()] for _ in range(3)]
        costs = "; ".join(f"{name} {us:.0f} µs" for name, us in zip(loads, np.median(rounds, axis=0), strict=True))
        yield f"the recorder's cost a frame, {mode}, with a log", costs


def main_job(device: wp.Device) -> Iterator[Row]:
    table = run_example("dem --particles 1M")[0].frames.measured
    host = table["submit_ms"] + table["other_ms"]
    figures = f"{np.median(host):.3f} ms (mean {host.mean():.3f}), beside {np.median(table['execute_ms']):.2f} ms"
    yield "DEM with 1M particles: submit and other a frame, beside execute", figures


def queue(device: wp.Device) -> Iterator[Row]:
    load = submitting(lambda _: busy(2))
    sync, free = recorded(200, load), recorded(_FRAMES_PAST_A_FULL_QUEUE, load, mode="async")
    bounded = recorded(_FRAMES_PAST_A_FULL_QUEUE, load, mode="async", max_in_flight=2)
    found = saturation(free)
    executes = f"{median(sync, 'execute'):.3f}, {found.execute_before_ms:.3f}, {found.execute_after_ms or 0:.3f} ms"
    yield "a 2 ms load: execute in sync mode, before saturation, after it", executes
    yield "first blocked frame, and frames in flight", f"{found.first_blocked_frame}, {found.in_flight}"
    slowdown = summarize(bounded).elapsed_ms / summarize(free).elapsed_ms - 1
    blocked = bounded.frames.measured.total("blocked_ms")
    yield "2 frames in flight: blocked, and change in run time", f"{blocked:g} ms, {slowdown:+.2%}"


def causes(device: wp.Device) -> Iterator[Row]:
    word = wp.zeros(1)
    staged: dict[str, tuple[int, Callable[[int], object]]] = {
        "full queue": (_FRAMES_PAST_A_FULL_QUEUE, lambda _: busy(1)),
        "hidden synchronization": (200, lambda frame: (busy(1), frame >= 100 and word.numpy())),
        "slow host": (200, lambda frame: (frame >= 100 and time.sleep(0.005), busy(1))),  # type: ignore[func-returns-value]
        "device work grew": (200, lambda frame: busy(1 if frame < 100 else 5)),
    }
    for cause, (frames, work) in staged.items():
        findings = diagnose(recorded(frames, submitting(work), mode="async"))
        yield f"staged: {cause}", ", ".join(finding.cause for finding in findings) or "nothing"


def paths(device: wp.Device) -> Iterator[Row]:
    """Programs whose critical path is known. Each figure is ms a frame on the path."""
    side = wp.Stream()

    def host(recorder: timing.Recorder, ms: float) -> None:
        with recorder.scope("host"):
            until = time.perf_counter() + ms / 1e3
            while time.perf_counter() < until:
                pass

    def overlapped(device_ms: float, host_ms: float, wait: bool) -> Callable[[timing.Recorder, int], None]:
        def body(recorder: timing.Recorder, frame: int) -> None:
            submitting(lambda _: busy(device_ms))(recorder, frame)
            host(recorder, host_ms)
            if wait:
                recorder.wait()

        return body

    def two_streams(recorder: timing.Recorder, frame: int) -> None:
        with recorder.submit("long", stream=side):
            busy(8, side)
        with recorder.submit("short"):
            busy(3)
        recorder.wait()

    for name, body, known in (
        ("host-bound", overlapped(2, 8, False), "host 8"),
        ("device-bound", overlapped(8, 2, False), "step 8"),
        ("overlapped", overlapped(8, 5, True), "step 8"),
        ("two streams", two_streams, "long 8"),
    ):
        run = recorded(50, body, mode="async", warmup=0)
        path = critical_path(run)
        assert path is not None
        steps = ", ".join(f"{step.name} {step.path_ms / 50:.2f}" for step in path.steps if step.share > 0.02)
        error = sum(step.path_ms for step in path.steps) / summarize(run).elapsed_ms - 1
        yield f"critical path, {name}, staged as {known}", f"{steps}; sum {error:+.2%} off"


if __name__ == "__main__":
    main(__doc__, {case.__name__: case for case in (accuracy, cost, main_job, queue, causes, paths)}, {})
