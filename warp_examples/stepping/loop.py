"""The loop of a frame: step until the neighbour lists are stale, sort, and repeat.

The whole loop is one graph with conditional nodes, so it needs no help from the host. The single-thread kernels here
update the `Clock` and set the loop's conditions. Start at `StepLoop.launch_frame`.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import warp as wp

from warp_examples.core import launching, watchdog
from warp_examples.core.devices import require_recent_warp
from warp_examples.core.launching import Launches
from warp_examples.errors import SimulationError
from warp_examples.particles.columns import Particles, copy_records
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER, Clock, Fault, Schedule, halted, sort_is_due
from warp_examples.stepping.faults import MESSAGES

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# Steps in a batch. A batch that ends early wastes its remaining launches, but on a GPU each new batch also costs time.
# The numbers are even, so that a full batch ends in the current copy of the particles.
_GPU_BATCH, _LONG_GPU_BATCH, _CPU_BATCH = 8, 32, 2
_EARLIEST_SORT = 2  # A world may be sorted along with others once this times its age reaches its lists' usual life.

StepLaunch = Callable[[int, Particles, Particles], None]
"""Launches step k of a batch, from one copy of the particles into the other."""


@wp.struct
class Conditions:
    """The conditions of the graph's while loops. Each needs an array of its own."""

    may_step: wp.array[wp.int32]
    must_sort: wp.array[wp.int32]
    may_sort: wp.array[wp.int32]  # whether the lists are old enough to be worth sorting along with other worlds'


@wp.func
def decide(schedule: Schedule, conditions: Conditions) -> None:
    """Choose what comes next: a batch, a sort, or the end of the frame."""
    clock = schedule.clock[0]
    stop = wp.min(clock.frame_end, wp.min(clock.next_forced_sort, clock.lists_expire))
    left = int(wp.min(stop - clock.steps_done, wp.int64(schedule.max_batch_length)))
    length = wp.min(left, clock.max_list_age - clock.age)
    if clock.batch_period > 0:
        length = wp.min(length, clock.batch_period - int(clock.steps_done % wp.int64(clock.batch_period)))
    running = not halted(schedule)
    schedule.clock[0].was_halted = wp.where(running, 0, 1)
    schedule.clock[0].batch_length = length
    conditions.may_step[0] = wp.where(running and clock.stale == 0 and length > 0, 1, 0)
    conditions.must_sort[0] = wp.where(running and clock.stale != 0, 1, 0)
    is_old = clock.age > 0 and _EARLIEST_SORT * clock.age >= clock.usual_life
    conditions.may_sort[0] = wp.where(running and is_old, 1, 0)


