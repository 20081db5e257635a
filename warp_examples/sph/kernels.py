"""The SPH step: one pass for velocity, then one for density and position, which makes it symplectic.

Walls are mirrors. Each neighbour near one also acts through its image, so a particle at a wall has
fluid all around it, and slides freely along the sides. The floor grips it through viscosity.
"""

import warp as wp

from warp_examples.core.reduce import contribute
from warp_examples.neighbors.lists import CROWDED, Search, load_four, next_neighbor, start_walk
from warp_examples.particles.columns import Particles, density_of, id_of
from warp_examples.particles.records import Record, load, pack, store, vector_of
from warp_examples.particles.space import difference, local_position
from warp_examples.stepping.clock import advance, report_fault, step_is_skipped
from warp_examples.stepping.faults import SUPERSONIC

wp.set_module_options({"enable_backward": False, "fast_math": True})

TOTALS = ("x", "y", "z", "speed squared", "neighbors", "density", "near rest")
Sums = wp.types.vector(len(TOTALS), wp.float64)


@wp.struct
class Fluid:
    """The box's corner is the origin of the particles' space."""

    smoothing: float  # h [m]
    mass: float  # [kg]
    gradient_scale: float  # 105 m / (16πh⁵), corrected so that gradients on the starting lattice are exact
    rest_density: float  # [kg/m³]
    sound_speed: float  # [m/s]
    viscosity: float
    diffusion: float
    floor_grip: float
    gravity: float  # [m/s²]
    dt: float  # [s]
    box: wp.vec3  # [m]


@wp.struct
class Pair:
    apart: wp.vec3  # this particle minus the other [m]
    velocity: wp.vec3  # likewise [m/s]
    density: float  # this particle's
    other_density: float
    mirrored: bool
    rubbing: wp.vec3  # what the floor's grip adds to `velocity`, for viscosity alone


@wp.func
def pressure(fluid: Fluid, density: float) -> float:
    """Tait's equation of state, with exponent 7 [Pa]."""
    ratio = density * (1.0 / fluid.rest_density)
    cube = ratio * ratio * ratio
    return fluid.rest_density * fluid.sound_speed * fluid.sound_speed / 7.0 * (cube * cube * ratio - 1.0)


@wp.func
def weight(fluid: Fluid, apart: wp.vec3) -> float:
    """m ∇W = weight × apart, for Wendland's C2 kernel W = 21/(16πh³) (1 − q/2)⁴ (2q + 1), q = r/h."""
    rest = wp.max(1.0 - wp.length(apart) * (0.5 / fluid.smoothing), 0.0)
    return -fluid.gradient_scale * rest * rest * rest


@wp.func
def density_gradient(fluid: Fluid) -> float:
    """How fast still water's density grows with depth [kg/m⁴]."""
    return fluid.rest_density * fluid.gravity / (fluid.sound_speed * fluid.sound_speed)


@wp.func
def acceleration(fluid: Fluid, pair: Pair) -> wp.vec3:
    """Pressure, and Monaghan's artificial viscosity between particles that approach."""
    push = (pressure(fluid, pair.density) + pressure(fluid, pair.other_density)) / (pair.density * pair.other_density)
    if pair.mirrored:
        push = wp.max(push, 0.0)  # a wall never pulls
    h = fluid.smoothing
    # Shear against the floor counts in both directions, or the floor would grip only half as it should.
    approach = wp.min(wp.dot(pair.velocity, pair.apart), 0.0) + wp.dot(pair.rubbing, pair.apart)
    closing = h * approach / (wp.length_sq(pair.apart) + 0.01 * h * h)
    push -= 2.0 * fluid.viscosity * fluid.sound_speed * closing / (pair.density + pair.other_density)
    return -push * weight(fluid, pair.apart) * pair.apart


@wp.func
def compression(fluid: Fluid, pair: Pair) -> wp.vec3:
    """dρ/dt, in x: continuity, and diffusion of whatever difference in density is not hydrostatic."""
    excess = pair.other_density - pair.density - density_gradient(fluid) * pair.apart.z
    spreading = 2.0 * fluid.diffusion * fluid.smoothing * fluid.sound_speed * excess
    rate = pair.density * wp.dot(pair.velocity, pair.apart) - spreading
    return wp.vec3(rate * weight(fluid, pair.apart) / pair.other_density, 0.0, 0.0)


@wp.func
def pair_with(
    search: Search,
    position: Record,
    velocity: wp.vec3,
    positions: wp.array[Record],
    velocities: wp.array[Record],
    j: int,
) -> Pair:
    other = load(positions, j)
    apart = difference(position, other, search.rows.space.quantum)
    return Pair(
        apart, velocity - vector_of(load(velocities, j)), density_of(position), density_of(other), False, wp.vec3()
    )


