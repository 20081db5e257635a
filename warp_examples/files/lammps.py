"""What LAMMPS's files share: the box, units, and the end of the last line."""

import warnings
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable

Bounds = list[tuple[float, float]]
DEFAULT_BOUNDS = (-0.5, 0.5)
"""LAMMPS's default for an axis that a file leaves out."""
_DALTON = 1.66053906660e-27  # A gram for each mole [kg].
UNITS = {
    "si": (1.0, 1.0, 1.0),
    "cgs": (1e-2, 1.0, 1e-3),
    "micro": (1e-6, 1e-6, 1e-15),
    "nano": (1e-9, 1e-9, 1e-21),
    "real": (1e-10, 1e-15, _DALTON),
    "metal": (1e-10, 1e-12, _DALTON),
    # LAMMPS's manual gives 1.03275 fs for this time, but its steps and its kinetic energy both take 1 fs.
    "electron": (5.29177210903e-11, 1e-15, _DALTON),
    "lj": (1.0, 1.0, 1.0),
}
"""For each of LAMMPS's systems: its length [m], its time [s], and its mass [kg]."""
_ROUNDING = 1e-12  # A computed tilt may differ from 0 by this share of the longest edge.


def upright_box(where: str, origin: np.ndarray, edges: np.ndarray) -> Bounds:
    """Return the bounds of a box whose three edges are the rows of `edges`. A tilted box is refused."""
    lengths = np.diag(edges)
    if not (np.isfinite(edges).all() and np.isfinite(origin).all()):
        raise InputError(f"{where}: the box's bounds must be finite numbers")
    if np.abs(edges - np.diag(lengths)).max() > _ROUNDING * np.abs(lengths).max():
        raise InputError(f"{where}: the box is tilted; only rectangular boxes are read")
    return [(float(low), float(low + length)) for low, length in zip(origin, lengths, strict=True)]


def require_no_tilt(where: str, bounds: Bounds, tilts: np.ndarray) -> None:
    """Refuse a tilted box. `tilts` are xy, xz and yz."""
    edges = np.diag([high - low for low, high in bounds])
    edges[np.tril_indices(3, -1)] = tilts
    upright_box(where, np.zeros(3), edges)


def require_ended_line(path: Path, lines: list[str], first_number: int = 1) -> None:
    """Refuse a last line without a newline. LAMMPS ends every line, so this one may have lost some digits."""
    if lines[-1].strip() and "#" not in lines[-1] and not lines[-1][-1].isspace():
        raise InputError(
            f"{path}, line {first_number + len(lines) - 1}: the file seems cut off, since LAMMPS always ends its "
            "last line. If that line is whole, add a newline to it."
        )


def convert_to_si(table: ParticleTable, asked: str | None) -> None:
    """Convert the table from the unit system that the user `asked` for, or else from the one that the file declares."""
    name = asked or (table.declared_units or "si").lower()
    if table.is_our_output or not table.takes_units:
        if asked:
            warnings.warn(f"the units key is not used for {table.path}, which has units of its own", stacklevel=2)
        return
    if name not in UNITS:
        raise InputError(
            f"{table.path} is in {name} units, which are unknown; set particles.units to one of {', '.join(UNITS)}"
        )
    length, time, mass = UNITS[name]
    scales = {"position": length, "radius": length, "velocity": length / time, "spin": 1 / time, "mass": mass}
    for column, scale in (scales | {"density": mass / length**3}).items():
        if column in table.columns:
            table.columns[column] = table.columns[column] * scale
    table.bounds = table.bounds and [(low * length, high * length) for low, high in table.bounds]
