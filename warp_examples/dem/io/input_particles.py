"""Particles from a file, put into a scene with the materials, the clumps and the bonds that they bring."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from warp_examples.core.checks import FilePath, Index, Positive
from warp_examples.dem.io.input_clumps_and_bonds import as_clumps, bonds_in, gather_clumps, how_to_ignore
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.scene.materials import UNNAMED, Material, Pair, material_numbers
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres, sphere_mass
from warp_examples.errors import InputError
from warp_examples.files.particles import Reading
from warp_examples.files.states import damage_reported
from warp_examples.files.table import ParticleTable
from warp_examples.particles.columns import VALUE_PREFIX
from warp_examples.particles.space import Period


@dataclass
class ParticleKeys(Reading):
    """The keys of `[particles]`."""

    file: FilePath | None = None
    radius: Positive | None = None
    """The radius to use if the file has none [m]."""
    density: Positive | None = None
    """The density to use where neither the file nor a particle's material has one [kg/m³]."""
    frozen_types: Sequence[Index] = ()
    material: str | None = None
    temperature: Positive | None = None
    """The temperature to use if the file has none [K]."""


def _named_materials(table: ParticleTable, materials: Sequence[Material]) -> np.ndarray | None:
    """Return the name of each particle's material, if the file gives it. An empty name stands for none."""
    known = {material.name for material in materials}
    if "material" in table.columns:
        names = list(table.material_names)
        if not table.state and names[-1:] == [UNNAMED] and (UNNAMED not in known or UNNAMED in names[:-1]):
            names[-1] = ""
        return np.array([*names, ""])[table.columns["material"].astype(int)]
    if not table.type_labels:
        return None
    kinds, places = np.unique(table.columns["type"], return_inverse=True)
    labels = [table.type_labels.get(kind) for kind in kinds.tolist()]
    return np.array(labels)[places] if set(labels) <= known else None


