"""The output of `--save`, which no other output may put at risk."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import warp as wp

import timing
from timing.support.outputs import OutputError
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.files.resuming import Mark, note_of
from warp_examples.files.states import COMMENT, write_state
from warp_examples.render.output import Output

STATE_BYTES = 600
"""An upper bound on a state's bytes for each particle, on the disk or in memory while it is written."""
_BYTES_BESIDE_PARTICLES = 16_000


class DiskReservation:
    """Reserves disk space for the state in a file with no name, so that other outputs cannot fill the disk."""

    def __init__(self, state: Path) -> None:
        self._folder = Path(os.path.realpath(state)).parent
        self._file: IO[bytes] | None = None
        self._held = self._asked_for = self._for_the_scene = 0

    def allow_for(self, solver: Simulation) -> None:
        surfaces = solver.scenery().surfaces
        self._for_the_scene = _BYTES_BESIDE_PARTICLES + 2 * sum(s.vertices.nbytes + s.faces.nbytes for s in surfaces)

    def _grow_to(self, nbytes: int) -> bool:
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            os.posix_fallocate(self._file.fileno(), self._held, nbytes - self._held)
        except OSError:
            if self._file:
                self._file.truncate(self._held)  # a call that fails may have taken all that was free
            return False
        self._held = nbytes
        return True

    def keep(self, particles: int) -> None:
        """Reserve space for this many particles, or a part of it if the disk is short: most states are far smaller."""
        needed = self._for_the_scene + STATE_BYTES * particles
        if needed > self._asked_for and hasattr(os, "posix_fallocate"):
            self._asked_for = needed
            for nbytes in (needed, needed // 2, needed // 4):
                if nbytes <= self._held or self._grow_to(nbytes):
                    break

    def release(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._held, self._asked_for = None, 0, 0


class GuardedOutput(Output):
    """An output whose failure ends the run only after the frame, when the state can be saved."""

    def __init__(self, flag: str, output: Output, reservation: DiskReservation | None) -> None:
        self.flag, self._output, self._reservation = flag, output, reservation
        self.failure: OutputError | None = None

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self.failure is not None or self._output.finished

    def wants(self, frame: int) -> bool:
        return self._output.wants(frame)

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver = solver
        self._output.attach(solver, recorder)

    def write(self, frame: int) -> None:
        if self._reservation:
            self._reservation.keep(self._solver.count)
        try:
            self._output.write(frame)
        except OutputError as error:
            self.failure = error

    def mark(self) -> Mark | None:
        with suppress(OSError):  # somebody may have removed the output
            return self._output.mark()
        return None

    def is_pausing(self) -> bool:
        return self._output.is_pausing()


class Checkpoint(Output):
    """Saves the state after each `every` frames, if that is not 0, and at the end.

    The checkpoint comes after the `others` in each frame, and notes how far they have come. `marks` belong to earlier
    outputs that this run does not write.
    """

    def __init__(
        self,
        path: Path,
        every: int,
        labels: dict[str, Any],
        others: Sequence[GuardedOutput],
        marks: Sequence[Mark],
        reservation: DiskReservation | None,
    ) -> None:
        self._path, self.every, self._labels = path, every, labels
        self._others, self._marks, self._reservation = others, marks, reservation

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._recorder = solver, recorder
        if self._reservation:
            self._reservation.allow_for(solver)
            self._reservation.keep(solver.count)

    def wants(self, frame: int) -> bool:
        return self.every > 0 and (frame + 1) % self.every == 0

    def _write_state(self, labels: dict[str, Any], read: Reader) -> None:
        write_state(self._path, labels | self._solver.state(read))

    def _save(self, read: Reader) -> None:
        marks = [*self._marks, *filter(None, (other.mark() for other in self._others))]
        unwritten = [other.flag for other in self._others if other.failure]
        if self._reservation:
            self._reservation.release()
        self._write_state(self._labels | {COMMENT: note_of(marks, unwritten)}, read)

    def write(self, frame: int) -> None:
        self._save(partial(self._recorder.readback, name="state"))
        if self._reservation:
            self._reservation.keep(self._solver.count)

    def save_at_the_end(self, is_finished: bool = False) -> None:
        """Save the last state. With `is_finished`, the run is complete even if it had planned more frames."""
        if is_finished:
            self._labels = self._labels | {"frames": self._solver.frame}
        self._save(wp.array.numpy)


class SharedCheckpoint(Checkpoint):
    """A checkpoint in which every rank takes part."""

    _solver: Any

    def _write_state(self, labels: dict[str, Any], read: Reader) -> None:
        self._solver.write_state(self._path, labels, read)
