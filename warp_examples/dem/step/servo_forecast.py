"""Forecasts what a servo-driven wall would run into before its next choice of speed.

For each of the servo's trial speeds, the *forecast* is the force that this speed would add, by the law itself, if the
particles kept their velocities. It counts the contacts that would begin, or whose overlap would more than double. The
stiffness that the servo measures accounts for the others. Forecasts do not use the contact list, so they do not depend
on the skin.
"""

import functools
import weakref
from typing import Any

import warp as wp

from warp_examples.core import launching, split
from warp_examples.core.reduce import reducer_threads
from warp_examples.core.split import Split, SplitVector
from warp_examples.dem.data.contacts import wall_contact
from warp_examples.dem.data.meshes import MeshBody, clearance_at, from_middle, rounding_margin
from warp_examples.dem.data.model import Model, law_loaders, material_in
from warp_examples.dem.data.poses import MESH, SERVO_STEPS, Surface, WallState, in_own_frame, surface_at, to_scene_axes
from warp_examples.dem.laws.law import DeviceLaw, Grain, springs_type
from warp_examples.dem.meshes.images import image_in_body, images_near
from warp_examples.dem.meshes.mesh_bodies import turning_speed
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.dem.walls.primitives import facet_count, geometry_of
from warp_examples.dem.walls.servo import TARGET_UNITS, Forecasts, is_choosing, trial_speed
from warp_examples.dem.walls.solids import SHIELDED, has_facet
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import displacement, image_position
from warp_examples.particles.store import ParticleStore, is_ghost
from warp_examples.stepping.clock import latest_copy

_OPTIONS = {"enable_backward": False, "default_grid_stride": False, "fuse_fp": False}


@wp.struct
class Drive:
    """A servo's settings and its present speed, rounded to float32 once for all the particles of a thread."""

    direction: wp.vec3
    speed: float  # [m/s]
    limit: float  # of the speed [m/s]
    force: float  # [N]


@wp.struct
class Approach:
    """How a point of a wall closes in on a particle's centre."""

    normal: wp.vec3  # towards the centre
    distance: Split  # [m]
    closing: float  # the closing speed if the servo stood still [m/s]
    facing: float  # the share of the servo's speed that adds to `closing`


@wp.func
def _approach(
    model: Model, wall: int, drive: Drive, grain: Grain, point: SplitVector, normal: wp.vec3, distance: Split
) -> Approach:
    facing = wp.dot(normal, drive.direction)
    closing = wp.dot(normal, surface_at(model.poses, 0, wall, point).velocity - grain.velocity)
    return Approach(normal, distance, closing - facing * drive.speed, facing)


@wp.func
def _mesh_approach(
    model: Model, body: MeshBody, drive: Drive, grain: Grain, position: Record, anchor: Record, onset: float
) -> Approach:
    """The approach of the triangle that would press deepest. A contact begins at `onset` [m] from the centre."""
    space, pose = model.common.space, model.poses[0, body.wall]
    interval, limit = float(SERVO_STEPS) * model.dt, drive.limit
    sliding = pose.velocity - drive.direction * drive.speed - grain.velocity
    reach = onset + (wp.length(sliding) + limit + turning_speed(model.poses, body)) * interval
    reach = 1.001 * reach + wp.length(displacement(space, position, anchor))
    nearby = images_near(space, model.poses, body, anchor, reach)
    corner = wp.vec3(reach + rounding_margin(body))
    best, deepest, first = Approach(), float(0.0), int(-1)
    for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
        image, point = image_in_body(space, model.poses, body, nearby, number)
        in_box = from_middle(body, point)
        if clearance_at(model.meshes, body, in_box) > reach:
            continue
        centre = image_position(space, position, anchor, image)
        local = in_own_frame(model.poses, 0, body.wall, centre)
        query = wp.bvh_query_aabb(body.tree, in_box - corner, in_box + corner)
        found = int(0)
        while wp.bvh_query_next(query, found):
            apart = from_triangle(model.meshes.triangles[body.first_triangle + found], local)
            normal = wp.normalize(to_scene_axes(model.poses, 0, body.wall, apart.offset))
            on_mesh = split.moved_back(centre, apart.distance.high, normal)
            near = _approach(model, body.wall, drive, grain, on_mesh, normal, apart.distance)
            overlap = split.taken_from(onset, near.distance) + (near.closing + near.facing * limit) * interval
            depth = near.facing * wp.max(overlap, 0.0)
            if depth > deepest or (depth == deepest and found < first):
                best = near
                deepest = depth
                first = found
    return best


