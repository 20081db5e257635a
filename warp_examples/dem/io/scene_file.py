"""Reads a scene from TOML: the keys that only a file has are handled here, and `codec.py` decodes the rest."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from warp_examples.core.checks import (
    FilePath,
    PositiveAmount,
    Table,
    as_list,
    checked,
    checked_keys,
    checks_arguments,
    from_table,
    interval,
    keys_of,
    within,
)
from warp_examples.dem.io.codec import DECODERS, SETTINGS, SHAPES, choice_in, decode, decode_law, encode
from warp_examples.dem.io.input_particles import ParticleKeys, scene_around
from warp_examples.dem.laws import LAWS, Law
from warp_examples.dem.laws.custom.laws import UserLaw, law_class
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.overrides import overridden
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.sources import Source
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError
from warp_examples.files.meshes import read_mesh
from warp_examples.files.particles import read_particles
from warp_examples.files.toml import read_toml
from warp_examples.particles.space import Period

_LISTS = {name.removesuffix("s"): name for name in DECODERS}
"""A file writes `[[wall]]` for each of the scene's `walls`, and so on."""
_TABLES = ("particles", "contact", "domain", *_LISTS, "bonds", "heat", "values")
MOST_TABLES = 4096
"""A file may have this many tables of each kind."""


def _file(folder: Path, name: Any) -> Path:
    """Return the path of a file that a scene names. A scene that was written on Windows may use backslashes."""
    return folder / str(checked("file", name, FilePath)).replace("\\", "/")


def _sieve_file(folder: Path, source: Any) -> Path | None:
    sieve = source.get("sieve") if isinstance(source, dict) else None
    return _file(folder, sieve["file"]) if isinstance(sieve, dict) and sieve.get("file") is not None else None


def _law(table: Any, passed: Any) -> Law:
    """Decode `[contact]`. `passed` is a user's law, whose values the table may replace, its bare function, or None."""
    laws = LAWS
    if passed is not None:
        users = law_class(passed)
        laws = {users.name.lower(): users}
    try:
        kind = choice_in(table, "law", laws)
    except InputError as error:
        is_users = passed is None and isinstance(table, dict) and "law" in table
        hint = ". JKR is hertz with a surface_energy. Pass a law of your own to dem.read_scene(path, law=...)"
        raise InputError(f"{error}{hint if is_users else ''}") from None
    return decode_law(vars(passed) | table if isinstance(passed, UserLaw) else table, kind)


def _rewritten_wall(table: Any, law: Law, folder: Path) -> Table:
    """Return a wall's table as `encode` writes it. A file has the law's keys among the wall's, and names mesh files."""
    known, required = keys_of(choice_in(table, "shape", SHAPES))
    law_keys = keys_of(law)[0]  # A user's law keeps a parameter that is named as a wall's temperature is.
    known = [key for key in known if key != "contact" and not (key == "temperature" and key in law_keys)]
    from_file = "vertices" in known and ("file" in table or "vertices" not in table)
    if from_file:
        known, required = [*(key for key in known if key not in ("vertices", "faces")), "file"], ["file"]
    checked_keys(table, ["shape", *known, *law_keys], required)
    wall = {key: table[key] for key in ("shape", *known) if key in table}
    if overrides := {key: table[key] for key in law_keys if key in table}:
        wall["contact"] = overrides
        replace(law, **overrides)  # The law checks the values.
    if from_file:
        scale = checked("scale", wall.pop("scale", 1.0), PositiveAmount)
        vertices, wall["faces"] = read_mesh(_file(folder, wall.pop("file")))
        wall["vertices"] = vertices * scale
    return wall


def _parts(document: Table, label: object, folder: Path, law: Law, density: float | None) -> dict[str, Any]:
    """Return the arguments of the `Scene` that need no particles. `density` is that of `[particles]`."""

    def rewrite(name: str, table: Any) -> Any:
        if name == "walls":
            return _rewritten_wall(table, law, folder)
        if name == "clumps" and isinstance(table, dict) and "file" in table:
            return table | {"file": _file(folder, table["file"])}
        if name == "sources" and (sieve_file := _sieve_file(folder, table)):
            table = table | {"sieve": table["sieve"] | {"file": sieve_file}}
        if name == "sources" and isinstance(table, dict) and table.get("material") is None:
            return table | {"density": density} if table.get("density") is None else table
        return table

    for name in _LISTS:
        if (count := len(as_list(document.get(name, [])))) > MOST_TABLES:
            raise InputError(f"{label} has {count:,} [[{name}]] tables, and a file may have {MOST_TABLES:,} of a kind")
    tables = {_LISTS.get(key, key): value for key, value in document.items()}
    if isinstance(domain := document.get("domain"), dict):
        tables["cell_motion"] = domain.get("motion", [])
    return decode(tables, law, label, rewrite)


