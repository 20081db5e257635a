"""A row of 11 bonded spheres, the first of them held, against the theory of beams."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import curve_fit

from benchmarks.user_laws import tip_load
from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

ROCK = dem.Bonds(youngs_modulus=1e9, shear_modulus=4e8, tensile_strength=1e6, shear_strength=2e6)
_NONE = np.zeros(3)
_ALONG, _ACROSS = np.eye(3)[:2]


def _beam(device: Any, model: str, drag: float, force: Any = _NONE, growth: Any = _NONE) -> dem.Solver:
    row = dem.Spheres(np.arange(11)[:, None] * (0.01, 0, 0), 0.005, density=2500, frozen=np.arange(11) == 0)
    load = dem.body_force(tip_load, beyond=0.095, force=force, growth=growth, drag=drag)
    settings = {"gravity": (0, 0, 0), "forces": [load], "bonds": replace(ROCK, model=model)}
    return dem.Solver(dem.Scene(row, dem.Hertz(1e9, 0.25, 0.5, 0.5), **settings), device)


def _tip(solver: dem.Solver) -> np.ndarray:
    return np.asarray(solver.snapshot()["position"][-1] - (0.1, 0, 0))


def _deflection(device: Any, model: str, force: np.ndarray) -> float:
    """[µm], once the drag has brought it to rest."""
    solver = _beam(device, model, 1200.0, force)
    solver.run(seconds=0.03)
    return 1e6 * float(np.linalg.norm(_tip(solver)))


def _frequency(device: Any) -> float:
    solver, times, heights = _beam(device, "beam", 0.0, 0.01 * _ACROSS), [], []
    for _ in range(160):
        solver.run(seconds=2.5e-4)
        times.append(solver.time)
        heights.append(1e6 * _tip(solver)[1])

    def swing(time: np.ndarray, frequency: float, height: float, amplitude: float) -> np.ndarray:
        return np.asarray(height - amplitude * np.cos(2 * np.pi * frequency * time))

    return float(curve_fit(swing, times, heights, (100.0, 7.0, 7.0))[0][0])


def _breaking_load(device: Any, model: str, direction: np.ndarray, about: float, drag: float) -> float:
    """[N]. The load starts at 35% of `about`, which it bears even suddenly, and then grows slowly."""
    growth = 2 * about
    solver = _beam(device, model, drag, 0.35 * about * direction, growth * direction)
    solver.run(seconds=0.31)
    while not solver.summary()["broken_bonds"] and solver.time < 0.35:
        solver.run(seconds=1e-4)
    return 0.35 * about + growth * solver.time


def cantilever(device: Any) -> Result:
    """A bonded beam"""
    answers = [
        Answer("stretch under 1 N, µm", _deflection(device, "beam", _ALONG), 1.273240, 0.005),
        Answer("deflection under 0.01 N, µm", _deflection(device, "beam", 0.01 * _ACROSS), 6.79061, 0.005),
        Answer("the same, of parallel bonds", _deflection(device, "parallel", 0.01 * _ACROSS), 6.80547, 0.005),
        Answer("lowest frequency, Hz", _frequency(device), 98.29, 0.005),
        Answer("pull that breaks it, N", _breaking_load(device, "beam", _ALONG, 78.0, 200.0), 78.54, 0.005),
        Answer("tip load that breaks it, N", _breaking_load(device, "beam", _ACROSS, 1.03, 200.0), 1.0267, 0.005),
        Answer("the same, of parallel bonds", _breaking_load(device, "parallel", _ACROSS, 1.03, 200.0), 1.0334, 0.005),
    ]
    return Result(answers)
