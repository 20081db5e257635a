"""The end of a step for one particle, once all the forces on it are known.

Every law but `Cohesive` gives particles spin, and uses velocity Verlet in its leapfrog form: between steps, velocities
are half a step behind positions, and a measuring pass brings them level. `Cohesive` uses symplectic Euler.
"""

import functools

import warp as wp

from warp_examples.core.intrinsics import multiply_add
from warp_examples.core.rounding import dithered_add, rounding_offset
from warp_examples.dem.data.force_sums import Effect
from warp_examples.dem.data.model import Model, kick_time, law_loaders
from warp_examples.dem.data.observations import Observed, store_observed
from warp_examples.dem.laws.law import DeviceLaw, Grain
from warp_examples.dem.step.sink_crossings import note_crossing
from warp_examples.particles.columns import Particles, copy_records
from warp_examples.particles.deformation import upper_times
from warp_examples.particles.records import load, pack, store
from warp_examples.stepping.clock import advance, steps_taken


@wp.func
def accelerated(gravity: wp.vec3, start: Grain, total: Effect, time: float, dither: float) -> Grain:
    """The particle after gravity and `total` have acted for `time` [s]. `dither` is the step's `rounding_offset`.

    Either of a step's two kernels may call this, and both must give the same bits. So the rounding is spelled out, and
    not left to the compiler.
    """
    grain = start
    if grain.inverse_mass > 0.0:
        spin_per_torque = 2.5 * grain.inverse_mass * time / (grain.radius * grain.radius)
        acceleration = wp.vec3()
        for axis in range(3):
            acceleration[axis] = multiply_add(total.force[axis], grain.inverse_mass, gravity[axis])
        grain.velocity = dithered_add(start.velocity, acceleration * time, dither)
        grain.spin = dithered_add(start.spin, total.torque * spin_per_torque, dither)
    return grain


@wp.func
def _store_force_for_clump(row: int, grain: Grain, total: Effect, target: Particles, observing: bool) -> None:
    if observing:
        observed = Observed(row, total.force, total.torque, grain.inverse_mass, total.pairs, total.energy)
        store_observed(target, int(grain.id), observed)
    else:
        store(target.velocity, row, pack(total.force, grain.id))
        store(target.spin, row, pack(total.torque, grain.id))


@wp.func
def advance_extra_columns(model: Model, k: int, row: int, source: Particles, target: Particles, first: int) -> None:
    """Carry a particle's records over to the next step, from number `first` on. A step has written the earlier ones.

    Any other column that changes with time is updated here.
    """
    copy_records(source, row, target, row, first)


def written_records(law: DeviceLaw) -> int:
    """The number of records that a step computes: the position, the velocity, any spin, and any values that flow."""
    return 2 + law.spins + (law.exchange is not None)


@functools.cache
def make_finish(
    law: DeviceLaw, is_simple_scene: bool, has_sinks: bool = True, has_clumps: bool = False, deforms: bool = False
) -> wp.Function:
    """Build `finish`, which moves a particle from `source` into `target`. A measuring pass writes an `Observed`.

    In a scene with clumps, `finish` only leaves the force and the torque in `target`, for `clump_motion.py`.
    """
    spins, load_grain = law.spins, law_loaders(law).load_grain

    @wp.func
    def gravity_in(model: Model) -> wp.vec3:
        if wp.static(is_simple_scene):
            return model.scene_gravity
        else:
            return model.gravity[0]

    @wp.func
    def integrate(
        model: wp.ref[Model], k: int, row: int, total: Effect, source: wp.ref[Particles], target: wp.ref[Particles]
    ) -> None:
        position = load(source.position, row)
        kick = wp.where(wp.static(spins), kick_time(model, k, False), model.dt)
        dither = rounding_offset(steps_taken(model.schedule, k))
        grain = accelerated(gravity_in(model), load_grain(model, source, row, position), total, kick, dither)
        step = grain.velocity * model.dt
        skin_share = float(1.0)
        if wp.static(deforms):
            step = upper_times(model.common.deformations[k].to_stored, step)
            skin_share = model.common.deformations[k].skin_share
        moved = advance(model.schedule, model.common, k, row, position, step, grain.id, skin_share)
        store(target.position, row, moved)
        store(target.velocity, row, pack(grain.velocity, grain.id))
        if wp.static(spins):
            store(target.spin, row, pack(grain.spin, wp.cast(grain.inverse_mass, wp.uint32)))
        advance_extra_columns(model, k, row, source, target, wp.static(written_records(law)))
        if wp.static(has_sinks):  # This comes last, when few values still take up registers.
            if grain.inverse_mass > 0.0:
                note_crossing(model.sinks, model.common, row, grain.id, moved, wp.vec3(), step)

    @wp.func
    def measure(model: Model, k: int, row: int, total: Effect, source: Particles, target: Particles) -> None:
        kick = wp.where(wp.static(spins), kick_time(model, k, True), 0.0)
        start = load_grain(model, source, row, load(source.position, row))
        grain = accelerated(gravity_in(model), start, total, kick, 0.0)
        observed = Observed(row, grain.velocity, grain.spin, grain.inverse_mass, total.pairs, total.energy)
        store_observed(target, int(grain.id), observed)

    @wp.func
    def finish(
        model: wp.ref[Model],
        k: int,
        row: int,
        total: Effect,
        source: wp.ref[Particles],
        target: wp.ref[Particles],
        observing: bool,
    ) -> None:
        if wp.static(has_clumps):
            _store_force_for_clump(
                row, load_grain(model, source, row, load(source.position, row)), total, target, observing
            )
        elif observing:
            measure(model, k, row, total, source, target)
        else:
            integrate(model, k, row, total, source, target)

    return finish
