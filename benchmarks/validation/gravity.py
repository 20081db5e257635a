"""N-body gravity against direct sums, a periodic orbit, and the conservation of energy."""

import math
from typing import Any

import numpy as np
import warp as wp

from benchmarks.validation.answers import Answer, Result
from warp_examples import nbody


def accelerations(device: Any, particles: int | None = None) -> Result:
    """Accelerations"""
    scene = nbody.collision(particles or (100_003 if wp.get_device(device).is_cuda else 3001))
    chosen = slice(None, None, -(-scene.count // 300))
    ours = nbody.Solver(scene, device).bodies.field.numpy()[chosen, :3]
    errors = []
    for here, got in zip(scene.position[chosen], ours, strict=True):
        apart = scene.position - here
        exact = (scene.mass * ((apart**2).sum(axis=1) + scene.softening**2) ** -1.5) @ apart
        errors.append(np.linalg.norm(got - exact) / (np.linalg.norm(exact) or 1.0))
    worst = float(np.max(errors))  # unlike Python's max, it keeps a NaN
    return Result([Answer(f"{scene.count:,} bodies: worst relative error against float64", worst, 0, 1e-4)])


def figure_eight(device: Any) -> Result:
    """The figure eight"""
    solver = nbody.Solver(nbody.figure_eight(), device)
    path = [solver.snapshot()["position"]]
    for _ in range(200):
        solver.step()
        path.append(solver.snapshot()["position"])

    def draw(axes: Any) -> None:
        axes.plot(*np.array(path)[:, 0, :2].T, label="one body, one period")
        axes.plot(*path[0][:, :2].T, "ko", label="the start")
        axes.set(xlabel="x", ylabel="y", ylim=(-0.6, 0.9))

    gap = float(np.linalg.norm(path[-1] - path[0], axis=1).max())
    return Result(
        [Answer("gap after a period", gap, 0, 1e-3), Answer("energy", solver.summary()["energy"], -1.28714199, 1e-4)],
        draw,
    )


def plummer(device: Any, particles: int | None = None) -> Result:
    """A Plummer sphere"""
    solver = nbody.Solver(nbody.plummer(particles or (16_384 if wp.get_device(device).is_cuda else 1000)), device)
    times, energies = [], []
    while solver.time < 10 * 2 * math.sqrt(2):
        times.append(solver.time / (2 * math.sqrt(2)))
        energies.append(solver.summary()["energy"])
        solver.step()
    drift = np.array(energies) / energies[0] - 1

    def draw(axes: Any) -> None:
        axes.plot(times, drift * 1e6, label="solver")
        axes.set(xlabel="crossing times", ylabel="energy drift, parts per million")

    return Result(
        [Answer(f"{solver.count:,} bodies: worst energy drift in ten crossings", np.abs(drift).max(), 0, 1e-3)], draw
    )
