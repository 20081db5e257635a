"""A list of spheres and clumps as one set of particles."""

from collections.abc import Sequence

import numpy as np

from warp_examples.dem.clumps.grouping import Grouping
from warp_examples.dem.scene.materials import Material, material_numbers
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.errors import InputError


def _grouping_of(spheres: Spheres) -> Grouping:
    """Its own; or else one in which each sphere is a body."""
    if spheres.grouping:
        return spheres.grouping
    return Grouping.of_loose_spheres(spheres.radius, ~spheres.frozen / spheres.mass, spheres.velocity, spheres.spin)


def joined(parts: Sequence[Spheres], materials: Sequence[Material]) -> Spheres:
    """One after another. They keep their ids if no two share one, and are otherwise numbered from 1."""
    if not parts or not all(isinstance(part, Spheres) for part in parts):
        raise InputError("particles must be dem.Spheres or dem.Clumps, or a list of those")
    starts = np.cumsum([0, *(part.count for part in parts)])

    def locate(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{parts[number].locate(int(row - starts[number]))} of particles[{number}]"

    names = np.array([*(material.name for material in materials), ""])
    named = [names[material_numbers(materials, part.types, part.material)] for part in parts]
    columns = ("position", "radius", "mass", "velocity", "spin", "frozen", "ids", "types")
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
    if len(np.unique(arrays["ids"])) < starts[-1]:
        del arrays["ids"]
    spheres = Spheres(**arrays, locate=locate, material=np.concatenate(named))
    if any(part.grouping for part in parts):
        spheres.grouping = Grouping.joined([_grouping_of(part) for part in parts])
    return spheres
