"""`timing.bench` beside its peers, against PyTorch's profiler; and scopes inside a graph, against known lengths."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import torch
import warp as wp

import timing
from benchmarks.harness import Row, main
from timing.clocks.spin import spin

Call = Callable[[], object]
_TRACED_CALLS = 40


def _busy(us: float) -> None:
    wp.launch(spin, 1, [round(us * 1e3)])


def _profiler_us(call: Call) -> float:
    """The median length of the call's one kernel, in PyTorch's profiler."""
    call()
    wp.synchronize()
    with torch.profiler.profile() as profiler:
        for _ in range(_TRACED_CALLS):
            call()
            wp.synchronize()
    lengths = [event.device_time for event in profiler.events() if event.device_type.name == "CUDA"]
    assert len(lengths) == _TRACED_CALLS, lengths
    return median(lengths)


def _timers() -> dict[str, Callable[[Call], float]]:
    """Each gives a median [µs]. The peers have their defaults, but CuPy stops after a second and not 10,000 calls."""
    timers = {"`timing.bench`": lambda call: 1e3 * timing.bench(call).execute_ms}
    if importlib.util.find_spec("triton"):
        from triton.testing import do_bench

        timers["`do_bench`"] = lambda call: 1e3 * do_bench(call, return_mode="median")
    if importlib.util.find_spec("cupy"):
        from cupyx.profiler import benchmark

        timers["CuPy's `benchmark`"] = lambda call: (
            1e6 * median(benchmark(call, name="call", max_duration=1).gpu_times[0])
        )
    return timers


def _kernels() -> dict[str, Call]:
    kernels: dict[str, Call] = {f"a spin of {us:,} µs": partial(_busy, us) for us in (2, 10, 100, 1000, 10_000)}
    small, large = (torch.randn(2**power, device="cuda") for power in (20, 28))
    kernels["PyTorch, adding to 4 MB"] = partial(small.add_, 1)
    kernels["PyTorch, adding to 1 GB"] = partial(large.add_, 1)
    return kernels


def accuracy(device: wp.Device) -> Iterator[Row]:
    timers = _timers()
    # The peers time only their library's current stream, which is the default one.
    with wp.ScopedStream(wp.Stream(device, cuda_stream=0)):
        for timer in timers.values():
            timer(partial(_busy, 100))  # each has a start-up of its own, which is left out
        for name, call in _kernels().items():
            true_us, figures = _profiler_us(call), []
            for timer_name, timer in timers.items():
                start = time.perf_counter()
                error = timer(call) - true_us
                figures.append(f"{timer_name} {error:+.2f} µs, in {time.perf_counter() - start:.2f} s")
            yield f"{name}: {true_us:,.2f} µs in `torch.profiler`", "; ".join(figures)


def graph_scopes(device: wp.Device) -> Iterator[Row]:
    lengths_us = {"short": 20, "middle": 300, "long": 2000}
    _busy(1)
    for mode in ("sync", "async"):
        errors = []
        with timing.Recorder(mode=mode, output="none") as recorder:
            with wp.ScopedCapture() as capture:
                for name, us in lengths_us.items():
                    with recorder.submit(name):
                        _busy(us)
            for _ in range(200):
                with recorder.frame(), recorder.submit():
                    wp.capture_launch(capture.graph)
            run = recorder._session.run
        for frame in run.frames.detail:
            errors += [1e3 * scope["execute_ms"] - lengths_us[scope["name"]] for scope in frame["graph_scopes"]]
        added = 1e3 * recorder.summary["phases"]["execute"]["median_ms"] - sum(lengths_us.values())
        figure = f"{len(errors)} readings, {min(errors):+.1f} to {max(errors):+.1f} µs; the whole graph {added:+.1f} µs"
        yield f"scopes of 20 µs, 0.3 ms and 2 ms in one graph, {mode} mode", figure


if __name__ == "__main__":
    main(__doc__, {"accuracy": accuracy, "graph-scopes": graph_scopes}, {})
