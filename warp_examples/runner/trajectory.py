"""The output of `--dump`."""

import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import timing
from timing.support.claims import Claims
from timing.support.holds import free_name_beside, tell, unless_held, write_around
from timing.support.outputs import emptied, has_content, is_stream, naming_failure, replacing
from warp_examples.core.simulation import Simulation
from warp_examples.files.resuming import Mark, Resume, mark_of
from warp_examples.files.trajectories import DUMP, last_snapshot_until, positions_in, write_snapshot
from warp_examples.render.output import Output


class Trajectory(Output):
    """Writes a LAMMPS dump. A resumed run continues after the last snapshot that its state had reached.

    If the scene gives `steps_per_frame`, another run's dump is refused before the solver is made.
    """

    def __init__(
        self, path: Path, every: int, claims: Claims, resume: Resume | None, steps_per_frame: int | None
    ) -> None:
        self._path, self.every = path, every
        self._resume = resume if has_content(path) else None
        self._last_start: int | None = None
        self._end = 0
        self._last_step = -1
        self._earlier_mark = self._resume.take_mark(path) if self._resume else None
        # The state's checksum of the dump counts as our signature.
        claims.claim(path, replace(DUMP, is_own=lambda path: True) if self._earlier_mark else DUMP)
        self._is_proven: bool | None = None
        if self._resume and steps_per_frame:
            self._find_place(self._resume, steps_per_frame)

    def _find_place(self, resume: Resume, steps_per_frame: int) -> None:
        step = resume.frame * steps_per_frame
        kept = last_snapshot_until(self._path, step)
        self._is_proven = self._earlier_mark is not None
        if kept:
            self._end, self._last_step = kept.end, kept.step
            if not self._is_proven:
                shows_the_state = resume.is_at(positions_in(self._path, kept)) if kept.step == step else None
                resume.require_own(self._path, shows_the_state)
                self._is_proven = bool(shows_the_state)

    def _rewind(self) -> None:
        """Cut the dump back to the saved frame. If the later snapshots may be another run's, keep a copy of them."""
        if not self._is_proven and self._path.stat().st_size > self._end:
            aside = free_name_beside(self._path)
            with self._path.open("rb") as dump, replacing(aside) as copy:
                dump.seek(self._end)
                shutil.copyfileobj(dump, copy)
            warnings.warn(f"the snapshots of {self._path} after the saved frame are now in {aside}", stacklevel=2)
        self._change(lambda: os.truncate(self._path, self._end))

    def _change(self, action: Callable[[], None]) -> None:
        """Change the dump. If it stays held, all of it goes on in a stand-in."""
        with naming_failure(self._path):
            if not unless_held(self._path, action):
                self._path = write_around(self._path, self._continue_in)
                action()

    def _continue_in(self, path: Path) -> None:
        """Make `path` end with the last snapshot. It may be the dump itself, if that has just come free."""
        if path != self._path and not unless_held(self._path, partial(shutil.copyfile, self._path, path)):
            tell(f"{self._path} cannot be read either, so it alone has the snapshots up to step {self._last_step:,}")
            path.touch()
            self._end, self._last_start = 0, None
        os.truncate(path, self._end)

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._read = solver, partial(recorder.readback, name="dump")
        self._materials = solver.scenery().categories.get("material", [])
        if self._resume:
            if self._is_proven is None:
                self._find_place(self._resume, solver.steps_per_frame)
            self._rewind()
        elif has_content(self._path):
            with naming_failure(self._path):
                self._path = emptied(self._path)

    def wants(self, frame: int) -> bool:
        return (frame + 1) % self.every == 0

    def write(self, frame: int) -> None:
        solver, step = self._solver, self._solver.frame * self._solver.steps_per_frame
        if step > self._last_step:  # After a failure, an earlier try may have written this frame already.
            self._change(partial(self._append, step, solver.snapshot(self._read)))

    def _append(self, step: int, rows: dict[str, np.ndarray]) -> None:
        solver = self._solver
        end = write_snapshot(self._path, self._end, step, rows, solver.periodic, self._materials, solver.tilts)
        self._last_start, self._end, self._last_step = self._end, end, step

    def mark(self) -> Mark | None:
        if self._last_start is None or is_stream(self._path):
            return self._earlier_mark
        return mark_of(self._path, "", self._last_start, self._end - self._last_start)
