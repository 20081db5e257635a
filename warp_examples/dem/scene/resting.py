"""Which planes each body can rest on, and the checks of how bodies start."""

from collections.abc import Iterator

import numpy as np

from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.supports import extent_along, furthest_from
from warp_examples.dem.scene.walls import NEGLIGIBLE
from warp_examples.errors import InputError

SLIGHT_DEPTH = 1e-3
"""A body may start this far inside a plane, as a share of its size, since a file's corners are rounded."""


def planes_met_by(scene: ResolvedScene, number: int) -> list[int]:
    """Return the numbers of the planes that a body can touch. One that it starts wholly behind is not among them.

    Raise `InputError` if a plane cuts the body at the start and could push it out, which would shoot it away.
    """
    wall, met = scene.walls[number], []
    assert wall.body is not None
    if wall.body.is_proxy or not (supports := wall.supports()):
        return []
    slight = SLIGHT_DEPTH * furthest_from(supports, np.array(wall.pivot))
    for other, plane in scene.planes.items():
        normal = np.array(plane.normal)
        if plane.body:
            continue
        lowest, highest = np.array(extent_along(supports, normal)) - normal @ plane.point
        if lowest >= -slight or wall.stage_at(0.0).removed or plane.stage_at(0.0).removed:
            met += [other] * bool(highest > -slight or plane.stage_at(0.0).removed)
        elif highest > slight and np.abs(normal[wall.body.freedom[:3]]).max(initial=0.0) > NEGLIGIBLE:
            raise InputError(
                f"this body starts {-lowest:.3g} m inside the plane {scene.wall_names[other]!r}, which would shoot "
                "it away. Move it clear, or leave that direction out of its free axes."
            )
    return met


def warnings_about_bodies(scene: ResolvedScene) -> Iterator[str]:
    """Yield a warning for each body that can fall through the walls that hold the particles up."""
    if not any(scene.gravity) or all(wall.body or wall.flat_normal for wall in scene.walls):
        return
    for number, wall in scene.free_walls.items():
        assert wall.body is not None
        fall = -scene.up * wall.body.freedom[:3]
        is_caught = any(fall @ scene.planes[plane].normal < -NEGLIGIBLE for plane in planes_met_by(scene, number))
        if fall.any() and wall.supports() and not is_caught and not wall.body.is_proxy:
            yield (
                f"the body {scene.wall_names[number]!r} has no plane below it, and passes through every other kind of "
                "wall. Add a plane if it may reach the bottom."
            )
