"""Fixed-point positions, as precise far from the origin as near it.

A position is a whole number of quanta, about 2⁻²⁶ of a radius. Its low 32 bits are what a step reads
and writes: they wrap around, and the difference between two neighbours is still exact. Its high bits
are in the *anchor*, the position at the last sort rounded to about 1/256 of a radius. Anchors wrap too, after
2³² of their units. On a periodic axis that length is made equal to the period, so the nearest image
needs no code at all.
"""

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core import split
from warp_examples.core.intrinsics import multiply_add, nearest_int
from warp_examples.core.rounding import rounding_offset
from warp_examples.core.split import Split, SplitVector
from warp_examples.errors import InputError
from warp_examples.particles.records import Record

Period = tuple[float, float] | None
_FURTHEST_DATUM = 2.0**46  # from the origin [quanta]; split numbers of this size are right to about one quantum


@wp.struct
class Space:
    origin: wp.vec3d
    quantum: wp.vec3  # [m]
    per_metre: wp.vec3
    shift: wp.vec3ui  # an anchor unit is 2**shift quanta
    unit: wp.vec3  # [m]
    periodic: wp.vec3i
    # Steps measure particles and walls from the *datum*, in split numbers. The origin follows the particles, but
    # the datum is zero, so that a stray particle changes no rounding at any wall. It is the origin only along an axis
    # that is periodic, or whose origin is over a million radii from zero.
    datum: wp.vec3d
    split_datum: SplitVector
    origin_from_datum: wp.vec3l  # [quanta]


def _open_quantum(largest: float) -> float:
    return 2.0 ** (math.ceil(math.log2(largest)) - 26)


def aligned_origin(centre: np.ndarray, largest: float) -> np.ndarray:
    """Return an origin near `centre` [m] that is a whole number of quanta, so that it cannot change any rounding."""
    step = 2 * _open_quantum(largest)  # Halves round to even, so an odd number of quanta would change them.
    return np.asarray(np.rint(centre / step) * step)


def make_space(smallest: float, largest: float, origin: Sequence[float], periods: Sequence[Period]) -> Space:
    """Return a space for this range of radii [m], centred on `origin` along the axes that are not periodic."""
    coarsest = _open_quantum(largest)
    open_shift = math.ceil(math.log2(smallest)) - 8 - round(math.log2(coarsest))
    quantum, shift, centre = np.full(3, coarsest), np.full(3, open_shift), np.array(origin, dtype=float)
    for axis, period in enumerate(periods):
        if period is not None:
            length = period[1] - period[0]
            shift[axis] = max(0, math.floor(math.log2(length / coarsest)) - 32)
            if shift[axis] >= open_shift:
                raise InputError(f"the period along {'xyz'[axis]} is over 16 million radii; make it shorter")
            quantum[axis], centre[axis] = length / 2.0 ** (32 + shift[axis]), sum(period) / 2
    space = Space()
    space.origin = wp.vec3d(*centre)
    space.quantum, space.per_metre = wp.vec3(*quantum), wp.vec3(*1 / quantum)
    space.shift, space.unit = wp.vec3ui(*shift.tolist()), wp.vec3(*quantum * 2.0**shift)
    space.periodic = wp.vec3i(*(int(period is not None) for period in periods))
    quanta = np.rint(centre / quantum)
    quanta[(np.abs(quanta) > _FURTHEST_DATUM) | (host_vector(space.periodic, int) == 1)] = 0
    datum = centre - quanta * quantum
    space.datum, space.split_datum = wp.vec3d(*datum), split.vector_on_host(datum)
    space.origin_from_datum = wp.vec3l(*quanta.astype(np.int64).tolist())
    return space


def host_vector(vector: Sequence[float], dtype: type) -> np.ndarray:
    """A field of a `Space` as a NumPy array."""
    return np.array([dtype(component) for component in vector])


