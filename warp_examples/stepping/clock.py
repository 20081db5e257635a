"""The state of a frame's loop as kernels see it, and the functions that a step kernel calls to update it.

Steps are launched in batches. A step that makes the neighbour lists stale ends its batch early: the later
steps of that batch do nothing, and a sort follows. So a list is never used stale.
"""

import warp as wp

from warp_examples.core.threads import atomics
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import displacement, moved
from warp_examples.particles.store import Common
from warp_examples.stepping.faults import TOO_FAST, UNSTABLE

NEVER = 2**62  # a step that no run reaches
NEVER_IN_KERNELS = wp.int64(NEVER)
# A paused loop waits for the host: to give the lists more memory, or to report a call that the device refused.
FOR_MEMORY, REFUSED = 1, 2


@wp.struct
class Clock:
    steps_done: wp.int64  # steps from the original start to the start of this batch
    frame_end: wp.int64  # the step at which the launched frames end
    frame_end_limit: wp.int64  # the latest step at which a newly launched frame ends
    next_forced_sort: wp.int64  # the step of the next scheduled change, such as an insertion; a sort comes then
    lists_expire: wp.int64  # the step at which a steered wall leaves the space that the lists allow it
    batch_period: int  # a batch ends at each multiple of this many steps; 0 for no such limit
    batch_length: int  # the steps of this batch that may run
    stale: int  # whether a sort must come before the next batch
    age: int  # steps between the last sort and this batch
    in_spare: int  # whether the particles are in the store's spare copy
    paused: int  # 0, `FOR_MEMORY` or `REFUSED`
    was_halted: int  # `halted` as of the last batch or sort, so constant during a kernel
    sorts: int
    skin_limit: float  # the thickest skin to try [m]; a thicker one recently overflowed the lists
    wall_move: float  # the furthest that any mesh can move in a step [m]
    # Each sort sets the fields below.
    skin: float  # how much further the lists reach than the forces do [m]
    drift: wp.vec3  # the motion that all particles share, which does not age the lists [m/step]
    relative_move_limit: float  # the longest move in one step, less the drift, that leaves the lists valid [m]
    max_list_age: int  # the most steps between two sorts
    last_move: float  # a bound on any particle's move in the step before the sort [m]
    usual_life: int  # about how many steps a list lasts
    resets: int  # how often the run has been set back, so that it may take a step of the same number again


@wp.struct
class Fault:
    kind: int
    step: wp.int64  # for most kinds, the step at the start of the batch
    particle: wp.uint32  # the particle's id
    wall: int
    # Only some kinds of fault set the fields below.
    other: wp.uint32  # a second particle's id, or a second wall
    measured: float
    limit: float  # the limit that `measured` is compared with


@wp.struct
class Schedule:
    """The loop's arrays and constants, which every step and sort kernel receives."""

    clock: wp.array[Clock]
    faulted: wp.array[wp.int32]
    fault: wp.array[Fault]
    steps_per_frame: int
    max_batch_length: int
    longest_move: float  # the longest move in one step that cannot overflow a position's low bits [m]
    longest_relative_move: float  # the longest move, less the drift, that cannot jump through a particle [m]


@wp.func
def report_fault(schedule: Schedule, kind: int, particle: wp.uint32, wall: int = 0) -> bool:
    """Stop the run. Only the first fault is kept: if this returns true, the caller may fill in its other fields."""
    if atomics.raise_flag(schedule.faulted) != 0:
        return False
    schedule.fault[0].kind = kind
    schedule.fault[0].step = schedule.clock[0].steps_done
    schedule.fault[0].particle = particle
    schedule.fault[0].wall = wall
    return True


@wp.func
def halted(schedule: Schedule) -> bool:
    """Whether the loop has stopped, after a fault or for a pause. The lists are then invalid."""
    return schedule.faulted[0] != 0 or schedule.clock[0].paused != 0


@wp.func
def sort_is_due(clock: Clock) -> bool:
    is_scheduled = clock.steps_done == clock.next_forced_sort or clock.steps_done >= clock.lists_expire
    return is_scheduled or clock.age >= clock.max_list_age


@wp.func
def latest_copy(schedule: Schedule, current: Particles, spare: Particles) -> Particles:
    """Return the copy of the particles that the last step wrote."""
    return wp.where(schedule.clock[0].in_spare == 1, spare, current)


@wp.func
def step_is_skipped(schedule: Schedule, k: int) -> bool:
    """Whether step `k` of the batch must do nothing."""
    return k >= schedule.clock[0].batch_length


@wp.func
def steps_taken(schedule: Schedule, k: int) -> wp.int64:
    """Return the number of steps from the original start to step `k` of the batch."""
    return schedule.clock[0].steps_done + wp.int64(k)


@wp.func
def is_sound_step(schedule: Schedule, k: int, step: wp.vec3, particle: wp.uint32) -> bool:
    """Whether a particle can move by `step` [m] in step `k` of the batch. If not, report a fault."""
    if not wp.length_sq(step) < schedule.longest_move * schedule.longest_move:  # true of NaN too
        report_fault(schedule, UNSTABLE, particle)
        schedule.clock[0].batch_length = k + 1
        return False
    return True


@wp.func
def note_move(
    schedule: Schedule,
    common: Common,
    k: int,
    row: int,
    position: Record,
    step: wp.vec3,
    particle: wp.uint32,
    skin_share: float = 1.0,
) -> None:
    """End the batch if the lists are stale, now that `step` [m] has brought a particle to this position.

    While every particle is within half a skin of its anchor plus the common drift, no two can have closed in by a whole
    skin. `dem/neighbors/activation.py` relies on the limit on a single step. A deforming cell leaves the particles
    only a `skin_share`.
    """
    age = schedule.clock[0].age + k + 1
    strayed = displacement(common.space, position, load(common.anchor, row)) - schedule.clock[0].drift * float(age)
    allowed = 0.499 * skin_share * schedule.clock[0].skin
    limit = schedule.clock[0].relative_move_limit
    if wp.length_sq(strayed) > allowed * allowed or wp.length_sq(step - schedule.clock[0].drift) > limit * limit:
        schedule.clock[0].batch_length = k + 1
        schedule.clock[0].stale = 1
        # A particle this fast makes the lists stale within a few steps, so the test is needed only here.
        drift = schedule.clock[0].drift
        if wp.length(step - drift) > schedule.longest_relative_move and wp.length_sq(step) >= wp.length_sq(drift):
            report_fault(schedule, TOO_FAST, particle)


@wp.func
def advance(
    schedule: Schedule,
    common: Common,
    k: int,
    row: int,
    position: Record,
    step: wp.vec3,
    particle: wp.uint32,
    skin_share: float = 1.0,
) -> Record:
    """Move a particle by `step` [m] in step `k` of the batch, and end the batch if the lists are now stale."""
    if not is_sound_step(schedule, k, step, particle):
        return position
    result = moved(common.space, position, step, steps_taken(schedule, k))
    note_move(schedule, common, k, row, result, step, particle, skin_share)
    return result
