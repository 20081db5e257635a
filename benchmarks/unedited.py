"""`timing run` on Warp's own examples, against a synchronized measurement that uses nothing of the timer."""

import contextlib
import importlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

from benchmarks.harness import Row, main
from timing.clocks.spin import spin
from timing.log.reader import read_log

FRAMES = 60
WARMUP = 2
HEAD_START_NS = 40_000_000


@dataclass(frozen=True)
class Example:
    module: str
    flags: str
    arguments: dict[str, Any] = field(default_factory=dict)
    """For its `Example` class, to the same effect as the flags."""
    frame: str | None = None
    """For `--frame`, where nothing in the example repeats but a plain launch."""
    captures_step: bool = False
    """Its main program captures `step`, and replays the graph."""


NO_STAGE = {"flags": f"--stage-path None --num-frames {FRAMES}", "arguments": {"stage_path": None}}
HEADLESS = f"--headless --num-frames {FRAMES}"
EXAMPLES = {
    "dem": Example("core.example_dem", **NO_STAGE),
    "sph": Example("core.example_sph", **NO_STAGE),
    "wave": Example("core.example_wave", **NO_STAGE),
    "fluid": Example("core.example_fluid", HEADLESS),
    "graph_capture": Example("core.example_graph_capture", HEADLESS),
    "fdtd_3d": Example("core.example_fdtd_3d", f"--headless --num-steps {FRAMES}", captures_step=True),
    "fft_poisson": Example(
        "core.example_fft_poisson_navier_stokes_2d",
        f"--headless --sim-substeps 1 --num-steps {FRAMES}",
        captures_step=True,
    ),
    "sample_mesh": Example("core.example_sample_mesh", **NO_STAGE),
    "tile_nbody": Example("tile.example_tile_nbody", HEADLESS, {"headless": True}, "__main__:Example.step"),
}


def fresh_step(example: Example) -> Callable[[], None]:
    instance = importlib.import_module(f"warp.examples.{example.module}").Example(**example.arguments)
    if not example.captures_step:
        return instance.step
    with wp.ScopedCapture() as capture:
        instance.step()
    return lambda: (instance, wp.capture_launch(capture.graph))


def device_ms(step: Callable[[], None]) -> float:
    """Between two of Warp's events, queued behind a long kernel so that the host is never waited for."""
    start, end = wp.Event(enable_timing=True), wp.Event(enable_timing=True)
    wp.launch(spin, 1, [HEAD_START_NS])
    wp.record_event(start)
    step()
    wp.record_event(end)
    wp.synchronize()
    return wp.get_event_elapsed_time(start, end)


def stopwatch_ms(step: Callable[[], None]) -> float:
    """From an idle device until it is idle again. This includes the time that the device waits for the host."""
    start = time.perf_counter()
    step()
    wp.synchronize()
    return 1e3 * (time.perf_counter() - start)


def mean_frame(example: Example, measure: Callable[[Callable[[], None]], float]) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        step = fresh_step(example)
        return float(np.mean([measure(step) for _ in range(FRAMES)][WARMUP:]))


def against_reference(name: str, device: wp.Device) -> Iterator[Row]:
    example = EXAMPLES[name]
    reference, stopwatch = mean_frame(example, device_ms), mean_frame(example, stopwatch_ms)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        words = [sys.executable, "-m", "timing", "run", f"--log={log}"]
        words += [f"--frame={example.frame}"] if example.frame else []
        words += ["-m", f"warp.examples.{example.module}", *example.flags.split()]
        subprocess.run(words, check=True, capture_output=True)
        run = read_log(log)
    execute, launches = (float(run.frames.measured[column].mean()) for column in ("execute_ms", "launches"))
    difference = f"{execute / reference - 1:+.1%}, or {1e3 * (execute - reference) / launches:+.1f} µs a launch"
    figure = (
        f"{run.frames.count} of {FRAMES}, {launches:.0f}, {run.last('summary')['bound']}, "
        f"{execute:.4f} ms ({difference}); "
        f"events {reference:.4f} ms, which also hold the gaps between launches; stopwatch {stopwatch:.4f} ms"
    )
    yield f"{name}: frames, launches a frame, bound, execute", figure


if __name__ == "__main__":
    main(__doc__, {name: partial(against_reference, name) for name in EXAMPLES}, {})
