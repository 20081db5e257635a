"""Two spheres that stick, against the theory of Johnson, Kendall and Roberts."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.user_laws import as_in_lammps
from benchmarks.validation.answers import Answer, Result
from benchmarks.validation.contacts import simulate
from benchmarks.validation.turning import PAIR_LAW, after_hit
from warp_examples import dem

STICKY = dem.Hertz(1e7, 0.3, 1.0, 0.5, surface_energy=0.05)
_RADIUS, _MODULUS = 0.001, 1e7 / (2 * 0.91)


def _facing(speed: float, gap: float, **inertia: float) -> dem.Spheres:
    position, velocity = [[0, 0, 0], [2 * _RADIUS + gap, 0, 0]], [[speed / 2, 0, 0], [-speed / 2, 0, 0]]
    return dem.Spheres(position, _RADIUS, velocity=velocity, **inertia)


def _stroke(device: Any, speed: float, gap: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The overlap [m] and the force [N] at each step, for spheres that are too heavy to change their speed."""
    scene = dem.Scene(_facing(speed, gap, mass=1e3), STICKY, gravity=(0, 0, 0), dt=1e-6, steps_per_frame=1)
    solver, overlaps, forces = dem.Solver(scene, device), [], []
    for _ in range(steps):
        contacts = solver.contacts()
        overlaps.append(contacts["overlap"].sum())
        forces.append(-contacts["force"][:, 0].sum())
        solver.step()
    return np.array(overlaps), np.array(forces)


def jkr(device: Any) -> Result:
    """JKR adhesion"""
    _, closing = _stroke(device, 1e-3, 1e-8, 20)
    overlap, force = _stroke(device, -2e-3, -2e-8, 240)
    resting = simulate(
        device, _facing(0, -1e-7, density=2500), replace(STICKY, restitution=0.1), 1, steps_per_frame=2000
    )
    at_rest = 2 * _RADIUS - np.ptp(resting["position"][-1, :, 0])
    # δ = a²/R* − sqrt(2 π w a/E*), as a polynomial in the root of a.
    patch = np.roots([2 / _RADIUS, 0, 0, -np.sqrt(2 * np.pi * 0.1 / _MODULUS), -at_rest]).real.max() ** 2

    hit = _facing(0.01, 1e-8, density=2500)
    parting = np.diff(simulate(device, hit, STICKY, 1, dt=5e-8, steps_per_frame=30_000)["velocity"][-1, :, 0])[0]
    lost = hit.mass[0] / 4 * (0.01**2 - parting**2)
    as_lammps = as_in_lammps(replace(PAIR_LAW, surface_energy=2.0), viscosity=3e6)
    after = [0.36810023, 0.08713499, -0.00822211], [27.10561, -13.99753, 3.26868]
    answers = [
        Answer("force at first touch, µN", 1e6 * closing[closing != 0][0], -209.44, 0.005),
        Answer("greatest pull, µN", -1e6 * force.min(), 235.62, 0.005),
        Answer("gap at which it lets go, µm", -1e6 * overlap.min(), 0.4247, 0.005),
        Answer("overlap at rest, µm", 1e6 * at_rest, 1.0703, 0.005),
        Answer("radius of contact at that overlap, µm", 1e6 * patch, 40.067, 0.005),
        Answer("rebound ratio at 10 mm/s", parting / 0.01, 0.7953, 0.005),
        Answer("energy lost in that hit, pJ", 1e12 * lost, 96.18, 0.005),
        Answer("speed whose whole energy that is, mm/s", 1e3 * np.sqrt(4 * lost / hit.mass[0]), 6.061, 0.005),
        *after_hit(device, as_lammps, "an oblique hit, with LAMMPS's damping and kφ", *after),
    ]
    return Result(answers)
