"""The main kernel of a step, and its twin that measures the particles without changing them.

Laws with spin use velocity Verlet in its leapfrog form: between steps, velocities are half a step behind
positions, and observing brings them level. Other laws update velocity and then position.
"""

import functools

import warp as wp

from warp_examples.dem.contacts.forces import Block, Effect, make_block_forces
from warp_examples.dem.contacts.sums import (
    CHANNELS,
    FORCE,
    TALLY,
    TORQUE,
    make_start_sums,
    scale_of,
    take_sum,
    tallied,
    wait_for_block,
)
from warp_examples.dem.contacts.table import block_of, lane_in_block
from warp_examples.dem.model import KERNEL_OPTIONS, Grain, Model, Pass, law_access, spring_time
from warp_examples.dem.walls.candidates import NO_VISITOR
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import load, pack, store
from warp_examples.stepping.clock import advance, halted, step_is_skipped

REGISTERS = 48  # for each GPU thread. More of them keep more loads in flight, and fewer threads.


@wp.func
def accelerated(model: Model, start: Grain, total: Effect, time: float) -> Grain:
    """The particle after gravity and `total` have acted for `time` [s]."""
    grain = start
    if grain.inverse_mass > 0.0:
        grain.velocity += (total.force * grain.inverse_mass + model.gravity) * time
        grain.spin += total.torque * (2.5 * grain.inverse_mass * time / (grain.radius * grain.radius))
    return grain


@functools.cache
def make_step_kernel(compiled: Pass) -> wp.Kernel:
    """Build `dem_step`, which moves the particles from `source` into `target`, or `dem_observe`.

    That fills `target` by id and not by row: the velocity at the whole step with the particle's row, the spin
    with the inverse mass, and in place of the position its number of pairs and its elastic energy.
    """
    observing, spins, Constants = compiled.observing, compiled.law.spins, compiled.law.constants_type
    load_grain = law_access(compiled.law).load_grain
    forces = make_block_forces(compiled)
    add_pair_forces, add_primitive_forces = forces.add_pair_forces, forces.add_primitive_forces
    start_sums = make_start_sums(CHANNELS if observing else TORQUE + 1 if spins else FORCE + 1)

    @wp.func
    def total_effect(model: Model, block: Block, row: int, radius: float) -> Effect:
        """The block's sums for one particle, and what the meshes did to it."""
        scale = scale_of(model.sums, radius)
        total = Effect()
        total.force = take_sum(model.sums, block.memory, FORCE, row, block.lane) / scale.force
        if wp.static(spins):
            total.torque = take_sum(model.sums, block.memory, TORQUE, row, block.lane) / scale.torque
        if wp.static(observing):
            pairs, energy = tallied(scale, take_sum(model.sums, block.memory, TALLY, row, block.lane))
            total.pairs = pairs
            total.energy = energy
        if model.visits.visitor_of.shape[0] > 0:
            visitor = model.visits.visitor_of[row]
            if visitor != NO_VISITOR:
                total.force += model.visits.visitors[visitor].force
                total.torque += model.visits.visitors[visitor].torque
                total.energy += model.visits.visitors[visitor].energy
        return total

    @wp.func
    def integrate(model: Model, block: Block, row: int, source: Particles, target: Particles) -> None:
        position = load(source.position, row)
        grain = load_grain(model, source, row, position)
        total = total_effect(model, block, row, grain.radius)
        # The first step starts from velocities that are level with the positions, so its kick is half as long.
        kick = wp.where(wp.static(spins), 0.5 * (block.spring_time + model.dt), model.dt)
        grain = accelerated(model, grain, total, kick)
        moved = advance(model.schedule, model.rows, block.k, row, position, grain.velocity * model.dt, grain.id)
        store(target.position, row, moved)
        store(target.velocity, row, pack(grain.velocity, grain.id))
        if wp.static(spins):
            store(target.spin, row, pack(grain.spin, wp.cast(grain.inverse_mass, wp.uint32)))

    @wp.func
    def record(model: Model, block: Block, row: int, source: Particles, target: Particles) -> None:
        grain = load_grain(model, source, row, load(source.position, row))
        total = total_effect(model, block, row, grain.radius)
        grain = accelerated(model, grain, total, wp.where(wp.static(spins), 0.5 * block.spring_time, 0.0))
        place = int(grain.id)
        store(target.position, place, pack(wp.vec3(total.pairs, total.energy, 0.0), wp.uint32(0)))
        store(target.velocity, place, pack(grain.velocity, wp.uint32(row)))
        if wp.static(spins):
            store(target.spin, place, pack(grain.spin, wp.cast(grain.inverse_mass, wp.uint32)))

    finish = record if observing else integrate

    @wp.kernel(
        name="dem_observe" if observing else "dem_step",
        module="unique",
        module_options=KERNEL_OPTIONS,
        cuda_max_registers=REGISTERS,
    )
    def kernel(
        model: Model,
        constants: Constants,
        wall_constants: wp.array[Constants],
        k: int,
        source: Particles,
        target: Particles,
    ) -> None:
        if wp.static(observing):
            if halted(model.schedule):
                return
        elif step_is_skipped(model.schedule, k):
            return
        number = block_of(wp.tid())
        block = Block()
        block.first_row = number << model.table.block_shift
        block.lane = lane_in_block()
        block.run = model.table.runs[number]
        block.k = k
        block.spring_time = spring_time(model, k)
        block.memory = start_sums()

        add_pair_forces(model, constants, source, block)
        add_primitive_forces(model, wall_constants, source, block)
        wait_for_block()
        row = block.first_row + block.lane
        if block.lane >> model.table.block_shift == 0 and row < model.rows.live[0]:
            finish(model, block, row, source, target)

    return kernel