def _with_missing_materials(table: ParticleTable, named: np.ndarray, parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scene's `materials` and `pairs`, with any from the state that its particles need. Empty if none."""
    known = {material.name for material in parts["materials"]}
    if not (missing := set(np.unique(named).tolist()) - known - {""}):
        return {}
    listed = ", ".join(map(repr, sorted(missing)))
    if table.saved_scene.get("contact", {}).get("law") != parts["contact"].name:
        raise InputError(
            f"{table.path} has particles of {listed}, and the scene has no such material. "
            f"Use a scene file with a [[material]] of each name. {how_to_ignore('materials')}"
        )
    warnings.warn(f"the scene has no material {listed}, so it takes the values in {table.path}", stacklevel=2)
    with damage_reported(table.path):
        saved = table.saved_scene["materials"]
        added = [Material(**keys | {"type": None}) for keys in saved if keys["name"] in missing]
        pairs = [Pair(**keys) for keys in table.saved_scene.get("pairs", [])]
    pairs = [pair for pair in pairs if missing & set(pair.between) and set(pair.between) <= known | missing]
    return {"materials": [*parts["materials"], *added], "pairs": [*parts["pairs"], *pairs]}


def _bond_settings(table: ParticleTable) -> Bonds:
    """Return the `Bonds` that the file was saved with, for bonded particles in a scene that has none."""
    if "bonds" not in table.saved_scene:
        raise InputError(
            f"{table.path} has bonds, and the scene does not say how stiff and strong they are. "
            f"Use a scene file with [bonds]. {how_to_ignore('bonds')}"
        )
    warnings.warn(f"the scene has no [bonds], so it takes the values in {table.path}", stacklevel=2)
    with damage_reported(table.path):
        return Bonds(**table.saved_scene["bonds"])


def _densities(types: np.ndarray, materials: Sequence[Material], named: Any, otherwise: float | None) -> Any:
    """Return the density of each particle's material [kg/m³], or None if any is unknown."""
    by_number = [known.density or otherwise for known in materials] + [otherwise]
    densities = np.array(by_number, dtype=float)[material_numbers(materials, types, named)]
    return None if np.isnan(densities).any() else densities


def _spheres(table: ParticleTable, keys: ParticleKeys, materials: Sequence[Material], named: Any) -> Spheres:
    columns = table.columns
    types, radii = columns.get("type", np.ones(table.count)), columns.get("radius", keys.radius)
    densities = columns.get("density", _densities(types, materials, named, keys.density))
    if radii is None:
        raise InputError(f"{table.path} has no radius or diameter column; add one, or set particles.radius")
    if densities is None and "mass" not in columns:
        other_way = ", or give its particles a [[material]] that has a density" if materials else ""
        raise InputError(f"{table.path} has no density or mass column; add one, or set particles.density{other_way}")
    has_both = "mass" in columns and "density" in columns
    if has_both and not np.allclose(columns["mass"], sphere_mass(radii, densities), rtol=0.01, atol=0):
        warnings.warn(f"{table.path}: the mass and density columns disagree; mass is used", stacklevel=2)
    if absent := [kind for kind in keys.frozen_types if kind not in types]:
        present = ", ".join(f"{kind:.0f}" for kind in np.unique(types)[:10])
        raise InputError(f"particles.frozen_types names type {absent[0]}, but {table.path} has only: {present}")
    return Spheres(
        columns["position"],
        radii,
        mass=columns.get("mass"),
        density=None if "mass" in columns else densities,
        velocity=columns.get("velocity", 0.0),
        spin=columns.get("spin", 0.0),
        frozen=np.isin(types, keys.frozen_types) | (columns.get("frozen", 0) != 0),
        ids=columns.get("id"),
        types=types,
        locate=table.locate,
        material=named,
    )


def _without_unknown_values(table: ParticleTable, known: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Return the table's columns, apart from any of a user's values that the scene does not name."""
    names = [column.removeprefix(VALUE_PREFIX) for column in table.columns if column.startswith(VALUE_PREFIX)]
    unknown = [name for name in names if name not in known]
    for name in unknown:
        warnings.warn(f"the particles' value {name!r} is not used, since the scene's [values] lacks it", stacklevel=2)
    dropped = [VALUE_PREFIX + name for name in unknown]
    return {column: numbers for column, numbers in table.columns.items() if column not in dropped}


def _require_same_cell(table: ParticleTable, periodic: Sequence[Period]) -> None:
    """Refuse to put the sample of a deformed cell in a periodic box that it does not fit."""
    if table.tilts is None or not any(periodic):
        return
    if any(table.tilts):
        raise InputError(f"{table.path} has a sheared cell, and a new scene's cell starts upright. Resume its state")
    for ours, theirs in zip(periodic, table.periodic, strict=True):
        if ours and theirs and not math.isclose(ours[1] - ours[0], theirs[1] - theirs[0], rel_tol=1e-6):
            raise InputError(
                f"the cell of {table.path} has deformed to {np.array(table.periodic).tolist()}. "
                "Leave bounds out of [domain] to use that"
            )


def scene_around(table: ParticleTable, keys: ParticleKeys, parts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a `Scene` with the table's particles. `parts` are its arguments without them."""
    _require_same_cell(table, parts["periodic"])
    periodic = [theirs or ours for theirs, ours in zip(table.periodic, parts["periodic"], strict=True)]
    first_rows = gather_clumps(table, periodic)
    named = keys.material or _named_materials(table, parts["materials"])
    parts = {**parts, **(_with_missing_materials(table, named, parts) if isinstance(named, np.ndarray) else {})}
    materials = parts["materials"]
    spheres = _spheres(table, keys, materials, named)
    spheres.set_extra_columns({"temperature": keys.temperature} | _without_unknown_values(table, parts["values"]))
    if table.columns.keys().isdisjoint(("mass", "density")):
        in_use = set(material_numbers(materials, spheres.types, named).tolist())
        spheres.note_densities((known.name, known.density) for at, known in enumerate(materials) if at in in_use)
    bonds = bonds_in(table, spheres, periodic)
    grouping = None if first_rows is None else as_clumps(table, spheres, first_rows, parts["clumps"])
    spheres.set_clumps_and_bonds(grouping, bonds)
    return parts | {"particles": spheres, "bonds": parts["bonds"] or (bonds and _bond_settings(table))}


def with_particles(scene: Scene, table: ParticleTable) -> Scene:
    """Return a built-in scene with the file's particles in place of its own."""
    kinds = scene.resolved().kinds
    radius, mass = float(kinds.radius[0]), float(kinds.mass[0])
    if not scene.contact.spins:
        table.columns.setdefault("mass", np.full(table.count, mass))
    keys = ParticleKeys(radius=radius, density=float(mass / sphere_mass(radius, 1.0)))
    return replace(scene, **scene_around(table, keys, {key.name: getattr(scene, key.name) for key in fields(scene)}))
