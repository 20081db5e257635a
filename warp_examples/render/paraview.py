"""A time series for ParaView, written as the run goes.

The .pvd file is an index of the .vtu and .vti files in a folder beside it. It grows after each frame, and names only
files that are whole.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import warp as wp

import timing
from timing.support.claims import Claims, Kind
from timing.support.holds import is_unread, newest_of, written_as
from timing.support.outputs import has_content, remove_from, remove_partials
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.errors import InputError
from warp_examples.files.resuming import Mark, Resume, mark_of
from warp_examples.files.signature import has_signed_header, signature_with
from warp_examples.files.vtk_collections import Collection, Entry, read_collection
from warp_examples.files.vtk_grids import Grid, Image, write_grid
from warp_examples.render.framing import steady_box
from warp_examples.render.output import Output
from warp_examples.render.paraview_parts import Columns, contact_grids, field_image, particle_grid, wall_grid

_PIECE = r"(particles|contacts|bonds|walls|fields)_[0-9]{5,12}(\.[0-9]+)*\.vt[ui]"


def _folder_of(path: Path) -> Path:
    return path.with_name(f"{path.stem}_vtu")


def _piece(part: str, frames_done: int, tag: str = "") -> str:
    return f"{part}_{frames_done:05d}{tag}.{'vti' if part == 'fields' else 'vtu'}"


def _frames_done(entry: Entry) -> int:
    return int(Path(entry["file"]).stem.rpartition("_")[2].partition(".")[0])


def _pieces_in(entries: list[Entry]) -> set[str]:
    return {Path(entry["file"]).name for entry in entries}


def _lists_only(folder: Path, path: Path) -> bool:
    entries, own_file = read_collection(path), f"{re.escape(folder.name)}/{_PIECE}"
    return entries is not None and all(re.fullmatch(own_file, entry.get("file", "")) for entry in entries)


_SERIES = Kind("a VTK collection that --output wrote", lambda path: _lists_only(_folder_of(path), path))


class TimeSeries(Output):
    def __init__(
        self,
        path: Path,
        contacts: Callable[[Simulation], Columns] | None,
        claims: Claims,
        resume: Resume | None,
        fields: Callable[[Simulation, Reader], Columns] | None = None,
    ) -> None:
        if path.suffix.lower() != ".pvd":
            raise InputError(f"--render paraview writes .pvd, not {path}")
        if any(letter < " " or "\ud800" <= letter <= "\udfff" for letter in path.name):
            raise InputError(f"a .pvd file is XML, which cannot hold the name {path.name!r}; give it another name")
        self._path, self._folder, self._contacts, self._fields = path, _folder_of(path), contacts, fields
        self._entries: list[Entry] = []
        """The entries of the earlier frames that a resumed run keeps."""
        self._earlier_mark: Mark | None = None
        self._last_piece: str | None = None
        claims.claim(path, _SERIES)
        index = newest_of(path, lambda name: bool(read_collection(name)) and _lists_only(self._folder, name))
        earlier = (has_content(index) and not is_unread(index) and read_collection(index)) or []
        self._listed = _pieces_in(earlier)
        if resume and has_content(index):
            self._resume_from(resume, earlier)
        claims.claim_folder(self._folder)

    def _resume_from(self, resume: Resume, entries: list[Entry]) -> None:
        if len(frames := sorted({_frames_done(entry) for entry in entries})) > 1:
            resume.require_earlier_try(self._path, frames[0], frames[1] - frames[0])
        self._entries = [entry for entry in entries if _frames_done(entry) <= resume.frame]
        self._earlier_mark = resume.take_mark(self._folder)
        if self._entries and not self._earlier_mark:
            saved_frame, shows_the_state = self._folder / _piece("particles", resume.frame), None
            if (
                _frames_done(self._entries[-1]) == resume.frame
                and saved_frame.is_file()
                and resume.position is not None
            ):
                # A .vtu file stores its numbers raw.
                shows_the_state = resume.position.tobytes() in saved_frame.read_bytes()
            resume.require_own(self._path, shows_the_state)

    def attach(self, solver: Simulation, recorder: timing.Recorder) -> None:
        self._solver, self._scenery = solver, solver.scenery()
        if self._scenery.measure_stresses:
            self._scenery.measure_stresses()
        self._read = partial(recorder.readback, name="paraview")
        if self._fields:  # This refuses an unusable box before any file is changed, and compiles the kernels.
            self._fields(solver, wp.array.numpy)
        self._index, kept = Collection(self._path, self._entries), _pieces_in(self._entries)

        def is_stale(piece: Path) -> bool:
            return piece.name not in kept and (piece.name in self._listed or has_signed_header(piece))

        held = remove_from(self._folder, _PIECE, is_stale)  # The index no longer names these files.
        self._taken = {piece.stem.partition("_")[2] for piece in held}
        """The endings of the stale pieces that another program holds. All pieces of a frame avoid them alike."""
        remove_partials(self._folder, _PIECE)

    def _signature(self) -> str:
        """The signature of the present frame's files. It notes what `--input` needs beyond their arrays."""
        solver = self._solver
        box = {**dict(zip("xyz", solver.periodic, strict=True)), "tilts": solver.tilts}
        notes = {key: [repr(float(number)) for number in numbers] for key, numbers in box.items() if numbers}
        return signature_with(material=self._scenery.categories.get("material", []), **notes)

    def _parts(self) -> Iterator[tuple[str, Grid | Image]]:
        solver, scenery = self._solver, self._scenery
        snapshot = solver.snapshot(self._read)
        yield "particles", particle_grid(snapshot)
        if self._contacts:
            yield from contact_grids(self._contacts(solver), snapshot["radius"]).items()
        if scenery.surfaces or scenery.floor is not None:
            states = scenery.states(solver.time)
            margin = float(snapshot["radius"].max(initial=0)) if "radius" in snapshot else 0.0
            yield "walls", wall_grid(scenery, states, steady_box(scenery, snapshot["position"], margin))
        if self._fields:
            yield "fields", field_image(self._fields(solver, self._read))

    def write(self, frame: int) -> None:
        time, added = f"{self._solver.time:.15g}", []
        tags = (f".{number}" if number else "" for number in itertools.count())
        tag = next(tag for tag in tags if Path(_piece("", frame + 1, tag)).stem[1:] not in self._taken)
        for part, (name, grid) in enumerate(self._parts()):
            write_grid(path := self._folder / _piece(name, frame + 1, tag), grid, self._signature())
            piece = written_as(path).name
            added.append({"timestep": time, "part": str(part), "name": name, "file": f"{self._folder.name}/{piece}"})
        # Otherwise an earlier try has listed the frame.
        if not self._entries or _frames_done(self._entries[-1]) <= frame:
            self._index.add(added)
        self._last_piece = _piece("particles", frame + 1, tag)

    def mark(self) -> Mark | None:
        return mark_of(self._folder, self._last_piece) if self._last_piece else self._earlier_mark
