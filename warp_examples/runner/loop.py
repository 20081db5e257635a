"""The frame loop."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import timing
from timing.log.records import Record
from timing.log.writer import LogWriteError
from warp_examples.core.simulation import Ending, Simulation
from warp_examples.domain.ranks import Ranks
from warp_examples.render.output import Output
from warp_examples.runner.signals import StopRequest

_POLL_EVERY_S = 0.02


class FrameLoop:
    def __init__(
        self,
        recorder: timing.Recorder,
        solver: Simulation,
        options: Namespace,
        queue: timing.EmulatedQueue | None,
        outputs: list[Output],
        ranks: Ranks,
        ending: Ending | None = None,
    ) -> None:
        self._outputs, self._ranks, self._ending = outputs, ranks, ending
        self.log_failure: LogWriteError | None = None
        """The log's write error, which ends the loop as the failure of any other output does."""
        self._recorder, self._solver, self._options, self._queue = recorder, solver, options, queue
        self._last_finished: Record | None = None
        self._finished_by = 0.0
        self._next_poll = 0.0
        if options.readback == "positions":
            _ = solver.position_buffer  # Allocate the buffer now, so that the first frame does not pay for it.

    def submit(self, name: str, *works: Callable[[], object]) -> None:
        with self._recorder.submit(name):
            for work in works:
                if self._queue:
                    self._queue.launch(work)
                else:
                    work()

    def _step(self) -> None:
        solver = self._solver
        if self._options.readback == "summary":  # In a separate scope, the device would idle before the sums.
            self.submit("step", solver.step, solver.measure)
        else:
            self.submit("step", solver.step)

    def _note_count(self) -> None:
        """Log a count that changes. Reading it waits for the device, so the wait is timed as such first."""
        if self._solver.count_changes:
            self._recorder.wait("count")
            self._recorder.note(particles=int(self._solver.count))

    def _read_back(self) -> None:
        recorder, solver = self._recorder, self._solver
        if self._options.readback == "summary":
            totals = recorder.readback(solver.totals, name="summary", reuse=True)
            solver.check()
            values = solver.interpret(totals)
            recorder.note(**values)
            if "particles" not in values:
                self._note_count()
        elif self._options.readback == "positions":
            self._note_count()
            buffer = solver.position_buffer  # the recorder reuses its own buffer for as long as this array lasts
            self.submit("gather", lambda: solver.positions)
            recorder.readback(buffer, name="positions", reuse=True)
        elif self._options.timing == "sync":
            self._note_count()

    def _check_ending(self, frame: int) -> None:
        """Make any check that is due. The wait for the frame's steps, the check's work and its copy are timed apart."""
        if self._ending and self._ending.is_due_after(frame + 1):
            self._recorder.wait("until")
            self.submit("until", self._ending.launch)
            self._recorder.wait("until")
            self._ending.judge(partial(self._recorder.readback, name="until"))

    @property
    def has_reached_its_ending(self) -> bool:
        return self._ending is not None and self._ending.is_reached

    def _write(self, frame: int) -> None:
        for output in self._outputs:
            if output.wants(frame):
                if self._options.timing == "async":  # so that render holds none of the simulation's time
                    self._recorder.wait("render")
                with self._recorder.render():
                    self._solver.check()
                    output.write(frame)

    def _out_of_time(self, frame: int, deadline: float) -> bool:
        """Whether one more frame, queued behind the frames in flight, would end after the deadline."""
        last, now = self._last_finished, time.perf_counter()
        if last is None or now > self._next_poll:  # On a GPU, asking takes longer than a small frame does.
            last, self._next_poll = self._recorder.last_frame, now + _POLL_EVERY_S
        if last is None:
            return now > deadline
        each, behind = last["execute_ms"] / 1e3, frame - last["frame"]
        if last is not self._last_finished:  # A GPU's records come in batches, so this frame may stay the last a while.
            self._last_finished, self._finished_by = last, now
        return max(now + each, self._finished_by + behind * each) > deadline

    def _take_frame(self, frame: int, is_budgeted: bool) -> None:
        with self._recorder.frame(), self._ranks.recorded_by(self._recorder):
            self._step()
            self._read_back()
            self._check_ending(frame)
            if self._ranks.size > 1:
                self._recorder.note(**self._solver.rank_values())  # type: ignore[attr-defined]
            self._write(frame)
            if is_budgeted:
                self._recorder.wait("first frame")  # nothing can be budgeted until one frame's cost is known

    def run(self, frames: range, stop: StopRequest) -> None:
        limit, rate = self._options.time_limit, self._options.rate
        due = start = time.perf_counter()
        for frame in frames:
            if rate:
                while (pause := due - time.perf_counter()) > 0 and not stop.made:
                    time.sleep(min(pause, 0.1))
                due = max(due, time.perf_counter() - 1 / rate) + 1 / rate
            while not self._ranks.any(stop.made) and any(output.is_pausing() for output in self._outputs):
                pass
            is_late = bool(limit) and frame > frames.start + 2 and self._out_of_time(frame, start + limit)
            has_ended = self.log_failure is not None or any(output.finished for output in self._outputs)
            if self._ranks.any(stop.made or is_late or has_ended or self.has_reached_its_ending):
                return
            try:
                self._take_frame(frame, is_budgeted=bool(limit) and frame == frames.start)
            except LogWriteError as error:
                self.log_failure = error
