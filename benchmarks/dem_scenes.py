"""Scenes like those that engineers bring: meshes, and mixed sizes."""

import math
from dataclasses import replace
from pathlib import Path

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
    vertices = np.column_stack([radius * np.cos(angle).ravel(), y.ravel(), radius * np.sin(angle).ravel()])
    corner = (np.arange(around)[:, None] * (along + 1) + np.arange(along)).ravel()
    faces = (corner[:, None, None] + [[0, 1, along + 2], [0, along + 2, along + 1]]).reshape(-1, 3)
    meshes = [dem.Mesh(vertices, part, angular_velocity=shell.angular_velocity) for part in np.split(faces, parts)]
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
    return replace(scene, particles=dem.Spheres(position, radius, density=2500, velocity=velocity))


def dosta_drum(folder: Path) -> dem.Scene:
    """The drum of Dosta et al. (2024), all of their first material.

    The folder has `drum.npz`, with `position` and `radius`, and `drum-walls.npz`, with `triangles` of shape (F, 3, 3).
    """
    start, corners = np.load(folder / "drum.npz"), np.load(folder / "drum-walls.npz")["triangles"].reshape(-1, 3)
    wall = dem.Mesh(corners, np.arange(len(corners)).reshape(-1, 3), angular_velocity=(0, -2, 0), rigid=True)
    spheres = dem.Spheres(start["position"], start["radius"], density=2500)
    return dem.Scene(spheres, dem.Hertz(1e9, 0.2, 0.5, 0.3), walls=[wall], dt=8e-7, steps_per_frame=1000)
