"""The SPH step: one pass for velocity, then one for density and position, which makes it symplectic.

Each pair of particles meets at the pressure and the velocity that solve a Riemann problem along the line between them
(Zhang, Hu & Adams 2017). That hardly damps slow motion, so Monaghan's viscosity keeps still water still.

Walls are mirrors. Each neighbour near one also acts through its image, so a particle at a wall has fluid all around it,
and slides along it freely.
"""

import warp as wp

from warp_examples.core.intrinsics import inverse_root
from warp_examples.core.reduce import contribute
from warp_examples.core.rounding import dithered_add, rounding_offset
from warp_examples.core.threads.share import Share, task_of
from warp_examples.neighbors.lists import CROWDED, Search, load_four, next_neighbor, start_walk
from warp_examples.particles.columns import Particles, density_of, id_of
from warp_examples.particles.records import Record, load, pack, store, vector_of
from warp_examples.particles.space import difference, displacement, local_position
from warp_examples.stepping.clock import advance, report_fault, step_is_skipped, steps_taken
from warp_examples.stepping.faults import SUPERSONIC

wp.set_module_options({"enable_backward": False, "fast_math": True})

TOTALS = ("x", "y", "z", "speed squared", "neighbors", "density", "near rest")
Sums = wp.types.vector(len(TOTALS), wp.float64)
_REGISTERS = 80  # for each GPU thread; with more, too few threads run to hide the waits for neighbours
_LIMITER = 3.0  # η, as Zhang, Hu & Adams give it


@wp.struct
class Fluid:
    """The box's corner is the origin of the particles' space."""

    smoothing: float  # h [m]
    mass: float  # [kg]
    gradient_scale: float  # 105 m / (16πh⁵), corrected so that gradients on the starting lattice are exact
    rest_density: float  # [kg/m³]
    sound_speed: float  # [m/s]
    viscosity: float
    solves_riemann: bool  # if not, `diffusion` takes the place of the Riemann solver's two terms
    diffusion: float
    floor_grip: float
    gravity: float  # [m/s²]
    dt: float  # [s]
    box: wp.vec3  # [m]
    # A float32 could not place the far walls of a long box, so their corner is an anchor and a remainder [m].
    far_anchor: Record
    far_remainder: wp.vec3


@wp.struct
class Pair:
    apart: wp.vec3  # this particle minus the other [m]
    velocity: wp.vec3  # likewise [m/s]
    density: float  # this particle's
    other_density: float
    mirrored: bool
    rubbing: wp.vec3  # what the floor's grip adds to `velocity`, for viscosity alone


@wp.struct
class Mirror:
    """Turns a pair's `apart` into its image's, shift + sign × apart. A mirror is valid for one particle."""

    sign: wp.vec3
    shift: wp.vec3  # [m]


@wp.func
def pressure(fluid: Fluid, density: float) -> float:
    """Tait's equation of state, with exponent 7 [Pa]."""
    ratio = density * (1.0 / fluid.rest_density)
    cube = ratio * ratio * ratio
    return fluid.rest_density * fluid.sound_speed * fluid.sound_speed / 7.0 * (cube * cube * ratio - 1.0)


@wp.func
def inverse_distance(apart: wp.vec3) -> float:
    """Return 1 / distance [1/m]. The result is finite for a particle and itself, a pair that pads the lists."""
    return inverse_root(wp.length_sq(apart) + 1.0e-30)


@wp.func
def weight(fluid: Fluid, distance: float) -> float:
    """m ∇W = weight × apart, for Wendland's C2 kernel W = 21/(16πh³) (1 − q/2)⁴ (2q + 1), q = r/h."""
    rest = wp.max(1.0 - distance * (0.5 / fluid.smoothing), 0.0)
    return -fluid.gradient_scale * rest * rest * rest


@wp.func
def density_gradient(fluid: Fluid) -> float:
    """How fast still water's density grows with depth [kg/m⁴]."""
    return fluid.rest_density * fluid.gravity / (fluid.sound_speed * fluid.sound_speed)


@wp.func
def acceleration(fluid: Fluid, pair: Pair) -> wp.vec3:
    """Pressure, and between particles that approach, Monaghan's viscosity and the Riemann solver's damping."""
    push = (pressure(fluid, pair.density) + pressure(fluid, pair.other_density)) / (pair.density * pair.other_density)
    if pair.mirrored:
        push = wp.max(push, 0.0)  # a wall never pulls
    squared = wp.length_sq(pair.apart)
    inverse = inverse_distance(pair.apart)
    approach = wp.max(-wp.dot(pair.velocity, pair.apart), 0.0)
    h = fluid.smoothing
    # Shear against the floor counts in both directions, or the floor would grip only half as it should.
    shear = approach - wp.dot(pair.rubbing, pair.apart)
    damping = fluid.viscosity * fluid.sound_speed * h * shear / (squared + 0.01 * h * h)
    if fluid.solves_riemann:
        # The limiter gives an impact the whole acoustic impedance, and a smooth flow almost none of it.
        closing = approach * inverse
        damping += wp.min(_LIMITER * closing, fluid.sound_speed) * closing
    push += 2.0 * damping / (pair.density + pair.other_density)
    return -push * weight(fluid, squared * inverse) * pair.apart


