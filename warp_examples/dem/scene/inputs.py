"""Particles from a file, put into a scene."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from warp_examples.dem.scene.materials import Material, material_numbers
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres, sphere_mass
from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable


def _densities(types: np.ndarray, materials: Sequence[Material], named: Any, otherwise: float | None) -> Any:
    """That of each particle's material [kg/m³], or None if any is unknown."""
    by_number = [known.density or otherwise for known in materials] + [otherwise]
    densities = np.array(by_number, dtype=float)[material_numbers(materials, types, named)]
    return None if np.isnan(densities).any() else densities


def _materials_by_label(table: ParticleTable, materials: Sequence[Material]) -> np.ndarray | None:
    """Each particle's type label, if all of those are the names of materials."""
    kinds, places = np.unique(table.columns["type"], return_inverse=True)
    labels = [table.type_labels.get(kind) for kind in kinds.tolist()]
    return np.array(labels)[places] if set(labels) <= {known.name for known in materials} else None


def spheres_from(
    table: ParticleTable,
    radius: float | None,
    density: float | None,
    frozen_types: tuple[int, ...] = (),
    materials: Sequence[Material] = (),
    material: str | None = None,
) -> Spheres:
    """`radius` [m] stands in where the file has none. So does a material's density, or else `density` [kg/m³]."""
    columns = table.columns
    types = columns.get("type", np.ones(table.count))
    named: Any = material
    if material is None and materials and "material" in columns:  # a saved state knows each particle's
        named = np.array([*table.material_names, ""])[columns["material"].astype(int)]
    elif material is None and table.type_labels:
        named = _materials_by_label(table, materials)
    radii = columns.get("radius", radius)
    densities = columns.get("density", _densities(types, materials, named, density))
    if radii is None:
        raise InputError(f"{table.path} has no radius or diameter column; add one, or set particles.radius")
    if densities is None and "mass" not in columns:
        other_way = ", or give its particles a [[material]] that has a density" if materials else ""
        raise InputError(f"{table.path} has no density or mass column; add one, or set particles.density{other_way}")
    if (
        "mass" in columns
        and "density" in columns
        and not np.allclose(columns["mass"], sphere_mass(radii, columns["density"]), rtol=0.01, atol=0)
    ):
        warnings.warn(f"{table.path}: the mass and density columns disagree; mass is used", stacklevel=2)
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
        material=named,
    )


def with_particles(scene: Scene, table: ParticleTable) -> Scene:
    """A built-in scene's law and walls around the file's particles."""
    radius, mass = float(scene.kinds.radius[0]), float(scene.kinds.mass[0])
    if not scene.contact.spins:
        table.columns.setdefault("mass", np.full(table.count, mass))
    return replace(scene, particles=spheres_from(table, radius, float(mass / sphere_mass(radius, 1.0))))
