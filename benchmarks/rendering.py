"""What drawing and writing cost."""

import tempfile
from collections.abc import Iterator

import numpy as np
import warp as wp

from benchmarks.harness import Row, main, run_example
from timing.support.units import size


def draw(device: wp.Device) -> Iterator[Row]:
    """A .png output draws every frame and encodes only the last, so `render` is the drawing alone."""
    for count, frames in (("1M", 100), ("16M", 30)):
        flags = f"dem --particles {count} --frames {frames} --readback none --device {device}"
        with tempfile.TemporaryDirectory() as folder:
            drawn = run_example(flags, "--size=1920x1080", f"--output={folder}/last.png")[0].frames.measured
        plain = run_example(flags)[0].frames.measured
        figure = f"{np.median(drawn['render_ms']):.1f} ms; {size(drawn.peak('readback_bytes'))} read back"
        yield f"drawing {count} particles at 1080p", figure
        change = drawn.total("execute_ms") / plain.total("execute_ms") - 1
        yield f"{count}: execute with drawing, against without", f"{change:+.2%}"


def usd(device: wp.Device) -> Iterator[Row]:
    peaks = []
    for frames in (20, 200):
        with tempfile.TemporaryDirectory() as folder:
            flags = f"dem --particles 32k --frames {frames} --device {device}"
            peaks.append(run_example(flags, f"--output={folder}/stage.usd")[1])
    figure = f"{size(peaks[0])} and {size(peaks[1])}: {peaks[1] / peaks[0] - 1:+.1%}"
    yield "peak memory writing USD of 32,000 particles, 20 and 200 frames", figure


def paraview(device: wp.Device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"dem --scene bed --particles 50 --frames 20000 --warmup 0 --device {device}"
        times = run_example(flags, f"--output={folder}/series.pvd")[0].frames.measured["render_ms"]
    first, last = np.median(times[:200]), np.median(times[-200:])
    figure = f"{first:.2f} and {last:.2f} ms: {last / first - 1:+.1%}"
    yield "writing a ParaView frame of 50 particles, the first and the last 200 of 20,000", figure


if __name__ == "__main__":
    main(__doc__, {"draw": draw}, {"usd": usd, "paraview": paraview})
