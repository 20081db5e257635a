"""Writes LAMMPS dumps, and finds where a resumed run continues in one."""

import io
import mmap
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timing.support.claims import Kind
from timing.support.outputs import is_stream
from warp_examples.files.dumps import SNAPSHOT_START
from warp_examples.files.lammps import DEFAULT_BOUNDS, Bounds
from warp_examples.files.signature import has_signed_header, signature_with

Periods = Sequence[tuple[float, float] | None]
_CHUNK_ROWS = 10_000
_LONGEST_HEADER = 1 << 16
_WRITTEN = {
    "position": ("x y z", "%.15g"),
    "velocity": ("vx vy vz", "%.9g"),
    "spin": ("omegax omegay omegaz", "%.9g"),
    "radius": ("radius", "%.9g"),
    "mass": ("mass", "%.9g"),
    "density": ("density", "%.9g"),
    "temperature": ("temperature", "%.9g"),
    "clump": ("mol", "%d"),
    "broken_bonds": ("broken_bonds", "%d"),
    "frozen": ("frozen", "%d"),
    "material": ("material", "%d"),
}
_HEADER = re.compile(
    rb"ITEM: TIMESTEP\s+(?P<step>\d{1,20})\s+ITEM: NUMBER OF ATOMS\s+(?P<count>\d{1,20})\s+"
    rb"ITEM: BOX BOUNDS[^I]+ITEM: ATOMS id type [^\n]*\n"
)

DUMP = Kind("a dump that --dump wrote", has_signed_header, in_place=True)


@dataclass(frozen=True)
class Snapshot:
    step: int
    rows_start: int
    end: int
    """`rows_start` and `end` are offsets in the file."""


def last_snapshot_until(path: Path, step: int) -> Snapshot | None:
    """Return the last whole snapshot of this step or an earlier one."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = len(data)
        while (start := data.rfind(SNAPSHOT_START, 0, start)) >= 0:
            header = _HEADER.match(data[start : start + _LONGEST_HEADER])
            if header and int(header["step"]) <= step:
                rows_start = start + header.end()
                next_item = data.find(b"I", rows_start)  # no number has this letter
                rows = data[rows_start : len(data) if next_item < 0 else next_item]
                if rows.count(b"\n") >= int(header["count"]):
                    return Snapshot(int(header["step"]), rows_start, rows_start + rows.rfind(b"\n") + 1)
    return None


def positions_in(path: Path, snapshot: Snapshot) -> np.ndarray:
    """Return the snapshot's positions, or an empty array if its rows are damaged."""
    with path.open("rb") as file, suppress(ValueError):
        file.seek(snapshot.rows_start)
        if rows := file.read(snapshot.end - snapshot.rows_start):
            return np.loadtxt(io.BytesIO(rows), usecols=(2, 3, 4), ndmin=2)
    return np.empty((0, 3))


def _box(rows: Mapping[str, np.ndarray], periodic: Periods) -> Bounds:
    """Return the box. An axis that is not periodic fits the particles, but has some length, which readers need."""
    position = rows["position"]
    if not len(position):
        return [period or DEFAULT_BOUNDS for period in periodic]
    margin = float(rows["radius"].max()) if "radius" in rows else 0.0
    spare = float(np.ptp(position, axis=0).max()) / 2 or DEFAULT_BOUNDS[1]
    bounds = []
    for period, axis in zip(periodic, position.T, strict=True):
        low, high = axis.min() - margin, axis.max() + margin
        bounds.append(period or ((low, high) if low < high else (low - spare, high + spare)))
    return bounds


def _box_lines(bounds: Bounds, periodic: Periods, tilts: Sequence[float] | None) -> list[str]:
    """Return a snapshot's box. For a tilted one, LAMMPS's format has the bounds of a box around it, and the tilts."""
    kinds = " ".join("pp" if period else "ss" for period in periodic)
    if not tilts or not any(tilts):
        return [f"ITEM: BOX BOUNDS {kinds}", *(f"{low:.16e} {high:.16e}" for low, high in bounds)]
    xy, xz, yz = tilts
    margins = (abs(xy) + abs(xz)) / 2, abs(yz) / 2, 0.0
    rows = zip(bounds, margins, tilts, strict=True)
    lines = [f"{low - margin:.16e} {high + margin:.16e} {tilt:.16e}" for (low, high), margin, tilt in rows]
    return [f"ITEM: BOX BOUNDS xy xz yz {kinds}", *lines]


def write_snapshot(
    path: Path,
    start: int,
    step: int,
    rows: Mapping[str, np.ndarray],
    periodic: Periods,
    materials: Sequence[str],
    tilts: Sequence[float] | None = None,
) -> int:
    """Write a solver's particles at the offset `start`, and return where they end. A failure leaves none of them.

    A dump has no comments, and some readers refuse an item that they do not know. So our signature, with the names of
    the `materials`, is the name of a last column of zeros.
    """
    count = len(rows["position"])
    present = [name for name in _WRITTEN if name in rows and (name != "frozen" or rows[name].any())]
    present = [name for name in present if name != "material" or materials]
    labels = rows.get("id", np.arange(1, count + 1)), rows.get("type", np.ones(count))
    table = np.column_stack([*labels, *(rows[name] for name in present)])
    row = "%d %d" + "".join(f" {_WRITTEN[name][1]}" * len(_WRITTEN[name][0].split()) for name in present) + " 0\n"
    header = [
        f"ITEM: TIMESTEP\n{step}\nITEM: NUMBER OF ATOMS\n{count}",
        *_box_lines(_box(rows, periodic), periodic, tilts),
        " ".join(["ITEM: ATOMS id type", *(_WRITTEN[name][0] for name in present), signature_with(material=materials)]),
    ]
    try:
        with path.open("ab" if start or is_stream(path) else "wb") as file:
            end = start + file.write("\n".join([*header, ""]).encode())
            for first in range(0, count, _CHUNK_ROWS):
                chunk = table[first : first + _CHUNK_ROWS]
                end += file.write((row * len(chunk) % tuple(chunk.ravel().tolist())).encode())
    except OSError:
        if not is_stream(path):
            with suppress(OSError):
                os.truncate(path, start)
        raise
    return end
