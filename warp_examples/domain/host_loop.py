"""A rank's loop in which the host drives each step, and MPI carries the halo. It serves CPUs, and GPUs without NCCL.

    GPU    | unpack | border's step | pack |
                    | interior's step                            |
    host   | launch |                      | ghosts on their way | agree | what is left of the transfer |

A CPU cannot work while it copies, so it takes the whole step at once, and then sends. Each batch is one step long, so a
step's `k` is always 0.
"""

import time
from functools import partial
from typing import TYPE_CHECKING

import warp as wp

from warp_examples.core.launching import Launches
from warp_examples.domain.halo import Halo
from warp_examples.domain.rank_loop import STALE, RankLoop, RankSteps, count_batch
from warp_examples.particles.columns import Particles
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import HostFlag

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks, Transfer

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_LONGEST_WATCH = 2.0  # [s]; a device that has failed raises no flag, and only a real wait reports that


@wp.kernel
def raise_flag(flag: wp.array[wp.int32]) -> None:
    flag[0] = 1


class HostLoop(RankLoop):
    def __init__(
        self,
        engine: RankSteps,
        particles: ParticleStore,
        steps_per_frame: int,
        steps: int,
        ranks: "MpiRanks",
        why_not_nccl: str,
        reorder_every: int,
    ) -> None:
        super().__init__(engine, particles, steps_per_frame, steps, ranks)
        self.exchange = f"MPI through the host, since {why_not_nccl}"
        self.schedule.max_batch_length = 1
        self.set_clock(frame_end=NEVER)
        self.halo = Halo(particles, self.schedule, ranks.size, directly=False)
        self._is_packed, self._outcome = HostFlag(self._device), HostFlag(self._device)
        self._stepping_time, self._reorder_every = 0.0, reorder_every
        self._transfer: Transfer | None = None

    def lay_out_messages(self) -> None:
        if self.halo.lay_out(self.halo.links.outgoing, self.halo.links.incoming):
            self.outdate_steps()

    def outdate_steps(self) -> None:
        self._graphs.clear()

    def take_steps(self, end: int, age: int) -> tuple[int, bool]:
        start = step = self._engine.steps
        copies, is_stale = (self._particles.current, self._particles.spare), False
        while step < end and not is_stale:
            if self.batch_period and step % self.batch_period == 0:
                self._engine.launch_servos(self._ranks.add_up)
            taken = step - start
            may_reorder = (age + taken) % self._reorder_every == 0
            launches = partial(self._launch_step, copies[taken % 2], copies[1 - taken % 2], taken > 0, may_reorder)
            is_stale = self._take_step(("step", taken % 2, taken > 0, may_reorder), launches)
            step += 1
        latest = (step - start) % 2
        self.replay(("unpack", latest), partial(self.halo.launch_unpack, 0, copies[latest]))
        return step, is_stale

    def _launch_step(self, source: Particles, target: Particles, unpacks: bool, may_reorder: bool) -> None:
        def pack() -> None:
            self.halo.launch_pack(0, target)
            wp.launch(raise_flag, 1, [self._is_packed.on_device])

        if unpacks:
            self.halo.launch_unpack(0, source)
        self._engine.launch_poses()
        if not self._engine.launch_step(0, source, target, pack, may_reorder):
            pack()
        if not self._engine.moves_bodies:
            self._launch_end()

    def _launch_end(self) -> None:
        wp.launch(count_batch, 1, [self.schedule, self._outcome.on_device])

    def _take_step(self, name: tuple[object, ...], launches: Launches) -> bool:
        """Take one step on every rank, and return whether any rank's lists are now stale."""
        self._outcome.lower()
        self._is_packed.lower()
        start = time.perf_counter()
        self.replay(name, launches)
        if self._device.is_cpu:
            self._stepping_time += time.perf_counter() - start
        if self._engine.moves_bodies:  # The ranks pool their loads through the host, which no graph can do.
            self._engine.launch_move_bodies(0, self._ranks.add_up)
            self._launch_end()
        self.wait_for_device("step", meanwhile=self._send_early)
        is_stale = self._ranks.any(self._outcome.value == STALE, "step")
        if self._transfer is None:
            self._ranks.transfer(self.halo.outgoing.by_rank, self.halo.incoming.by_rank, "ghosts")
        else:
            self._ranks.finish_transfer(self._transfer, "ghosts")
        return is_stale

    def _send_early(self) -> None:
        """Send the ghosts as soon as they are packed, and keep them moving for as long as the device works."""
        deadline = time.perf_counter() + _LONGEST_WATCH
        while not self._is_packed.raised:
            if time.perf_counter() > deadline:
                wp.synchronize_stream(self._device)
                break
        self._transfer = self._ranks.start_transfer(self.halo.outgoing.by_rank, self.halo.incoming.by_rank)
        while not (self._outcome.raised or self._transfer.has_arrived() or time.perf_counter() > deadline):
            pass

    def take_stepping_time(self) -> float:
        seconds, self._stepping_time = self._stepping_time, 0.0
        return seconds
