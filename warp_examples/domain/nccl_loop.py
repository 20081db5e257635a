"""A rank's loop in which a batch of steps is one graph, and NCCL carries the halo from GPU to GPU inside it.

    one step   | border's step | pack | ghosts on their way | unpack |
               | interior's step                                     | agree |

After each step the ranks agree on the clock's `batch_length`, so a step that makes any rank's lists stale ends the
batch on all. NCCL's calls cannot be inside a conditional node. So the later steps still send, but neither pack nor
unpack. The host launches as many batches at once as it expects the lists to last, and then waits.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.domain.halo import Halo
from warp_examples.domain.host_copy import HostCopy
from warp_examples.domain.nccl import Nccl
from warp_examples.domain.rank_loop import RankLoop, RankSteps, count_batch
from warp_examples.particles.columns import Particles
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import Schedule
from warp_examples.stepping.loop import Conditions, decide

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_BATCH = 8  # steps; the number is even, so that a full batch ends in the current copy of the particles
_MOST_BATCHES_AT_ONCE = 16
_SURE_LIFE = 0.9  # A list is expected to last this much of the last one's life.
_MARGIN, _MARGIN_PARTICLES = 1.1, 64  # A message has this much extra space, so that its graph outlasts migrations.


@wp.kernel
def begin_batch(schedule: Schedule, conditions: Conditions, end: wp.array[wp.int64]) -> None:
    schedule.clock[0].frame_end = end[0]
    decide(schedule, conditions)
    if conditions.may_step[0] == 0:
        schedule.clock[0].batch_length = 0


def message_lengths(links: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return how many particles each rank's message has space for. Both of its ends work out the same number."""
    wanted = (_MARGIN * links).astype(np.int64) + _MARGIN_PARTICLES * (links > 0)
    still_suits = (links <= earlier) & (earlier <= _MARGIN**2 * wanted + 2 * _MARGIN_PARTICLES)
    return np.where(still_suits, earlier, wanted)


def batches_to_launch(steps_left: int, age: int, last_life: int) -> int:
    """Return how many batches to launch before looking at the clock. Any that follow a stale one are wasted."""
    expected = _SURE_LIFE * last_life - age if age < last_life else (age - last_life) / 2
    return min(math.ceil(steps_left / _BATCH), max(1, round(expected / _BATCH)), _MOST_BATCHES_AT_ONCE)


