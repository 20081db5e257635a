"""The loop of a frame: step until the lists are stale, sort, and go on. It needs no help from the host."""

import math
from collections.abc import Callable, Sequence

import warp as wp

from warp_examples.core.checks import require_recent_warp
from warp_examples.errors import SimulationError
from warp_examples.particles.columns import Particles
from warp_examples.particles.store import ParticleStore, copy_particle
from warp_examples.stepping.clock import Clock, Fault, Schedule, halted
from warp_examples.stepping.faults import MESSAGES

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# Steps in a batch. Stopping one wastes its remaining launches; on a GPU, so does starting the next one.
# The numbers are even, so that every batch starts from the current copy.
_GPU_BATCH, _CPU_BATCH = 8, 2

Launches = Callable[[], None]
StepLaunch = Callable[[int, Particles, Particles], None]
"""Launches step k of a batch, from one copy of the particles into the other."""


@wp.struct
class Conditions:
    """A loop in a graph takes its condition from an array of its own."""

    may_step: wp.array[wp.int32]
    must_sort: wp.array[wp.int32]


@wp.func
def decide(schedule: Schedule, conditions: Conditions) -> None:
    """Choose what comes next: a batch, a sort, or the end of the frame."""
    clock = schedule.clock[0]
    left = int(wp.min(clock.steps_due - clock.steps_done, wp.int64(schedule.batch)))
    length = wp.min(left, clock.longest_life - clock.age)
    running = not halted(schedule)
    schedule.clock[0].was_halted = wp.where(running, 0, 1)
    schedule.clock[0].batch_length = length
    conditions.may_step[0] = wp.where(running and clock.stale == 0 and length > 0, 1, 0)
    conditions.must_sort[0] = wp.where(running and clock.stale != 0, 1, 0)


@wp.kernel
def add_steps(schedule: Schedule, conditions: Conditions, steps: int) -> None:
    schedule.clock[0].steps_due += wp.int64(steps)
    decide(schedule, conditions)


@wp.kernel
def end_batch(schedule: Schedule, conditions: Conditions, sort_every_frame: bool) -> None:
    clock = schedule.clock[0]
    clock.steps_done += wp.int64(clock.batch_length)
    clock.age += clock.batch_length
    clock.in_spare = clock.batch_length & 1
    if clock.age >= clock.longest_life or (sort_every_frame and clock.steps_done == clock.steps_due):
        clock.stale = 1
    schedule.clock[0] = clock
    decide(schedule, conditions)


@wp.kernel
def end_sort(schedule: Schedule, conditions: Conditions) -> None:
    clock = schedule.clock[0]
    clock.stale = 0
    clock.age = 0
    clock.in_spare = 0
    clock.sorts += 1
    schedule.clock[0] = clock
    decide(schedule, conditions)


@wp.kernel(grid_stride=True)
def bring_back(schedule: Schedule, current: Particles, spare: Particles) -> None:
    row = wp.tid()
    if schedule.clock[0].in_spare == 1:
        copy_particle(spare, row, current, row)


@wp.kernel
def end_frame(schedule: Schedule, alarm: wp.array[wp.int32]) -> None:
    schedule.clock[0].in_spare = 0
    if schedule.faulted[0] != 0:
        alarm[0] = 1


class HostFlag:
    """A number in host memory that kernels write, so that the host can see it without waiting for them."""

    def __init__(self, device: wp.Device) -> None:
        self._memory = wp.zeros(1, wp.int32, device="cpu", pinned=device.is_cuda)
        self._view = memoryview(self._memory.numpy())
        self.on_device = wp.array(ptr=self._memory.ptr, dtype=wp.int32, shape=1, device=device)

    @property
    def raised(self) -> bool:
        return bool(self._view[0])

    def lower(self) -> None:
        self._view[0] = 0


class StepLoop:
    """Launches frames. Between them the particles are in the store's `current` copy, and the lists are valid.

    Args:
        frame: The frames that came before this solver was made.
        sort_every_frame: For a solver whose sums depend on the order of its lists. A saved state then
            needs none of them, and a resumed run still repeats an unbroken one bit for bit.
    """

    def __init__(self, particles: ParticleStore, steps_per_frame: int, frame: int, sort_every_frame: bool) -> None:
        require_recent_warp()
        self._particles, self._sort_every_frame = particles, sort_every_frame
        device = particles.device
        clock = Clock()
        clock.steps_done = clock.steps_due = frame * steps_per_frame
        clock.skin_limit = math.inf
        schedule = self.schedule = Schedule()
        schedule.clock = wp.array([clock], dtype=Clock, device=device)
        schedule.faulted = wp.zeros(1, wp.int32, device=device)
        schedule.fault = wp.zeros(1, Fault, device=device)
        schedule.steps_per_frame = steps_per_frame
        schedule.batch = _GPU_BATCH if device.is_cuda else _CPU_BATCH
        schedule.longest_step = 2.0**30 * min(particles.space.quantum)
        self._conditions = Conditions()
        self._conditions.may_step = wp.zeros(1, wp.int32, device=device)
        self._conditions.must_sort = wp.zeros(1, wp.int32, device=device)
        self._alarm = HostFlag(device)

    def launch_sort(self, sort: Launches) -> None:
        sort()
        wp.launch(end_sort, 1, [self.schedule, self._conditions])

    def launch_steps(self, steps: int, step: StepLaunch, sort: Launches, before_batch: Launches | None = None) -> None:
        """Launch `steps` more steps, and any that are owed from a pause, with the sorts that they need."""
        schedule, conditions = self.schedule, self._conditions
        current, spare = self._particles.current, self._particles.spare

        def batch() -> None:
            if before_batch:
                before_batch()
            for k in range(0, schedule.batch, 2):
                step(k, current, spare)
                step(k + 1, spare, current)
            wp.launch(end_batch, 1, [schedule, conditions, self._sort_every_frame])

        def sort_and_go_on() -> None:
            self.launch_sort(sort)
            wp.capture_while(conditions.may_step, batch)

        # Run batches of steps until the lists are stale. Then, as often as needed, sort and run more batches.
        # A step's `k` is its place in its batch.
        wp.launch(add_steps, 1, [schedule, conditions, steps])
        wp.capture_while(conditions.may_step, batch)
        wp.capture_while(conditions.must_sort, sort_and_go_on)
        wp.launch(bring_back, self._particles.capacity, [schedule, current, spare])
        wp.launch(end_frame, 1, [schedule, self._alarm.on_device])

    def check(self, wait: bool = False, wall_names: Sequence[str] = ()) -> None:
        """Raise `SimulationError` if the device has reported a fault. With `wait`, ask it now."""
        if wait or self._alarm.raised:
            fault = self.schedule.fault.numpy()[0]
            if fault["kind"]:
                wall = repr(wall_names[fault["wall"]]) if wall_names else ""
                what = MESSAGES[fault["kind"]].format(wall=wall)
                frame = fault["step"] // self.schedule.steps_per_frame
                raise SimulationError(f"in frame {frame}, particle {fault['particle']} {what}.")
