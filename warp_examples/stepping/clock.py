"""The state of a frame's loop, as kernels see it, and what a step kernel calls to take part in it.

Steps are launched in batches. A step that makes the neighbour lists stale ends its batch early: the later
steps of that batch do nothing, and a sort follows. So a list is never used stale.
"""

import warp as wp

from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import displacement, moved
from warp_examples.particles.store import Store
from warp_examples.stepping.faults import TOO_FAST, UNSTABLE

NEVER = 2**62  # a step that no run reaches
NEVER_IN_KERNELS = wp.int64(NEVER)


@wp.struct
class Clock:
    steps_done: wp.int64  # since the original start, and before this batch
    steps_due: wp.int64  # by the end of the frames that have been launched
    last_step_due: wp.int64  # a frame that is launched ends here at the latest
    next_stop: wp.int64  # a sort must come at this step, for something that changes then
    batch_period: int  # if it is not 0, a batch ends at each multiple of this many steps
    batch_length: int  # the steps of this batch that may run
    stale: int  # whether a sort must come before the next batch
    age: int  # steps between the last sort and this batch
    in_spare: int  # whether the particles are in the store's spare copy
    paused: int  # whether the lists are waiting for the host to give them more memory
    was_halted: int  # `halted` as of the last batch or sort; unlike that, it cannot change during a kernel
    sorts: int
    skin_limit: float  # [m]; a thicker skin has lately made the lists too long for their memory
    wall_step: float  # the furthest that any mesh can move in a step [m]
    # Each sort plans these.
    skin: float  # [m]; lists reach this much further than forces do
    drift: wp.vec3  # the common motion, which does not age the lists [m a step]
    relative_step_limit: float  # a longer step than this, less the drift, makes the lists stale [m]
    longest_life: int  # steps
    last_step: float  # no particle went further in the step before the sort [m]


@wp.struct
class Fault:
    kind: int
    step: wp.int64  # for most kinds, at the start of its batch
    particle: wp.uint32  # its id
    wall: int
    # Only some kinds have these.
    other: wp.uint32  # a second particle's id, or a second wall
    measured: float
    limit: float  # what `measured` is to be compared with


@wp.struct
class Schedule:
    clock: wp.array[Clock]
    faulted: wp.array[wp.int32]
    fault: wp.array[Fault]
    steps_per_frame: int
    batch: int
    longest_step: float  # [m]; a longer step would overflow the low bits of a position
    longest_relative_step: float  # [m]; with a longer step, less the drift, a particle could jump through another


@wp.func
def report_fault(schedule: Schedule, kind: int, particle: wp.uint32, wall: int = 0) -> bool:
    """Stop the run. Only the first fault is kept, and if that is this one the caller may fill in its other fields."""
    if wp.atomic_cas(schedule.faulted, 0, 0, 1) != 0:
        return False
    schedule.fault[0].kind = kind
    schedule.fault[0].step = schedule.clock[0].steps_done
    schedule.fault[0].particle = particle
    schedule.fault[0].wall = wall
    return True


@wp.func
def halted(schedule: Schedule) -> bool:
    """Whether the lists cannot be trusted, after a fault or for want of memory."""
    return schedule.faulted[0] != 0 or schedule.clock[0].paused != 0


@wp.func
def latest_copy(schedule: Schedule, current: Particles, spare: Particles) -> Particles:
    """The copy that the last step wrote."""
    return wp.where(schedule.clock[0].in_spare == 1, spare, current)


@wp.func
def step_is_skipped(schedule: Schedule, k: int) -> bool:
    """Whether step `k` of the batch must do nothing."""
    return k >= schedule.clock[0].batch_length


@wp.func
def steps_taken(schedule: Schedule, k: int) -> wp.int64:
    """Steps since the original start, before step `k` of the batch."""
    return schedule.clock[0].steps_done + wp.int64(k)


@wp.func
def is_sound_step(schedule: Schedule, k: int, step: wp.vec3, particle: wp.uint32) -> bool:
    """Whether a particle can move by `step` [m] in step `k` of the batch. If not, that is a fault."""
    if not wp.length_sq(step) < schedule.longest_step * schedule.longest_step:  # true of NaN too
        report_fault(schedule, UNSTABLE, particle)
        schedule.clock[0].batch_length = k + 1
        return False
    return True


@wp.func
def note_move(
    schedule: Schedule, rows: Store, k: int, row: int, position: Record, step: wp.vec3, particle: wp.uint32
) -> None:
    """End the batch if the lists are stale, now that `step` [m] has brought a particle to this position.

    While every particle is within half a skin of its anchor plus the common drift, no two can have
    closed in by a whole skin. The limit on one step is for `dem/contacts/activation.py`.
    """
    age = schedule.clock[0].age + k + 1
    strayed = displacement(rows.space, position, load(rows.anchor, row)) - schedule.clock[0].drift * float(age)
    allowed = 0.499 * schedule.clock[0].skin
    limit = schedule.clock[0].relative_step_limit
    if wp.length_sq(strayed) > allowed * allowed or wp.length_sq(step - schedule.clock[0].drift) > limit * limit:
        schedule.clock[0].batch_length = k + 1
        schedule.clock[0].stale = 1
        # So fast a particle makes the lists stale within a few steps, so no other step need look.
        drift = schedule.clock[0].drift
        if wp.length(step - drift) > schedule.longest_relative_step and wp.length_sq(step) >= wp.length_sq(drift):
            report_fault(schedule, TOO_FAST, particle)


@wp.func
def advance(
    schedule: Schedule, rows: Store, k: int, row: int, position: Record, step: wp.vec3, particle: wp.uint32
) -> Record:
    """Move a particle by `step` [m] in step `k` of the batch, and end the batch if the lists are now stale."""
    if not is_sound_step(schedule, k, step, particle):
        return position
    result = moved(rows.space, position, step, steps_taken(schedule, k))
    note_move(schedule, rows, k, row, result, step, particle)
    return result
