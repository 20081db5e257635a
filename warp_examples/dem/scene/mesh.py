"""Walls in a periodic box. Like the particles, every wall repeats along each periodic axis."""

import warnings
from collections.abc import Sequence

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.scene.motion import STILL, Motion
from warp_examples.dem.scene.walls import Cylinder, Mesh, Plane, Wall, are_parallel
from warp_examples.errors import InputError
from warp_examples.particles.space import Period

_NEGLIGIBLE = 1e-6  # of a unit vector or a period; it allows for numbers that have been through float32


def _is_longer(corners: np.ndarray, axis: int, length: float) -> bool:
    return bool(np.ptp(corners[..., axis]) > length * (1 + _NEGLIGIBLE))


def _why_not(wall: Wall, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
    """Why the wall cannot repeat along this axis while it turns at `spin`, if it cannot."""
    along = np.eye(3)[axis]
    turns_about_axis = are_parallel(spin, along, _NEGLIGIBLE)
    if isinstance(wall, Plane):
        if abs(wall.normal[axis]) > _NEGLIGIBLE:
            return "a plane must lie along it. Use a mesh for a baffle or a ramp"
        if not turns_about_axis and not are_parallel(spin, wall.normal, _NEGLIGIBLE):
            return "the plane would turn across it"
    elif isinstance(wall, Cylinder):
        lies_along = are_parallel(wall.axis, along, _NEGLIGIBLE)
        if not lies_along and abs(wall.axis[axis]) > _NEGLIGIBLE:
            return "a cylinder must lie along it, or square across it"
        if not turns_about_axis and not are_parallel(spin, wall.axis, _NEGLIGIBLE):
            return "the cylinder would turn to a slant"
        needed = 2 * wall.radius + (0 if wall.inside else 2 * largest_radius)
        if not lies_along and length < needed:
            return f"the period must be at least {needed:g} to keep the cylinder's images apart. Use a mesh"
    elif isinstance(wall, Mesh) and not turns_about_axis and _is_longer(wall.vertices[wall.faces], axis, length):
        return "a mesh that is longer than the period can turn only about that axis"
    return None


def require_repeatable(name: str, wall: Wall, stage: Motion, periodic: Sequence[Period], largest_radius: float) -> None:
    for axis, period in enumerate(periodic):
        if period is None:
            continue
        length = period[1] - period[0]
        for spin in stage.spins or [STILL]:
            if reason := _why_not(wall, spin, axis, length, largest_radius):
                raise InputError(f"the wall {name!r} cannot repeat along the periodic axis {'xyz'[axis]}: {reason}")
        if isinstance(wall, Mesh) and stage.velocity[axis] and _is_longer(wall.vertices[wall.faces], axis, length):
            warnings.warn(
                f"the wall {name!r} is longer than the period in {'xyz'[axis]}. Only the part that starts in the box "
                "is kept, and that part repeats as it moves; the rest never arrives.",
                stacklevel=6,
            )


def _cut(corners: np.ndarray, faces: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts of triangles, of shape (F, 3, 3), where the corners' `heights` are not negative, and their `faces`."""
    kept = (heights >= 0).sum(axis=1)
    pieces, origins = [corners[kept == 3]], [faces[kept == 3]]
    for count in (1, 2):
        # Roll each triangle so that its first corner is the one that is alone on its side.
        chosen = kept == count
        alone = ((heights[chosen] >= 0) == (count == 1)).argmax(axis=1)
        order = (alone[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[chosen], order[:, :, None], axis=1).transpose(1, 0, 2)
        height_a, height_b, height_c = np.take_along_axis(heights[chosen], order, axis=1).T[:, :, None]
        on_ab = a + (b - a) * height_a / (height_a - height_b)
        on_ac = a + (c - a) * height_a / (height_a - height_c)
        shapes = [(a, on_ab, on_ac)] if count == 1 else [(on_ab, b, c), (on_ab, c, on_ac)]
        pieces += [np.stack(shape, axis=1) for shape in shapes]
        origins += [faces[chosen]] * len(shapes)
    return np.concatenate(pieces), np.concatenate(origins)


def within_one_period(corners: np.ndarray, periodic: Sequence[Period]) -> tuple[np.ndarray, np.ndarray]:
    """A mesh that is longer than a period would overlap its own images, so it is cut to the period nearest the box.

    Return the corners of the pieces, and the face that each is from.
    """
    faces = np.arange(len(corners))
    for axis, period in enumerate(periodic):
        if period is None or not len(corners):
            continue
        length = period[1] - period[0]
        if _is_longer(corners, axis, length):
            start = np.clip(period[0], corners[..., axis].min(), corners[..., axis].max() - length)
            corners, faces = _cut(corners, faces, corners[..., axis] - start)
            corners, faces = _cut(corners, faces, start + length - corners[..., axis])
    return corners, faces
