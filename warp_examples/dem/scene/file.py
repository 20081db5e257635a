"""Reads a scene from TOML. Paths in it are relative to the file."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

from warp_examples.core.checks import require, require_whole
from warp_examples.dem.laws import LAWS, Law
from warp_examples.dem.scene.inputs import spheres_from
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.walls.shapes import SHAPES, Wall
from warp_examples.errors import InputError
from warp_examples.files.meshes import read_mesh
from warp_examples.files.particles import read_particles
from warp_examples.files.table import ParticleTable
from warp_examples.files.text import decode
from warp_examples.particles.space import Period

_SETTINGS = ("dt", "steps_per_frame", "gravity", "outlet")
Table = dict[str, Any]


@contextmanager
def _within(place: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _checked(table: Any, known: Iterable[str], required: Iterable[str] = ()) -> Table:
    if not isinstance(table, dict):
        raise InputError(f"this must be a table of keys, not {table!r}")
    known = list(known)
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"The keys here are: {', '.join(known)}."
            if key in _SETTINGS:
                hint = "Move it above the first [table]."
            raise InputError(f"the key {key!r} is unknown. {hint}")
    for key in required:
        if key not in table:
            raise InputError(f"the key {key} is missing; add it")
    return table


def _keys(kind: type) -> tuple[list[str], list[str]]:
    """A dataclass's fields, and those that have no default."""
    return [f.name for f in fields(kind)], [f.name for f in fields(kind) if f.default is MISSING]


def _choice(table: Any, key: str, choices: dict[str, Any]) -> Any:
    value = table.get(key) if isinstance(table, dict) else None
    if str(value).lower() not in choices:
        raise InputError(f"{key} must be one of {', '.join(choices)}" + (f", not {value!r}" if value else ""))
    return choices[str(value).lower()]


def _file(folder: Path, name: Any) -> Path:
    if not isinstance(name, str):
        raise InputError(f"file must be a path in quotes, not {name!r}")
    return folder / os.path.expanduser(name.replace("\\", "/"))


def _law(table: Any) -> Law:
    kind = _choice(table, "law", LAWS)
    known, required = _keys(kind)
    law: Law = kind(**{key: value for key, value in _checked(table, ["law", *known], required).items() if key != "law"})
    return law


def _wall(table: Any, law: Law, folder: Path) -> Wall:
    kind = _choice(table, "shape", SHAPES)
    known, required = _keys(kind)
    known, material = [key for key in known if key not in ("contact", "vertices", "faces")], _keys(type(law))[0]
    if kind.shape == "mesh":
        known, required = [*known, "file", "scale"], ["file"]
    _checked(table, ["shape", *known, *material], required)
    options = {key: table[key] for key in known if key in table}
    if overrides := {key: table[key] for key in material if key in table}:
        options["contact"] = replace(law, **overrides)
    if kind.shape == "mesh":
        require("scale", scale := options.pop("scale", 1.0), above=True)
        vertices, options["faces"] = read_mesh(_file(folder, options.pop("file")))
        options["vertices"] = vertices * scale
    wall: Wall = kind(**options)
    return wall


def _particles(table: Any, folder: Path, source: Path | None) -> tuple[Spheres, ParticleTable]:
    _checked(table, ("file", "radius", "density", "frozen_types"), () if source else ("file",))
    for key in ("radius", "density"):
        if key in table:
            require(key, table[key], above=True)
    frozen = table.get("frozen_types", [])
    for kind in frozen if isinstance(frozen, list) else (frozen := [frozen]):
        require_whole("each of frozen_types", kind, 0)
    rows = read_particles(source or _file(folder, table["file"]))
    return spheres_from(rows, table.get("radius"), table.get("density"), tuple(frozen)), rows


def _periods(table: Any, from_file: list[tuple[float, float]] | None) -> list[Period]:
    axes = _checked(table, ("periodic", "bounds")).get("periodic", [])
    if not isinstance(axes, list) or not all(str(axis).lower() in ("x", "y", "z") for axis in axes):
        raise InputError(f'periodic must be a list of axes, such as ["x", "y"], not {axes!r}')
    axes = [axis.lower() for axis in axes]
    if "bounds" in table and not axes:
        raise InputError("bounds apply only to periodic axes; list those in periodic, or use walls")
    bounds = table.get("bounds", from_file)
    if not axes:
        return [None] * 3
    pairs = isinstance(bounds, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in bounds)
    if not pairs or len(bounds) not in (3, len(axes)):
        raise InputError("periodic axes need bounds = [[low, high], ...], for all three axes or for each periodic one")
    named = dict(zip("xyz" if len(bounds) == 3 else axes, bounds, strict=True))
    for axis in axes:
        require(f"the low bound of {axis}", named[axis][0], -1e30)
        require(f"the high bound of {axis}", named[axis][1], named[axis][0], above=True)
    return [(float(named[axis][0]), float(named[axis][1])) if axis in axes else None for axis in "xyz"]


def read_scene(path: str | os.PathLike[str], particles: str | os.PathLike[str] | None = None) -> Scene:
    """Read a scene file. `particles` names a file to use in place of the scene's own."""
    path = Path(path)
    try:
        document = tomllib.loads(decode(path.read_bytes(), path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    with _within(path):
        _checked(document, (*_SETTINGS, "particles", "contact", "domain", "wall"), ("contact",))
    with _within(f"{path}, [contact]"):
        law = _law(document["contact"])
    walls, tables = [], document.get("wall", [])
    tables = tables if isinstance(tables, list) else [tables]
    for number, table in enumerate(tables, 1):
        with _within(f"{path}, [[wall]] {number}"):
            walls.append(_wall(table, law, path.parent))
    with _within(f"{path}, [particles]"):
        spheres, rows = _particles(document.get("particles", {}), path.parent, Path(particles) if particles else None)
    with _within(f"{path}, [domain]"):
        periodic = _periods(document.get("domain", {}), rows.bounds)
    with _within(path):
        settings = {key: document[key] for key in _SETTINGS if key in document}
        scene = Scene(spheres, law, walls=walls, periodic=periodic, **settings)
    scene.sources = [rows.path, *(_file(path.parent, table["file"]) for table in tables if "file" in table)]
    return scene
