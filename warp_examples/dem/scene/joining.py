"""A list of spheres and clumps as one set of particles."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.materials import Material, material_numbers
from warp_examples.dem.scene.spheres import Spheres, repeated_ids
from warp_examples.errors import InputError


def _grouping_of(spheres: Spheres) -> Grouping:
    """Its own; or else one in which each sphere is a body."""
    if spheres.grouping:
        return spheres.grouping
    return Grouping.of_loose_spheres(spheres.radius, ~spheres.frozen / spheres.mass, spheres.velocity, spheres.spin)


def _joined_ids(parts: Sequence[Spheres]) -> np.ndarray:
    """Where ids would repeat, the parts that were given none are numbered on from the greatest of the others."""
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
    """The parts, one after another."""
    if any(part.bonds for part in parts):
        raise InputError("spheres that are bonded already must be a scene's only particles; add others by a source")
    names = np.array([*(material.name for material in materials), ""])
    named = [names[material_numbers(materials, part.types, part.material)] for part in parts]
    columns = ("position", "radius", "mass", "velocity", "spin", "frozen", "types")
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    spheres = Spheres(**arrays, ids=_joined_ids(parts), locate=partial(_locate, parts), material=np.concatenate(named))
    for column, given in {column: values for part in parts for column, values in part.extra_columns.items()}.items():
        defaults = np.full((spheres.count, *given.shape[1:]), column.default)
        filled = [part.extra_columns.get(column, defaults[: part.count]) for part in parts]
        spheres.set_extra_columns({column.name: np.concatenate(filled)})
    if any(part.grouping for part in parts):
        spheres.set_clumps_and_bonds(Grouping.joined([_grouping_of(part) for part in parts]))
    return spheres
