"""Fits rigid bodies to spheres that a file marks as belonging together. Bodies that are alike share one shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump, UnitShape, unit_shape
from warp_examples.errors import InputError

MOST_SHAPES = 4096
_TOLERANCE = 1e-3  # A body has a shape if no centre or radius is off by more than this many of its smallest radii.


class Placements(NamedTuple):
    """The first four fields of a `Grouping`."""

    shapes: Sequence[Clump]
    kind: np.ndarray
    orientation: np.ndarray
    radius: np.ndarray


def _fit(unit: UnitShape, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bodies that have this shape, with the rotation matrix and the scale of each, by Kabsch's method.

    `centres` and `radii` have a row for each body, with a place in it for each of its spheres.
    """
    scales, allowed = radii.sum(axis=1) / unit.radii.sum(), _TOLERANCE * radii.min(axis=1)
    alike = np.flatnonzero(np.abs(radii - np.outer(scales, unit.radii)).max(axis=1) <= allowed)
    given = centres[alike] - centres[alike].mean(axis=1, keepdims=True)
    wanted = unit.offsets - unit.offsets.mean(axis=0)
    left, _, right = np.linalg.svd(given.transpose(0, 2, 1) @ wanted)
    left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]  # A mirror image is another shape.
    turns = left @ right
    errors = np.abs(given - scales[alike, None, None] * (wanted @ turns.transpose(0, 2, 1))).max(axis=(1, 2))
    fits = errors <= allowed[alike]
    return alike[fits], turns[fits], scales[alike[fits]]


def fitted(position: np.ndarray, radius: np.ndarray, first_rows: np.ndarray, known: Sequence[Clump]) -> Placements:
    """Fit a shape to each body, whose spheres start at one of `first_rows`. If no `known` shape fits, add one."""
    from scipy.spatial.transform import Rotation

    sizes, shapes = np.diff(first_rows, append=len(radius)), [SPHERE]
    kind, orientation = np.zeros(len(sizes), int), np.tile([0.0, 0.0, 0.0, 1.0], (len(sizes), 1))
    scale = radius[first_rows].copy()
    for size in np.unique(sizes[sizes > 1]).tolist():
        bodies, untried = np.flatnonzero(sizes == size), [shape for shape in known if len(shape.spheres) == size]
        while len(bodies):
            rows = first_rows[bodies, None] + np.arange(size)
            if len(shapes) > MOST_SHAPES:
                raise InputError(f"the clumps have over {MOST_SHAPES:,} shapes; write their spheres with more digits")
            if untried:
                shape = untried.pop(0)
            else:
                spheres = np.column_stack([position[rows[0]] - position[rows[0, 0]], radius[rows[0]]])
                shape = Clump(f"shape {len(shapes)}", spheres)
            found, turns, scales = _fit(unit_shape(shape), position[rows], radius[rows])
            if len(found):
                chosen = bodies[found]
                kind[chosen], scale[chosen] = len(shapes), scales
                orientation[chosen] = Rotation.from_matrix(turns).as_quat()
                shapes.append(shape)
                bodies = np.delete(bodies, found)
            elif shape not in known:
                raise InputError("a clump's spheres are too far apart for their size")
    return Placements(shapes, kind, orientation, scale)


def has_these_spheres(grouping: Grouping, position: np.ndarray, radius: np.ndarray, first_rows: np.ndarray) -> bool:
    """Whether the bodies of a saved state are still those of its spheres, which a user may have edited."""
    if not np.array_equal(grouping.first_rows, first_rows):
        return False
    centres = position - grouping.offsets
    radii = grouping.member_values("radii") * grouping.for_each_sphere(grouping.radius)
    errors = np.abs(np.column_stack([centres - grouping.for_each_sphere(centres[first_rows]), radius - radii]))
    return bool((errors.max(axis=1) <= _TOLERANCE * radius).all())
