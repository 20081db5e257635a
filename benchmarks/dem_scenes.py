"""Scenes like those that engineers bring: meshes, mixed sizes, clumps and bonds."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from warp_examples import dem


def meshed_drum(particles: int, around: int, along: int, parts: int = 1) -> dem.Scene:
    """`drum`, with its shell as 2 × around × along triangles, split into `parts` meshes."""
    scene = dem.drum(particles)
    shell, front, back = scene.walls
    radius = shell.radius / math.cos(math.pi / around)  # so that the flats clear the particles
    angle, y = np.meshgrid(
        np.linspace(0, 2 * math.pi, around + 1), np.linspace(0, back.point[1], along + 1), indexing="ij"
    )
    whole = _grid_mesh(np.stack([radius * np.cos(angle), y, radius * np.sin(angle)], axis=2))
    turning = shell.angular_velocity
    meshes = [dem.Mesh(whole.vertices, part, angular_velocity=turning) for part in np.split(whole.faces, parts)]
    return replace(scene, walls=[*meshes, front, back])


def two_sizes(particles: int, ratio: int) -> dem.Scene:
    """`bed`, with large spheres in place of some small ones, so that they are 30% of the solid."""
    scene = dem.bed(particles)
    small, pitch, random = 0.005, 0.011, np.random.default_rng(0)
    wide = round(scene.walls[2].point[0] / pitch)
    shape = np.array([wide, wide, particles // wide**2])
    sites = (np.indices(shape).reshape(3, -1).T + 0.5) * pitch

    def with_lattice(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Large spheres in the middles of this many cells, and the small ones that clear them."""
        cell = shape * pitch / counts
        clear = np.linalg.norm(sites % cell - cell / 2, axis=1) > (ratio + 1.01) * small
        return (np.indices(counts).reshape(3, -1).T + 0.5) * cell, sites[clear]

    def solid_share(mixture: tuple[np.ndarray, np.ndarray]) -> float:
        return len(mixture[0]) * ratio**3 / (len(mixture[0]) * ratio**3 + len(mixture[1]))

    cells = [np.maximum(1, np.rint(shape / (spacing * ratio))).astype(int) for spacing in np.arange(1.4, 2.0, 0.05)]
    large, fine = min(map(with_lattice, cells), key=lambda mixture: abs(solid_share(mixture) - 0.3))
    position = np.concatenate([large, fine])
    radius = np.where(np.arange(len(position)) < len(large), ratio * small, small)
    velocity = random.uniform(-0.2, 0.2, position.shape)
    # The large spheres crush some small ones as they land, which is of no account for the speed.
    spheres = dem.Spheres(position, radius, density=2500, velocity=velocity)
    return replace(scene, particles=spheres, dt=float(scene.dt), max_overlap=2.0)


def clump_bed(spheres: int) -> dem.Scene:
    """`bed`, with its spheres in rows of three that are a radius apart. The rows start turned at random."""
    rod = dem.Clump("rod", [[x, 0, 0, 0.005] for x in (-0.005, 0, 0.005)])
    count, pitch, random = math.ceil(spheres / 3), 0.0205, np.random.default_rng(0)
    wide = math.ceil((2 * count) ** (1 / 3))
    layer, row, column = np.unravel_index(np.arange(count), (count, wide, wide))
    motion = {"orientation": random.normal(size=(count, 4)), "velocity": random.uniform(-0.2, 0.2, (count, 3))}
    clumps = dem.Clumps(rod, (np.column_stack([column, row, layer]) + 0.5) * pitch, density=2500, **motion)
    scene = dem.bed(1)
    walls = [replace(wall, point=np.sign(wall.point) * wide * pitch) for wall in scene.walls]
    return replace(scene, particles=clumps, walls=walls, dt=float(scene.dt))


def bonded_bed(spheres: int) -> dem.Scene:
    """`bed`, cemented once it has nearly settled."""
    bonds = dem.Bonds(
        gap=1e-4, youngs_modulus=2e5, shear_modulus=1e5, tensile_strength=2e4, shear_strength=2e4, start=0.7
    )
    scene = dem.bed(spheres)
    return replace(scene, bonds=bonds, dt=float(scene.dt))


def heated_bed(spheres: int) -> dem.Scene:
    """`bed` on a hot floor. It conducts so well that every sphere's temperature soon differs from its neighbours'."""
    scene = dem.bed(spheres)
    walls = [replace(wall, temperature=400.0) if wall.normal[2] else wall for wall in scene.walls]
    return replace(scene, walls=walls, heat=dem.Heat(conductivity=400.0, specific_heat=10.0), dt=float(scene.dt))


def sheared_cell(times: float) -> dem.Scene:
    """`scenes/shear.toml`, this many times as large along each axis."""
    box = [[0.0, times * length] for length in (0.04, 0.025, 0.03)]
    path = Path(__file__).parents[1] / "scenes" / "shear.toml"
    return dem.read_scene(path, overrides={"domain.bounds": box, "source.box": box})


def _grid_mesh(corners: np.ndarray, **options: Any) -> dem.Mesh:
    """Two triangles for each cell of a grid of points, of shape (rows, columns, 3)."""
    columns = corners.shape[1]
    first = (np.arange(len(corners) - 1)[:, None] * columns + np.arange(columns - 1)).ravel()
    faces = (first[:, None, None] + [[0, 1, columns + 1], [0, columns + 1, columns]]).reshape(-1, 3)
    return dem.Mesh(corners.reshape(-1, 3), faces, **options)


def fed_chute() -> dem.Scene:
    """Rock of two sizes runs down 4 m of steel that wears, and onto a belt. It holds about a million."""
    slope, length, width = math.radians(25), 4.0, 2.0
    along, across = np.meshgrid(np.linspace(-0.3, length, 87), np.linspace(0, width, 41), indexing="ij")
    bottom = np.stack([along * math.cos(slope), across, -along * math.sin(slope)], axis=2)
    sides = [bottom[:, [edge]] + (0, 0, 0.6) for edge in (0, -1)]
    chute = _grid_mesh(np.hstack([sides[0], bottom, sides[1]]), name="chute", material="steel", wear=1e-13)
    end, _, lip = bottom[-1, 0]
    belt = dem.Plane((0, 0, lip - 0.3), (0, 0, 1), name="belt", material="rubber", surface_velocity=(3, 0, 0))
    feed = dem.Source(
        "feed",
        material="rock",
        box=[[0, 0.5], [0, width], [0.1, 0.3]],
        mass_rate=270 * width,
        diameters=[0.008, 0.012],
        mass_fractions=[0.4, 0.6],
        velocity=(1.0, 0, -1.5),
    )
    return dem.Scene(
        None,
        dem.Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5),
        materials=[
            dem.Material("rock", density=2500),
            dem.Material("steel", youngs_modulus=2e11),
            dem.Material("rubber"),
        ],
        pairs=[dem.Pair(("rock", "steel"), friction=0.35), dem.Pair(("rock", "rubber"), restitution=0.3, friction=0.7)],
        walls=[chute, belt],
        sources=[feed],
        sinks=[dem.Sink("away", outside=[[-1, end + 1.2], [-0.5, width + 0.5], [lip - 1, 2]])],
        steps_per_frame=250,
    )
