"""Passes the particles between Newton's states and the solver, and sets how many steps the solver takes."""

import warp as wp

from warp_examples.dem.newton.calls import Call
from warp_examples.particles.columns import Particles, id_of, is_frozen, radius_of
from warp_examples.particles.records import load, pack, store, vector_of
from warp_examples.particles.space import fixed_position, is_in_range
from warp_examples.particles.store import Common, shown_position
from warp_examples.stepping.clock import Schedule, halted, report_fault
from warp_examples.stepping.faults import ESCAPED

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_BLANK = wp.uint32(0x7FC0DE00)  # the NaN that a stopped run shows, which no arithmetic makes


@wp.struct
class Exchange:
    calls: wp.array[Call]  # one element, which all worlds share
    index_of: wp.array[wp.int32]  # by id: the particle's index in Newton's arrays
    inverse_mass: wp.array[wp.float32]  # by Newton's index [1/kg]
    # These two are by id, and hold what Newton was last given. Whatever differs in its next state is a program's edit.
    position: wp.array[wp.vec3]
    velocity: wp.array[wp.vec3]
    seconds_owed: wp.array[wp.float64]  # one number: the time that Newton has asked for, less the time taken
    has_told: wp.array[wp.int32]  # one number: whether the present stop has been announced


@wp.kernel
def order_steps(schedule: Schedule, exchange: Exchange, dt: wp.float64) -> None:
    """Make the next frame the steps that come nearest to Newton's. The rest is carried over."""
    seconds = exchange.calls[0].dt
    if halted(schedule):
        if exchange.has_told[0] == 0:
            wp.printf("A world of SolverDEM has stopped, and its particles are NaN. Call check() to learn why.\n")
        exchange.has_told[0] = 1
        return
    steps = wp.round((exchange.seconds_owed[0] + seconds) / dt)
    exchange.seconds_owed[0] = exchange.seconds_owed[0] + seconds - steps * dt
    exchange.has_told[0] = 0
    schedule.clock[0].frame_end = schedule.clock[0].steps_done + wp.int64(wp.max(steps, wp.float64(0.0)))


@wp.func
def _is_edit(given: wp.vec3, shown: wp.vec3) -> bool:
    """The NaN that a stopped run has shown is no edit."""
    return wp.where(given == shown or wp.cast(given.x, wp.uint32) == _BLANK, False, True)


@wp.kernel
def take_particles(
    schedule: Schedule, common: Common, particles: Particles, exchange: Exchange, starts_again: bool
) -> None:
    """Take a program's edits, or with `starts_again` every value. Give `particle_f` its impulse over Newton's step."""
    row = wp.tid()
    call = exchange.calls[0]
    record = load(particles.velocity, row)
    particle = int(id_of(record))
    index = exchange.index_of[particle]
    if schedule.clock[0].was_halted != 0 and not starts_again:
        return
    if starts_again or _is_edit(call.particle_q[index], exchange.position[particle]):
        if not is_in_range(common.space, call.particle_q[index]):
            report_fault(schedule, ESCAPED, id_of(record))
            return
        radius = radius_of(load(particles.position, row))
        position, anchor = fixed_position(common.space, wp.vec3d(call.particle_q[index]), radius)
        store(particles.position, row, position)
        store(common.anchor, row, anchor)
        schedule.clock[0].stale = 1
    if is_frozen(particles, row):
        return
    velocity = vector_of(record)
    if starts_again or _is_edit(call.particle_qd[index], exchange.velocity[particle]):
        velocity = call.particle_qd[index]
    if call.particle_f.shape[0] > 0:
        velocity += call.particle_f[index] * (exchange.inverse_mass[index] * float(call.dt))
    store(particles.velocity, row, pack(velocity, record[3]))
    if starts_again and particles.spin.shape[0] > 0:
        store(particles.spin, row, pack(wp.vec3(), load(particles.spin, row)[3]))


@wp.kernel
def give_particles(schedule: Schedule, common: Common, particles: Particles, exchange: Exchange) -> None:
    row = wp.tid()
    call = exchange.calls[0]
    record = load(particles.velocity, row)
    particle = int(id_of(record))
    position = wp.vec3(shown_position(common, load(particles.position, row), load(common.anchor, row)))
    exchange.position[particle] = position
    exchange.velocity[particle] = vector_of(record)
    blank = wp.vec3(wp.cast(_BLANK, wp.float32))
    call.next_q[exchange.index_of[particle]] = wp.where(halted(schedule), blank, position)
    call.next_qd[exchange.index_of[particle]] = wp.where(halted(schedule), blank, vector_of(record))


@wp.kernel
def rewind_clock(schedule: Schedule, exchange: Exchange) -> None:
    schedule.clock[0].steps_done = wp.int64(0)
    schedule.clock[0].frame_end = wp.int64(0)
    schedule.clock[0].paused = 0
    schedule.clock[0].resets += 1
    exchange.seconds_owed[0] = wp.float64(0.0)
