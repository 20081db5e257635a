"""The loop of a frame on several ranks. The host drives it, since the ranks must agree after every step.

    GPU    | unpack | border's step | pack |
                                    | interior's step            |
    host   | launch |                      | ghosts on their way | agree | what is left of the transfer |

The *border* is the blocks of rows that have a particle to send. A CPU cannot work while it copies, so it takes the
whole step at once, and then sends.
"""

import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.domain.halo import Halo
from warp_examples.domain.host_copy import HostCopy
from warp_examples.particles.columns import Particles
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER, Schedule, sort_is_due
from warp_examples.stepping.loop import HostFlag, Launches, StepLoop

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks, Transfer

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_FRESH, _STALE, _FAULTED = range(1, 4)  # how a step ended; until it has, the flag is 0
_LONGEST_WATCH = 2.0  # [s]; a device that has failed raises no flag, and only a real wait reports that


@wp.kernel
def end_step(schedule: Schedule, outcome: wp.array[wp.int32]) -> None:
    clock = schedule.clock[0]
    clock.steps_done += wp.int64(1)
    clock.age += 1
    clock.in_spare = 1 - clock.in_spare
    if sort_is_due(clock):
        clock.stale = 1
    schedule.clock[0] = clock
    outcome[0] = wp.where(schedule.faulted[0] != 0, _FAULTED, wp.where(clock.stale != 0, _STALE, _FRESH))


class Lockstep(StepLoop):
    """A loop whose batches are one step long, so that a step's `k` is always 0."""

    def __init__(self, particles: ParticleStore, steps_per_frame: int, steps: int, ranks: "MpiRanks") -> None:
        super().__init__(particles, steps_per_frame, steps, sort_every_frame=False)
        self.schedule.max_batch_length = 1
        self.set_clock(frame_end=NEVER)
        self._ranks, self._device = ranks, particles.device
        self.halo = Halo(particles, ranks.size)
        self.graphed = True
        self._graphs: dict[Hashable, wp.Graph] = {}
        self._graph_version = 0
        self._outcome = HostFlag(self._device)
        self._in_spare = False
        self._stepping_time = 0.0
        self._transfer: Transfer | None = None
        self._clock, self._faulted = HostCopy(self.schedule.clock), HostCopy(self.schedule.faulted)

    def launch_report(self) -> None:
        """Queue the copies that update `reported_clock` and `has_reported_fault`."""
        self._clock.launch_read(self.schedule.clock)
        self._faulted.launch_read(self.schedule.faulted)

    @property
    def reported_clock(self) -> np.void:
        return self._clock.values[0]  # type: ignore[no-any-return]

    @property
    def has_reported_fault(self) -> bool:
        return bool(self._faulted.values[0])

    def set_clock(self, **values: float) -> None:
        clock = self.schedule.clock.numpy().copy()
        for name, value in values.items():
            clock[name] = value
        self.schedule.clock.assign(clock)

    def follow_graph_version(self, graph_version: int) -> None:
        """Drop the captured graphs if `graph_version` has changed, which means that their arguments are out of date."""
        if graph_version != self._graph_version:
            self._graphs, self._graph_version = {}, graph_version

    def replay(self, name: Hashable, launches: Launches) -> None:
        """Make these launches, from a graph that is captured the first time."""
        if not self.graphed:
            launches()
            return
        if name not in self._graphs:
            with wp.ScopedCapture(self._device) as capture:
                launches()
            self._graphs[name] = capture.graph
        wp.capture_launch(self._graphs[name])

    def wait_for_device(self, name: str, meanwhile: Callable[[], None] | None = None) -> None:
        if self._device.is_cpu:
            return
        if self._ranks.recorder:
            self._ranks.recorder.wait(name, meanwhile=meanwhile)
            return
        if meanwhile:
            meanwhile()
        wp.synchronize_stream(self._device)

    def take_step(self, kind: Hashable, step: Callable[[Particles, Particles], None], on_fault: Launches) -> bool:
        """Take one step on every rank, and return whether any rank's lists are now stale.

        `step` launches the step from one copy of the particles into the other, and must pack the halo from the second.
        It must make the same launches for the same `kind`.
        """
        source, target = self._particles.current, self._particles.spare
        if self._in_spare:
            source, target = target, source

        def launches() -> None:
            self.halo.launch_unpack(source)
            step(source, target)
            wp.launch(end_step, 1, [self.schedule, self._outcome.on_device])

        self._outcome.lower()
        self.halo.is_packed.lower()
        start = time.perf_counter()
        self.replay((kind, self._in_spare), launches)
        if self._device.is_cpu:
            self._stepping_time += time.perf_counter() - start
        self._in_spare = not self._in_spare
        self.wait_for_device("step", meanwhile=self._send_early)
        if self._outcome.value == _FAULTED:
            on_fault()
        is_stale = self._ranks.any(self._outcome.value == _STALE, "step")
        if self._transfer is None:
            self._ranks.transfer(self.halo.outgoing.by_rank, self.halo.incoming.by_rank, "ghosts")
        else:
            self._ranks.finish_transfer(self._transfer, "ghosts")
        return is_stale

    def take_stepping_time(self) -> float:
        """Return the time of a CPU's steps since the last call [s]. GPUs are assumed to be alike, and return 0."""
        seconds, self._stepping_time = self._stepping_time, 0.0
        return seconds

    def _send_early(self) -> None:
        """Send the ghosts as soon as they are packed, and keep them moving for as long as the device works."""
        deadline = time.perf_counter() + _LONGEST_WATCH
        while not self.halo.is_packed.raised:
            if time.perf_counter() > deadline:
                wp.synchronize_stream(self._device)
                break
        self._transfer = self._ranks.start_transfer(self.halo.outgoing.by_rank, self.halo.incoming.by_rank)
        while not (self._outcome.raised or self._transfer.has_arrived() or time.perf_counter() > deadline):
            pass

    def settle(self) -> None:
        """Put the particles, with the latest ghosts, in the store's current copy."""
        particles = self._particles

        def launches() -> None:
            self.halo.launch_unpack(particles.spare if self._in_spare else particles.current, is_last=True)
            self.launch_copy_to_current()

        self.replay(("settle", self._in_spare), launches)
        self._in_spare = False
