"""Evaluates the user's body forces, and stops a run in which they change too quickly for its time step.

A step takes a force as constant while it acts. So each step calls the user's function again, a little further along the
particle's path, and again at a slightly changed velocity and spin, to see how quickly the force responds to each. A
force that merely jumps, as at the edge of a region, is not stiff. So a response counts only if it goes on over a second
such interval.

The same response corrects a force that mostly turns the motion, which would otherwise add energy in every step. A
*kick* is the change of velocity and spin that a force causes in one step.
"""

import functools
from typing import Any, TypeAlias

import warp as wp

from warp_examples.dem.laws.custom.forces import DeviceForces, Particle
from warp_examples.stepping.clock import Schedule, report_fault
from warp_examples.stepping.faults import FORCE_OUT_OF_RANGE, FORCE_STIFF_IN_MOTION, FORCE_STIFF_IN_POSITION

MOST_PHASE = 0.3
"""The largest ω dt of a force that acts as a spring [rad]. Its period is then right within 0.4%."""
MOST_FEEDBACK = 0.1
"""The largest ratio of the step to a drag's relaxation time. The speed is then right within 2% of the steady one."""
_MOST_TURN = 0.01  # the largest angle by which a force may turn the velocity in a step [rad]
_LEAST_NUDGE = 1.0e-3  # of a radius, or of a speed; the response to less would be lost in rounding
_RADIUS_OF_GYRATION = 0.4**0.5  # radii
Motion: TypeAlias = wp.spatial_vector
"""A velocity, and a spin as the speed at the radius of gyration [m/s]. Its square is in proportion to the energy."""


@wp.func
def _as_motion(particle: Particle, velocity: wp.vec3, spin: wp.vec3) -> Motion:
    return wp.spatial_vector(velocity, _RADIUS_OF_GYRATION * particle.radius * spin)


@wp.func
def _kick(particle: Particle, force: wp.vec3, torque: wp.vec3, dt: float) -> Motion:
    inertia_per_mass = 0.4 * particle.radius * particle.radius
    return _as_motion(particle, force, torque / inertia_per_mass) * (dt / particle.mass)


@wp.func
def _displaced(start: Particle, shift: wp.vec3) -> Particle:
    particle = start
    particle.position += shift
    return particle


@wp.func
def _sped_up(start: Particle, change: Motion) -> Particle:
    particle = start
    particle.velocity += wp.spatial_top(change)
    particle.spin += wp.spatial_bottom(change) / (_RADIUS_OF_GYRATION * start.radius)
    return particle


@wp.struct
class Feedback:
    """How a force responds to the change of motion in one step."""

    size: float  # the change in the kick, over the change of motion that caused it
    allowed: float  # the greatest size that the step can follow
    turn: Motion  # the response to the whole change, if it mostly turns the motion, and else zero [m/s]


@wp.func
def _most_feedback(response: Motion, heading: Motion) -> float:
    """The limit on `Feedback.size`. A response along `heading` is a drag's, and one across it a magnetic field's."""
    along = wp.abs(wp.dot(response, heading)) / wp.max(wp.length(response), 1.0e-37)
    return wp.max(MOST_FEEDBACK * along, _MOST_TURN)


@wp.func
def _report_stiff(schedule: Schedule, kind: int, particle: wp.uint32, measured: float, allowed: float) -> None:
    if report_fault(schedule, kind, particle):
        schedule.fault[0].measured = measured
        schedule.fault[0].limit = allowed


@functools.cache
def make_checked_force(forces: DeviceForces) -> wp.Function:
    """Build `checked_force`, which returns the forces' total and their torque, and reports any that is NaN or stiff."""
    total = forces.total
    Parameters: Any = forces.parameters_type

    @wp.func
    def kick_at(parameters: Parameters, particle: Particle, dt: float) -> Motion:
        force, torque = total(parameters, particle)
        return _kick(particle, force, torque, dt)

    @wp.func
    def phase_of_step(parameters: Parameters, particle: Particle, kick: Motion, heading: wp.vec3, dt: float) -> float:
        """Return ω dt, taking the force as a spring along `heading` [m/s]."""
        least = wp.max(_LEAST_NUDGE * particle.radius, 1.0e-5 * wp.length(particle.position))
        length = wp.max(wp.length(heading) * dt, least)
        shift = wp.normalize(heading) * length
        ahead = kick_at(parameters, _displaced(particle, shift), dt)
        squared = wp.length(wp.spatial_top(ahead - kick)) * dt / length
        if squared > MOST_PHASE * MOST_PHASE:
            further = kick_at(parameters, _displaced(particle, 2.0 * shift), dt)
            second = wp.length(wp.spatial_top(further - ahead)) * dt / length
            squared = wp.where(second > MOST_PHASE * MOST_PHASE, wp.max(squared, second), second)
        return wp.sqrt(squared)

    @wp.func
    def feedback_of_step(
        parameters: Parameters, particle: Particle, kick: Motion, change: Motion, dt: float
    ) -> Feedback:
        motion = _as_motion(particle, particle.velocity, particle.spin)
        length = wp.max(wp.length(change), _LEAST_NUDGE * (wp.length(motion) + wp.length(kick)))
        feedback = Feedback()
        if not length > 0.0:
            return feedback
        heading = wp.normalize(wp.where(wp.length_sq(change) > 0.0, change, motion))
        ahead = kick_at(parameters, _sped_up(particle, heading * length), dt)
        response = (ahead - kick) / length
        feedback.size = wp.length(response)
        feedback.allowed = _most_feedback(response, heading)
        if feedback.size > feedback.allowed:
            further = kick_at(parameters, _sped_up(particle, heading * (2.0 * length)), dt)
            feedback.size = wp.min(feedback.size, wp.length(further - ahead) / length)
        elif wp.abs(wp.dot(response, heading)) < 0.5 * feedback.size:
            feedback.turn = response * wp.length(change)
        return feedback

    @wp.func
    def checked_force(
        parameters: Parameters,
        particle: Particle,
        schedule: Schedule,
        particle_id: wp.uint32,
        gravity: wp.vec3,
        dt: float,
        is_step: bool,
    ) -> tuple[wp.vec3, wp.vec3]:
        force, torque = total(parameters, particle)
        # A spin that is NaN would otherwise go unnoticed until the particle touched something.
        if not wp.dot(wp.abs(force) + wp.abs(torque), wp.vec3(1.0)) < 1.0e38:
            report_fault(schedule, FORCE_OUT_OF_RANGE, particle_id)
        if is_step:
            kick = _kick(particle, force, torque, dt)
            change = kick + wp.spatial_vector(gravity * dt, wp.vec3())
            phase = phase_of_step(parameters, particle, kick, particle.velocity + wp.spatial_top(change), dt)
            if phase > MOST_PHASE:
                _report_stiff(schedule, FORCE_STIFF_IN_POSITION, particle_id, phase, MOST_PHASE)
            feedback = feedback_of_step(parameters, particle, kick, change, dt)
            if feedback.size > feedback.allowed:
                _report_stiff(schedule, FORCE_STIFF_IN_MOTION, particle_id, feedback.size, feedback.allowed)
            # A force that turns the motion would add energy in every step, unless it is evaluated at mid-turn.
            force += wp.spatial_top(feedback.turn) * (0.5 * particle.mass / dt)
            torque_per_speed = 0.5 * particle.mass * _RADIUS_OF_GYRATION * particle.radius / dt
            torque += wp.spatial_bottom(feedback.turn) * torque_per_speed
        return force, torque

    return checked_force
