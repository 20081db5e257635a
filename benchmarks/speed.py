"""The solvers' speed, beside whichever peers are installed."""

from collections.abc import Iterator

import warp as wp

from benchmarks.harness import Row, main, seconds
from benchmarks.reference import warp_example
from timing.units import rate
from warp_examples import dem


def _block(count: int, target: int, device: wp.Device) -> Row:
    """200 frames from the same start, after one untimed frame each."""
    solver = dem.Solver(dem.block(count), device)
    peer = warp_example(None, device, solver.positions.numpy().copy())
    solver.step()
    peer.step()
    ours, theirs = (count * 64 * 200 / seconds(step, 200, device) for step in (solver.step, peer.step))
    solver.check()
    figure = f"{rate(ours)} particle-steps/s; Warp's example {rate(theirs)}: {ours / theirs:.1f} times"
    return f"`block`, {count:,}, 200 frames", figure, f"{target} times"


def block(device: wp.Device) -> Iterator[Row]:
    for count, target in ((1_048_576, 25), (65_536, 20)) if device.is_cuda else ((8192, 10),):
        yield _block(count, target, device)


if __name__ == "__main__":
    main(__doc__, {"block": block}, {"block": block})
