"""What each source has made and still owes, and when the next exchange is.

A source makes its sizes in one fixed *sequence*, of which every beginning has the shares of the whole. So a source that
is short of room stops earlier in its sequence, and keeps its shares.
"""

import warp as wp

from warp_examples.stepping.clock import NEVER_IN_KERNELS, Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

INTERVAL = 100  # steps between exchanges, counted from the original start
_TRAILING_STEPS = 1000  # a feed may be this far behind, and two spheres more, before it says so


@wp.struct
class DeviceSource:
    first_step: wp.int64
    last_step: wp.int64  # of a feed
    count: wp.int64  # of a fill
    rate: wp.float64  # of a feed [1/step]
    mass_rate: wp.float64  # [kg/step]
    leeway: wp.int64  # see `asked_of`
    most_at_once: wp.int64  # its region has no room for more
    first_bin: int
    end_bin: int  # one after its last


@wp.struct
class DeviceSizeBin:
    """A `SizeBin`."""

    # These two add up the counts, or the rates, of the source's stocks: without this one, and with it.
    before: wp.float64
    through: wp.float64
    source: int
    radius: wp.float64  # that its shape is scaled by [m]
    mass: wp.float64  # [kg]
    first_member: int  # of its shape, in `Bodies.members`
    members: int
    largest_radius: float  # of those [m]
    material: int
    type: int
    velocity: wp.vec3  # [m/s]
    seed: int
    # Where a centre may be; see `Region`.
    centre: wp.vec3d
    axes: wp.mat33d
    half_size: wp.vec3d
    is_round: int
    inside: wp.vec3d  # see `SizeBin`
    extent: wp.vec3  # half the size of a box around all those places [m]
    most_proposals: int  # in one round


@wp.struct
class SourceState:
    sources: wp.array[DeviceSource]
    reached: wp.array[wp.int64]  # by source: how far it is in its sequence
    behind: wp.array[wp.int32]  # by source: whether it has ever failed to keep up
    size_bins: wp.array[DeviceSizeBin]
    made: wp.array[wp.int64]  # by stock
    fresh: wp.array[wp.int64]  # by stock: those of the present lot, which `made` does not have yet
    fell_behind: wp.array[wp.int32]  # a flag for the host
    next_id: wp.array[wp.int32]
    next_label: wp.array[wp.int64]
    next_due: wp.array[wp.int64]  # its step
    is_due: wp.array[wp.int32]
    has_sinks: int


@wp.func
def _count_by(source: DeviceSource, step: wp.int64) -> wp.int64:
    """How many it should have made by this step, at an even rate."""
    if step < source.first_step:
        return wp.int64(0)
    fed = source.rate * wp.float64(wp.min(step, source.last_step) - source.first_step)
    return source.count + wp.int64(wp.min(fed + wp.float64(0.5), wp.float64(1.0e18)))


@wp.func
def _among_first(state: SourceState, size_bin: int, length: wp.int64) -> wp.int64:
    """How many of the first `length` in its source's sequence are of this stock.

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
    """How far in its sequence a source should be by this step.

    A feed of many sizes may be off its even count by its `leeway`, which is at most two particles a size. It uses
    that to make up with fines for the rounding of its large sizes, so that its mass is right.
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
    """How many more of this stock its source needs to get this far in its sequence. It is negative for too many."""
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
    """Exchanges come at even intervals, and at each source's start and end. They stop while they have nothing to do."""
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
    schedule.clock[0].next_stop = wp.min(schedule.clock[0].next_stop, due)


@wp.kernel
def sum_up_bins(schedule: Schedule, state: SourceState, summary: wp.array[wp.float64]) -> None:
    """For each stock, how many it has made; and then how many it lacked at the last exchange."""
    source = state.sources[wp.tid()]
    step = schedule.clock[0].steps_done
    last_due = step - step % wp.int64(INTERVAL)
    if step >= source.first_step:
        last_due = wp.where(step >= source.last_step, step, wp.max(last_due, source.first_step))
    asked = asked_of(state, source, last_due)
    for size_bin in range(source.first_bin, source.end_bin):
        summary[size_bin] = wp.float64(state.made[size_bin])
        summary[state.made.shape[0] + size_bin] = wp.float64(wp.max(lacking(state, size_bin, asked), wp.int64(0)))
