"""Converts a scene, without its particles, to and from tables of keys, for scene files, `--set` and saved states.

The tables are keyed by the arguments of `Scene`, and each part by the arguments of its class. So a new field needs
nothing here.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from warp_examples.core.checks import Table, as_list, checked_keys, from_table, keys_of, within
from warp_examples.dem.io.user_code import describe_code
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.law import Law
from warp_examples.dem.scene.cell import CellMotion
from warp_examples.dem.scene.changes import Change
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.heat import Heat
from warp_examples.dem.scene.materials import Material, Pair
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.primitives import PRIMITIVES
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

SHAPES: dict[str, type[Wall]] = {**{kind.shape: kind for kind in PRIMITIVES}, Mesh.shape: Mesh}
SETTINGS = ("dt", "steps_per_frame", "gravity", "outlet", "duration", "until", "seed", "max_overlap")
"""The keys of a scene file that are in no table."""
_PLAIN_LISTS = ("sources", "sinks", "reports", "clumps", "changes", "cell_motion")


def _encode_law(law: Law | Mapping[str, Any] | None) -> Table | None:
    if not isinstance(law, Law):
        return None if law is None else dict(law)
    return {"law": law.name} | {key: value for key, value in asdict(law).items() if value is not None}


def _encode_wall(wall: Wall) -> Table:
    table = {key: getattr(wall, key) for key in keys_of(wall)[0]}
    table |= {key: asdict(table[key]) for key in ("rotate", "body") if table.get(key)}
    return table | {"shape": wall.shape, "contact": _encode_law(wall.contact), "motion": list(map(asdict, wall.motion))}


def encode(scene: Scene | ResolvedScene) -> Table:
    """Return the tables of the parts that the scene has. A user's code appears only as its names and its numbers."""
    tables = {"contact": _encode_law(scene.contact), "walls": list(map(_encode_wall, scene.walls))}
    tables |= {key: getattr(scene, key) for key in ("gravity", "dt", "steps_per_frame", "periodic", "outlet")}
    optional = {
        **{key: getattr(scene, key) for key in ("duration", "until", "seed", "max_overlap", "values")},
        **describe_code(scene.contact, scene.forces, scene.exchanges),
        "heat": scene.heat and asdict(scene.heat),
        "materials": [{"name": m.name, "type": m.type, "density": m.density, **m.values} for m in scene.materials],
        "pairs": [{"between": pair.between, **pair.values} for pair in scene.pairs],
        "bonds": scene.bonds and asdict(scene.bonds),
        **{key: list(map(asdict, getattr(scene, key))) for key in _PLAIN_LISTS},
    }
    return tables | {key: part for key, part in optional.items() if part}


def choice_in(table: Any, key: str, choices: Mapping[str, Any]) -> Any:
    """Return the one of `choices` that the table names under this key."""
    if not isinstance(table, dict):
        raise InputError("this must be one table of keys, with single brackets around its name")
    value = table.get(key)
    if str(value).lower() not in choices:
        raise InputError(f"{key} must be one of {', '.join(choices)}" + (f", not {value!r}" if value else ""))
    return choices[str(value).lower()]


def decode_law(table: Table, kind: type[Law]) -> Law:
    known, required = keys_of(kind)
    return kind(**{key: value for key, value in checked_keys(table, ["law", *known], required).items() if key != "law"})


def _decode_wall(table: Table, law: Law) -> Any:
    keys = {key: value for key, value in table.items() if key != "shape"}
    if "law" in (keys.get("contact") or ()):  # A table that names no law has only the keys that differ.
        keys["contact"] = decode_law(keys["contact"], type(law))
    return from_table(choice_in(table, "shape", SHAPES), keys)


DECODERS: dict[str, Callable[[Any, Law], Any]] = {
    "materials": lambda table, law: Material(
        **checked_keys(table, ["name", "type", "density", *keys_of(law)[0], *keys_of(Heat)[0]], ["name"])
    ),
    "pairs": lambda table, law: Pair(**checked_keys(table, ["between", *keys_of(law)[0]], ["between"])),
    "walls": _decode_wall,
    "clumps": lambda table, law: Clump(**checked_keys(table, ("name", "spheres", "file", "scale"), ["name"])),
    "sources": lambda table, law: from_table(Source, table),
    "sinks": lambda table, law: from_table(Sink, table),
    "reports": lambda table, law: from_table(Report, table),
    "changes": lambda table, law: from_table(Change, table),
}
"""For each list of a scene, the function that makes one member from its table."""


def decode(tables: Table, law: Law, label: object, rewrite: Callable[[str, Any], Any] | None = None) -> dict[str, Any]:
    """Return the arguments of a `Scene`, but not its particles, periods or user's code. Errors begin with `label`.

    `rewrite` gets the name of a list and each of its tables, and returns that table as `encode` would have written it.
    """
    arguments: dict[str, Any] = {key: tables[key] for key in SETTINGS if key in tables}
    arguments |= {"contact": law, "values": tables.get("values", {})}
    with within(f"{label}, [bonds]"):
        arguments["bonds"] = from_table(Bonds, tables["bonds"]) if "bonds" in tables else None
    with within(f"{label}, [heat]"):
        arguments["heat"] = from_table(Heat, tables["heat"]) if "heat" in tables else None
    arguments["cell_motion"] = []
    for number, table in enumerate(as_list(tables.get("cell_motion", [])), 1):
        with within(f"{label}, [[domain.motion]] {number}"):
            arguments["cell_motion"].append(from_table(CellMotion, table))
    for name, decoder in DECODERS.items():
        arguments[name] = []
        for number, table in enumerate(as_list(tables.get(name, [])), 1):
            named = f"{table['name']!r} in " if isinstance(table, dict) and isinstance(table.get("name"), str) else ""
            with within(f"{label}, {named}[[{name.removesuffix('s')}]] {number}"):
                arguments[name].append(decoder(rewrite(name, table) if rewrite else table, law))
    return arguments
