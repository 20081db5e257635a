"""The loop of a rank's steps, as its engine sees it. `host_loop.py` and `nccl_loop.py` are the two ways to run it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

import numpy as np
import warp as wp

from warp_examples.core.launching import Launches
from warp_examples.domain.halo import Halo
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.ranks import AddUp
from warp_examples.particles.columns import Particles
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import Schedule, sort_is_due
from warp_examples.stepping.fork import with_priorities
from warp_examples.stepping.loop import StepLoop

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks


wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

FRESH, STALE = 1, 2  # how a batch ended; until it has, its outcome is 0


@wp.kernel
def count_batch(schedule: Schedule, outcome: wp.array[wp.int32]) -> None:
    """Count a batch's steps. A fault makes the lists stale, so that all ranks stop for the sort that reports it."""
    clock = schedule.clock[0]
    clock.steps_done += wp.int64(clock.batch_length)
    clock.age += clock.batch_length
    clock.in_spare ^= clock.batch_length & 1
    if sort_is_due(clock) or schedule.faulted[0] != 0:
        clock.stale = 1
    schedule.clock[0] = clock
    if outcome.shape[0] > 0:
        outcome[0] = wp.where(clock.stale != 0, STALE, FRESH)


class RankSteps(Protocol):
    """What a loop needs of its engine."""

    @property
    def steps(self) -> int: ...

    @property
    def graph_version(self) -> int: ...

    @property
    def moves_bodies(self) -> bool: ...

    def launch_servos(self, add_up: AddUp) -> None:
        """Make the choices that are due when a batch begins at a multiple of the loop's `batch_period`."""

    def launch_poses(self) -> None:
        """Place the walls for a batch."""

    def launch_step(self, k: int, source: Particles, target: Particles, send: Launches, may_reorder: bool) -> bool:
        """Launch step `k` of a batch. Return whether it was split, and so has called `send` beside its interior.

        Some steps also reorder their work, as `k` decides. A loop whose `k` is always 0 picks those by `may_reorder`.
        """

    def launch_move_bodies(self, k: int, add_up: AddUp) -> None: ...


class RankLoop(StepLoop, ABC):
    """Every rank must make the same calls, with the same kind of loop. Its device must be Warp's current one."""

    exchange: str
    """How the halo travels, in words for the log."""

    def __init__(
        self, engine: RankSteps, particles: ParticleStore, steps_per_frame: int, steps: int, ranks: "MpiRanks"
    ) -> None:
        super().__init__(particles, steps_per_frame, steps, sort_every_frame=False)
        self._engine, self._ranks, self._device = engine, ranks, particles.device
        self.halo: Halo
        self.graphed = True
        self._graphs: dict[Hashable, wp.Graph] = {}
        self._graph_version = 0
        self._clock, self._faulted = HostCopy(self.schedule.clock), HostCopy(self.schedule.faulted)

    @abstractmethod
    def take_steps(self, end: int, age: int) -> tuple[int, bool]:
        """Step until the step `end`, or until any rank has stale lists or a fault, and wait for that.

        `age` is the steps since the last sort. Return the step that was reached, and whether a sort must follow.
        The ghosts are then up to date, but the particles may be in either copy.
        """

    @abstractmethod
    def lay_out_messages(self) -> None:
        """Fit the halo to new links."""

    @abstractmethod
    def outdate_steps(self) -> None:
        """Have the steps' graphs captured again."""

    def take_stepping_time(self) -> float:
        """Return the time of a CPU's steps since the last call [s]. GPUs are assumed to be alike, and return 0."""
        return 0.0

    def timing_interior(self) -> AbstractContextManager[None]:
        """Enclose the launch of the interior's step."""
        return nullcontext()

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

    def _captured(self, launches: Launches) -> wp.Graph:
        with wp.ScopedCapture(self._device) as capture:
            launches()
        return with_priorities(capture.graph)

    def replay(self, name: Hashable, launches: Launches) -> None:
        """Make these launches, from a graph that is captured the first time, and whenever it is out of date."""
        if not self.graphed:
            launches()
            return
        if self._graph_version != self._engine.graph_version:
            self._graphs, self._graph_version = {}, self._engine.graph_version
        if name not in self._graphs:
            self._graphs[name] = self._captured(launches)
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

    def settle(self) -> None:
        """Put the particles in the store's current copy."""
        self.replay("settle", self.launch_copy_to_current)
