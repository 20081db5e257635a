"""How walls bear on a mean over the space around a point, such as the local solid fraction.

The space behind a one-sided wall holds no particles, so such a mean leaves it out. A mesh or a shell may have particles
on both sides, so there the mean is taken a little way off, on the point's own side.
"""

import warp as wp

from warp_examples.dem.data.meshes import clearance_at, from_middle, rounding_margin
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import MESH, to_scene_axes
from warp_examples.dem.meshes.images import image_in_body, images_near
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.dem.scene.solids import SHELL
from warp_examples.dem.walls.primitives import PLANE, nearest_on_primitive
from warp_examples.particles.space import fixed_position

_SAMPLES = 64  # four along each axis
Distances = wp.types.vector(_SAMPLES, float)


@wp.func
def _is_primitive(model: Model, wall: int, is_shell: bool) -> bool:
    is_present = model.poses[0, wall].shape != MESH and model.poses[0, wall].removed == 0
    return is_present and (model.poses[0, wall].role == SHELL) == is_shell


@wp.func
def _gap_at(model: Model, wall: int, point: wp.vec3d) -> tuple[float, wp.vec3]:
    """A point's distance from a primitive wall [m], and the direction away from it."""
    position, anchor = fixed_position(model.common.space, point, 0.0)
    nearest = nearest_on_primitive(model.common.space, model.poses, 0, wall, position, anchor)
    return nearest.distance.high, nearest.normal


@wp.func
def _offset_of(sample: int) -> wp.vec3:
    """A sample's offset from its node [cells]."""
    return wp.vec3(float(sample & 3), float((sample >> 2) & 3), float(sample >> 4)) * 0.5 - wp.vec3(0.75)


@wp.func
def open_share(model: Model, node: wp.vec3d, spacing: wp.vec3) -> float:
    """The share of a node's trilinear weight that lies in front of every one-sided wall."""
    size = wp.max(spacing)
    least = Distances(size)
    is_near = bool(False)
    for wall in range(model.poses.shape[1]):
        if not _is_primitive(model, wall, False):
            continue
        distance, away = _gap_at(model, wall, node)
        if distance < 1.6 * size:
            is_near = True
            for sample in range(_SAMPLES):
                offset = wp.cw_mul(_offset_of(sample), spacing)
                own = distance + wp.dot(away, offset)
                if model.poses[0, wall].shape != PLANE:
                    own, _own_away = _gap_at(model, wall, node + wp.vec3d(offset))
                least[sample] = wp.min(least[sample], own)
    if not is_near:
        return 1.0
    share = float(0.0)
    for sample in range(_SAMPLES):
        weights = (wp.vec3(1.0) - wp.abs(_offset_of(sample))) * 0.5
        share += weights.x * weights.y * weights.z * wp.clamp(0.5 + 2.0 * least[sample] / size, 0.0, 1.0)
    return share


@wp.func
def step_off_thin_wall(model: Model, point: wp.vec3d, reach: float) -> wp.vec3:
    """The move [m] that takes a point to `reach` [m] from the nearest mesh or shell. It is zero if none is nearer."""
    space, meshes = model.common.space, model.meshes
    least, away = float(reach), wp.vec3()
    for wall in range(model.poses.shape[1]):
        if _is_primitive(model, wall, True):
            distance, normal = _gap_at(model, wall, point)
            if distance < least:
                least = distance
                away = normal
    _position, anchor = fixed_position(space, point, 0.0)
    for index in range(meshes.bodies.shape[0]):
        body = meshes.bodies[index]
        nearby = images_near(space, model.poses, body, anchor, reach)
        corner = wp.vec3(reach + rounding_margin(body))
        for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
            _periods, in_body = image_in_body(space, model.poses, body, nearby, number)
            in_box = from_middle(body, in_body)
            if clearance_at(meshes, body, in_box) > reach:
                continue
            query = wp.bvh_query_aabb(body.tree, in_box - corner, in_box + corner)
            found = int(0)
            chosen = int(-1)
            while wp.bvh_query_next(query, found):
                apart = from_triangle(meshes.triangles[body.first_triangle + found], in_body)
                # A tie goes to the first triangle, in whatever order the tree gives them.
                if apart.distance.high < least or (apart.distance.high == least and found < chosen):
                    least = apart.distance.high
                    chosen = found
                    away = to_scene_axes(model.poses, 0, body.wall, wp.normalize(apart.offset))
    return away * (reach - least)
