"""Which wall acts where several lie in one surface, as a belt does that is set into a floor.

The surface gives one contact. Its geometry comes from the first primitive wall there, or else from the meshes. Its
motion, its contact parameters and its load go to the wall that moves, if one does and the others are still. Walls that
move alike and have the same parameters are interchangeable, so one of them acts. Any other case is a fault.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import SplitVector
from warp_examples.dem.data.meshes import NOT_NEAR, Triangle
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import (
    MESH,
    Pose,
    in_own_frame,
    lever_to,
    surface_at,
    to_own_axes,
    to_scene_axes,
    with_belt,
)
from warp_examples.dem.data.wall_loads import NO_FACE, WallForce
from warp_examples.dem.laws.law import Grain
from warp_examples.dem.meshes.triangles import depth_inside, height_over
from warp_examples.dem.scene.primitives import PARALLEL
from warp_examples.dem.walls.primitives import PLANE, height_over_plane, primitives_coincide
from warp_examples.dem.walls.relations import COINCIDENT
from warp_examples.particles.records import Record
from warp_examples.particles.space import image_position
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import WALLS_COINCIDE

_NO_WALL = -1
# Nothing can reach a belt that lies just behind a plane, so it was meant to lie in it, and its corners were rounded.
_SUNK = 0.05  # radii
_MOST_TILT = 0.01  # of such a belt [rad]
_SAME_SPEED = 1.0e-4  # of the speed
# Triangles are tried at a point this far from the contact, in radii. It is off the lines on which people put particles
# and the edges of meshes, where two walls that only adjoin would both be found.
_ASIDE = wp.vec3(0.0031, 0.0047, 0.0073)


@wp.struct
class WallPoint:
    """The point of a wall that lies under a contact."""

    wall: int
    face: int  # as in `WallForce`
    point: SplitVector  # of contact, in the periodic image that this wall meets [m]
    velocity: wp.vec3  # of its surface there [m/s]
    is_inside: bool  # whether the contact is well away from its edges


@wp.struct
class WallChoice:
    """The best wall so far, and any wall of equal precedence that differs from it."""

    best: WallPoint
    conflicting: int


@wp.func
def _wall_point(
    model: Model, k: int, wall: int, face: int, point: SplitVector, normal: wp.vec3, is_inside: bool
) -> WallPoint:
    surface = with_belt(model.poses, k, wall, surface_at(model.poses, k, wall, point), normal)
    return WallPoint(wall, face, point, surface.velocity, is_inside)


@wp.func
def _precedence(model: Model, k: int, spot: WallPoint) -> int:
    """A wall's precedence: highest if it moves, and next if it is heated, or only paused between two stages."""
    spin = model.poses[k, spot.wall].angular_velocity
    if wp.length_sq(spot.velocity) > 0.0 or wp.length_sq(spin) > 0.0:
        return 2
    return model.relations.is_driven[spot.wall]


@wp.func
def _place_among_alike(model: Model, k: int, spot: WallPoint) -> int:
    """Orders interchangeable walls. The lowest acts: one that measures wear, then a primitive, then the first."""
    is_mesh = wp.where(model.poses[k, spot.wall].shape == MESH, 1, 0)
    return (2 * (1 - model.poses[k, spot.wall].wears) + is_mesh) * model.poses.shape[1] + spot.wall


@wp.func
def _with_wall(model: Model, k: int, before: WallChoice, spot: WallPoint, normal: wp.vec3) -> WallChoice:
    """The choice of wall once `spot` has been considered too. The outcome does not depend on the walls' order."""
    best = before.best
    if best.wall == _NO_WALL:
        return WallChoice(spot, _NO_WALL)
    lead = _precedence(model, k, spot) - _precedence(model, k, best)
    if lead != 0:
        return wp.where(lead > 0, WallChoice(spot, _NO_WALL), before)
    choice = before
    is_earlier = _place_among_alike(model, k, spot) < _place_among_alike(model, k, best)
    if is_earlier or (spot.wall == best.wall and spot.face < best.face):
        choice.best = spot
    relative = spot.velocity - best.velocity
    move_alike = wp.length(relative) <= _SAME_SPEED * wp.length(spot.velocity)
    only_pass = wp.abs(wp.dot(relative, normal)) > PARALLEL * wp.length(relative)  # The walls part again at once.
    are_alike = move_alike and model.relations.likeness[spot.wall] == model.relations.likeness[best.wall]
    if spot.wall != best.wall and spot.is_inside and best.is_inside and not (are_alike or only_pass):
        choice.conflicting = wp.max(spot.wall, best.wall)
    return choice


@wp.func
def _highest_corner(poses: wp.array2d[Pose], k: int, triangle: Triangle, pose: int, plane: int) -> float:
    """How far a triangle reaches in front of a plane [m]. The wall `pose` has the triangle's frame."""
    base = height_over_plane(poses, k, plane, split.subtract(poses[k, pose].point, poses[k, plane].point))
    normal = split.along_rows(poses[k, pose].axes, split.row(poses[k, plane].axes, 2))
    highest = float(-wp.inf)
    for corner in range(3):
        height = split.plus(base, split.dot(split.row(triangle.corners, corner), normal))
        highest = wp.max(highest, height.high + height.low)
    return highest


