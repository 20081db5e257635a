"""Makes the outputs that the flags ask for. An unusable output is refused before any file is changed."""

import itertools
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

import timing
from timing.log.ranks import rank_log
from timing.log.writer import LOG
from timing.report.terminal import warn
from timing.support.claims import Claims, require_folder
from timing.support.outputs import OutputError, has_content, is_same_file, move_aside
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.domain.ranks import Ranks
from warp_examples.files.states import STATE, refuse_unfinished
from warp_examples.render.output import Output
from warp_examples.runner.checkpoints import Checkpoint, DiskReservation, GuardedOutput, SharedCheckpoint
from warp_examples.runner.example import Example
from warp_examples.runner.preparation import Job
from warp_examples.runner.trajectory import Trajectory


def _renderer(example: Example, options: Namespace, job: Job, device: wp.Device, claims: Claims) -> Output:
    """Make the output of `--render`. Each kind is imported only when it is used, since its libraries load slowly."""
    if options.render == "paraview":
        from warp_examples.render.paraview import TimeSeries

        def fields(solver: Simulation, read: Reader) -> Mapping[str, np.ndarray]:
            assert example.fields is not None
            return example.fields(solver, options.fields_box, options.fields, read)

        return TimeSeries(options.output, example.contacts, claims, job.resume, fields if options.fields else None)
    if options.render == "usd":
        from warp_examples.render.usd import Stage

        return Stage(options.output, options.color, claims, job.resume)
    if options.render == "window":
        from warp_examples.render.window import Window

        return Window(options.size, options.color, device, f"{example.name} {job.scene_name}")
    if options.render == "video":
        from warp_examples.render.video import Video

        return Video(options.output, options.size, options.color, device, claims, job.resume is not None)

    from warp_examples.render.pictures import Pictures

    return Pictures(options.output, options.size, options.color, device, claims, job.resume)


class OnFirstRank(Output):
    """An output that rank 0 writes, from the whole scene. The other ranks wrap a blank one, and send particles."""

    def __init__(self, output: Output, ranks: Ranks) -> None:
        self._output, self._ranks = output, ranks

    @property
    def finished(self) -> bool:  # type: ignore[override]
        return self._output.finished

    def wants(self, frame: int) -> bool:
        return self._ranks.any(self._ranks.rank == 0 and self._output.wants(frame), "outputs")

    def attach(self, solver: Any, recorder: timing.Recorder) -> None:
        self._view = solver.whole_view(partial(recorder.readback, name="gather"))
        self._view.lead(lambda: self._output.attach(self._view, recorder))

    def write(self, frame: int) -> None:
        self._view.lead(lambda: self._output.write(frame))

    def is_pausing(self) -> bool:
        return bool(self._view.lead(self._output.is_pausing))


def _keep_earlier_logs(log: Path) -> None:
    """Move aside the logs of the run that is being resumed, for all its ranks, since a log holds only one run."""
    if has_content(log):
        aside = move_aside(log)
        for rank in itertools.takewhile(lambda rank: rank_log(log, rank).is_file(), itertools.count(1)):
            move_aside(rank_log(log, rank), rank_log(aside, rank))
        warn(f"the earlier log is now {aside}")


class Outputs:
    """All that a run writes. `claims` holds their files, and `closing` finishes them."""

    def __init__(
        self,
        example: Example,
        options: Namespace,
        job: Job,
        device: wp.Device,
        ranks: Ranks,
        claims: Claims,
        closing: ExitStack,
    ) -> None:
        self._guarded: list[GuardedOutput] = []
        self.in_order: list[Output] = []
        """The outputs in writing order. The state is last, so that it is never ahead of the others."""
        self.to_retry: list[Output] = []
        """The outputs that failed to write the frame that this run resumes from."""
        self.checkpoint: Checkpoint | None = None
        is_first, log = ranks.rank == 0, options.log and rank_log(options.log, ranks.rank)
        if options.save and is_first:
            claims.claim(options.save, STATE)
            if not (options.resume and is_same_file(options.resume, options.save)):
                refuse_unfinished(options.save)
        elif options.save:
            require_folder(options.save.parent)
        if log:
            is_to_be_moved = job.resume is not None and has_content(log)
            claims.claim(log, replace(LOG, in_place=not is_to_be_moved))
        has_others = options.log or options.dump or options.output
        reservation = DiskReservation(options.save) if options.save and is_first and has_others else None

        made: dict[str, Output] = {flag: Output() for flag in ("dump", "render") if getattr(options, flag)}
        if options.dump and is_first:
            steps_per_frame = getattr(job.scene, "steps_per_frame", None)
            made["dump"] = Trajectory(options.dump, options.dump_every or 1, claims, job.resume, steps_per_frame)
        if options.render and is_first:
            made["render"] = _renderer(example, options, job, device, claims)
            made["render"].every = options.render_every
            closing.callback(made["render"].close)
        for flag, output in made.items():
            self._guarded.append(guarded := GuardedOutput(flag, output, reservation))
            self.in_order.append(guarded if ranks.size == 1 else OnFirstRank(guarded, ranks))
            if job.resume and flag in job.resume.unwritten and (flag == "dump" or options.output):
                self.to_retry.append(self.in_order[-1])

        if options.save:
            kind = Checkpoint if ranks.size == 1 else SharedCheckpoint
            labels = {"example": example.name, "scene_name": job.scene_name, "frames": job.frames}
            marks = job.resume.marks if job.resume else []
            self.checkpoint = kind(options.save, options.save_every or 0, labels, self._guarded, marks, reservation)
            self.in_order.append(self.checkpoint)
        if reservation:
            closing.callback(reservation.release)

        ranks.any(False)  # no rank changes a file until all have found theirs usable
        if log and job.resume and is_first:
            _keep_earlier_logs(log)
        if log:
            claims.release(log)  # the recorder claims it for itself

    @property
    def failure(self) -> OutputError | None:
        return next((output.failure for output in self._guarded if output.failure), None)
