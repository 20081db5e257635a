"""Particles as a file gave them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from warp_examples.core.checks import LARGEST_NUMBER
from warp_examples.errors import InputError
from warp_examples.files.text import quoted
from warp_examples.particles.columns import EXTRA_COLUMNS
from warp_examples.particles.space import Period

VECTORS = ("position", "velocity", "spin")
POSITIVE = ("radius", "mass", "density")
WHOLE = ("id", "type", "clump")
SCALARS = (*POSITIVE, *WHOLE, "frozen", *(column.name for column in EXTRA_COLUMNS if isinstance(column.words, int)))
OUR_OWN = ("material", "broken_bonds")
"""The columns that only our own outputs write."""
MOST_TYPE_LABELS = 1000


def numbers_for_labels(where: str, labels: Sequence[str]) -> np.ndarray:
    """Return each particle's type, for a file that has only labels. The labels are numbered alphabetically."""
    distinct, places = np.unique(labels, return_inverse=True)
    if len(distinct) > MOST_TYPE_LABELS:
        raise InputError(f"{where}: there are {len(distinct):,} type labels, and a file may have {MOST_TYPE_LABELS:,}")
    if len(distinct) > 1:
        listed = ", ".join(f"{quoted(label)} is {number}" for number, label in enumerate(distinct.tolist(), 1))
        warnings.warn(f"{where}: the types are labels, and are numbered in alphabetical order: {listed}", stacklevel=2)
    return np.asarray(places + 1.0)


@dataclass
class ParticleTable:
    """Named columns from `VECTORS`, `SCALARS` and `OUR_OWN`, of which only `position` is required.

    Making one checks the values, and sorts the rows by id if there are ids.
    """

    path: Path
    columns: dict[str, np.ndarray]
    lines: np.ndarray | None = None
    """The line of the file that each row came from."""
    bounds: list[tuple[float, float]] | None = None
    """The box of a LAMMPS file [m]."""
    type_labels: Mapping[int, str] = field(default_factory=dict)
    """What a LAMMPS file calls each type."""
    declared_units: str | None = None
    """The LAMMPS unit system that the file names, if any."""
    takes_units: bool = True
    """Whether the key `units` applies. A table gives its units column by column."""
    takes_column_names: bool = False
    """Whether the key `columns` applies."""

    # Only our own outputs have the rest.
    is_our_output: bool = False
    material_names: Sequence[str] = ()
    """The names that the column `material` indexes. The index after the last name means no material."""
    periodic: Sequence[Period] = (None, None, None)
    """The periodic bounds of the run that wrote the file."""
    tilts: Sequence[float] | None = None
    """The tilts of that box, if it is a cell that has deformed [m]."""
    bonded_ids: np.ndarray | None = None
    """From a ParaView file, the two ids of each bond."""
    state: Mapping[str, np.ndarray] | None = None
    """All the arrays of a saved state, whose rows are still in the file's order."""
    saved_scene: Mapping[str, Any] = field(default_factory=dict)
    """The description of a DEM state's scene."""

    def __post_init__(self) -> None:
        self.file_rows = np.arange(self.count)
        """Where each row is in the file, from 0."""
        if not self.count:
            raise InputError(f"{self.path} has no particles")
        for name, column in self.columns.items():
            self._refuse(name, ~(np.abs(column) < LARGEST_NUMBER), "a finite number")
            if name in POSITIVE:
                self._refuse(name, column <= 0, "above 0")
            elif name in WHOLE:
                most = 2**53 - 1 if name != "type" else 2**30  # beyond that, two ids may round to one number
                self._refuse(name, (column % 1 != 0) | (np.abs(column) > most), f"a whole number up to {most:,}")
            elif name in OUR_OWN:
                most = len(self.material_names) if name == "material" else 255
                self._refuse(name, ~np.isin(column, range(most + 1)), f"a whole number from 0 to {most}")
        if "id" in self.columns:
            self._sort_by_id()

    @property
    def count(self) -> int:
        return len(self.columns["position"])

    def locate(self, row: int) -> str:
        row = int(self.file_rows[row])
        return f"{self.path}, row {row}" if self.lines is None else f"{self.path}, line {self.lines[row]}"

    def _refuse(self, name: str, wrong: np.ndarray, need: str) -> None:
        if wrong.any():
            row = int(np.argwhere(wrong)[0][0])
            raise InputError(f"{self.locate(row)}: {name} is {self.columns[name][row].tolist()}, and must be {need}")

    def reorder(self, order: np.ndarray) -> None:
        self.file_rows = self.file_rows[order]
        self.columns = {name: column[order] for name, column in self.columns.items()}

    def _sort_by_id(self) -> None:
        self.reorder(np.argsort(self.columns["id"], kind="stable"))
        ids = self.columns["id"]
        if (repeats := np.flatnonzero(ids[1:] == ids[:-1])).size:
            row = int(repeats[0])
            raise InputError(
                f"{self.locate(row + 1)}: id {ids[row]:.0f} is also at {self.locate(row)}; ids must differ"
            )