def summed(term: wp.Function) -> wp.Function:
    """Build the sum of `term` over a particle's neighbours, their images, and its own images."""

    @wp.func
    def images(fluid: Fluid, pair: Pair, velocity: wp.vec3, to_mirror: wp.vec3, walls: int) -> wp.vec3:
        total = wp.vec3()
        mirrors = walls  # runs through every set of the near walls: faces, edges and the corner
        while mirrors != 0:
            image = pair
            image.mirrored = True
            for axis in range(3):
                if (mirrors >> axis) & 1 != 0:
                    image.apart[axis] = 2.0 * to_mirror[axis] - pair.apart[axis]
                    image.velocity[axis] = 2.0 * velocity[axis] - pair.velocity[axis]
            if mirrors >= 4:
                image.rubbing = 2.0 * fluid.floor_grip * wp.cw_mul(velocity - image.velocity, wp.vec3(1.0, 1.0, 0.0))
            image.other_density += density_gradient(fluid) * (image.apart.z - pair.apart.z)
            total += term(fluid, image)
            mirrors = (mirrors - 1) & walls
        return total

    @wp.func
    def total(
        search: Search, fluid: Fluid, positions: wp.array[Record], velocities: wp.array[Record], i: int
    ) -> wp.vec3:
        position = load(positions, i)
        velocity = vector_of(load(velocities, i))
        to_mirror = local_position(search.rows.space, position, load(search.rows.anchor, i))
        walls = int(0)
        for axis in range(3):
            if to_mirror[axis] > 0.5 * fluid.box[axis]:
                to_mirror[axis] -= fluid.box[axis]
            if wp.abs(to_mirror[axis]) < search.grid.cutoff:
                walls |= 1 << axis
        own = pair_with(search, position, velocity, positions, velocities, i)
        result = images(fluid, own, velocity, to_mirror, walls)
        walk = start_walk(search, i)
        if walk.filled != CROWDED:
            # Most listed pairs are in range, and the others and the padding add nothing, so none is tested.
            for row in range(walk.filled):
                slots = load_four(search.neighbors, i, row)
                for word in range(4):
                    result += term(
                        fluid, pair_with(search, position, velocity, positions, velocities, int(slots[word]))
                    )
            if walls == 0:
                return result
        while True:
            walk = next_neighbor(search, positions, i, position, walk)
            if walk.j < 0:
                break
            pair = pair_with(search, position, velocity, positions, velocities, walk.j)
            result += images(fluid, pair, velocity, to_mirror, walls)
            if walk.filled == CROWDED:
                result += term(fluid, pair)
        return result

    return total


total_acceleration = summed(acceleration)
total_compression = summed(compression)


@wp.kernel(grid_stride=False)
def sph_accelerate(search: Search, fluid: Fluid, k: int, source: Particles, target: Particles) -> None:
    i = wp.tid()
    if step_is_skipped(search.schedule, k):
        return
    record = load(source.velocity, i)
    pull = total_acceleration(search, fluid, source.position, source.velocity, i) - wp.vec3(0.0, 0.0, fluid.gravity)
    velocity = vector_of(record) + pull * fluid.dt
    # Images hold the fluid back. This only catches a lone fast drop, so that nothing can ever leak.
    at = local_position(search.rows.space, load(source.position, i), load(search.rows.anchor, i))
    margin = 0.05 * fluid.smoothing
    for axis in range(3):
        lowest = wp.min(margin - at[axis], 0.0) / fluid.dt
        highest = wp.max(fluid.box[axis] - margin - at[axis], 0.0) / fluid.dt
        velocity[axis] = wp.where(
            velocity[axis] < lowest, lowest, wp.where(velocity[axis] > highest, highest, velocity[axis])
        )
    if wp.length(velocity) > fluid.sound_speed:
        report_fault(search.schedule, SUPERSONIC, id_of(record))
    store(target.velocity, i, pack(velocity, id_of(record)))


@wp.kernel(grid_stride=False)
def sph_move(search: Search, fluid: Fluid, k: int, source: Particles, target: Particles) -> None:
    i = wp.tid()
    if step_is_skipped(search.schedule, k):
        return
    position = load(source.position, i)
    velocity = load(target.velocity, i)
    density = density_of(position) + fluid.dt * total_compression(search, fluid, source.position, target.velocity, i).x
    position[3] = wp.cast(density, wp.uint32)
    step = vector_of(velocity) * fluid.dt
    store(target.position, i, advance(search.schedule, search.rows, k, i, position, step, id_of(velocity)))


@wp.kernel
def settle(search: Search, fluid: Fluid, depth: float, face: float, particles: Particles) -> None:
    """Give each particle the density of still water at its depth; or, if the water has a free `face` at
    that x, of incompressible water at the instant of release. Its pressure solves Laplace's equation."""
    i = wp.tid()
    position = load(particles.position, i)
    at = local_position(search.rows.space, position, load(search.rows.anchor, i))
    head = depth - at.z
    for mode in range(wp.where(face > 0.0, 200, 0)):
        k = (float(mode) + 0.5) * wp.pi / depth
        fading = wp.exp(k * (at.x - face)) * (1.0 + wp.exp(-2.0 * k * at.x)) / (1.0 + wp.exp(-2.0 * k * face))
        head -= 2.0 / (depth * k * k) * wp.cos(k * at.z) * fading
    below = wp.max(head, 0.0)
    density = fluid.rest_density * wp.pow(1.0 + 7.0 * density_gradient(fluid) * below / fluid.rest_density, 1.0 / 7.0)
    position[3] = wp.cast(density, wp.uint32)
    store(particles.position, i, position)


@wp.kernel
def sum_fluid(
    threads: int, partials: wp.array2d[wp.float64], search: Search, fluid: Fluid, particles: Particles
) -> None:
    thread = wp.tid()
    sums = Sums()
    for part in range((search.rows.live[0] - 1 - thread + threads) // threads):
        i = thread + part * threads
        position = load(particles.position, i)
        at = local_position(search.rows.space, position, load(search.rows.anchor, i))
        for axis in range(3):
            sums[axis] += wp.float64(at[axis])
        sums[3] += wp.float64(wp.length_sq(vector_of(load(particles.velocity, i))))
        walk = next_neighbor(search, particles.position, i, position, start_walk(search, i))
        while walk.j >= 0:
            sums[4] += wp.float64(1.0)
            walk = next_neighbor(search, particles.position, i, position, walk)
        sums[5] += wp.float64(density_of(position))
        sums[6] += wp.float64(wp.where(wp.abs(density_of(position) / fluid.rest_density - 1.0) <= 0.02, 1.0, 0.0))
    for index in range(wp.static(len(TOTALS))):
        contribute(partials, thread, index, sums[index])
