"""The main kernel of a step, and its twin that measures the particles without changing them.

Laws with spin use velocity Verlet in its leapfrog form: between steps, velocities are half a step behind
positions, and observing brings them level. Other laws update velocity and then position.
"""

import functools
from dataclasses import dataclass
from typing import Any

import warp as wp

from warp_examples.core.intrinsics import load_int, multiply_add
from warp_examples.dem.contacts.forces import Block, make_block_forces, pair_constants_type
from warp_examples.dem.contacts.sums import (
    CHANNELS,
    FORCE,
    TALLY,
    TORQUE,
    Effect,
    make_start_sums,
    scale_of,
    take_sum,
    tallied,
    wait_for_block,
)
from warp_examples.dem.contacts.table import VISITORS, block_of, lane_in_block
from warp_examples.dem.model import KERNEL_OPTIONS, Grain, Model, Variant, law_access, pass_is_skipped, spring_time
from warp_examples.dem.observations import Observed, store_observed
from warp_examples.dem.walls.candidates import NO_VISITOR
from warp_examples.particles.columns import Particles, radius_of
from warp_examples.particles.records import load, pack, store
from warp_examples.stepping.clock import advance, steps_taken

# The registers of a GPU thread, for a law with no spring, with one, and with more.
# More registers let a thread wait for more loads at once, but let fewer threads run.
_REGISTERS = (40, 48, 64)


@wp.func
def accelerated(model: Model, start: Grain, total: Effect, time: float) -> Grain:
    """The particle after gravity and `total` have acted for `time` [s].

    Which kernel does this depends on the skin, so none may round it in a way of its own.
    """
    grain = start
    gravity = model.gravity[0]
    if grain.inverse_mass > 0.0:
        spin_per_torque = 2.5 * grain.inverse_mass * time / (grain.radius * grain.radius)
        for axis in range(3):
            acceleration = multiply_add(total.force[axis], grain.inverse_mass, gravity[axis])
            grain.velocity[axis] = multiply_add(acceleration, time, start.velocity[axis])
            grain.spin[axis] = multiply_add(total.torque[axis], spin_per_torque, start.spin[axis])
    return grain


@wp.func
def own_block(model: Model, thread: int, k: int, sums_address: wp.uint32) -> Block:
    """Each stage asks anew. Keeping one copy through the stage for walls would push it out of the registers."""
    number = block_of(thread)
    block = Block()
    block.first_row = number << model.table.block_shift
    block.lane = lane_in_block()
    block.run = model.table.runs[number]
    block.k = k
    block.spring_time = spring_time(model, k)
    block.sums_address = sums_address
    return block


@dataclass(frozen=True)
class StepKernels:
    main: wp.Kernel
    """`dem_step` or `dem_observe`. It sums all but the meshes' forces, and finishes the particles near no mesh."""
    visitors: wp.Kernel
    """Finishes the others, once the meshes' forces are known too."""


@functools.cache
def make_step_kernels(variant: Variant) -> StepKernels:
    """A step moves the particles from `source` into `target`. A pass that observes puts `Observed` records there."""
    observing, spins = variant.observing, variant.law.spins
    Constants: Any = variant.law.constants_type
    PairConstants: Any = pair_constants_type(variant)
    load_grain = law_access(variant.law).load_grain
    forces = make_block_forces(variant)
    add_pair_forces, add_primitive_forces = forces.add_pair_forces, forces.add_primitive_forces
    start_sums = make_start_sums(CHANNELS if observing else TORQUE + 1 if spins else FORCE + 1)

    @wp.func
    def summed_effect(model: Model, block: Block, row: int, radius: float) -> Effect:
        scale = scale_of(model.sums, radius)
        total = Effect()
        total.force = take_sum(model.sums, block.sums_address, FORCE, row, block.lane) / scale.force
        if wp.static(spins):
            total.torque = take_sum(model.sums, block.sums_address, TORQUE, row, block.lane) / scale.torque
        if wp.static(observing):
            pairs, energy = tallied(scale, take_sum(model.sums, block.sums_address, TALLY, row, block.lane))
            total.pairs = pairs
            total.energy = energy
        return total

    @wp.func
    def integrate(model: Model, k: int, row: int, total: Effect, source: Particles, target: Particles) -> None:
        position = load(source.position, row)
        # The first step starts from velocities that are level with the positions, so its kick is half as long.
        is_first = steps_taken(model.schedule, k) == wp.int64(0)
        kick = wp.where(wp.static(spins) and is_first, 0.5 * model.dt, model.dt)
        grain = accelerated(model, load_grain(model, source, row, position), total, kick)
        moved = advance(model.schedule, model.rows, k, row, position, grain.velocity * model.dt, grain.id)
        store(target.position, row, moved)
        store(target.velocity, row, pack(grain.velocity, grain.id))
        if wp.static(spins):
            store(target.spin, row, pack(grain.spin, wp.cast(grain.inverse_mass, wp.uint32)))

    @wp.func
    def record(model: Model, k: int, row: int, total: Effect, source: Particles, target: Particles) -> None:
        is_behind = wp.static(spins) and steps_taken(model.schedule, k) > wp.int64(0)
        kick = wp.where(is_behind, 0.5 * model.dt, 0.0)
        grain = accelerated(model, load_grain(model, source, row, load(source.position, row)), total, kick)
        observed = Observed(row, grain.velocity, grain.spin, grain.inverse_mass, total.pairs, total.energy)
        store_observed(target, int(grain.id), observed)

    finish = record if observing else integrate
    name = "dem_observe" if observing else "dem_step"
    registers = _REGISTERS[min(len(variant.law.springs), 2)]

    @wp.kernel(name=name, module="unique", module_options=KERNEL_OPTIONS, cuda_max_registers=registers)
    def main(
        model: Model,
        constants: PairConstants,
        wall_constants: wp.array2d[Constants],
        k: int,
        source: Particles,
        target: Particles,
    ) -> None:
        if pass_is_skipped(model, k, wp.static(observing)):
            return
        sums_address = start_sums()
        add_pair_forces(model, constants, source, own_block(model, wp.tid(), k, sums_address))
        add_primitive_forces(model, wall_constants, source, own_block(model, wp.tid(), k, sums_address))
        wait_for_block()

        block = own_block(model, wp.tid(), k, sums_address)
        row = block.first_row + block.lane
        block_rows = 1 << model.table.block_shift
        if block.lane >= block_rows or row >= model.rows.live[0]:
            return
        total = summed_effect(model, block, row, radius_of(load(source.position, row)))
        visitor = int(NO_VISITOR)
        if model.visits.visitor_of.shape[0] > 0:
            visitor = load_int(model.visits.visitor_of, row)
        if visitor == NO_VISITOR:
            finish(model, k, row, total, source, target)
        else:
            model.visits.other_effects[visitor] = total

    @wp.kernel(name=f"{name}_visitors", module="unique", module_options=KERNEL_OPTIONS)
    def visitors(model: Model, k: int, source: Particles, target: Particles, threads: int) -> None:
        if pass_is_skipped(model, k, wp.static(observing)):
            return
        for number in range(wp.tid(), int(model.table.needs[VISITORS]), threads):
            total = model.visits.other_effects[number]
            from_meshes = model.visits.visitors[number].effect
            total.force += from_meshes.force
            total.torque += from_meshes.torque
            total.energy += from_meshes.energy
            finish(model, k, model.visits.visitors[number].row, total, source, target)

    return StepKernels(main, visitors)
