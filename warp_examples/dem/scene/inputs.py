"""Particles from a file, put into a scene."""

import warnings
from dataclasses import replace

import numpy as np

from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres, sphere_mass
from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable


def spheres_from(
    table: ParticleTable, radius: float | None, density: float | None, frozen_types: tuple[int, ...] = ()
) -> Spheres:
    """`radius` [m] and `density` [kg/m³] stand in where the file has none."""
    columns = table.columns
    radii, densities = columns.get("radius", radius), columns.get("density", density)
    if radii is None:
        raise InputError(f"{table.path} has no radius or diameter column; add one, or set particles.radius")
    if densities is None and "mass" not in columns:
        raise InputError(f"{table.path} has no density or mass column; add one, or set particles.density")
    if (
        "mass" in columns
        and "density" in columns
        and not np.allclose(columns["mass"], sphere_mass(radii, columns["density"]), rtol=0.01, atol=0)
    ):
        warnings.warn(f"{table.path}: the mass and density columns disagree; mass is used", stacklevel=2)
    types = columns.get("type", np.ones(table.count))
    if absent := [kind for kind in frozen_types if kind not in types]:
        present = ", ".join(f"{kind:.0f}" for kind in np.unique(types)[:10])
        raise InputError(f"particles.frozen_types names type {absent[0]}, but {table.path} has only: {present}")
    return Spheres(
        columns["position"],
        radii,
        mass=columns.get("mass"),
        density=None if "mass" in columns else densities,
        velocity=columns.get("velocity", 0.0),
        spin=columns.get("spin", 0.0),
        frozen=np.isin(types, frozen_types) | (columns.get("frozen", 0) != 0),
        ids=columns.get("id"),
        types=types,
        locate=table.locate,
    )


def with_particles(scene: Scene, table: ParticleTable) -> Scene:
    """A built-in scene's law and walls around the file's particles."""
    radius, mass = float(scene.particles.radius[0]), float(scene.particles.mass[0])
    if not scene.contact.spins:
        table.columns.setdefault("mass", np.full(table.count, mass))
    return replace(scene, particles=spheres_from(table, radius, float(mass / sphere_mass(radius, 1.0))))
