"""Many worlds beside one scene of the same total, and what resets cost."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import warp as wp

from benchmarks.harness import Row, main, seconds
from warp_examples import dem

_CONTROL_STEPS = 50
_SETTLING, _TIMED = 1.0, 0.2  # [s]


def _rate(run: dem.Solver | dem.Worlds, particles: int, simulated: float, device: wp.Device) -> float:
    """Return the particle-steps a second, in billions."""
    steps = simulated / (run if isinstance(run, dem.Solver) else run[0]).dt
    return particles * steps / seconds(partial(run.run, simulated), 1, device) / 1e9


def side_by_side(name: str, count: int, each: int, device: wp.Device) -> Iterator[Row]:
    """Both are timed while they fall and settle, and again afterwards."""
    make, rates = getattr(dem, name), []
    start = time.perf_counter()
    worlds = dem.Worlds([make(each, seed) for seed in range(count)], device)
    worlds.step()
    wp.synchronize_device(device)
    set_up = time.perf_counter() - start
    for run in (worlds, dem.Solver(make(count * each), device)):
        run.run(0.01)
        early = _rate(run, count * each, _SETTLING, device)
        rates.append([early, statistics.median(_rate(run, count * each, _TIMED, device) for _ in range(3))])
    for stage, (ours, whole) in zip(("first second", "afterwards"), np.transpose(rates), strict=True):
        yield f"{count:,} × {each:,} of `{name}`, {stage}", f"{ours:.2f} G against {whole:.2f} G, {ours / whole:.0%}"
    yield "setting those worlds up", f"{set_up:.1f} s"


def resets(count: int, each: int, device: wp.Device) -> Iterator[Row]:
    """Another tenth of the worlds goes back to a settled bed in each control step."""
    worlds = dem.Worlds([replace(dem.bed(each, seed), steps_per_frame=_CONTROL_STEPS) for seed in range(count)], device)
    worlds.run(_SETTLING)
    settled, random = worlds.mark(), np.random.default_rng(0)
    masks = [wp.array(random.permutation(count) < -(-count // 10), dtype=wp.bool) for _ in range(50)]
    worlds.reset(masks[0], settled)

    def timed(reset: Callable[[wp.array], None]) -> float:
        def control_steps() -> None:
            for mask in masks:
                reset(mask)
                worlds.step()

        return statistics.median(seconds(control_steps, 2, device) for _ in range(4)) / 2 / len(masks)

    plain, resetting = timed(lambda mask: None), timed(partial(worlds.reset, to=settled))
    figures = f"{1e3 * plain:.2f} ms; {1e3 * resetting:.2f} ms, {resetting / plain - 1:+.1%}"
    yield f"50 steps of {count:,} × {each:,}: no reset; a tenth reset", figures


CASES = {
    "64": partial(side_by_side, "bed", 64, 4000),
    "1024": partial(side_by_side, "bed", 1024, 1000),
    "drums": partial(side_by_side, "drum", 64, 4000),
    "hoppers": partial(side_by_side, "hopper", 64, 4000),
    "one": partial(side_by_side, "bed", 1, 4000),
    "resets": partial(resets, 64, 4000),
    "many_resets": partial(resets, 1024, 1000),
}

if __name__ == "__main__":
    main(__doc__, CASES, {})