def to_fixed(space: Space, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the low bits and the anchors of positions [m]."""
    shift = host_vector(space.shift, int)
    quanta = np.rint((positions - host_vector(space.origin, float)) / host_vector(space.quantum, float))
    open_axes = host_vector(space.periodic, int) == 0
    if (np.abs(quanta[:, open_axes]) >= 2.0 ** (30 + shift[open_axes])).any():
        raise InputError("the particles are spread over more than 8 million radii; check their units")
    whole = np.fmod(quanta, 2.0**62).astype(np.int64)
    return whole.astype(np.uint32), ((whole + (1 << shift >> 1)) >> shift).astype(np.uint32)


def from_fixed(space: Space, low: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return positions [m] in float64, from which `to_fixed` gives back the same bits."""
    base = anchors.view(np.int32).astype(np.int64) << host_vector(space.shift, int)
    whole = base + (low - base.astype(np.uint32)).view(np.int32)
    unused_bits = 32 - host_vector(space.shift, int)
    whole = (whole << unused_bits) >> unused_bits  # extending the sign wraps a position into the periodic box
    return whole * host_vector(space.quantum, float) + host_vector(space.origin, float)


@wp.func
def is_in_range(space: Space, position: wp.vec3) -> bool:
    """Whether the position can be held in fixed point. A NaN cannot."""
    fits = bool(True)
    for axis in range(3):
        units = wp.abs(float(wp.float64(position[axis]) - space.origin[axis])) / space.unit[axis]
        fits = fits and units < wp.where(space.periodic[axis] == 1, 2.0**44.0, 2.0**30.0)
    return fits


@wp.func
def fixed_position(space: Space, point: wp.vec3d, radius: float) -> tuple[Record, Record]:
    """Return the position and the anchor of a particle at `point` [m], as `to_fixed` does on the host."""
    position = Record(wp.cast(radius, wp.uint32))
    anchor = Record(wp.cast(radius, wp.uint32))
    for axis in range(3):
        shift = wp.int64(space.shift[axis])
        quanta = wp.int64(wp.rint((point[axis] - space.origin[axis]) / wp.float64(space.quantum[axis])))
        position[axis] = wp.uint32(quanta)
        anchor[axis] = wp.uint32((quanta + (wp.int64(1) << shift >> wp.int64(1))) >> shift)
    return position, anchor


@wp.func
def difference(a: Record, b: Record, scale: wp.vec3) -> wp.vec3:
    """a − b to the nearest image [m], for two positions (scale: quantum) or two anchors (scale: unit)."""
    whole = wp.vec3(float(wp.int32(a[0] - b[0])), float(wp.int32(a[1] - b[1])), float(wp.int32(a[2] - b[2])))
    return wp.cw_mul(whole, scale)


@wp.func
def at_anchor(space: Space, anchor: Record) -> Record:
    """The position of a particle that is exactly at its anchor."""
    return Record(anchor[0] << space.shift[0], anchor[1] << space.shift[1], anchor[2] << space.shift[2], anchor[3])


@wp.func
def displacement(space: Space, position: Record, anchor: Record) -> wp.vec3:
    """How far a particle is from its anchor [m]."""
    return difference(position, at_anchor(space, anchor), space.quantum)


@wp.func
def local_position(space: Space, position: Record, anchor: Record) -> wp.vec3:
    """The position relative to the space's origin [m]."""
    return difference(anchor, Record(), space.unit) + displacement(space, position, anchor)


@wp.func
def whole_quanta(space: Space, position: Record, anchor: Record, axis: int) -> wp.int64:
    """The distance from the origin along an axis, in quanta. It is outside the box if the particle has just left."""
    shift = space.shift[axis]
    base = wp.int64(wp.int32(anchor[axis])) << wp.int64(shift)
    return base + wp.int64(wp.int32(position[axis] - (anchor[axis] << shift)))


@wp.func
def wrapped_quanta(space: Space, axis: int, quanta: wp.int64) -> wp.int64:
    """A length along an axis, shortened to its nearest periodic image."""
    unused_bits = wp.int64(wp.where(space.periodic[axis] == 1, 32 - int(space.shift[axis]), 0))
    return (quanta << unused_bits) >> unused_bits


@wp.func
def _in_metres(quanta: wp.int64, quantum: float) -> Split:
    """A length [m]. It is cut into multiples of 2²⁵ quanta and a rest, which float32 holds exactly up to 2⁴⁹ quanta."""
    coarse = float(wp.int32((quanta + wp.int64(16777216)) >> wp.int64(25)))
    rest = wp.int32(wp.uint32(quanta) - (wp.uint32(wp.int32(coarse)) << wp.uint32(25)))
    parts = split.exact_sum(coarse * 33554432.0, float(rest))
    return split.times(parts, Split(quantum, 0.0))


@wp.func
def periods_of(space: Space) -> wp.vec3:
    """The length of each axis that is periodic [m]."""
    return space.unit * 4294967296.0


@wp.func
def boxed_position(space: Space, position: Record, anchor: Record) -> SplitVector:
    """The position from the datum, inside the periodic box [m]. No bit of it depends on the anchor's age."""
    point = SplitVector()
    for axis in range(3):
        quanta = wrapped_quanta(space, axis, whole_quanta(space, position, anchor, axis))
        length = _in_metres(quanta + space.origin_from_datum[axis], space.quantum[axis])
        point.high[axis] = length.high
        point.low[axis] = length.low
    return point


@wp.func
def _periods_on(space: Space, point: SplitVector, periods: wp.vec3) -> SplitVector:
    lengths = periods_of(space)
    x, y = split.exact_product(periods.x, lengths.x), split.exact_product(periods.y, lengths.y)
    return split.add(point, split.vector(x, y, split.exact_product(periods.z, lengths.z)))


@wp.func
def image_position(space: Space, position: Record, anchor: Record, image: wp.vec3i) -> SplitVector:
    """Like `boxed_position`, but `image` periods on from the anchor's box, which the particle may have left."""
    point = boxed_position(space, position, anchor)
    if wp.max(space.periodic) == 0:
        return point
    periods = wp.vec3()
    for axis in range(3):
        quanta = whole_quanta(space, position, anchor, axis)
        left_box = (quanta - wrapped_quanta(space, axis, quanta)) >> wp.int64(32 + int(space.shift[axis]))
        periods[axis] = float(image[axis] + wp.int32(left_box))
    return _periods_on(space, point, periods)


@wp.func
def image_near(space: Space, point: SplitVector, near: SplitVector) -> SplitVector:
    """The periodic image of a point that is nearest to another."""
    if wp.max(space.periodic) == 0:
        return point
    apart, periods = split.rounded_difference(near, point), wp.vec3()
    for axis in range(3):
        if space.periodic[axis] == 1:
            periods[axis] = wp.ceil(apart[axis] / periods_of(space)[axis] - 0.5)
    return _periods_on(space, point, periods)


@wp.func
def rounded_position(space: Space, position: Record, anchor: Record) -> wp.vec3:
    """`world_position` in float32, for steps."""
    return split.rounded(split.add(space.split_datum, boxed_position(space, position, anchor)))


@wp.func
def anchor_position(space: Space, anchor: Record) -> wp.vec3d:
    """Where an anchor is [m]."""
    units = wp.vec3d(wp.vec3i(wp.int32(anchor[0]), wp.int32(anchor[1]), wp.int32(anchor[2])))
    return space.origin + wp.cw_mul(units, wp.vec3d(space.unit))


@wp.func
def world_position(space: Space, position: Record, anchor: Record) -> wp.vec3d:
    """The position [m], inside the periodic box."""
    result = wp.vec3d()
    for axis in range(3):
        quanta = wrapped_quanta(space, axis, whole_quanta(space, position, anchor, axis))
        result[axis] = space.origin[axis] + wp.float64(quanta) * wp.float64(space.quantum[axis])
    return result


@wp.func
def moved(space: Space, position: Record, step: wp.vec3, step_number: wp.int64) -> Record:
    """The position after a `step` [m].

    Plain rounding would never move a particle that is slower than half a quantum a step, and a damped
    contact could then hold it for ever. So the point at which steps round up changes from one step to
    the next, and on average every speed is followed exactly.
    """
    offset = rounding_offset(step_number)
    result = position
    for axis in range(3):
        result[axis] = position[axis] + wp.uint32(nearest_int(multiply_add(step[axis], space.per_metre[axis], offset)))
    return result


@wp.func
def nearest_anchor(space: Space, position: Record, anchor: Record) -> Record:
    """Return the anchor nearest to a position, given the particle's old anchor for the high bits."""
    result = anchor
    for axis in range(3):
        shift = space.shift[axis]
        half = (wp.uint32(1) << shift) >> wp.uint32(1)
        ahead = wp.int32(position[axis] - (anchor[axis] << shift) + half)
        result[axis] = anchor[axis] + wp.uint32(ahead >> wp.int32(shift))
    return result


def nearest_image(offsets: np.ndarray, periodic: Sequence[Period]) -> np.ndarray:
    """Return rows of offsets between points [m], each shortened to its nearest periodic image."""
    lengths = np.array([period[1] - period[0] if period else 0.0 for period in periodic])
    return np.asarray(offsets - lengths * np.rint(offsets / np.where(lengths > 0, lengths, np.inf)))
