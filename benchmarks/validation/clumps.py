"""Rigid clumps: the inertia of a union, and an L of three spheres that tumbles and hits a wall."""

from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

THE_L = dem.Clump("L", [[0, 0, 0, 0.005], [0.01, 0, 0, 0.005], [0, 0.015, 0, 0.01]])


def inertia(device: Any) -> Result:
    """A clump's inertia"""
    twins = dem.Clump("twins", [[0, 0, 0, 1], [1, 0, 0, 1]])
    mass = 2500 * THE_L.volume
    answers = [
        Answer("two spheres a radius apart: volume / π R³", twins.volume / np.pi, 2.25, 0.005),
        Answer("I / M R² along their axis", twins.inertia[0, 0], 0.425, 0.005),
        Answer("and across it", twins.inertia[1, 1], 0.7375, 0.005),
        Answer("an L of three: mass, kg", mass, 0.01308997, 0.005),
        Answer(
            "its centre's distance from the known one, m", np.linalg.norm(THE_L.center - (0.001, 0.012, 0)), 0, 1e-9
        ),
    ]
    for number, (moment, known) in enumerate(
        zip(np.linalg.eigvalsh(THE_L.inertia), (5.031471, 9.760194, 10.34108), strict=True), 1
    ):
        answers.append(Answer(f"principal moment {number}, g cm²", 1e7 * mass * moment, known, 0.005))
    return Result(answers)


def _after(device: Any, seconds: float, restitution: float, dt: float, walls: Any = (), **motion: Any) -> dem.Solver:
    body = dem.Clumps(THE_L, [THE_L.center], density=2500, **motion)
    law = dem.Hertz(1e10, 0.3, restitution, 0.0)
    solver = dem.Solver(dem.Scene(body, law, walls=walls, gravity=(0, 0, 0), dt=dt, steps_per_frame=5000), device)
    solver.run(seconds=seconds)
    return solver


def tumbling(device: Any) -> Result:
    """The L tumbles for 1 s"""
    rows = _after(device, 1.0, 1.0, 2e-5 / 4, spin=(10, 20, 30)).snapshot()
    spin = zip("xyz", rows["spin"][0], (19.71657, 15.17705, 28.14047), strict=True)
    place = zip("xyz", 1e3 * rows["position"][0], (-7.6620, 4.0249, 2.5234), strict=True)
    answers = [Answer(f"spin about {axis}, rad/s", measured, known, 0.005) for axis, measured, known in spin]
    return Result(answers + [Answer(f"first sphere's {axis}, mm", at, known, 0.005) for axis, at, known in place])


def off_centre(device: Any) -> Result:
    """The L hits a wall"""
    wall = [dem.Plane((-0.01, 0, 0), (1, 0, 0))]
    elastic, damped = (_after(device, 4e-4, e, 1e-7, wall, velocity=(-1, 0, 0)) for e in (1.0, 0.5))
    body = elastic.clumps()
    answers = [
        Answer("rebound, m/s", body["velocity"][0, 0], 0.79531, 0.005),
        Answer("spin, rad/s", body["spin"][0, 2], -68.20, 0.005),
        Answer("the struck sphere's rebound at e = 0.5, m/s", damped.snapshot()["velocity"][2, 0], 0.4806, 0.005),
    ]
    return Result(answers)