@functools.cache
def make_forecast_kernel(law: DeviceLaw, has_solids: bool) -> wp.Kernel:
    nearest_on_facet = geometry_of(has_solids=has_solids).nearest_on_facet
    respond, spins, load_grain = law.respond, law.spins, law_loaders(law).load_grain
    Constants: Any = law.constants_type
    Springs: Any = springs_type(len(law.springs))

    @wp.func
    def repulsion_at(
        constants: Constants, wall: int, grain: Grain, normal: wp.vec3, overlap: float, closing: float
    ) -> float:
        """The repulsion of a new contact that closes head on [N]."""
        contact = wall_contact(grain, wall, Surface(), normal, wp.min(overlap, grain.radius), 0.0)
        contact.velocity = -closing * normal
        contact.is_new = True
        response, _springs = respond(constants, contact, Springs())
        return wp.where(response.apart, 0.0, wp.max(response.normal, 0.0))

    @wp.func
    def add_forecasts(
        model: Model, constants: Constants, wall: int, drive: Drive, grain: Grain, near: Approach, totals: Forecasts
    ) -> None:
        interval, reach = float(SERVO_STEPS) * model.dt, model.poses[0, wall].reach
        overlap = split.taken_from(wp.where(wp.static(spins), grain.radius, 0.0), near.distance)
        anyway = float(0.0)
        if overlap + near.closing * interval > -reach:
            anyway = repulsion_at(constants, wall, grain, near.normal, overlap + near.closing * interval, near.closing)
        for trial in range(totals.shape[1]):
            closing = near.closing + near.facing * trial_speed(model.schedule, drive.limit, model.dt, trial)
            later = overlap + closing * interval
            if later <= wp.where(overlap > 0.0, 2.0 * overlap, -reach):
                return
            added = near.facing * (repulsion_at(constants, wall, grain, near.normal, later, closing) - anyway)
            if added > 0.0:
                share = wp.min(added / drive.force, 1.0)
                wp.atomic_add(totals, wall, trial, wp.int64(share * TARGET_UNITS))

    @wp.kernel(name="dem_forecast", module="unique", module_options=_OPTIONS)
    def kernel(
        model: Model,
        wall_constants: wp.array2d[Constants],
        states: wp.array[WallState],
        current: Particles,
        spare: Particles,
        threads: int,
        totals: Forecasts,
    ) -> None:
        particles = latest_copy(model.schedule, current, spare)
        for wall in range(states.shape[0]):
            state = states[wall]
            if not is_choosing(model.schedule, state) or state.stage.removed == 1:
                continue
            limit, force = float(state.stage.servo_limit), float(state.stage.servo_force)
            drive = Drive(model.poses[0, wall].servo_direction, float(state.servo_speed), limit, force)
            for row in range(wp.tid(), model.common.live[0], threads):
                position, anchor = load(particles.position, row), load(model.common.anchor, row)
                grain = load_grain(model, particles, row, position)
                if grain.inverse_mass == 0.0 or is_ghost(model.common, row):
                    continue
                for facet in range(wp.where(wp.static(has_solids), facet_count(model.poses, wall), 1)):
                    near = Approach()
                    if model.poses[0, wall].shape == MESH:
                        onset = wp.where(wp.static(spins), grain.radius, 0.0) + model.poses[0, wall].reach
                        for index in range(model.meshes.bodies.shape[0]):
                            body = model.meshes.bodies[index]
                            if body.wall == wall:
                                near = _mesh_approach(model, body, drive, grain, position, anchor, onset)
                    elif has_facet(model.poses[0, wall].facets, facet):
                        nearest = nearest_on_facet(model.common.space, model.poses, 0, wall, facet, position, anchor)
                        if nearest.place != SHIELDED:
                            near = _approach(model, wall, drive, grain, nearest.point, nearest.normal, nearest.distance)
                    if near.facing > 0.0:
                        constants = wall_constants[material_in(model, row), wall]
                        add_forecasts(model, constants, wall, drive, grain, near, totals)

    return kernel


class ServoForecast:
    """Launches the forecast. The model is held weakly, so that an old contact list's memory can be freed."""

    def __init__(self, law: DeviceLaw, model: Model, wall_constants: wp.array, particles: ParticleStore) -> None:
        self._law, self._model, self._constants, self._particles = law, weakref.ref(model), wall_constants, particles

    def launch(self, states: wp.array, totals: wp.array, has_solids: bool) -> None:
        particles = self._particles
        threads = reducer_threads(particles.capacity, particles.device)
        inputs = [self._model(), self._constants, states, particles.current, particles.spare, threads, totals]
        launching.launch(make_forecast_kernel(self._law, has_solids), threads, inputs)
