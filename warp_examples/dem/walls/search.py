"""Finds the facets of primitive walls that each particle may touch before the next sort, and lists them."""

import functools

import warp as wp

from warp_examples.core import split
from warp_examples.core.threads import atomics
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.contact_list import WALL, WALL_BITS, ContactList, make_word, store_word
from warp_examples.dem.data.poses import ENDLESS, Pose, lever_to
from warp_examples.dem.walls.primitives import CYLINDER, PLANE, Nearest, facet_count, geometry_of
from warp_examples.dem.walls.solids import CONE, SPHERE, bounding_radius, has_facet
from warp_examples.particles.columns import radius_of
from warp_examples.particles.records import load
from warp_examples.particles.space import Space, at_anchor, periods_of
from warp_examples.particles.store import Common, is_ghost
from warp_examples.stepping.clock import Schedule, halted

# Counting and placing must agree on every entry, so the compiler may not fuse their arithmetic in different ways.
_OPTIONS = {"enable_backward": False, "default_grid_stride": False, "fuse_fp": False}


@wp.func
def _may_change_image(space: Space, poses: wp.array2d[Pose], wall: int, nearest: Nearest, reach: float) -> bool:
    """Whether a move of `reach` [m] could bring a centre nearer to another periodic image of a solid, and onto it."""
    offset = wp.abs(split.rounded(nearest.offset))
    if poses[0, wall].role == ENDLESS or wp.length(offset) > bounding_radius(poses, wall) + reach:
        return False
    past_midway = offset + wp.vec3(reach) - 0.5 * periods_of(space)
    return wp.max(wp.cw_mul(past_midway, wp.vec3(space.periodic))) > 0.0


@wp.func
def _closing_distance(poses: wp.array2d[Pose], wall: int, nearest: Nearest, drift: wp.vec3, time: float) -> float:
    """The most that a wall can close in, within `time` [s], on a particle that moves at `drift` [m/s]."""
    direction = poses[0, wall].direction
    relative = poses[0, wall].velocity - drift
    speed = wp.length(relative)
    turn_rate = poses[0, wall].tilt_rate  # Turning about its own direction leaves a plane or a round wall where it is.
    if poses[0, wall].shape == PLANE:
        speed = wp.abs(wp.dot(relative, direction))
    elif poses[0, wall].shape == CYLINDER:
        speed = wp.length(wp.cross(relative, direction)) + poses[0, wall].sway
    elif poses[0, wall].shape == CONE or poses[0, wall].shape == SPHERE:
        speed += poses[0, wall].sway
    else:
        turn_rate = poses[0, wall].turn_rate
    speed += poses[0, wall].speed_change
    if turn_rate > 0.0:
        arm = wp.length(lever_to(poses, 0, wall, nearest.point)) + wp.abs(nearest.distance.high)
        if poses[0, wall].shape != PLANE:
            arm += wp.length(lever_to(poses, 0, wall, poses[0, wall].point))
        speed += turn_rate * (arm + (wp.length(relative) + poses[0, wall].speed_change) * time)
    return speed * time


@wp.func
def _straying_distance(poses: wp.array2d[Pose], wall: int, nearest: Nearest, drift: wp.vec3, time: float) -> float:
    """How much nearer to a particle the wall may come by straying from its course [m]."""
    arm = wp.length(lever_to(poses, 0, wall, nearest.point)) + wp.abs(nearest.distance.high) + poses[0, wall].leeway
    return poses[0, wall].leeway + poses[0, wall].angular_leeway * (
        arm + wp.length(poses[0, wall].velocity - drift) * time
    )


@functools.cache
def make_search_kernel(has_solids: bool) -> wp.Kernel:
    nearest_on_facet = geometry_of(has_solids=has_solids).nearest_on_facet

    @wp.kernel(name="dem_find_primitives", module="unique", module_options=_OPTIONS)
    def find_primitives(
        share: Share,
        common: Common,
        schedule: Schedule,
        contact_list: ContactList,
        poses: wp.array2d[Pose],
        primitives: wp.array[wp.int32],
        dt: float,
        widest_gap: float,
        at_surfaces: bool,
        placing: bool,
    ) -> None:
        """Count a particle's wall entries, or with `placing` write them.

        The search also covers the last step's move, so that those contacts keep their history. `at_surfaces` is whether
        walls meet the particles' surfaces, and not their centres. `widest_gap` [m] is the longest reach of any wall,
        since another wall may act in a primitive's place.
        """
        row = task_of(share, wp.tid())
        if row >= common.live[0] or halted(schedule) or is_ghost(common, row):
            return
        block = row >> contact_list.block_shift
        if placing and contact_list.segments[block].walls_end == contact_list.segments[block].pairs_end:
            return
        drift = schedule.clock[0].drift / dt
        life = float(schedule.clock[0].max_list_age) * dt
        anchor = load(common.anchor, row)
        position = at_anchor(common.space, anchor)
        radius = wp.where(at_surfaces, radius_of(anchor), 0.0)
        own_reach = radius + 0.5 * schedule.clock[0].skin + schedule.clock[0].last_move
        for index in range(primitives.shape[0]):
            wall = primitives[index]
            if poses[0, wall].removed == 1:
                continue
            for facet in range(wp.where(wp.static(has_solids), facet_count(poses, wall), 1)):
                nearest = nearest_on_facet(common.space, poses, 0, wall, facet, position, anchor)
                reach = own_reach + widest_gap + _closing_distance(poses, wall, nearest, drift, life)
                if poses[0, wall].leeway > 0.0:
                    reach += _straying_distance(poses, wall, nearest, drift, life)
                is_near = nearest.distance.high < reach
                if wp.static(has_solids):
                    is_near = is_near or _may_change_image(common.space, poses, wall, nearest, reach)
                    is_near = is_near and has_facet(poses[0, wall].facets, facet)
                if is_near:
                    place = atomics.add_in_table(contact_list.sections, block, WALL, 1)
                    if placing:
                        entry = contact_list.segments[block].start + wp.int64(place)
                        store_word(
                            contact_list.words, entry, make_word(contact_list, row, wall | facet << WALL_BITS, 0)
                        )

    return find_primitives
