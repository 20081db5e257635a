"""The springs against rolling and twisting."""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.user_laws import as_in_lammps
from benchmarks.validation.answers import Answer, Result
from benchmarks.validation.contacts import simulate
from warp_examples import dem

SOFT = dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.1, rolling_stiffness=100, rolling_damping=0.05, twisting=True)
PAIR_LAW = replace(SOFT, rolling_stiffness=500, rolling_damping=0.01)
_FLOOR = dem.Plane((0, 0, 0), (0, 0, 1))


def _on_floor(device: Any, law: Any, frames: int, slope: float = 0.0, **motion: Any) -> dict[str, np.ndarray]:
    """A sphere that starts at the overlap that bears its weight. Frames are 10 ms long."""
    angle, mass = np.arctan(slope), 2500 * 4 / 3 * np.pi * 0.005**3
    sunk = (mass * 9.81 * np.cos(angle) / (4 / 3 * 1e7 / (2 * 0.91) * np.sqrt(0.005))) ** (2 / 3)
    sphere = dem.Spheres([[0, 0, 0.005 - sunk]], 0.005, density=2500, **motion)
    gravity = 9.81 * np.sin(angle), 0, -9.81 * np.cos(angle)
    run = simulate(device, sphere, law, frames, walls=[_FLOOR], gravity=gravity, dt=2e-5, steps_per_frame=500)
    return {name: values[:, 0] for name, values in run.items()}


def rolling_spring(device: Any) -> Result:
    """A rolling spring"""
    rolled = _on_floor(device, SOFT, 30, velocity=[0.1, 0, 0], spin=[0, 20, 0])
    held, freed = (_on_floor(device, SOFT, 60, slope)["velocity"][:, 0] for slope in (0.09, 0.11))
    answers = [
        Answer("speed after 0.1 s, m/s", rolled["velocity"][10, 0], 0.029929, 0.005),
        Answer("distance to rest, mm", 1e3 * rolled["position"][-1, 0], 7.12, 0.005),
        Answer("speed on a slope of 0.09, m/s", held[-1], 0, 1e-6),
        Answer("acceleration on one of 0.11, m/s²", (freed[60] - freed[30]) / 0.3, 0.069651, 0.005),
    ]
    return Result(answers)


def the_pair() -> dem.Spheres:
    motion = {"velocity": [[0.5, 0.1, 0], [0, 0, -0.05]], "spin": [[30, -20, 10], [-10, 15, 40]]}
    return dem.Spheres([[0, 0, 0], [0.0080005, 0, 0]], [0.005, 0.003], density=2500, **motion)


def after_hit(device: Any, law: Any, title: str, velocity: list[float], spin: list[float]) -> list[Answer]:
    """The component of the large sphere's velocity, and that of its spin, that is furthest from the known one."""
    run, answers = simulate(device, the_pair(), law, 1, dt=1e-6, steps_per_frame=2000), []
    for name, unit, known in (("velocity", "m/s", velocity), ("spin", "rad/s", spin)):
        measured = run[name][-1, 0]
        worst = np.abs(measured / known - 1).argmax()
        answers.append(Answer(f"{title}: worst part of the {name}, {unit}", measured[worst], known[worst], 0.005))
    return answers


def twisting_spring(device: Any) -> Result:
    """A twisting spring"""
    ours, theirs = (_on_floor(device, law, 10, spin=[0, 0, 10])["spin"][:, 2] for law in (SOFT, as_in_lammps(SOFT)))
    velocity = [0.36680995, 0.08632372, -0.00736049]
    answers = [
        Answer("slowing of a spin, rad/s²", (ours[2] - ours[10]) / 0.08, 67.42, 0.005),
        Answer("spin after 0.1 s, with LAMMPS's kφ, rad/s", theirs[10], 3.2581, 0.005),
        *after_hit(device, PAIR_LAW, "an oblique hit", velocity, [29.71732, -15.02584, 2.95901]),
        *after_hit(device, as_in_lammps(PAIR_LAW), "with LAMMPS's kφ", velocity, [28.15418, -15.02355, 2.96026]),
    ]
    return Result(answers)