class NcclLoop(RankLoop):
    exchange = "NCCL, inside the steps' graphs"

    def __init__(
        self,
        engine: RankSteps,
        particles: ParticleStore,
        steps_per_frame: int,
        steps: int,
        ranks: "MpiRanks",
        nccl: Nccl,
    ) -> None:
        super().__init__(engine, particles, steps_per_frame, steps, ranks)
        self.schedule.max_batch_length = _BATCH
        self.halo, self._nccl = Halo(particles, self.schedule, ranks.size, directly=True), nccl
        self._sent = self._received = np.zeros(ranks.size, np.int64)
        self._end = HostCopy(wp.empty(1, wp.int64))
        self._batch: wp.Graph | None = None
        self._batch_is_for: object = None
        # The clock's own `usual_life` can differ between ranks, and all must launch the same number of batches.
        self._last_life = 0

    def lay_out_messages(self) -> None:
        links = self.halo.links
        sent, received = message_lengths(links.outgoing, self._sent), message_lengths(links.incoming, self._received)
        are_as_long = np.array_equal(sent, self._sent) and np.array_equal(received, self._received)
        self._sent, self._received = sent, received
        if self.halo.lay_out(sent, received) or not are_as_long:
            self.outdate_steps()

    def outdate_steps(self) -> None:
        self._batch_is_for = None

    def take_steps(self, end: int, age: int) -> tuple[int, bool]:
        step, is_for = self._engine.steps, (self._engine.graph_version, self._ranks.recorder, self.graphed)
        # NCCL needs all ranks to capture together. The agreement also finds a rank that has failed, or is elsewhere.
        must_capture = self._ranks.any(is_for != self._batch_is_for, "step")
        with self._ranks.committed():
            if must_capture:
                self._capture_batch()
                self._batch_is_for = is_for
            self._end.values[0] = end
            while True:
                for _ in range(batches := batches_to_launch(end - step, age, self._last_life)):
                    if self._batch:
                        wp.capture_launch(self._batch)
                    else:
                        self._launch_batch()
                if self._ranks.recorder and batches > 1:
                    # Reading this has the timer write its earlier frames now, and not while the GPU idles between two.
                    _ = self._ranks.recorder.last_frame
                self.wait_for_device("step", meanwhile=self._nccl.wait)
                clock = self.reported_clock
                step, age, is_stale = int(clock["steps_done"]), int(clock["age"]), bool(clock["stale"])
                if is_stale:
                    self._last_life = age
                if is_stale or step >= end:
                    return step, is_stale

    def _capture_batch(self) -> None:
        # NCCL connects two ranks at their first message, which had better not be in a capture.
        self._nccl.launch_transfer(self.halo.outgoing.by_rank, self.halo.incoming.by_rank)
        self._batch = self._captured(self._launch_batch) if self.graphed else None

    def _launch_batch(self) -> None:
        engine, schedule, copies = self._engine, self.schedule, (self._particles.current, self._particles.spare)
        wp.launch(begin_batch, 1, [schedule, self._conditions, self._end.on_device])
        if self.batch_period:  # The previous batch may have had an odd length, and ended in the spare copy.
            self.launch_copy_to_current()
            engine.launch_servos(self._launch_add_up)
        engine.launch_poses()
        for k in range(_BATCH):
            source, target = copies[k % 2], copies[1 - k % 2]
            has_sent = engine.launch_step(k, source, target, partial(self._launch_send, k, target), may_reorder=True)
            if engine.moves_bodies:
                engine.launch_move_bodies(k, self._launch_add_up)
            if k + 1 < _BATCH:
                self._launch_agree("batch_length", "least")
            else:
                wp.launch(count_batch, 1, [schedule, None])
                self._launch_agree("stale", "greatest")
            if not has_sent:  # Coming after the agreement, this holds no waiting for a slower rank.
                self._launch_send(k, target)
        self._clock.launch_read(schedule.clock)

    def _launch_send(self, k: int, particles: Particles) -> None:
        halo = self.halo
        halo.launch_pack(k, particles)
        with self._timing("ghosts", nbytes=sum(words.size * 8 for words in halo.outgoing.by_rank.values())):
            self._nccl.launch_transfer(halo.outgoing.by_rank, halo.incoming.by_rank)
        halo.launch_unpack(k, particles)

    def _launch_agree(self, field: str, operation: str) -> None:
        """Give a field of every rank's clock the least or the greatest of their values."""
        clock = self.schedule.clock
        offset = self._clock.values.dtype.fields[field][1]  # type: ignore[index]
        with self._timing("step", waiting=True):
            self._nccl.launch_reduce(wp.array(ptr=clock.ptr + offset, dtype=wp.int32, shape=1), operation)

    def _launch_add_up(self, wholes: wp.array) -> None:
        with self._timing("totals", waiting=True):
            self._nccl.launch_reduce(wholes, "total")

    def _timing(self, name: str, waiting: bool = False, nbytes: int | None = None) -> AbstractContextManager[None]:
        recorder = self._ranks.recorder
        if recorder and self._device.is_capturing:
            return recorder.communicate(name, waiting=waiting, nbytes=nbytes)
        return nullcontext()

    def timing_interior(self) -> AbstractContextManager[None]:
        """The timer counts an exchange as hidden only if a scope marks the work that runs beside it."""
        recorder = self._ranks.recorder
        return recorder.submit("interior") if recorder and self._device.is_capturing else nullcontext()
