"""What a pass that observes writes down, and how to read it back."""

import numpy as np
import warp as wp

from warp_examples.particles.columns import Particles
from warp_examples.particles.records import load, pack, store, vector_of

WALL_FORCE_PARTS = float(2**30)  # of a unit
_NOTED_DEPTH = 0.25  # radii


@wp.struct
class Observations:
    """What only a pass that observes writes."""

    wall_forces: wp.array2d[wp.vec2l]  # by wall and axis, in whole units and in parts, so that order cannot matter
    units_per_newton: wp.float64
    deepest: wp.array[wp.int64]  # see `note_depth`


@wp.func
def note_depth(observations: Observations, depth: float, particle: wp.uint32) -> None:
    """Keep the deepest overlap, in radii of the smaller body, with the lowest id that has it.

    One atomic does both: the depth is in the high half of the word, and the inverted id in the low half.
    """
    if depth > _NOTED_DEPTH:
        wp.atomic_max(observations.deepest, 0, wp.int64(wp.cast(depth, wp.int32)) << wp.int64(32) | wp.int64(~particle))


@wp.func_native("""
    auto* words = wall_forces.data[wall * 3 + axis].c;
    wp::atomic_add(words, whole);
    wp::atomic_add(words + 1, parts);
""")
def _add_words(wall_forces: wp.array2d[wp.vec2l], wall: int, axis: int, whole: wp.int64, parts: wp.int64) -> None: ...


@wp.func
def note_wall_force(observations: Observations, wall: int, force_on_particle: wp.vec3) -> None:
    for axis in range(3):
        units = -wp.float64(force_on_particle[axis]) * observations.units_per_newton
        whole = wp.rint(units)
        parts = wp.rint((units - whole) * wp.float64(WALL_FORCE_PARTS))
        _add_words(observations.wall_forces, wall, axis, wp.int64(whole), wp.int64(parts))


def deepest_overlap(observations: Observations) -> tuple[int, float]:
    """The id and the depth that `note_depth` kept. The depth is 0 if none was worth noting."""
    inverted_id, depth_bits = observations.deepest.numpy().view(np.uint32)
    return int(~inverted_id), float(depth_bits.view(np.float32))


@wp.struct
class Observed:
    """One particle at the whole step. These are kept by id, in the spare copy of the particles."""

    row: int
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]
    inverse_mass: float  # [1/kg]
    pairs: float
    energy: float  # its share of the elastic energy [J]


@wp.func
def store_observed(spare: Particles, particle: int, observed: Observed) -> None:
    """The velocity and the spin go in their own columns, so a snapshot can read those as they are."""
    numbers = wp.vec3(observed.pairs, observed.energy, observed.inverse_mass)
    store(spare.position, particle, pack(numbers, wp.uint32(observed.row)))
    store(spare.velocity, particle, pack(observed.velocity, wp.uint32(particle)))
    if spare.spin.shape[0] > 0:
        store(spare.spin, particle, pack(observed.spin, wp.uint32(0)))


@wp.func
def load_observed(spare: Particles, particle: int) -> Observed:
    record = load(spare.position, particle)
    numbers = vector_of(record)
    observed = Observed()
    observed.row = int(record[3])
    observed.pairs = numbers[0]
    observed.energy = numbers[1]
    observed.inverse_mass = numbers[2]
    observed.velocity = vector_of(load(spare.velocity, particle))
    if spare.spin.shape[0] > 0:
        observed.spin = vector_of(load(spare.spin, particle))
    return observed