@wp.func
def compression(fluid: Fluid, pair: Pair) -> wp.vec3:
    """dρ/dt, in x: continuity, and diffusion of whatever difference in density is not hydrostatic."""
    distance = wp.length_sq(pair.apart) * inverse_distance(pair.apart)
    excess = pair.other_density - pair.density - density_gradient(fluid) * pair.apart.z
    # A jump in pressure moves the pair's interface at Δp / 2ρc, which is a diffusion with δ = r / 2h.
    reach = wp.where(fluid.solves_riemann, distance, 2.0 * fluid.diffusion * fluid.smoothing)
    rate = pair.density * wp.dot(pair.velocity, pair.apart) - reach * fluid.sound_speed * excess
    return wp.vec3(rate * weight(fluid, distance) / pair.other_density, 0.0, 0.0)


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
    apart = difference(position, other, search.common.space.quantum)
    return Pair(
        apart, velocity - vector_of(load(velocities, j)), density_of(position), density_of(other), False, wp.vec3()
    )


@wp.func
def from_walls(search: Search, fluid: Fluid, position: Record, i: int) -> tuple[wp.vec3, wp.vec3]:
    """A particle's position relative to the box's near corner, and to its far corner [m]."""
    space = search.common.space
    anchor = load(search.common.anchor, i)
    beyond = displacement(space, position, anchor) - fluid.far_remainder
    return local_position(space, position, anchor), difference(anchor, fluid.far_anchor, space.unit) + beyond


@wp.func
def mirror_into(fluid: Fluid, box: wp.vec3i, near: wp.vec3, far: wp.vec3) -> Mirror:
    """Return the mirror into the reflection of the box that lies `box` lengths and widths away."""
    mirror = Mirror(wp.vec3(1.0), wp.vec3())
    for axis in range(3):
        n = box[axis]
        if n & 1 == 0:
            mirror.shift[axis] = -float(n) * fluid.box[axis]
        else:
            mirror.sign[axis] = -1.0
            wall = wp.where(n > 0, far[axis], near[axis])
            mirror.shift[axis] = 2.0 * wall - float(wp.where(n > 0, n - 1, n + 1)) * fluid.box[axis]
    return mirror


@wp.func
def _images_in_range(
    search: Search, fluid: Fluid, position: Record, positions: wp.array[Record], rows: Record, mirror: Mirror
) -> wp.uint32:
    """A bit for each of four neighbours whose image is within the kernel's reach."""
    near = wp.uint32(0)
    for word in range(4):
        apart = difference(position, load(positions, int(rows[word])), search.common.space.quantum)
        if wp.length_sq(mirror.shift + wp.cw_mul(mirror.sign, apart)) < 4.0 * fluid.smoothing * fluid.smoothing:
            near |= wp.uint32(1 << word)
    return near


