"""The end of a step in a scene that has clumps. One kernel moves each body, and a second puts each sphere in its place.

The step's other kernels have left each sphere's force in `target.velocity`, and its torque in `target.spin`.
`first` is the id of a body's first sphere, which also names the body.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.core.rounding import dithered_add, rounding_offset
from warp_examples.core.split import Split
from warp_examples.dem.data.carried_values import make_gain_flows
from warp_examples.dem.data.model import Model, kick_time, pass_is_skipped, time_at, traits_of
from warp_examples.dem.data.rigid_bodies import (
    ORIENTATION_UNIT,
    Bodies,
    Body,
    Turn,
    centre_records,
    load_body,
    load_turn,
    member_at,
    offset_of,
    spin_of,
    store_body,
    store_turn,
    with_new_offset,
)
from warp_examples.dem.laws.custom.forces import NO_FORCES, DeviceForces, Particle, particle_at
from warp_examples.dem.laws.law import Grain
from warp_examples.dem.step.body_forces import make_checked_force
from warp_examples.dem.step.integration import advance_extra_columns
from warp_examples.dem.step.sink_crossings import note_crossing
from warp_examples.particles.columns import Particles, id_of, numbers_in, solid_fraction_in
from warp_examples.particles.records import load, pack, store, vector_of
from warp_examples.particles.space import moved, rounded_position
from warp_examples.particles.store import is_ghost
from warp_examples.stepping.clock import is_sound_step, note_move, step_is_skipped, steps_taken

# An offset must have the same bits in the step that reaches it and in the one that leaves it, so nothing is fused.
_OPTIONS = {"enable_backward": False, "default_grid_stride": False, "fuse_fp": False}


@wp.func
def _change_by(orientation: wp.quat, angle: wp.vec3) -> wp.quat:
    """What turning by `angle` [rad] adds to an orientation. It has float32's precision, however small it is."""
    half = 0.5 * angle
    tangent = half * (1.0 + wp.length_sq(half) / 3.0)
    secant = wp.sqrt(1.0 + wp.length_sq(tangent))
    return wp.quat(tangent / secant, -wp.length_sq(tangent) / (secant * (1.0 + secant))) * orientation


@wp.func
def _turned(before: Body, angle: wp.vec3) -> Body:
    """The body once it has turned by `angle` [rad]. Its quaternion's length is also brought back to 1."""
    excess = Split(-1.0, 0.0)  # of the squared length
    for index in range(4):
        part = Split(before.orientation[index], before.orientation_low[index])
        excess = split.plus(excess, split.times(part, part))
    change = _change_by(before.orientation, angle) - 0.5 * (excess.high + excess.low) * before.orientation
    body = before
    for index in range(4):
        step = Split(wp.rint(change[index] * (1.0 / ORIENTATION_UNIT)) * ORIENTATION_UNIT, 0.0)
        turned = split.tidied(split.plus(Split(before.orientation[index], before.orientation_low[index]), step))
        body.orientation[index] = turned.high
        body.orientation_low[index] = turned.low
    return body


@wp.func
def _midway_spin(body: Body, inverse_inertia: wp.mat33, dt: float) -> wp.vec3:
    """The body's spin half way through the step. Turning at this spin is accurate to second order."""
    half_turn = 0.5 * dt * spin_of(inverse_inertia, body.orientation, body.momentum)
    return spin_of(inverse_inertia, body.orientation + _change_by(body.orientation, half_turn), body.momentum)


@wp.func
def _gathered(bodies: Bodies, first: int, body: Body, loads: Particles, observing: bool) -> tuple[wp.vec3, wp.vec3]:
    """The force on a body, and the torque about its centre. `loads` is by row, or in a measuring pass by id."""
    force = wp.vec3()
    torque = wp.vec3()
    first_member = bodies.member_of[first]
    for particle in range(first, first + bodies.members[first_member].count):
        place = wp.where(observing, particle, bodies.row_of[particle])
        own_force = vector_of(load(loads.velocity, place))
        offset = offset_of(bodies.members[first_member + particle - first], body.orientation, body.radius)
        force += own_force
        torque += vector_of(load(loads.spin, place)) + wp.cross(offset, own_force)
    return force, torque


@wp.func
def _store_observed_motion(bodies: Bodies, first: int, body: Body, spin: wp.vec3, target: Particles) -> None:
    for particle in range(first, first + member_at(bodies, first).count):
        offset = offset_of(member_at(bodies, particle), body.orientation, body.radius)
        store(target.velocity, particle, pack(body.velocity + wp.cross(spin, offset), wp.uint32(particle)))
        store(target.spin, particle, pack(spin, wp.uint32(0)))


@wp.func
def _turn(model: Model, bodies: Bodies, first: int, kicked: Body) -> None:
    spin = _midway_spin(kicked, bodies.inverse_inertias[member_at(bodies, first).shape], model.dt)
    store_body(bodies.states, first, _turned(kicked, spin * model.dt))
    store_turn(bodies.turns, first, Turn(kicked.orientation, wp.vec4(spin.x, spin.y, spin.z, 0.0)))


