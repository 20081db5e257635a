"""A time series for ParaView, written as the run goes.

The .pvd file is an index of the .vtu files in a folder beside it. It is replaced after each frame,
and names only files that are whole.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import timing
from warp_examples.core.simulation import Simulation
from warp_examples.errors import InputError
from warp_examples.files.atomic import require_writable
from warp_examples.files.vtk_collections import read_collection, time_of, write_collection
from warp_examples.files.vtk_grids import Grid, write_grid
from warp_examples.render.framing import UNIT_BOX, Framing, box_around
from warp_examples.render.output import Output
from warp_examples.render.paraview_parts import Columns, contact_grids, particle_grid, wall_grid


class TimeSeries(Output):
    def __init__(self, path: Path, contacts: Callable[[Simulation], Columns] | None, resumed: bool) -> None:
        if path.suffix.lower() != ".pvd":
            raise InputError(f"--render paraview writes .pvd, not {path}")
        if any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in path.name):
            raise InputError(f"a .pvd file is XML, which cannot hold the name {path.name!r}; give it another name")
        self._path, self._folder = path, path.with_name(f"{path.stem}_vtu")
        self._contacts = contacts
        earlier = read_collection(path)
        self._entries = earlier if resumed else []
        require_writable(path)
        require_writable(self._folder, folder=True)

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._scenery = solver, solver.scenery()
        self._read = partial(recorder.readback, name="paraview")
        self._framing = Framing(self._scenery, keep_particles=True)
        # The files of later frames are about to be written again, so the index lets go of them first.
        start = solver.time + solver.dt / 2
        self._entries = [entry for entry in self._entries if time_of(entry) < start]
        write_collection(self._path, self._entries)

    def _parts(self) -> Iterator[tuple[str, Grid]]:
        solver, scenery = self._solver, self._scenery
        snapshot = solver.snapshot(self._read)
        yield "particles", particle_grid(snapshot)
        if self._contacts:
            yield from contact_grids(self._contacts(solver), snapshot["radius"]).items()
        if scenery.surfaces or scenery.floor is not None:
            states = scenery.states(solver.time)
            particles = box_around(snapshot["position"])
            if particles is not None and "radius" in snapshot:
                particles += [[-snapshot["radius"].max()], [snapshot["radius"].max()]]
            box = self._framing.update(particles, states)
            yield "walls", wall_grid(scenery, states, UNIT_BOX if box is None else box)

    def write(self, frame: int) -> None:
        time = f"{self._solver.time:.15g}"
        for part, (name, grid) in enumerate(self._parts()):
            file = f"{self._folder.name}/{name}_{frame + 1:05d}.vtu"
            write_grid(self._path.parent / file, grid)
            self._entries.append({"timestep": time, "part": str(part), "name": name, "file": file})
        write_collection(self._path, self._entries)