@wp.func
def is_buried(model: Model, k: int, triangle: Triangle, pose: int, point: SplitVector, radius: float) -> bool:
    """Whether a triangle lies wholly in or behind a plane, which then gives the contact. `point` is on the triangle."""
    tolerance = COINCIDENT * radius
    for index in range(model.relations.planes.shape[0]):
        plane = model.relations.planes[index]
        offset = split.rounded_difference(point, model.poses[k, plane].point)
        height = wp.dot(offset, model.poses[k, plane].direction)
        may_be_behind = height <= tolerance + split.ROUNDING * wp.length(offset)
        if may_be_behind and model.poses[k, plane].removed == 0:
            if _highest_corner(model.poses, k, triangle, pose, plane) <= tolerance:
                return True
    return False


@wp.struct
class ContactPlace:
    """Where a particle meets a surface."""

    position: Record  # the particle's
    anchor: Record
    normal: wp.vec3  # towards the particle
    distance: float  # of its centre from the surface [m]


@wp.func
def _with_meshes(
    model: Model, k: int, start: WallChoice, near_particle: int, place: ContactPlace, radius: float, sunk: float
) -> WallChoice:
    """Consider the triangles that lie under a contact. A driven one may lie as far as `sunk` [m] behind it."""
    choice = start
    tolerance = COINCIDENT * radius
    first = model.mesh_lists.near_particles[near_particle].first_candidate
    for index in range(first, first + model.mesh_lists.near_particles[near_particle].candidates):
        candidate = model.mesh_lists.candidates[index]
        triangle = model.meshes.triangles[candidate.triangle]
        pose = model.meshes.bodies[candidate.body].wall
        tilt = wp.length(wp.cross(to_scene_axes(model.poses, k, pose, triangle.normal.high), place.normal))
        if tilt > _MOST_TILT:
            continue
        centre = image_position(model.common.space, place.position, place.anchor, candidate.image)
        point = split.moved_back(centre, place.distance, place.normal)
        local = in_own_frame(model.poses, k, pose, point)
        depth = depth_inside(triangle, split.shifted(local, to_own_axes(model.poses, k, pose, radius * _ASIDE)))
        height = wp.abs(height_over(triangle, local).high)
        coincides = height <= tolerance and tilt <= PARALLEL
        is_sunk = height < sunk and model.relations.is_driven[triangle.wall] == 1
        if (coincides or is_sunk) and depth >= -tolerance:
            is_inside = coincides and depth > tolerance
            spot = _wall_point(model, k, triangle.wall, triangle.face, point, place.normal, is_inside)
            choice = _with_wall(model, k, choice, spot, place.normal)
    return choice


@wp.func
def _chosen(model: Model, choice: WallChoice, grain: Grain) -> WallPoint:
    if choice.conflicting != _NO_WALL:
        if report_fault(model.schedule, WALLS_COINCIDE, grain.id, choice.best.wall):
            model.schedule.fault[0].other = wp.uint32(choice.conflicting)
    return choice.best


@wp.func
def acting_on_primitive(
    model: Model, k: int, row: int, grain: Grain, place: ContactPlace, wall: int, point: SplitVector
) -> WallPoint:
    """The wall that acts in a contact whose geometry a primitive wall gives."""
    choice = WallChoice(_wall_point(model, k, wall, NO_FACE, point, place.normal, True), _NO_WALL)
    for index in range(model.relations.coinciding.shape[0]):
        other = model.relations.coinciding[index]
        if other > wall and primitives_coincide(model, k, wall, other, point, grain.radius):
            spot = _wall_point(model, k, other, NO_FACE, point, place.normal, True)
            choice = _with_wall(model, k, choice, spot, place.normal)
    if model.mesh_lists.near_particle_of.shape[0] > 0 and model.poses[k, wall].shape == PLANE:
        near_particle = model.mesh_lists.near_particle_of[row]
        if near_particle != NOT_NEAR:
            choice = _with_meshes(model, k, choice, near_particle, place, grain.radius, _SUNK * grain.radius)
    return _chosen(model, choice, grain)


@wp.func
def acting_on_mesh(
    model: Model, k: int, near_particle: int, grain: Grain, place: ContactPlace, own: WallPoint
) -> WallPoint:
    """The wall that acts in a contact whose geometry a triangle gives. At an edge, that is the triangle's `own`."""
    if model.relations.meshes_differ == 0 or model.mesh_lists.near_particles[near_particle].meets_several_walls == 0:
        return own
    nobody = WallPoint()
    nobody.wall = _NO_WALL
    choice = _with_meshes(model, k, WallChoice(nobody, _NO_WALL), near_particle, place, grain.radius, 0.0)
    chosen = _chosen(model, choice, grain)
    # Whether other walls were considered depends on the skin, so a wall that keeps its contact must keep every bit.
    return wp.where(chosen.wall == _NO_WALL or chosen.wall == own.wall, own, chosen)


@wp.func
def place_on_wall(model: Model, k: int, spot: WallPoint, normal: wp.vec3) -> WallForce:
    """A `WallForce` with the contact's place on the acting wall, and the wall's motion there. Its forces are zero."""
    on_wall = WallForce()
    on_wall.wall = spot.wall
    on_wall.face = spot.face
    on_wall.lever = lever_to(model.poses, k, spot.wall, spot.point)
    on_wall.surface = with_belt(model.poses, k, spot.wall, surface_at(model.poses, k, spot.wall, spot.point), normal)
    return on_wall
