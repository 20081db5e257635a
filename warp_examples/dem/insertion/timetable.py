"""What each source has made and still owes, and when the next insertion and removal is due.

A source is either a *fill*, which makes a fixed count, or a *feed*, which has a mass rate. It makes its sizes in one
fixed *sequence*, every prefix of which has the size distribution of the whole. So a source that is short of space stops
earlier in its sequence, and keeps its distribution.
"""

import warp as wp

from warp_examples.dem.scene.size_bins import GOLDEN
from warp_examples.stepping.clock import NEVER_IN_KERNELS, Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

INTERVAL = 100  # steps from one insertion and removal to the next, counted from the original start
_TRAILING_STEPS = 1000  # A feed warns once it is this many steps, and two spheres, behind.


@wp.struct
class DeviceSource:
    first_step: wp.int64
    last_step: wp.int64  # the step at which a feed ends
    count: wp.int64  # a fill's particles
    rate: wp.float64  # a feed's particles [1/step]
    mass_rate: wp.float64  # [kg/step]
    leeway: wp.int64  # see `asked_of`
    most_at_once: wp.int64  # the most particles that fit in the source's region
    first_bin: int
    end_bin: int  # one past the source's last size bin


@wp.struct
class DeviceSizeBin:
    """A `SizeBin`, as kernels see it."""

    # Running sums of the counts, or the rates, of the source's size bins: without this bin, and with it.
    before: wp.float64
    through: wp.float64
    source: int
    radius: wp.float64  # the scale of the bin's shape [m]
    mass: wp.float64  # [kg]
    spread: wp.float64
    leeway: wp.float64
    first_member: int  # index of the shape's first sphere in `Bodies.members`
    members: int
    largest_radius: float  # the largest radius with which a sphere of the shape is proposed [m]
    material: int
    type: int
    velocity: wp.vec3  # [m/s]
    values: wp.vec4  # the temperature, and the user's values
    seed: int
    # The region in which a particle's centre may lie; see `Region`.
    centre: wp.vec3d
    axes: wp.mat33d
    half_size: wp.vec3d
    is_round: int
    inside: wp.vec3d  # see `SizeBin`
    extent: wp.vec3  # half the size of that region's bounding box [m]
    most_proposals: int  # in one round


@wp.struct
class SourceState:
    sources: wp.array[DeviceSource]
    reached: wp.array[wp.int64]  # by source: its place in its sequence
    behind: wp.array[wp.int32]  # by source: whether it has ever failed to keep up
    size_bins: wp.array[DeviceSizeBin]
    made: wp.array[wp.int64]  # by size bin: the particles of finished quotas
    fresh: wp.array[wp.int64]  # by size bin: the particles of the present quota, not yet in `made`
    fell_behind: wp.array[wp.int32]  # a flag for the host
    next_id: wp.array[wp.int32]
    next_label: wp.array[wp.int64]
    next_due: wp.array[wp.int64]  # the step of the next insertion and removal
    is_due: wp.array[wp.int32]
    has_sinks: int