@wp.kernel
def begin_frame(schedule: Schedule, conditions: Conditions, starts_frame: bool) -> None:
    """Set the step at which a new frame ends. During a pause the frame does nothing, and the host relaunches it."""
    if starts_frame and schedule.clock[0].paused == 0:
        steps = wp.int64(schedule.steps_per_frame)
        frame_end = (schedule.clock[0].frame_end // steps + wp.int64(1)) * steps
        schedule.clock[0].frame_end = wp.min(frame_end, schedule.clock[0].frame_end_limit)
    decide(schedule, conditions)


@wp.kernel
def end_batch(schedule: Schedule, conditions: Conditions, sort_every_frame: bool) -> None:
    """Count the steps that the batch took, and mark the lists as stale if a sort is due."""
    clock = schedule.clock[0]
    clock.steps_done += wp.int64(clock.batch_length)
    clock.age += clock.batch_length
    clock.in_spare = clock.batch_length & 1
    if sort_every_frame and clock.steps_done % wp.int64(schedule.steps_per_frame) == wp.int64(0):
        clock.stale = 1
    if sort_is_due(clock):
        clock.stale = 1
    schedule.clock[0] = clock
    decide(schedule, conditions)


@wp.kernel
def end_sort(schedule: Schedule, conditions: Conditions) -> None:
    clock = schedule.clock[0]
    # A list that is sorted before its time would have lasted longer, so the guess then grows.
    clock.usual_life = wp.where(clock.stale != 0, clock.age, wp.max(clock.usual_life, clock.age) * 9 // 8 + 1)
    clock.usual_life = wp.min(clock.usual_life, clock.max_list_age)
    clock.stale = 0
    clock.age = 0
    clock.in_spare = 0
    clock.sorts += 1
    schedule.clock[0] = clock
    decide(schedule, conditions)


@wp.kernel(grid_stride=True)
def copy_to_current(schedule: Schedule, current: Particles, spare: Particles) -> None:
    row = wp.tid()
    if schedule.clock[0].in_spare == 1:
        copy_records(spare, row, current, row)


@wp.kernel
def end_copy_to_current(schedule: Schedule, fault_flag: wp.array[wp.int32]) -> None:
    """Record that the particles are in the current copy, and tell the host of any fault."""
    schedule.clock[0].in_spare = 0
    if schedule.faulted[0] != 0:
        fault_flag[0] = 1


@wp.kernel
def set_last_step(schedule: Schedule, step: wp.int64) -> None:
    schedule.clock[0].frame_end_limit = step


@wp.kernel
def set_batch_period(schedule: Schedule, steps: int) -> None:
    schedule.clock[0].batch_period = steps


def _describe(fault: np.void) -> str:
    return f"particle {fault['particle']} {MESSAGES[fault['kind']]}"


class HostFlag:
    """A number in host memory that kernels write, so that the host can see it without waiting for them."""

    def __init__(self, device: wp.Device) -> None:
        self._memory = wp.zeros(1, wp.int32, device="cpu", pinned=device.is_cuda)
        self._view = memoryview(self._memory.numpy())
        self.on_device = wp.array(ptr=self._memory.ptr, dtype=wp.int32, shape=1, device=device)

    @property
    def raised(self) -> bool:
        return bool(self._view[0])

    @property
    def value(self) -> int:
        return self._view[0]

    def lower(self) -> None:
        self._view[0] = 0


class StepLoop:
    """Launches frames. Between frames the particles are in the store's `current` copy, and the lists are valid.

    Args:
        steps: The steps that the run took before this solver was made.
        sort_every_frame: For a solver whose sums depend on the order of its lists. A saved state then
            needs no lists, and a resumed run still repeats an unbroken one bit for bit.
        long_batches: For a solver that takes hundreds of steps between sorts.
    """

    def __init__(
        self,
        particles: ParticleStore,
        steps_per_frame: int,
        steps: int,
        sort_every_frame: bool,
        long_batches: bool = False,
    ) -> None:
        require_recent_warp()
        self._particles, self._sort_every_frame = particles, sort_every_frame
        device = particles.device
        clock = Clock()
        clock.steps_done = clock.frame_end = steps
        clock.frame_end_limit = clock.next_forced_sort = clock.lists_expire = NEVER
        clock.skin_limit = math.inf
        schedule = self.schedule = Schedule()
        schedule.clock = wp.array([clock], dtype=Clock, device=device)
        schedule.faulted = wp.zeros(1, wp.int32, device=device)
        schedule.fault = wp.zeros(1, Fault, device=device)
        schedule.steps_per_frame = steps_per_frame
        gpu_batch = _LONG_GPU_BATCH if long_batches else _GPU_BATCH
        schedule.max_batch_length = gpu_batch if device.is_cuda else _CPU_BATCH
        schedule.longest_move = 2.0**30 * min(particles.space.quantum)
        schedule.longest_relative_move = math.inf
        self._conditions = Conditions()
        self._conditions.may_step = wp.zeros(1, wp.int32, device=device)
        self._conditions.must_sort = wp.zeros(1, wp.int32, device=device)
        self._conditions.may_sort = wp.zeros(1, wp.int32, device=device)
        self.fault_flag = HostFlag(device)
        self.batch_period = 0

    def launch_sort(self, sort: Launches) -> None:
        sort()
        launching.launch(end_sort, 1, [self.schedule, self._conditions])

    def launch_frame(
        self, step: StepLaunch, sort: Launches, before_batch: Launches | None = None, starts_frame: bool = True
    ) -> None:
        """Launch the steps and sorts of the next frame. Without `starts_frame`, finish the frame that was paused."""
        schedule, conditions = self.schedule, self._conditions
        current, spare = self._particles.current, self._particles.spare

        def batch() -> None:
            if self.batch_period:  # The previous batch may have had an odd length, and ended in the spare copy.
                launching.launch(copy_to_current, self._particles.capacity, [schedule, current, spare])
            if before_batch:
                before_batch()
            for k in range(0, min(schedule.max_batch_length, self.batch_period or schedule.max_batch_length), 2):
                step(k, current, spare)
                step(k + 1, spare, current)
            launching.launch(end_batch, 1, [schedule, conditions, self._sort_every_frame])

        launching.launch(begin_frame, 1, [schedule, conditions, starts_frame])
        launching.alternate(
            conditions.may_step, conditions.must_sort, conditions.may_sort, batch, partial(self.launch_sort, sort)
        )
        self.launch_copy_to_current()

    def launch_copy_to_current(self) -> None:
        """Copy the particles to the current copy if they are in the spare one, and tell the host of any fault."""
        particles = self._particles
        launching.launch(copy_to_current, particles.capacity, [self.schedule, particles.current, particles.spare])
        launching.launch(end_copy_to_current, 1, [self.schedule, self.fault_flag.on_device])

    def submit(self, launch_frame: Launches, start: int, end: int, work_in_a_step: float) -> None:
        """Take the steps from `start` to `end`, which lie in one frame. `launch_frame` launches that frame's graph.

        One launch does it, unless that could outlast a display's watchdog.
        """
        device, is_cut = self._particles.device, False
        for stop in watchdog.launch_ends(device, work_in_a_step, start, end):
            if is_cut or stop % self.schedule.steps_per_frame:
                self.end_frames_at(stop)
                is_cut = True
            launch_frame()
            if stop < end:
                watchdog.end_launch(device)
        if is_cut:
            self.end_frames_at(NEVER)

    def end_frames_at(self, step: int) -> None:
        """Make the frames that are launched from now on stop at this step. `NEVER` removes the limit."""
        launching.launch(set_last_step, 1, [self.schedule, wp.int64(step)], device=self._particles.device)

    def end_batches_every(self, steps: int) -> None:
        """End a batch at every multiple of this many steps. Frames must be captured again afterwards."""
        self.batch_period = steps
        launching.launch(set_batch_period, 1, [self.schedule, steps], device=self._particles.device)

    def launch_forget_fault(self) -> None:
        """Clear the fault, once the caller has undone its cause. A sort must follow."""
        for array in (self.schedule.faulted, self.schedule.fault, self.fault_flag.on_device):
            launching.copy(array, None)

    def check(self, wait: bool = False, describe: Callable[[np.void], str] = _describe) -> None:
        """Raise `SimulationError` if the device has reported a fault. With `wait`, wait for the device first."""
        if wait or self.fault_flag.raised:
            fault = self.schedule.fault.numpy()[0]
            if fault["kind"]:
                raise SimulationError(f"in frame {fault['step'] // self.schedule.steps_per_frame}, {describe(fault)}.")
