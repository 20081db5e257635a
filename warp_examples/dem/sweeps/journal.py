"""What an unfinished sweep keeps, so that the same command can go on with it.

A folder beside the table has a file for each case, named by its key: the outcome as JSON, or else a saved state. So
ranks need not take turns to write, and a file of other values or of an edited scene is never mistaken for one of ours.
"""

import json
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from timing.support.outputs import replacing
from timing.support.text import decode
from warp_examples.dem.io.reading import read_state
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.solver import Solver, saved_labels
from warp_examples.dem.sweeps.cases import Case, Outcome
from warp_examples.errors import InputError


class Journal:
    """With no table, it keeps nothing."""

    def __init__(self, table: Path | None) -> None:
        self.folder = table and table.with_name(f"{table.name}.unfinished")

    def _file(self, case: Case, suffix: str, to_write: bool = False) -> Path | None:
        if self.folder is None:
            return None
        if to_write:
            self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / f"{case.key}{suffix}"
        return file if to_write or file.exists() else None

    def outcome_of(self, case: Case) -> Outcome | None:
        if file := self._file(case, ".json"):
            try:
                kept = json.loads(decode(file.read_bytes()))
                return Outcome({name: float(value) for name, value in kept["results"].items()}, str(kept["note"]))
            except (ValueError, TypeError, KeyError, AttributeError):
                warnings.warn(f"{file} is damaged, so its world runs again", stacklevel=2)
        return None

    def scene_of(self, case: Case) -> Scene:
        """Return the scene that goes on from a case's saved state, or else its own."""
        if file := self._file(case, ".npz"):
            try:
                return read_state(file)
            except InputError as error:
                warnings.warn(f"a world starts again, since {error}", stacklevel=2)
        return case.scene

    def keep_outcome(self, case: Case, outcome: Outcome) -> None:
        if file := self._file(case, ".json", to_write=True):
            with replacing(file) as stream:
                stream.write(json.dumps(asdict(outcome)).encode())
            file.with_suffix(".npz").unlink(missing_ok=True)

    def keep_state(self, case: Case, world: Solver) -> None:
        if file := self._file(case, ".npz", to_write=True):
            world.write_state(file, saved_labels(case.frames))

    def close(self, cases: Iterable[Case]) -> None:
        """Remove the files of a finished sweep. Those of any other stay."""
        if self.folder:
            for case in cases:
                (self.folder / f"{case.key}.json").unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()
