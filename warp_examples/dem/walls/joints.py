"""Leaves one contact where a wall with ends joins another primitive wall, or lies in one surface with it.

A cone's rim on a cylinder, or the edge between two blocks, is no bump: an edge that lies in a nearer surface gives no
contact. Where two faces are one surface, as a box's bottom is with the floor, the wall that moves acts, or else the
first. `meshes/coincident_walls.py` does the same for endless walls and meshes.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import ENDLESS
from warp_examples.dem.walls.primitives import Nearest, facet_count, geometry_of
from warp_examples.dem.walls.relations import COINCIDENT
from warp_examples.dem.walls.solids import ON_EDGE, SHIELDED, bounding_radius, has_facet
from warp_examples.particles.records import Record
from warp_examples.particles.space import boxed_position, image_near

gap_to, nearest_on_facet, _ = geometry_of(has_solids=True)


@wp.func
def _precedence(model: Model, k: int, wall: int) -> int:
    """The highest acts: a wall that moves, then one that is paused or heated, then one that wears, then the first."""
    motion = wp.length_sq(model.poses[k, wall].velocity) + wp.length_sq(model.poses[k, wall].angular_velocity)
    activity = wp.where(motion + wp.length_sq(model.poses[k, wall].belt) > 0.0, 2, model.relations.is_driven[wall])
    return (2 * activity + model.poses[k, wall].wears) * model.poses.shape[1] - wall


@wp.func
def _hides(model: Model, k: int, wall: int, own: Nearest, other: int, rival: Nearest, tolerance: float) -> bool:
    """Whether the contact `rival` with the wall `other` takes the place of `own`."""
    further = split.taken_from(rival.distance.high, own.distance) + rival.distance.low
    if rival.place == SHIELDED or further > tolerance:
        return False
    apart = rival.distance.high * rival.normal - own.distance.high * own.normal
    if own.place == rival.place and wp.length(apart) <= tolerance and wp.dot(own.normal, rival.normal) > 0.0:
        return _precedence(model, k, other) > _precedence(model, k, wall)
    if own.place != ON_EDGE or (rival.place == ON_EDGE and further >= 0.0):
        return False
    edge = split.shifted(rival.offset, -own.distance.high * own.normal)
    return gap_to(model.poses, k, other, rival.facet, edge).distance.high <= tolerance


@wp.func
def _gives_way(model: Model, k: int, wall: int, own: Nearest, position: Record, anchor: Record, radius: float) -> bool:
    for index in range(model.relations.joining.shape[0]):
        other = model.relations.joining[index]
        are_endless = model.poses[k, wall].role == ENDLESS and model.poses[k, other].role == ENDLESS
        if other == wall or are_endless or model.poses[k, other].removed == 1:
            continue
        if model.poses[k, other].role != ENDLESS:
            middle = model.poses[k, other].point
            centre = image_near(model.common.space, boxed_position(model.common.space, position, anchor), middle)
            if (
                wp.length(split.rounded_difference(centre, middle))
                > 1.01 * bounding_radius(model.poses, other) + wp.abs(own.distance.high) + radius
            ):
                continue
        for facet in range(facet_count(model.poses, other)):
            if has_facet(model.poses[k, other].facets, facet):
                rival = nearest_on_facet(model.common.space, model.poses, k, other, facet, position, anchor)
                if _hides(model, k, wall, own, other, rival, COINCIDENT * radius):
                    return True
    return False


@wp.func
def is_hidden(model: Model, k: int, wall: int, own: Nearest, position: Record, anchor: Record, radius: float) -> bool:
    """Whether this contact is left out, because another facet or wall gives it."""
    if own.place == SHIELDED or model.relations.joining.shape[0] < 2:
        return own.place == SHIELDED
    return _gives_way(model, k, wall, own, position, anchor, radius)
