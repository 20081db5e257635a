"""What LAMMPS's data files and dumps share: the box, units, and the end of the last line."""

import warnings
from pathlib import Path

import numpy as np

from warp_examples.errors import InputError

Bounds = list[tuple[float, float]]
DEFAULT_BOUNDS = (-0.5, 0.5)
"""LAMMPS's own, for an axis that a file leaves out."""
_ROUNDING = 1e-12  # of the longest edge; a tilt that was worked out may be this far from 0


def upright_box(where: str, origin: np.ndarray, edges: np.ndarray) -> Bounds:
    """The bounds of a box whose three edges are the rows of `edges`. A tilted one is refused."""
    lengths = np.diag(edges)
    if not (np.isfinite(edges).all() and np.isfinite(origin).all()):
        raise InputError(f"{where}: the box's bounds must be finite numbers")
    if np.abs(edges - np.diag(lengths)).max() > _ROUNDING * np.abs(lengths).max():
        raise InputError(f"{where}: the box is tilted; only rectangular boxes are read")
    return [(float(low), float(low + length)) for low, length in zip(origin, lengths, strict=True)]


def require_no_tilt(where: str, bounds: Bounds, tilts: np.ndarray) -> None:
    """`tilts` are xy, xz and yz."""
    edges = np.diag([high - low for low, high in bounds])
    edges[np.tril_indices(3, -1)] = tilts
    upright_box(where, np.zeros(3), edges)


def require_ended_line(path: Path, lines: list[str], first_number: int = 1) -> None:
    """LAMMPS ends every line, so in a file of its own a last line with no end may have lost some digits."""
    if lines[-1].strip() and "#" not in lines[-1] and not lines[-1][-1].isspace():
        raise InputError(
            f"{path}, line {first_number + len(lines) - 1}: the file seems cut off, since LAMMPS always ends its "
            "last line. If that line is whole, add a newline to it."
        )


def warn_of_units(path: Path, declared: str | None) -> None:
    if declared and declared.lower() not in ("si", "lj"):
        warnings.warn(f"{path} is in {declared} units, and is not converted: give the scene in them too", stacklevel=2)