@functools.cache
def make_sphere_kernel(has_sinks: bool, written_records: int) -> wp.Kernel:
    """Build the kernel that follows the bodies'. Its threads take the rows in order, so a GPU writes them fast."""

    @wp.kernel(name="dem_clump_spheres", module="unique", module_options=_OPTIONS)
    def kernel(model: Model, bodies: Bodies, k: int, source: Particles, target: Particles) -> None:
        row = wp.tid()
        if row >= model.common.live[0] or step_is_skipped(model.schedule, k) or is_ghost(model.common, row):
            return
        position = load(source.position, row)
        particle = id_of(load(source.velocity, row))
        member = member_at(bodies, int(particle))
        body = load_body(bodies.states, int(particle) - member.place)
        turn = load_turn(bodies.turns, int(particle) - member.place)
        old_offset = offset_of(member, turn.start, body.radius)
        offset = offset_of(member, body.orientation, body.radius)
        shift = body.velocity * model.dt
        step = shift + (offset - old_offset)
        if is_sound_step(model.schedule, k, step, particle):
            shifted = moved(model.common.space, position, shift, steps_taken(model.schedule, k))
            position = with_new_offset(model.common.space, shifted, old_offset, offset)
            note_move(model.schedule, model.common, k, row, position, step, particle)
        spin = wp.vec3(turn.spin.x, turn.spin.y, turn.spin.z)
        store(target.position, row, position)
        store(target.velocity, row, pack(body.velocity + wp.cross(spin, 0.5 * (old_offset + offset)), particle))
        store(target.spin, row, pack(spin, wp.cast(body.inverse_mass, wp.uint32)))
        advance_extra_columns(model, k, row, source, target, written_records)
        if wp.static(has_sinks):
            if member.place == 0 and body.inverse_mass > 0.0:
                note_crossing(model.sinks, model.common, row, particle, position, offset, shift)

    return kernel


@functools.cache
def make_body_kernel(forces: DeviceForces, flowing: tuple[bool, ...]) -> wp.Kernel:
    """Build the kernel in which a thread gathers one body's forces, and changes its motion."""
    checked_force, has_forces = make_checked_force(forces), forces is not NO_FORCES
    ForceParameters: Any = forces.parameters_type
    inflows: Any = forces.inflows
    gain_flows = make_gain_flows(flowing)

    @wp.func
    def as_particle(model: Model, bodies: Bodies, k: int, first: int, body: Body, source: Particles) -> Particle:
        row = bodies.row_of[first]
        offset = offset_of(member_at(bodies, first), body.orientation, body.radius)
        space = model.common.space
        position, anchor = centre_records(space, load(source.position, row), load(model.common.anchor, row), offset)
        centre = rounded_position(space, position, anchor)
        spin = vector_of(load(source.spin, row))
        traits = traits_of(model, source, row, first, body.inverse_mass)
        whole = Grain(wp.uint32(first), body.radius, body.inverse_mass, body.velocity, spin, traits)
        return particle_at(centre, whole, time_at(model, k), solid_fraction_in(source, row))

    @wp.func
    def share_flows(
        model: Model, bodies: Bodies, k: int, first: int, from_outside: wp.vec4, source: Particles, target: Particles
    ) -> None:
        """Give all of a body's spheres its new temperature and values. The step has left their flows in `target`."""
        flows, end = from_outside, first + member_at(bodies, first).count
        for particle in range(first, end):
            flows += numbers_in(load(target.values, bodies.row_of[particle]))
        for particle in range(first, end):
            gain_flows(model, k, bodies.row_of[particle], flows, source, target)

    @wp.kernel(name="dem_clumps", module="unique", module_options=_OPTIONS)
    def kernel(
        model: Model,
        bodies: Bodies,
        parameters: ForceParameters,
        k: int,
        source: Particles,
        target: Particles,
        observing: bool,
    ) -> None:
        if wp.tid() >= bodies.bodies_so_far[bodies.bodies_so_far.shape[0] - 1] or pass_is_skipped(model, k, observing):
            return
        first = bodies.firsts[wp.tid()]
        if model.common.ghosts.shape[0] > 0 and is_ghost(model.common, bodies.row_of[first]):
            return
        body = load_body(bodies.states, first)
        from_outside = wp.vec4()
        if body.inverse_mass > 0.0:
            force, torque = _gathered(bodies, first, body, target, observing)
            if wp.static(has_forces):
                particle = as_particle(model, bodies, k, first, body, source)
                own_force, own_torque = checked_force(
                    parameters, particle, model.schedule, wp.uint32(first), model.gravity[0], model.dt, not observing
                )
                force += own_force
                torque += own_torque
                if wp.static(inflows is not None):
                    from_outside = inflows(parameters, particle)
            kick = kick_time(model, k, observing)
            dither = wp.where(observing, 0.0, rounding_offset(steps_taken(model.schedule, k)))
            body.velocity = dithered_add(body.velocity, (force * body.inverse_mass + model.gravity[0]) * kick, dither)
            momentum_per_torque = body.inverse_mass * kick / (body.radius * body.radius)
            body.momentum = dithered_add(body.momentum, torque * momentum_per_torque, dither)
        if observing:
            spin = spin_of(bodies.inverse_inertias[member_at(bodies, first).shape], body.orientation, body.momentum)
            _store_observed_motion(bodies, first, body, spin, target)
        else:
            _turn(model, bodies, first, body)
            if wp.static(any(flowing)):
                share_flows(model, bodies, k, first, from_outside, source, target)

    return kernel
