"""How cost grows with the particle count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from timing.log.run import Run

_EXCESS = 1.5  # cost beyond the expected growth by this factor is flagged


@dataclass(frozen=True)
class Point:
    particles: int
    execute_ms: float
    """The mean over the first frames that every count ran, since a scene's cost changes as it goes."""
    particle_steps_per_s: float
    exponent: float | None
    """Cost grew as the count to this power, from the count before."""
    too_steep: bool


def scaling(runs: Sequence[Run]) -> list[Point]:
    """One point for each particle count, from its sync run where it has one.

    A run whose count changes gives no point, and neither does a rank, which runs only a part of its count.
    """
    chosen: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: run.mode == "sync"):
        if (count := run.fixed_count) and run.ranks == 1 and run.frames.measured.total("execute_ms"):
            chosen[count] = run
    common = min((run.frames.measured.count for run in chosen.values()), default=0)
    points: list[Point] = []
    for count, run in sorted(chosen.items()):
        cost = float(run.frames.measured["execute_ms"][:common].mean()) or math.nan
        work = count * run.parameters.get("steps_per_frame", 1)
        exponent, steep = None, False
        if points:
            last = points[-1]
            more, cost_ratio = count / last.particles, last.particle_steps_per_s / (work / cost * 1e3)
            exponent = 1 + math.log(cost_ratio) / math.log(more)
            steep = cost_ratio > _EXCESS * more ** (run.parameters.get("cost_exponent", 1) - 1)
        points.append(Point(count, cost, work / cost * 1e3, exponent, steep))
    return points