@wp.func
def volume_in_bin(size_bin: DeviceSizeBin, ordinal: wp.int64) -> wp.float64:
    """Return the volume of the bin's particle of this number, from 0, as a multiple of the bin's mean."""
    pair = wp.float64((ordinal + wp.int64(1)) // wp.int64(2))
    deviation = wp.float64(2.0) * wp.frac(wp.float64(0.5) + pair * wp.float64(GOLDEN)) - wp.float64(1.0)
    return wp.float64(1.0) + size_bin.spread * wp.where(ordinal % wp.int64(2) == wp.int64(1), deviation, -deviation)


@wp.func
def _count_by(source: DeviceSource, step: wp.int64) -> wp.int64:
    """Return how many particles the source should have made by this step, at an even rate."""
    if step < source.first_step:
        return wp.int64(0)
    fed = source.rate * wp.float64(wp.min(step, source.last_step) - source.first_step)
    return source.count + wp.int64(wp.min(fed + wp.float64(0.5), wp.float64(1.0e18)))


@wp.func
def _among_first(state: SourceState, size_bin: int, length: wp.int64) -> wp.int64:
    """Return how many of the first `length` particles in the source's sequence belong to this size bin.

    The count is divided between the coarser and the finer half of the sizes, and so on down to one size. So roundings
    do not add up over a range of sizes, however many it has, and no size's count falls as the length grows.
    """
    source = state.sources[state.size_bins[size_bin].source]
    low = int(source.first_bin)
    end = int(source.end_bin)
    count = wp.int64(length)
    rounding = float(0.5)
    while end - low > 1 and count > wp.int64(0):
        middle = (low + end) // 2
        before = state.size_bins[low].before
        share = (state.size_bins[middle].before - before) / (state.size_bins[end - 1].through - before)
        coarse = wp.min(wp.int64(wp.float64(count) * share + wp.float64(rounding)), count)
        rounding = wp.where(rounding < 0.5, 0.56, 0.44)  # with 0.5, a lone particle would always go to the finer half
        if size_bin < middle:
            end = middle
            count = coarse
        else:
            low = middle
            count -= coarse
    return count


@wp.func
def _mass_of_first(state: SourceState, source: DeviceSource, length: wp.int64) -> wp.float64:
    mass = wp.float64(0.0)
    for size_bin in range(source.first_bin, source.end_bin):
        mass += wp.float64(_among_first(state, size_bin, length)) * state.size_bins[size_bin].mass
    return mass


@wp.func
def asked_of(state: SourceState, source: DeviceSource, step: wp.int64) -> wp.int64:
    """Return how far in its sequence a source should be by this step.

    A feed of many sizes may be off its even count by its `leeway`, which is at most two particles a size. Within that
    range, fine particles make up for the rounding of the large sizes, so that the mass is right.
    """
    count = _count_by(source, step)
    if source.leeway == wp.int64(0):
        return count
    mass = source.mass_rate * wp.float64(wp.min(step, source.last_step) - source.first_step)
    low = wp.max(count - source.leeway, wp.int64(0))
    high = count + source.leeway
    while high - low > wp.int64(1):
        middle = (low + high) // wp.int64(2)
        if _mass_of_first(state, source, middle) > mass:
            high = middle
        else:
            low = middle
    return wp.where(_mass_of_first(state, source, high) - mass < mass - _mass_of_first(state, source, low), high, low)


@wp.func
def lacking(state: SourceState, size_bin: int, length: wp.int64) -> wp.int64:
    """Return how many more particles this size bin needs for a sequence of this length. A surplus is negative."""
    source = state.size_bins[size_bin].source
    had = state.made[size_bin]
    if state.sources[source].rate > wp.float64(0.0):
        had = _among_first(state, size_bin, state.reached[source])
    return _among_first(state, size_bin, length) - had - state.fresh[size_bin]


@wp.kernel
def check_due(schedule: Schedule, state: SourceState) -> None:
    is_due = state.next_due[0] == schedule.clock[0].steps_done and not halted(schedule)
    state.is_due[0] = wp.where(is_due, 1, 0)


@wp.kernel
def note_shortfalls(schedule: Schedule, state: SourceState) -> None:
    number = wp.tid()
    step = schedule.clock[0].steps_done
    source = state.sources[number]
    expected = asked_of(state, source, step)
    if source.rate > wp.float64(0.0):
        if step < source.last_step:
            expected -= _count_by(source, step) - _count_by(source, step - wp.int64(_TRAILING_STEPS))
        expected -= wp.int64(2)
    if state.reached[number] < expected and step <= source.last_step and state.behind[number] == 0:
        state.behind[number] = 1
        state.fell_behind[0] = 1


@wp.kernel
def plan_next(schedule: Schedule, state: SourceState) -> None:
    """Schedule the next insertion and removal: at even intervals while busy, and at a source's start or end."""
    step = schedule.clock[0].steps_done
    is_busy = state.has_sinks == 1
    due = wp.int64(NEVER_IN_KERNELS)
    for number in range(state.sources.shape[0]):
        source = state.sources[number]
        if step < source.first_step:
            due = wp.min(due, source.first_step)
        elif step < source.last_step and (source.rate > wp.float64(0.0) or state.reached[number] < source.count):
            due = wp.min(due, source.last_step)
            is_busy = True
    if is_busy:
        due = wp.min(due, step - step % wp.int64(INTERVAL) + wp.int64(INTERVAL))
    state.next_due[0] = due
    schedule.clock[0].next_forced_sort = wp.min(schedule.clock[0].next_forced_sort, due)


@wp.kernel
def sum_up_bins(schedule: Schedule, state: SourceState, summary: wp.array[wp.float64]) -> None:
    """Write how many particles each size bin has made, and then how many each lacked at the last insertion."""
    source = state.sources[wp.tid()]
    step = schedule.clock[0].steps_done
    last_due = step - step % wp.int64(INTERVAL)
    if step >= source.first_step:
        last_due = wp.where(step >= source.last_step, step, wp.max(last_due, source.first_step))
    asked = asked_of(state, source, last_due)
    for size_bin in range(source.first_bin, source.end_bin):
        summary[size_bin] = wp.float64(state.made[size_bin])
        summary[state.made.shape[0] + size_bin] = wp.float64(wp.max(lacking(state, size_bin, asked), wp.int64(0)))
