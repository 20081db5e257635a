"""The step, and the pass that measures the particles without changing them.

Frictional laws use velocity Verlet in its leapfrog form: between steps, velocities are half a step
behind positions. `observe` brings them level. The cohesive law updates velocity and then position.
"""

import functools

import warp as wp

from warp_examples.core.reduce import contribute
from warp_examples.dem.forces import Features, Grain, Model, make_forces
from warp_examples.neighbors.records import Particles, Record, load, pack, scalar_of, store, vector_of
from warp_examples.neighbors.search import STOP, Search, steps_taken
from warp_examples.neighbors.space import local_position
from warp_examples.neighbors.walk import advance

wp.set_module_options({"enable_backward": False})

_OPTIONS = {"fast_math": True, "enable_backward": False, "default_grid_stride": False}
TOTALS = ("x", "y", "z", "kinetic", "rotational", "elastic", "potential", "contacts", "moving", "discharged")
Sums = wp.types.vector(len(TOTALS), wp.float64)


@functools.cache
def make_kernel(features: Features, observing: bool) -> wp.Kernel:
    """Build `dem_step`, or `dem_observe`, which writes whole-step velocities and a tally to `target`."""
    forces, frictional = make_forces(features, observing), features.frictional

    @wp.kernel(
        name="dem_observe" if observing else "dem_step",
        module="unique",
        module_options=_OPTIONS,
        cuda_max_registers=features.registers,
    )
    def kernel(search: Search, model: Model, k: int, source: Particles, target: Particles) -> None:
        i = wp.tid()
        if wp.static(not observing):  # noqa: SIM102
            if k >= search.clock[STOP]:
                return
        velocity = load(source.velocity, i)
        grain = Grain()
        grain.slot = i
        grain.position = load(source.position, i)
        grain.anchor = load(search.anchor, i)
        grain.id = velocity[3]
        grain.velocity = vector_of(velocity)
        grain.radius = scalar_of(grain.position)
        grain.inverse_mass = model.inverse_mass
        kick = wp.where(wp.static(observing), 0.0, model.dt)
        if wp.static(frictional):
            spin = load(source.spin, i)
            grain.spin = vector_of(spin)
            grain.inverse_mass = scalar_of(spin)
            grain.stored = int(model.springs.count[i])
            grain.spring_dt = wp.where(steps_taken(search, k) == wp.int64(0), 0.0, model.dt)
            kick = 0.5 * (kick + grain.spring_dt)

        if grain.inverse_mass > 0.0:
            grain = forces(search, model, source, k, grain)
            grain.velocity += (grain.force * grain.inverse_mass + model.gravity) * kick
            grain.spin += grain.torque * (2.5 * grain.inverse_mass * kick / (grain.radius * grain.radius))

        store(target.velocity, i, pack(grain.velocity, grain.id))
        if wp.static(frictional):
            store(target.spin, i, pack(grain.spin, spin[3]))
        if wp.static(observing):
            store(target.position, i, pack(wp.vec3(float(grain.contacts), grain.energy, grain.deepest), grain.id))
        else:
            step = grain.velocity * model.dt
            store(target.position, i, advance(search, k, grain.position, grain.anchor, step, grain.id))
            if wp.static(frictional):
                model.springs.count[i] = wp.int16(grain.kept)

    return kernel


@wp.kernel
def sum_grains(
    threads: int,
    partials: wp.array2d[wp.float64],
    search: Search,
    model: Model,
    particles: Particles,
    observed: Particles,
    outlet: float,
) -> None:
    """Contribute to `TOTALS`. Positions and heights are relative to the space's origin."""
    thread = wp.tid()
    sums = Sums()
    for part in range((search.count - 1 - thread + threads) // threads):
        i = thread + part * threads
        position = load(particles.position, i)
        at = local_position(search.space, position, load(search.anchor, i))
        for axis in range(3):
            sums[axis] += wp.float64(at[axis])
        spin = Record(wp.uint32(0), wp.uint32(0), wp.uint32(0), wp.cast(model.inverse_mass, wp.uint32))
        if observed.spin.shape[0] > 0:
            spin = load(observed.spin, i)
        if scalar_of(spin) > 0.0:
            mass = 1.0 / scalar_of(spin)
            tally = vector_of(load(observed.position, i))
            sums[3] += wp.float64(0.5 * mass * wp.length_sq(vector_of(load(observed.velocity, i))))
            sums[4] += wp.float64(0.2 * mass * wp.length_sq(vector_of(spin) * scalar_of(position)))
            sums[5] += wp.float64(tally.y)
            sums[6] -= wp.float64(mass * wp.dot(model.gravity, at))
            sums[7] += wp.float64(tally.x)
            sums[8] += wp.float64(1.0)
            sums[9] += wp.float64(wp.where(-wp.dot(wp.normalize(model.gravity), at) < outlet, mass, 0.0))
    for index in range(wp.static(len(TOTALS))):
        contribute(partials, thread, index, sums[index])
