"""Particles as a file gave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError

VECTORS = ("position", "velocity", "spin")
POSITIVE = ("radius", "mass", "density")
WHOLE = ("id", "type")
SCALARS = (*POSITIVE, *WHOLE, "frozen")
LARGEST_NUMBER = 1e30


@dataclass
class ParticleTable:
    """Named columns from `VECTORS` and `SCALARS`, of which only `position` is required.

    Making one checks the values, and sorts the rows by id if there are ids.
    """

    path: Path
    columns: dict[str, np.ndarray]
    lines: np.ndarray | None = None
    """The line of the file that each row came from."""
    bounds: list[tuple[float, float]] | None = None
    """The box of a LAMMPS file [m]."""
    is_state: bool = False
    """Whether it is from a saved state."""
    material_names: Sequence[str] = ()
    """Those that a state's column `material` counts through. The number after the last is for none."""
    type_labels: Mapping[int, str] = field(default_factory=dict)
    """What a LAMMPS file calls each type."""
    _rows: np.ndarray | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not self.count:
            raise InputError(f"{self.path} has no particles")
        for name, column in self.columns.items():
            self._refuse(name, ~(np.abs(column) < LARGEST_NUMBER), "a finite number")
            if name in POSITIVE:
                self._refuse(name, column <= 0, "above 0")
            elif name in WHOLE:
                most = 2**53 - 1 if name == "id" else 2**30  # beyond that, two ids may round to one number
                self._refuse(name, (column % 1 != 0) | (np.abs(column) > most), f"a whole number up to {most:,}")
        if "id" in self.columns:
            self._sort_by_id()

    @property
    def count(self) -> int:
        return len(self.columns["position"])

    def locate(self, row: int) -> str:
        row = row if self._rows is None else int(self._rows[row])
        return f"{self.path}, row {row}" if self.lines is None else f"{self.path}, line {self.lines[row]}"

    def _refuse(self, name: str, wrong: np.ndarray, need: str) -> None:
        if wrong.any():
            row = int(np.argwhere(wrong)[0][0])
            raise InputError(f"{self.locate(row)}: {name} is {self.columns[name][row].tolist()}, and must be {need}")

    def _sort_by_id(self) -> None:
        self._rows = np.argsort(self.columns["id"], kind="stable")
        self.columns = {name: column[self._rows] for name, column in self.columns.items()}
        ids = self.columns["id"]
        if (repeats := np.flatnonzero(ids[1:] == ids[:-1])).size:
            row = int(repeats[0])
            raise InputError(
                f"{self.locate(row + 1)}: id {ids[row]:.0f} is also at {self.locate(row)}; ids must differ"
            )
