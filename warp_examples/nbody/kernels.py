"""Leapfrog (kick, drift, kick), with every body pulled by every other."""

from itertools import product

import warp as wp

from warp_examples.core.intrinsics import inverse_root
from warp_examples.core.reduce import contribute
from warp_examples.core.rounding import dithered_add, rounding_offset
from warp_examples.core.threads import atomics
from warp_examples.core.threads.share import Share, task_of

wp.set_module_options({"enable_backward": False, "fast_math": True})

TILE = 256
Sums = wp.types.vector(5, wp.float64)  # the sums of x, y, z, kinetic and potential energy
MOST_DRIFT = 0.01
"""The run stops if its energy changes by this share of the kinetic and the binding energy together.

The kinetic energy is that about the centre of mass."""
_LEAST_ENERGY = 1.0e-4
"""The kinetic plus binding energy counts as at least this share of all kinetic energy, so rounding stops no run."""
_MOST_CHANGE_OF_KICK = 0.1
"""The run also stops if a body's kick, a dt, changes from one step to the next by this share of sqrt(v² + |potential|).

A circular orbit of 17 steps is at that limit. The check catches a body too light to count in the total energy."""
NOBODY = 2**31 - 1


@wp.struct
class Bodies:
    """`point` is padded with massless bodies to a whole number of tiles."""

    count: int
    point: wp.array[wp.vec4]  # position and mass
    velocity: wp.array[wp.vec3]
    field: wp.array[wp.vec4]  # acceleration and potential
    steps_done: wp.array[wp.int64]  # since the original start, and before this frame
    common_velocity: wp.vec3  # the velocity of the centre of mass
    common_energy: wp.float64  # the kinetic energy of that motion
    unresolved: wp.array[wp.int32]  # the first body whose orbit the step was too long for, or `NOBODY`


@wp.func
def kicked(bodies: Bodies, i: int, acceleration: wp.vec3, dt: float, k: int) -> wp.vec3:
    """A body's velocity after half of step `k` of the frame."""
    return dithered_add(
        bodies.velocity[i], 0.5 * dt * acceleration, rounding_offset(bodies.steps_done[0] + wp.int64(k))
    )


@wp.kernel
def kick_and_drift(bodies: Bodies, dt: float, k: int) -> None:
    i = wp.tid()
    velocity = kicked(bodies, i, bodies.field[i][:3], dt, k)
    bodies.velocity[i] = velocity
    point = bodies.point[i]
    moved = dithered_add(point[:3], dt * velocity, rounding_offset(bodies.steps_done[0] + wp.int64(k)))
    bodies.point[i] = wp.vec4(moved.x, moved.y, moved.z, point.w)


@wp.func
def is_resolved(bodies: Bodies, i: int, acceleration: wp.vec3, dt: float) -> bool:
    """Whether the body's new acceleration is near enough to the one before."""
    before = bodies.field[i]
    speed_squared = wp.length_sq(bodies.velocity[i] - bodies.common_velocity) - before.w
    return wp.length(dt * (acceleration - before[:3])) <= _MOST_CHANGE_OF_KICK * wp.sqrt(speed_squared)


def make_pull_and_kick(with_potential: bool, on_cpu: bool) -> wp.Kernel:
    """Build the force kernel. The potential costs a fifth more, so only a frame's last step updates it."""

    @wp.kernel(name="pull_and_kick" + "_with_potential" * with_potential + "_on_cpu" * on_cpu)
    def kernel(share: Share, bodies: Bodies, softening_squared: float, dt: float, k: int, first: int) -> None:
        i = first + task_of(share, wp.tid())
        here = bodies.point[i][:3]
        total = wp.vec4()
        for start in range(0, bodies.count, TILE):
            if wp.static(on_cpu):
                tile = bodies.point[start : start + TILE]
            else:  # The threads of a block fetch a tile into shared memory together, and each then reads all of it.
                tile = wp.tile_load(bodies.point, shape=TILE, offset=start, storage="shared")
            pull = wp.vec3()
            potential = float(0.0)
            for j in range(TILE):
                other = tile[j]
                apart = other[:3] - here
                inverse = inverse_root(softening_squared + apart.x * apart.x + apart.y * apart.y + apart.z * apart.z)
                pull += other.w * inverse * inverse * inverse * apart
                if wp.static(with_potential):
                    potential -= wp.where(start + j == i, 0.0, other.w * inverse)
            total += wp.vec4(pull.x, pull.y, pull.z, potential)  # summing by tiles keeps the rounding error small
        if i < bodies.count:
            if not is_resolved(bodies, i, total[:3], dt):
                atomics.minimum(bodies.unresolved, 0, i)
            if wp.static(not with_potential):
                total.w = bodies.field[i].w
            bodies.field[i] = total
            bodies.velocity[i] = kicked(bodies, i, total[:3], dt, k)

    return kernel


pull_and_kick = {choices: make_pull_and_kick(*choices) for choices in product((False, True), repeat=2)}


@wp.kernel
def sum_bodies(threads: int, partials: wp.array2d[wp.float64], bodies: Bodies) -> None:
    thread = wp.tid()
    sums = Sums()
    for i in range(thread, bodies.count, threads):
        point = bodies.point[i]
        for axis in range(3):
            sums[axis] += wp.float64(point[axis])
        sums[3] += wp.float64(0.5 * point.w * wp.length_sq(bodies.velocity[i]))
        sums[4] += wp.float64(0.5 * point.w * bodies.field[i].w)
    for index in range(5):
        contribute(partials, thread, index, sums[index])


@wp.kernel
def end_frame(
    bodies: Bodies, steps: int, totals: wp.array[wp.float64], starting_energy: wp.float64, failed_in: wp.array[wp.int32]
) -> None:
    """Count the frame's steps. At the first wrong energy, NaN or unresolved body, set `failed_in` to the frame + 1."""
    bodies.steps_done[0] = bodies.steps_done[0] + wp.int64(steps)
    drift = wp.abs(totals[3] + totals[4] - starting_energy)
    energies = wp.max(totals[3] - bodies.common_energy - totals[4], wp.float64(_LEAST_ENERGY) * totals[3])
    if failed_in[0] == 0 and (bodies.unresolved[0] != NOBODY or not drift <= wp.float64(MOST_DRIFT) * energies):
        failed_in[0] = int(bodies.steps_done[0] // wp.int64(steps))


@wp.kernel
def gather_bodies(bodies: Bodies, positions: wp.array[wp.vec3]) -> None:
    positions[wp.tid()] = bodies.point[wp.tid()][:3]


@wp.kernel
def pack_bodies(
    bodies: Bodies, radius: float, by_speed: bool, points: wp.array[wp.vec4], values: wp.array[float]
) -> None:
    i = wp.tid()
    point = bodies.point[i]
    points[i] = wp.vec4(point.x, point.y, point.z, radius)
    values[i] = wp.where(by_speed, wp.length(bodies.velocity[i]), -bodies.field[i].w)
