"""Joins a list of `Spheres` and `Clumps` into one set of particles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import SPHERE
from warp_examples.dem.scene.materials import Material, material_numbers
from warp_examples.dem.scene.spheres import Spheres, repeated_ids
from warp_examples.errors import InputError


def _loose_bodies(spheres: Spheres) -> Grouping:
    """Return a grouping in which each sphere is a body."""
    arrays = {"kind": np.zeros(spheres.count), "orientation": np.tile([0.0, 0.0, 0.0, 1.0], (spheres.count, 1))}
    arrays |= {"radius": spheres.radius, "inverse_mass": ~spheres.frozen / spheres.mass}
    return Grouping.of([SPHERE], arrays | {"velocity": spheres.velocity, "momentum": 0.4 * spheres.spin})


def _joined_ids(parts: Sequence[Spheres]) -> np.ndarray:
    """Return all the ids. If any would repeat, the parts that were given none continue from the greatest given id."""
    ids = np.concatenate([part.ids for part in parts])
    if repeated_ids(ids).size:
        is_free = np.repeat([part.has_default_ids for part in parts], [part.count for part in parts])
        ids[is_free] = ids[~is_free].max(initial=0) + np.arange(1, is_free.sum() + 1)
    return ids


def _locate(parts: Sequence[Spheres], row: int) -> str:
    for number, part in enumerate(parts):
        if row < part.count:
            return f"{part.locate(row)} of particles[{number}]"
        row -= part.count
    raise IndexError(row)


def joined(parts: Sequence[Spheres], materials: Sequence[Material]) -> Spheres:
    """Return one `Spheres` that has the parts' particles in order."""
    if any(part.bonds for part in parts):
        raise InputError("spheres that are bonded already must be a scene's only particles; add others by a source")
    names = np.array([*(material.name for material in materials), ""])
    named = [names[material_numbers(materials, part.types, part.material)] for part in parts]
    columns = ("position", "radius", "mass", "velocity", "spin", "frozen", "types")
    arrays: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    spheres = Spheres(**arrays, ids=_joined_ids(parts), locate=partial(_locate, parts), material=np.concatenate(named))
    for column, given in {column: values for part in parts for column, values in part.extra_columns.items()}.items():
        defaults = np.full((spheres.count, *given.shape[1:]), column.default)
        filled = [part.extra_columns.get(column, defaults[: part.count]) for part in parts]
        spheres.set_extra_columns({column.name: np.concatenate(filled)})
    spheres.note_densities(used for part in parts for used in part.material_densities)
    if any(part.grouping for part in parts):
        spheres.set_clumps_and_bonds(Grouping.joined([part.grouping or _loose_bodies(part) for part in parts]))
    return spheres
