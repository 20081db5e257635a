"""The main kernel of a time step: it sums the forces on each particle, and then moves the particle.

A particle's *row* is its index in the particle arrays, which are sorted by grid cell. A *block* is up to 256
consecutive rows. One CUDA thread block, or one CPU thread, takes a block through three stages:

1. `pair_forces.py` adds the forces between particles to the block's sums.
2. `primitive_forces.py` adds the forces of primitive walls.
3. `integration.py` reads each particle from the `source` arrays, and writes its new state to the `target` arrays.

Steps are launched in *batches*, with no check on the host between them, and `k` is a step's index in its batch. The
kernel is compiled once for each `Variant`, which is the set of features that a scene uses. With `observing` set, the
same code makes a *measuring pass*, which records velocities, energies and contacts for output, and moves nothing.

The forces of meshes come from a second kernel, which runs at the same time. See `meshes/handover.py`.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.core.intrinsics import block_of, is_merged, load_int
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.carried_values import make_gain_flows
from warp_examples.dem.data.cell_stress import add_particle_moment
from warp_examples.dem.data.contact_list import rows_for_each_thread
from warp_examples.dem.data.force_sums import (
    DIAGNOSTICS,
    FORCE,
    TORQUE,
    Effect,
    diagnostics_from,
    make_start_sums,
    read_and_clear_sum,
    scale_of,
    wait_for_block,
)
from warp_examples.dem.data.meshes import NOT_NEAR
from warp_examples.dem.data.model import KERNEL_OPTIONS, Model, Variant, law_loaders, pass_is_skipped, time_at
from warp_examples.dem.laws.custom.forces import NO_FORCES, particle_at
from warp_examples.dem.meshes.handover import FROM_MAIN_KERNEL, hand_over, with_other_flows
from warp_examples.dem.step.body_forces import make_checked_force
from warp_examples.dem.step.entries import Block, block_in_step, own_block, reads_stress, stress_sums_of
from warp_examples.dem.step.flows import make_flow_sums
from warp_examples.dem.step.integration import make_finish
from warp_examples.dem.step.pair_forces import bond_settings_type, make_pair_forces, pair_constants_type
from warp_examples.dem.step.prefetching import prefetch_for, prefetch_to_write, prefetch_world
from warp_examples.dem.step.primitive_forces import make_primitive_forces
from warp_examples.domain.border import NO_BLOCK
from warp_examples.particles.columns import Particles, radius_of, solid_fraction_in
from warp_examples.particles.deformation import upper_times, upright_offset
from warp_examples.particles.records import load
from warp_examples.particles.space import rounded_position
from warp_examples.particles.store import is_ghost


def _registers(variant: Variant) -> int:
    """The register limit of a GPU thread. More let a thread wait for more loads at once, but let fewer threads run."""
    springs = len(variant.law.springs)
    # Each limit is about the least with which the loop over the pairs keeps its values in registers.
    if variant.has_clumps or springs > 4:  # A bond is three springs, beside the law's own.
        return 80
    if variant.has_coincident_walls or variant.deforms or variant.has_flows or springs > 1:
        return 64
    return 48 if springs else 40


@wp.func
def _is_left_out(model: Model, first_row: int) -> bool:
    """Whether a rank's block has no live rows, or is the other launch's. The two loads wait together."""
    is_border = int(0)
    if model.is_border.shape[0] > 0:
        is_border = load_int(model.is_border, first_row >> model.contact_list.block_shift)
    return wp.max(is_border, first_row + 1 - model.common.live[0]) > 0


@functools.cache
def make_step_kernel(variant: Variant) -> wp.Kernel:
    """Build `dem_step`, or for a measuring pass `dem_observe`."""
    observing, spins = variant.observing, variant.law.spins
    Constants: Any = variant.law.constants_type
    PairConstants: Any = pair_constants_type(variant)
    BondSettings: Any = bond_settings_type(variant.law)
    ForceParameters: Any = variant.forces.parameters_type
    checked_force, has_forces = make_checked_force(variant.forces), variant.forces is not NO_FORCES
    load_grain = law_loaders(variant.law).load_grain
    finish = make_finish(variant.law, variant.is_simple_scene, variant.has_sinks, variant.has_clumps, variant.deforms)
    add_pair_forces, add_primitive_forces = make_pair_forces(variant), make_primitive_forces(variant)
    inflows: Any = variant.forces.inflows
    summed_flows = make_flow_sums(variant.law.flowing).summed_flows
    gain_flows = make_gain_flows(variant.law.flowing, variant.has_clumps)
    constants_bytes = wp.types.type_size_in_bytes(Constants)
    start_sums = make_start_sums(variant.sums)

    @wp.func
    def summed_effect(model: Model, block: Block, row: int, radius: float) -> Effect:
        """Read a particle's fixed-point sums, and convert them to SI units."""
        scale = scale_of(model.sums, radius)
        total = Effect()
        total.force = read_and_clear_sum(model.sums, block.sums_address, FORCE, row, block.thread) / scale.force
        if wp.static(spins):
            total.torque = read_and_clear_sum(model.sums, block.sums_address, TORQUE, row, block.thread) / scale.torque
        if wp.static(observing):
            diagnostics = read_and_clear_sum(model.sums, block.sums_address, DIAGNOSTICS, row, block.thread)
            pairs, energy = diagnostics_from(scale, diagnostics)
            total.pairs = pairs
            total.energy = energy
        return total

    @wp.func
    def with_user_forces(
        model: Model, parameters: ForceParameters, k: int, row: int, source: Particles, contact_total: Effect
    ) -> tuple[Effect, wp.vec4]:
        """Add the user's own forces, and return the flows from the particle's surroundings too."""
        position = load(source.position, row)
        grain = load_grain(model, source, row, position)
        total = contact_total
        flows = wp.vec4()
        if grain.inverse_mass > 0.0:
            at = rounded_position(model.common.space, position, load(model.common.anchor, row))
            if wp.static(variant.deforms):
                centre, deformation = model.common.space.split_datum.high, model.common.deformations[k]
                offset = upright_offset(model.common.space, deformation, at - centre)
                at = centre + offset
                grain.velocity += upper_times(deformation.gradient, offset)
            particle = particle_at(at, grain, time_at(model, k), solid_fraction_in(source, row))
            force, torque = checked_force(
                parameters, particle, model.schedule, grain.id, model.gravity[0], model.dt, wp.static(not observing)
            )
            total.force += force
            total.torque += torque
            if wp.static(inflows is not None):
                flows = inflows(parameters, particle)
        return total, flows

    @wp.func
    def finish_row(
        model: wp.ref[Model],
        parameters: ForceParameters,
        block: Block,
        row: int,
        source: wp.ref[Particles],
        target: wp.ref[Particles],
    ) -> None:
        total = summed_effect(model, block, row, radius_of(load(source.position, row)))
        if wp.static(variant.has_flows):
            flows = summed_flows(model, block, row)
        if wp.static(variant.on_ranks):
            # A ghost is a copy of a particle that another rank moves. The interior has none, and so need not look.
            if model.is_border.shape[0] == 0 and is_ghost(model.common, row):
                return
        if wp.static(variant.deforms):
            grain = load_grain(model, source, row, load(source.position, row))
            if reads_stress(model, block.k, wp.static(observing)):
                at = stress_sums_of(block, row, wp.static(variant.first_stress_sum))
                add_particle_moment(model.cell_stress, model.sums, at, grain, wp.static(observing))
            if grain.inverse_mass > 0.0:  # A particle that moves across the flow meets another velocity there.
                total.force -= (
                    upper_times(model.common.deformations[block.k].gradient, grain.velocity) / grain.inverse_mass
                )
        if wp.static(has_forces):
            total, from_outside = with_user_forces(model, parameters, block.k, row, source, total)
            if wp.static(variant.has_flows):
                flows += from_outside
        if wp.static(not variant.is_simple_scene):
            near_particle = int(NOT_NEAR)
            if model.mesh_lists.near_particle_of.shape[0] > 0:
                near_particle = load_int(model.mesh_lists.near_particle_of, row)
            if near_particle != NOT_NEAR:  # Whichever of this kernel and the meshes' finishes last moves the particle.
                if wp.static(variant.has_flows):
                    model.flows.halves[near_particle, FROM_MAIN_KERNEL] = flows
                is_last, total = hand_over(model.mesh_lists, near_particle, FROM_MAIN_KERNEL, total)
                if not is_last:
                    return
                if wp.static(variant.has_flows):
                    flows = with_other_flows(model.flows.halves, near_particle, FROM_MAIN_KERNEL, flows)
        if wp.static(variant.has_flows):
            gain_flows(model, block.k, row, flows, source, target)
        finish(model, block.k, row, total, source, target, wp.static(observing))

    name = "dem_observe" if observing else "dem_step"

    @wp.kernel(name=name, module="unique", module_options=KERNEL_OPTIONS, cuda_max_registers=_registers(variant))
    def kernel(
        share: Share,
        model: Model,
        constants: PairConstants,
        wall_constants: wp.array2d[Constants],
        bond_settings: BondSettings,
        force_parameters: ForceParameters,
        k: int,
        source: Particles,
        target: Particles,
    ) -> None:
        launched = block_of(task_of(share, wp.tid()))  # This is the block's place in the launch.
        if is_merged():
            posed_at = wp.where(wp.static(variant.is_simple_scene), 0, k)
            size = wall_constants.shape[0] * wall_constants.shape[1] * constants_bytes
            prefetch_world(model, block_in_step(model, launched, k, False), posed_at, wall_constants.ptr, size)
        if pass_is_skipped(model, k, wp.static(observing)):
            return
        if wp.static(variant.on_ranks):
            if block_in_step(model, launched, k, True) == NO_BLOCK:
                return
        # The loads of the block overlap the wait in `start_sums`.
        block = own_block(model, launched, k, wp.uint32(0), wp.static(variant.on_ranks))
        if wp.static(variant.on_ranks):
            if _is_left_out(model, block.first_row):
                return
        sums_address = start_sums()
        block.sums_address = sums_address
        prefetch_for(model, source, block, wp.static(variant.law.bonded), wp.static(variant.has_flows))
        add_pair_forces(model, constants, bond_settings, source, block)
        add_primitive_forces(
            model, wall_constants, source, own_block(model, launched, k, sums_address, wp.static(variant.on_ranks))
        )
        wait_for_block()

        block = own_block(model, launched, k, sums_address, wp.static(variant.on_ranks))
        block_rows = 1 << model.contact_list.block_shift
        for offset in range(rows_for_each_thread(block_rows)):  # A GPU thread has one row, and a CPU thread has all.
            row = block.first_row + block.thread + offset
            if block.thread < block_rows and row < model.common.live[0]:
                prefetch_to_write(target, row)
                finish_row(model, force_parameters, block, row, source, target)

    return kernel
