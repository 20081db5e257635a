"""Two materials, stress and wear, against answers from theory and from LAMMPS."""

import math
from typing import Any

import numpy as np

from benchmarks.validation.answers import Answer, Result
from warp_examples import dem

_SOFT = dem.Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
_WITHIN = 0.005


def _unlike_spheres(distance: float, velocity: tuple[float, float, float]) -> dem.Scene:
    materials = [
        dem.Material("one", type=1, youngs_modulus=1e9, poisson_ratio=0.2),
        dem.Material("two", type=2, youngs_modulus=5e8, poisson_ratio=0.35),
    ]
    pairs = [dem.Pair(("one", "two"), restitution=0.45, friction=0.2)]
    spheres = dem.Spheres(
        [[0, 0, 0], [distance, 0, 0]],
        [0.001, 0.002],
        density=[2500, 2000],
        velocity=[velocity, (0, 0, 0)],
        types=[1, 2],
    )
    return dem.Scene(spheres, _SOFT, materials=materials, pairs=pairs, gravity=(0, 0, 0), dt=2e-9, steps_per_frame=5000)


def two_materials(device: Any) -> Result:
    """Two materials"""
    force = dem.Solver(_unlike_spheres(0.003 - 1e-6, (0, 0, 0)), device).contacts()["force"]
    solver = dem.Solver(_unlike_spheres(0.003, (1, 0.1, 0)), device)
    solver.run(seconds=8e-5)
    after = solver.snapshot()
    return Result(
        [
            Answer("force at 1 µm of overlap, N", -float(force[0, 0]), 0.01268012, _WITHIN),
            Answer("after a glancing hit: the small one's vx, m/s", float(after["velocity"][0, 0]), -0.25399, _WITHIN),
            Answer("its vy, m/s", float(after["velocity"][0, 1]), 0.076252, _WITHIN),
            Answer("its spin, rad/s", float(after["spin"][0, 2]), -60.466, _WITHIN),
            Answer("the large one's spin, rad/s", float(after["spin"][1, 2]), -4.7297, _WITHIN),
        ]
    )


def lattice_stress(device: Any) -> Result:
    """A pressed cubic lattice"""
    spacing, across, radius, known_force = 0.0099, 6, 0.005, 0.3663004
    box = [(0.0, across * spacing)] * 3
    spheres = dem.Spheres((np.indices((across,) * 3).reshape(3, -1).T + 0.5) * spacing, radius, density=2500)
    solver = dem.Solver(dem.Scene(spheres, _SOFT, periodic=box, gravity=(0, 0, 0)), device)
    forces, stress = np.linalg.norm(solver.contacts()["force"], axis=1), solver.stress(box)
    return Result(
        [
            Answer("contacts for each sphere", len(forces) / across**3, 3, 0.0),
            Answer(
                "force of each, at its worst, N",
                float(forces[np.abs(forces - known_force).argmax()]),
                known_force,
                _WITHIN,
            ),
            Answer("normal stress, Pa", float(np.trace(stress)) / 3, 3737.377, _WITHIN),
            Answer("its departure from isotropy", float(np.abs(stress / stress[0, 0] - np.eye(3)).max()), 0, _WITHIN),
            Answer("porosity", solver.porosity(box), 1 - 4 / 3 * math.pi * (radius / spacing) ** 3, _WITHIN),
        ]
    )


def archard(device: Any) -> Result:
    """Wear, from sliding until it rolls"""
    radius, coefficient, result = 0.005, 1e-9, Result()
    weight = 9.81 * 2500 * 4 / 3 * math.pi * radius**3
    resting_overlap = (weight / (4 / 3 * 1e7 / (2 * (1 - 0.3**2)) * math.sqrt(radius))) ** (2 / 3)
    corners = [[-0.1, -0.1, 0], [0.1, -0.1, 0], [0.1, 0.1, 0], [-0.1, 0.1, 0]]
    floors = {
        "a plane": dem.Plane((0, 0, 0), (0, 0, 1), name="floor", wear=coefficient),
        "a mesh": dem.Mesh(np.array(corners), np.array([[0, 1, 2], [0, 2, 3]]), name="floor", wear=coefficient),
    }
    for name, floor in floors.items():
        sphere = dem.Spheres([[-0.02, 0, radius - resting_overlap]], radius, density=2500, velocity=(1, 0, 0))
        solver = dem.Solver(dem.Scene(sphere, _SOFT, walls=[floor], dt=1e-5, steps_per_frame=1000), device)
        solver.run(seconds=0.1)
        depths = solver.walls["floor"].wear
        volume = solver.summary()["wall_wear"]["floor"] if depths is None else float(depths.sum()) * 0.02
        result.answers.append(Answer(f"∫ Fn vt dt on {name}, N m", volume / coefficient, 3.74e-4, _WITHIN))
    return result