def summed(term: wp.Function) -> wp.Function:
    """Build the sum of `term` over a particle's neighbours, their images, and its own images."""

    @wp.func
    def of_image(fluid: Fluid, pair: Pair, velocity: wp.vec3, mirror: Mirror) -> wp.vec3:
        image = pair
        image.apart = mirror.shift + wp.cw_mul(mirror.sign, pair.apart)
        if wp.length_sq(image.apart) >= 4.0 * fluid.smoothing * fluid.smoothing:
            return wp.vec3()
        moving = wp.cw_mul(mirror.sign, velocity - pair.velocity)
        image.velocity = velocity - moving
        image.mirrored = True
        if mirror.sign.z < 0.0:
            image.rubbing = 2.0 * fluid.floor_grip * wp.vec3(moving.x, moving.y, 0.0)
        image.other_density += density_gradient(fluid) * (image.apart.z - pair.apart.z)
        return term(fluid, image)

    @wp.func
    def of_images(
        search: Search, fluid: Fluid, positions: wp.array[Record], velocities: wp.array[Record], i: int, mirror: Mirror
    ) -> wp.vec3:
        """Sum over one mirror's images. No image is nearer than its particle, so the neighbour list has them all."""
        position = load(positions, i)
        velocity = vector_of(load(velocities, i))
        result = of_image(fluid, pair_with(search, position, velocity, positions, velocities, i), velocity, mirror)
        walk = start_walk(search, i)
        if walk.filled != CROWDED:
            next_slots = load_four(search.neighbors, i, 0)
            for row in range(walk.filled):
                slots = next_slots
                next_slots = load_four(search.neighbors, i, wp.min(row + 1, walk.filled - 1))
                near = _images_in_range(search, fluid, position, positions, slots, mirror)
                for word in range(4):
                    if int(slots[word]) != i and near & wp.uint32(1 << word) != wp.uint32(0):
                        pair = pair_with(search, position, velocity, positions, velocities, int(slots[word]))
                        result += of_image(fluid, pair, velocity, mirror)
            return result
        walk = next_neighbor(search, positions, i, position, walk)
        while walk.j >= 0:
            pair = pair_with(search, position, velocity, positions, velocities, walk.j)
            result += of_image(fluid, pair, velocity, mirror)
            walk = next_neighbor(search, positions, i, position, walk)
        return result

    @wp.func
    def total(
        search: Search, fluid: Fluid, positions: wp.array[Record], velocities: wp.array[Record], i: int
    ) -> wp.vec3:
        position = load(positions, i)
        velocity = vector_of(load(velocities, i))
        result = wp.vec3()
        walk = start_walk(search, i)
        if walk.filled != CROWDED:
            # Most listed pairs are in range, and the others and the padding add nothing, so none is tested.
            # The list comes from main memory, so each record is loaded one turn early.
            next_slots = load_four(search.neighbors, i, 0)
            for row in range(walk.filled):
                slots = next_slots
                next_slots = load_four(search.neighbors, i, wp.min(row + 1, walk.filled - 1))
                for word in range(4):
                    pair = pair_with(search, position, velocity, positions, velocities, int(slots[word]))
                    result += term(fluid, pair)
        else:
            walk = next_neighbor(search, positions, i, position, walk)
            while walk.j >= 0:
                result += term(fluid, pair_with(search, position, velocity, positions, velocities, walk.j))
                walk = next_neighbor(search, positions, i, position, walk)

        # The kernel reaches into a block of the box's reflections. In a narrow channel, some are images of images.
        near, far = from_walls(search, fluid, position, i)
        before = wp.vec3i()
        boxes = wp.vec3i()
        for axis in range(3):
            before[axis] = int(wp.ceil(wp.max(search.grid.cutoff - near[axis], 0.0) / fluid.box[axis]))
            after = int(wp.ceil(wp.max(search.grid.cutoff + far[axis], 0.0) / fluid.box[axis]))
            boxes[axis] = before[axis] + 1 + after
        # Every thread counts from the box itself, so a warp's threads stay in step whichever walls they are near.
        for index in range(1, boxes.x * boxes.y * boxes.z):
            box = wp.vec3i(index % boxes.x, index // boxes.x % boxes.y, index // (boxes.x * boxes.y))
            for axis in range(3):
                box[axis] = wp.where(box[axis] > before[axis], box[axis] - before[axis], -box[axis])
            result += of_images(search, fluid, positions, velocities, i, mirror_into(fluid, box, near, far))
        return result

    return total


total_acceleration = summed(acceleration)
total_compression = summed(compression)


@wp.kernel(grid_stride=False, cuda_max_registers=_REGISTERS)
def sph_accelerate(share: Share, search: Search, fluid: Fluid, k: int, source: Particles, target: Particles) -> None:
    i = task_of(share, wp.tid())
    if step_is_skipped(search.schedule, k):
        return
    record = load(source.velocity, i)
    pull = total_acceleration(search, fluid, source.position, source.velocity, i) - wp.vec3(0.0, 0.0, fluid.gravity)
    velocity = dithered_add(vector_of(record), pull * fluid.dt, rounding_offset(steps_taken(search.schedule, k)))
    # Images hold the fluid back. This only catches a lone fast drop, so that nothing can ever leak.
    near, far = from_walls(search, fluid, load(source.position, i), i)
    margin = 0.05 * fluid.smoothing
    for axis in range(3):
        lowest = wp.min(margin - near[axis], 0.0) / fluid.dt
        highest = wp.max(-margin - far[axis], 0.0) / fluid.dt
        velocity[axis] = wp.where(
            velocity[axis] < lowest, lowest, wp.where(velocity[axis] > highest, highest, velocity[axis])
        )
    if wp.length(velocity) > fluid.sound_speed:
        report_fault(search.schedule, SUPERSONIC, id_of(record))
    store(target.velocity, i, pack(velocity, id_of(record)))


@wp.kernel(grid_stride=False, cuda_max_registers=_REGISTERS)
def sph_move(share: Share, search: Search, fluid: Fluid, k: int, source: Particles, target: Particles) -> None:
    i = task_of(share, wp.tid())
    if step_is_skipped(search.schedule, k):
        return
    position = load(source.position, i)
    velocity = load(target.velocity, i)
    change = fluid.dt * total_compression(search, fluid, source.position, target.velocity, i)
    density = dithered_add(wp.vec3(density_of(position)), change, rounding_offset(steps_taken(search.schedule, k))).x
    position[3] = wp.cast(density, wp.uint32)
    step = vector_of(velocity) * fluid.dt
    store(target.position, i, advance(search.schedule, search.common, k, i, position, step, id_of(velocity)))


@wp.kernel
def settle(search: Search, fluid: Fluid, depth: float, face: float, particles: Particles) -> None:
    """Give each particle the density of still water at its depth; or, if the water has a free `face` at
    that x, of incompressible water at the instant of release. Its pressure solves Laplace's equation."""
    i = wp.tid()
    position = load(particles.position, i)
    at = local_position(search.common.space, position, load(search.common.anchor, i))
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
    for part in range((search.common.live[0] - 1 - thread + threads) // threads):
        i = thread + part * threads
        position = load(particles.position, i)
        at = local_position(search.common.space, position, load(search.common.anchor, i))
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