def _periods(table: Any, from_file: list[tuple[float, float]] | None) -> list[Period]:
    axes = checked_keys(table, ("periodic", "bounds", "motion")).get("periodic", [])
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
    return [interval("bounds", axis, named[axis]) if axis in axes else None for axis in "xyz"]


def _warn_of_a_new_start(sources: Sequence[Source], walls: Sequence[Wall]) -> None:
    """Warn that sources and walls start again when a run's output is read for its particles alone."""
    if any(source.count or source.mass or source.solid_fraction for source in sources):
        warnings.warn(
            "the scene's sources fill again, beside the saved particles. "
            "Set their count, mass or solid_fraction to 0 to prevent that.",
            stacklevel=4,
        )
    if any(wall.motion or wall.body or (wall.moves and isinstance(wall, Mesh)) for wall in walls):
        warnings.warn(
            "the walls start again from their first places and stages; only --resume keeps them", stacklevel=4
        )


def _refuse_misplaced_settings(document: Table) -> None:
    """Refuse a top-level setting that stands below a table's title, where TOML makes it a key of that table."""
    for name in _TABLES:
        for table in as_list(document.get(name, [])):
            if misplaced := [key for key in SETTINGS if isinstance(table, dict) and key in table]:
                raise InputError(f"[{name}]: the key {misplaced[0]!r} is unknown. Move it above the first [table].")


def scene_from(document: Table, label: object, folder: Path, particles: Any = None, user_law: Any = None) -> Scene:
    """Return the scene of a parsed file, which errors call `label`. `particles` are its particles, or their file."""
    with within(label):
        checked_keys(document, (*SETTINGS, *_TABLES), ("contact",))
        if user_law is None:  # A user's law may have a parameter with the name of a setting.
            _refuse_misplaced_settings(document)
    with within(f"{label}, [contact]"):
        law = _law(document["contact"], user_law)
    with within(f"{label}, [particles]"):
        keys: ParticleKeys = from_table(ParticleKeys, document.get("particles", {}))
    parts = _parts(document, label, folder, law, keys.density)
    with within(f"{label}, [particles]"):
        if particles is None and keys.file is None and not parts["sources"]:
            raise InputError("the key file is missing; add it")
        if particles is None and keys.file:
            particles = _file(folder, keys.file)
        table = read_particles(particles, keys) if isinstance(particles, Path) else None
    with within(f"{label}, [domain]"):
        parts["periodic"] = _periods(document.get("domain", {}), table.bounds if table else None)
    with within(f"{label}, [particles]"):
        parts = scene_around(table, keys, parts) if table else parts | {"particles": particles}
    if table and table.is_our_output:
        _warn_of_a_new_start(parts["sources"], parts["walls"])
    with within(label):
        scene = Scene(**parts)
    with_files = as_list(document.get("wall", [])) + as_list(document.get("clump", []))
    scene.files_read.extend([table.path] if table else [])
    scene.files_read.extend(_file(folder, part["file"]) for part in with_files if "file" in part)
    scene.files_read.extend(filter(None, (_sieve_file(folder, part) for part in as_list(document.get("source", [])))))
    return scene


@checks_arguments
def read_scene(
    path: FilePath, particles: FilePath | None = None, *, overrides: dict[str, Any] | None = None, law: Any = None
) -> Scene:
    """Read a scene file.

    Args:
        particles: A file to use in place of the scene's own.
        overrides: Values that replace the file's, by the keys of `--set`: `{"contact.friction": 0.4}`.
        law: Your own law, or its `wp.func`, for a file whose `[contact]` names it. The file may give its parameters.
    """
    path = Path(path)
    document = read_toml(path)
    with within(path):
        document = overridden({"gravity": list(Scene.gravity)} | document, overrides or {})
    return scene_from(document, path, path.parent, particles, law)


def _document_of(scene: Scene) -> Table:
    """Return a built-in scene, without its particles, as if it had been read from a file."""
    tables, titles = encode(scene), {name: title for title, name in _LISTS.items()}
    for wall in tables["walls"]:
        wall |= wall.pop("contact") or {}
    return {titles.get(key, key): value for key, value in tables.items() if key != "periodic"}


def override_scene(scene: Scene, overrides: Mapping[str, Any]) -> Scene:
    """Apply `--set` to a built-in scene. For a saved one, the command line passes only `max_overlap`."""
    if scene.resumption:
        return replace(scene, **overrides)
    document = overridden(_document_of(scene), overrides)
    if "particles" in document:
        raise InputError(
            "--set cannot change a built-in scene's particles. "
            "Use --particles, or give the values in the file of --input or in a scene file."
        )
    return scene_from(document, "--set", Path(), scene.particles)
