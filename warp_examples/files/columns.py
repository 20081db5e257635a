"""What a particle file's columns are called, and what units they are in."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from warp_examples.errors import InputError
from warp_examples.files.table import OUR_OWN, SCALARS
from warp_examples.files.text import quoted
from warp_examples.particles.columns import VALUE_PREFIX

MOST_COLUMNS = 2000
COMPONENTS = {"position": ("x", "y", "z"), "velocity": ("vx", "vy", "vz"), "spin": ("wx", "wy", "wz")}
NAMES = (*(name for names in COMPONENTS.values() for name in names), *SCALARS, "diameter")

_SHORT_NAMES = {"r": "radius", "d": "diameter", "rho": "density", "omegax": "wx", "omegay": "wy", "omegaz": "wz"}
# What ParaView, OVITO, Chrono and people write. These count only where no column has our own name.
_OTHER_SCALARS = {
    "radii": "radius",
    "rad": "radius",
    "temp": "temperature",
    "diam": "diameter",
    "diameters": "diameter",
    "masses": "mass",
    "fixed": "frozen",
    "particleidentifier": "id",
    "particletype": "type",
}
_OTHER_VECTORS = {
    "position": ("points", "position", "positions", "pos", "p"),
    "velocity": ("v", "vel", "velo", "velocity", "velocities", "linvelvec"),
    "spin": ("w", "omega", "spin", "angvel", "angvelvec", "angularvelocity"),
}
_OTHER_ENDINGS = (("x", "y", "z"), ("0", "1", "2"))

_LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "μm": 1e-6}
_CELSIUS = ("°c", "c", "degc", "℃")
_ZERO_CELSIUS = 273.15  # [K]
_UNITS = {
    **dict.fromkeys(("x", "y", "z", "radius", "diameter"), _LENGTHS),
    **{name: {f"{unit}/s": scale for unit, scale in _LENGTHS.items()} for name in COMPONENTS["velocity"]},
    **{name: {"rad/s": 1.0, "1/s": 1.0} for name in COMPONENTS["spin"]},
    "temperature": dict.fromkeys(("k", *_CELSIUS), 1.0),
    "mass": {"kg": 1.0, "g": 1e-3},
    "density": {"kg/m3": 1.0, "g/cm3": 1e3},
}
_NO_UNITS = {"-": 1.0, "1": 1.0}
KNOWN_UNITS = frozenset(unit for units in _UNITS.values() for unit in units)
_UNIT_AT_THE_END = re.compile(rf"[_ /]({'|'.join(sorted(KNOWN_UNITS))})$")


@dataclass(frozen=True)
class Heading:
    written: str
    name: str
    """The name in lower case, without spaces and punctuation."""
    unit: str = ""


def plain_unit(text: str) -> str:
    return re.sub(r"[\s^\[\]()'\"]", "", text.lower()).replace("³", "3")


def heading_of(cell: str) -> Heading:
    """Parse a header's cell, such as `Radius [mm]`, `x_mm` or `Points:0`."""
    written = cell.strip().strip("'\"")
    name, unit = written.lower(), ""
    if name.endswith(("]", ")")) and (bracket := re.search(r"[\[(]", name)):
        name, unit = name[: bracket.start()].rstrip(), plain_unit(name[bracket.start() :])
    ending = _UNIT_AT_THE_END.search(name, 1)
    if ending and (ending[1] not in _UNITS["temperature"] or name.startswith("temp")):  # `x_c` is not in Celsius.
        name = name[: ending.start()]
        # Two different units make an unknown one, which `scale_of` refuses.
        unit = ending[1] if unit in ("", ending[1]) else f"{ending[1]} and {unit}"
    name = re.sub(r"[\s_:.]", "", name)
    return Heading(written, _SHORT_NAMES.get(name, name), unit)


def with_our_names(headings: Sequence[Heading]) -> list[Heading]:
    """Rename other programs' columns to our names. A vector is renamed only if all three components are there."""
    present = {heading.name for heading in headings}
    renamed = {theirs: ours for theirs, ours in _OTHER_SCALARS.items() if ours not in present}
    for vector, stems in _OTHER_VECTORS.items():
        if present.isdisjoint(COMPONENTS[vector]):
            for theirs in ([stem + ending for ending in endings] for stem in stems for endings in _OTHER_ENDINGS):
                if present.issuperset(theirs):
                    renamed |= dict(zip(theirs, COMPONENTS[vector], strict=True))
    return [replace(heading, name=renamed.get(heading.name, heading.name)) for heading in headings]


def require_few(where: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{where}: there are {columns:,} columns, and a file may have {MOST_COLUMNS:,}")


def refuse_misspellings(where: str, headings: Sequence[Heading]) -> None:
    """Refuse a near miss of a missing column's name, except of `id` and `clump`: names such as `pid` are common."""
    missing = [name for name in NAMES if name not in ("id", "clump", *(heading.name for heading in headings))]
    for heading in headings:
        if heading.name not in NAMES and (close := difflib.get_close_matches(heading.name, missing, 1, 0.75)):
            raise InputError(
                f"{where}: the column {quoted(heading.name)} is unknown. Did you mean {close[0]}? If not, delete it."
            )


def scale_of(where: str, heading: Heading) -> float:
    """Return the factor that turns the column's numbers into SI units."""
    units = _UNITS.get(heading.name, _NO_UNITS)
    if heading.unit and heading.unit not in units:
        raise InputError(
            f"{where}: the unit {quoted(heading.unit)} of {heading.name} is unknown; use one of {', '.join(units)}"
        )
    return units.get(heading.unit, 1.0)


def in_si_units(where: str, heading: Heading, numbers: np.ndarray) -> np.ndarray:
    scaled = numbers * scale_of(where, heading)
    return scaled + _ZERO_CELSIUS if heading.unit in _CELSIUS else scaled


def group_columns(where: str, named: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Group scalar columns with the `NAMES` into the columns of a `ParticleTable`."""
    columns = {name: named[name] for name in (*SCALARS, *OUR_OWN) if name in named}
    columns |= {name: values for name, values in named.items() if name.startswith(VALUE_PREFIX)}
    for vector, parts in COMPONENTS.items():
        missing = [part for part in parts if part not in named]
        if not missing:
            columns[vector] = np.column_stack([named[part] for part in parts])
        elif len(missing) < 3 or vector == "position":
            raise InputError(f"{where}: there is no column {missing[0]}; {vector} needs all of {', '.join(parts)}")
    return with_radius(where, columns, named.get("diameter"))


def with_radius(where: str, columns: dict[str, np.ndarray], diameter: np.ndarray | None) -> dict[str, np.ndarray]:
    if diameter is not None:
        radius = columns.setdefault("radius", diameter / 2)
        if not np.allclose(radius, diameter / 2, rtol=1e-4, atol=0, equal_nan=True):
            raise InputError(f"{where}: the radius and diameter columns disagree; keep only one")
    return columns
