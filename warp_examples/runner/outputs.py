"""From flags to the outputs that frames are handed to."""

from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import warp as wp

import timing
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.domain.ranks import Ranks
from warp_examples.files.dumps import rewind_dump, write_dump
from warp_examples.files.states import write_state
from warp_examples.render.output import Output
from warp_examples.runner.example import Example
from warp_examples.runner.preparation import Job


def _renderer(example: Example, options: Namespace, title: str, device: wp.Device) -> Output:
    if options.render == "paraview":
        from warp_examples.render.paraview import TimeSeries

        return TimeSeries(options.output, example.contacts, resumed=options.resume is not None)

    from warp_examples.render import files

    if options.render == "usd":
        from warp_examples.render.usd import Stage

        return Stage(options.output, options.color)
    if options.render == "window":
        from warp_examples.render.window import Window

        return Window(options.size, options.color, device, title)
    kind = files.Pictures if options.render == "png" else files.Video
    return kind(options.output, options.size, options.color, device)


class _Periodic(Output):
    """Copies the particles to the host after each `every` frames, if that is not 0."""

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._recorder = solver, recorder

    def wants(self, frame: int) -> bool:
        return self.every > 0 and (frame + 1) % self.every == 0


class Checkpoint(_Periodic):
    """Saves the state periodically, and at the end."""

    def __init__(self, path: Path, every: int, example: Example, job: Job) -> None:
        self._path, self.every = path, every
        self._labels = {"example": example.name, "scene_name": job.scene_name, "frames": job.frames}

    def _save(self, read: Reader) -> None:
        write_state(self._path, self._labels | self._solver.state(read))

    def write(self, frame: int) -> None:
        self._save(partial(self._recorder.readback, name="state"))

    def complete(self) -> None:
        self._save(wp.array.numpy)


class SharedCheckpoint(Checkpoint):
    """Every rank takes part in it."""

    _solver: Any

    def _save(self, read: Reader) -> None:
        self._solver.write_state(self._path, self._labels, read)


class Trajectory(_Periodic):
    """Writes a LAMMPS dump. A resumed run adds to the end of the file."""

    def __init__(self, path: Path, every: int, append: bool) -> None:
        self._path, self.every, self._append = path, every, append

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        super().attach(solver, recorder)
        if self._append:
            rewind_dump(self._path, solver.frame * solver.steps_per_frame)

    def write(self, frame: int) -> None:
        solver = self._solver
        rows = solver.snapshot(partial(self._recorder.readback, name="dump"))
        write_dump(self._path, solver.frame * solver.steps_per_frame, rows, solver.periodic, self._append)
        self._append = True


class OnFirstRank(Output):
    """An output that rank 0 writes, from the whole scene. The others have a blank one, and send their particles."""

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

    def holds(self) -> bool:
        return bool(self._view.lead(self._output.holds))

    def complete(self) -> None:
        self._view.lead(self._output.complete)


def open_outputs(
    example: Example, options: Namespace, job: Job, device: wp.Device, closing: ExitStack, ranks: Ranks
) -> list[Output]:
    outputs: list[Output] = []
    if ranks.rank > 0:
        outputs += [Output() for wanted in (options.dump, options.render) if wanted]
    else:
        if options.dump:
            outputs.append(Trajectory(options.dump, options.dump_every or 1, append=options.resume is not None))
        if options.render:
            outputs.append(_renderer(example, options, f"{example.name} {job.scene_name}", device))
            outputs[-1].every = options.render_every
            closing.callback(outputs[-1].close)
    if ranks.size > 1:
        outputs = [OnFirstRank(output, ranks) for output in outputs]
    if options.save:
        kind = Checkpoint if ranks.size == 1 else SharedCheckpoint
        outputs.insert(0, kind(options.save, options.save_every or 0, example, job))
    return outputs
