"""SPH against a dam-break experiment and against hydrostatics."""

import math
from typing import Any

import numpy as np
import warp as wp

from benchmarks.validation.answers import Answer, Result
from warp_examples import sph

# Martin & Moyce (1952), as digitised in PySPH: T = t sqrt(2g/a), and the front's position over a.
MARTIN_MOYCE = {
    "a = 1.125 in": (
        [0.849, 1.212, 1.602, 2.283, 2.950, 3.598, 3.905, 4.592, 4.961, 5.316],
        [1.245, 1.443, 1.884, 2.689, 3.728, 4.528, 4.999, 5.841, 6.271, 6.717],
    ),
    "a = 2.25 in": (
        [0.832, 1.219, 1.997, 2.547, 3.345, 4.034, 4.418, 5.091],
        [1.217, 1.474, 2.292, 2.995, 4.134, 4.944, 5.881, 6.980],
    ),
}


def _escaped(scene: sph.Scene, position: np.ndarray) -> int:
    inside = (position >= 0).all(axis=1) & (position[:, :2] <= (scene.length, scene.width)).all(axis=1)  # a NaN is not
    return int((~inside).sum())


def dam_break(device: Any, particles: int | None = None, frames: int = 200) -> Result:
    """Dam break"""
    scene = sph.dam_break(particles or (128_000 if wp.get_device(device).is_cuda else 6750))
    solver, a = sph.Solver(scene, device), 0.5
    times, fronts, off_rest, escaped = [], [], 0.0, 0
    for _ in range(frames):  # by default, well past the splash on the far wall
        solver.step()
        rows = solver.snapshot()
        times.append(solver.time * math.sqrt(2 * 9.81 / a))
        fronts.append((rows["position"][:, 0].max() + scene.spacing / 2) / a)
        near_rest = np.abs(rows["density"] / 1000 - 1) <= 0.02  # a NaN is not
        off_rest = max(off_rest, float((~near_rest).mean()))
        escaped = max(escaped, _escaped(scene, rows["position"]))
    answers = []
    for name, series in MARTIN_MOYCE.items():
        instants = [1.0, *(t for t in series[0] if 1 < t < 5), 5.0]
        points = [(t, float(np.interp(t, *series)), float(np.interp(t, times, fronts))) for t in instants]
        t, z, front = points[int(np.argmax([abs(front / z - 1) for _, z, front in points]))]
        answers.append(Answer(f"{scene.count:,} particles: front at its worst against {name}, T = {t}", front, z, 0.15))
    answers += [Answer("share over 2% from rest density, at most", off_rest, 0, 0.01), Answer("escaped", escaped, 0, 0)]

    def draw(axes: Any) -> None:
        axes.plot(times[:86], fronts[:86], label="solver")
        for (name, series), marker in zip(MARTIN_MOYCE.items(), "os", strict=True):
            axes.plot(*series, f"k{marker}", markersize=4, fillstyle="none", label=f"Martin & Moyce, {name}")
        axes.set(xlabel="T = t √(2g/a)", ylabel="front / a")

    return Result(answers, draw)


def tank(device: Any, particles: int | None = None, seconds: int = 5) -> Result:
    """A tank at rest"""
    scene = sph.tank(particles or (64_000 if wp.get_device(device).is_cuda else 1728))
    solver, worst = sph.Solver(scene, device), 0.0
    for _ in range(2 * seconds):
        for _ in range(50):
            solver.step()
        rows = solver.snapshot()
        depth = scene.depth - rows["position"][:, 2]
        deep = ~(depth <= 0.25 * scene.depth)
        errors = np.abs(rows["pressure"][deep] / (1000 * 9.81 * depth[deep]) - 1)
        # Unlike Python's max, NumPy's keeps a NaN. A tank with no deep water has no answer either.
        worst = float(np.max(errors, initial=worst)) if deep.any() else math.nan

    def draw(axes: Any) -> None:
        axes.plot(depth[::7], rows["pressure"][::7] / 1e3, ".", markersize=3, label=f"solver, after {seconds} s")
        axes.plot([0, 1], [0, 9.81], "k--", linewidth=1, label="ρgh")
        axes.set(xlabel="depth, m", ylabel="pressure, kPa")

    name = f"{scene.count:,} particles: worst error of any below a quarter of the depth, over {seconds} s"
    return Result([Answer(name, worst, 0, 0.05), Answer("escaped", _escaped(scene, rows["position"]), 0, 0)], draw)
