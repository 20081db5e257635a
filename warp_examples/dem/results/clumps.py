"""Clumps as whole bodies, from a snapshot of their spheres."""

from collections.abc import Mapping, Sequence

import numpy as np

from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import SPHERE
from warp_examples.particles.space import Period

Columns = Mapping[str, np.ndarray]


def with_bodies(spheres: Columns, grouping: Grouping) -> dict[str, np.ndarray]:
    """Add each sphere's `offset` from its body's centre, and the `solid_share` of its volume that counts as solid."""
    return {**spheres, "offset": grouping.offsets, "solid_share": 1 / grouping.volume_ratios}


def describe_clumps(spheres: Columns, grouping: Grouping, periodic: Sequence[Period]) -> dict[str, np.ndarray]:
    """Return the result of `Solver.clumps`."""
    first, offset = grouping.first_rows, grouping.offsets[grouping.first_rows]
    position, spin = spheres["position"][first] - offset, spheres["spin"][first]
    for axis, period in enumerate(periodic):
        if period:
            position[:, axis] = period[0] + (position[:, axis] - period[0]) % (period[1] - period[0])
    bodies = {
        "id": spheres["id"][first],
        "name": np.array([shape.name for shape in grouping.shapes])[grouping.kind],
        "rows": np.column_stack([first, first + grouping.sizes]),
        "position": position,
        "orientation": grouping.orientation,
        "velocity": spheres["velocity"][first] - np.cross(spin, offset),
        "spin": spin,
        "mass": np.bincount(grouping.for_each_sphere(np.arange(len(first))), spheres["mass"], len(first)),
        "radius": grouping.radius,
    }
    is_clump = np.array([shape != SPHERE for shape in grouping.shapes])[grouping.kind]
    return {name: values[is_clump] for name, values in bodies.items()}
