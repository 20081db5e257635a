"""A scene to and from the arrays of a saved state.

Every format reads in the same way, since each only added parts. Format 2 added materials, sources and stages; format 4
adhesion, twisting, clumps, bonds and users' code; and format 5 the limit on overlaps, the largest one so far, and the
proxies of cohesive particles on meshes.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from warp_examples.core.checks import Amount, FilePath, Number, Vector, as_list, checked, checks_arguments
from warp_examples.core.descriptions import sealed
from warp_examples.core.rows import Rows
from warp_examples.dem.data.checkpoint import steps_in
from warp_examples.dem.io.user_code import describe_code, restore_forces, restore_user_law
from warp_examples.dem.laws import LAWS, Cohesive, Law
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.law import PROXY
from warp_examples.dem.neighbors.saved_history import check_contacts
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.existing_bonds import ExistingBonds
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import Material, Pair
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resumed_edits import NEW_START, as_saved
from warp_examples.dem.scene.resumption import Resumption, Share
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.walls import SHAPES, Wall
from warp_examples.domain.launcher import ranks_of
from warp_examples.errors import InputError
from warp_examples.files.states import damage_reported, read_arrays, stamp_of

_SETTINGS = ("gravity", "dt", "steps_per_frame", "periodic", "outlet")
_NO_PROXIES = {
    "contact_particle": np.empty(0, np.int32),
    "contact_key": np.empty(0, np.int32),
    PROXY.name: np.empty((0, 3), np.float32),
}


def _describe_law(law: Law | Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    if not isinstance(law, Law):
        return law and dict(law)
    return {"law": law.name} | {key: value for key, value in asdict(law).items() if value is not None}


def _restore_law(table: dict[str, Any], laws: Mapping[str, type[Law]]) -> Any:
    """A table that names no law is a wall's own keys."""
    return laws[table.pop("law")](**table) if "law" in table else table


def _describe_wall(wall: Wall) -> dict[str, Any]:
    table = {field.name: getattr(wall, field.name) for field in fields(wall)}
    stages = [asdict(stage) for stage in wall.motion]
    return table | {"shape": wall.shape, "center": wall.pivot, "contact": _describe_law(wall.contact), "motion": stages}


def described_parts(scene: Scene | ResolvedScene) -> dict[str, Any]:
    """The materials, the pairs and the bonds, with the keys of a scene file."""
    return {
        "materials": [{"name": m.name, "type": m.type, "density": m.density, **m.values} for m in scene.materials],
        "pairs": [{"between": pair.between, **pair.values} for pair in scene.pairs],
        "bonds": scene.bonds and asdict(scene.bonds),
    }


def _optional_parts(scene: ResolvedScene, gravity: Any, steered: Mapping[int, Motion]) -> dict[str, Any]:
    shapes = scene.clump_shapes if scene.has_clumps else []
    parts = {
        **{key: getattr(scene, key) for key in ("duration", "seed", "max_overlap")},
        **describe_code(scene.contact, scene.forces),
        **described_parts(scene),
        "sources": [asdict(source) for source in scene.sources],
        "sinks": [asdict(sink) for sink in scene.sinks],
        "reports": [asdict(report) for report in scene.reports],
        "clumps": [[shape.name, shape.spheres, shape in scene.clumps] for shape in shapes],
        "steered": {str(number): asdict(steered[number]) for number in sorted(steered)},
        "present_gravity": gravity if gravity != scene.gravity else None,
    }
    return {key: part for key, part in parts.items() if part}


def _as_plain(value: Any) -> Any:
    """NumPy's numbers and arrays, and Warp's vectors, for JSON."""
    return np.asarray(value).tolist()


def describe_scene(scene: ResolvedScene, gravity: Any, steered: Mapping[int, Motion]) -> dict[str, np.ndarray]:
    """All of a scene but its particles: JSON under `scene`, and an array for each part of a mesh.

    `gravity` and `steered` are as a program has changed them.
    """
    arrays, walls = {}, [_describe_wall(wall) for wall in scene.walls]
    for number, table in enumerate(walls):
        for key in ("vertices", "faces"):
            if key in table:
                arrays[f"wall_{number}_{key}"] = table.pop(key)
    described = {"contact": _describe_law(scene.contact), "walls": walls}
    described |= {key: getattr(scene, key) for key in _SETTINGS} | _optional_parts(scene, gravity, steered)
    return {"scene": np.array(json.dumps(described, default=_as_plain)), **arrays}


def describe_whole(scene: ResolvedScene, decisive_rows: np.ndarray, bounds: np.ndarray) -> dict[str, np.ndarray]:
    """For the index of a state in parts, so that every rank resumes with the same ranges and size classes."""
    kinds, classes = scene.kinds, scene.size_classes
    largest_rows = [int(np.argmax(kinds.radius.astype(np.float32) == size.largest)) for size in classes]
    chosen = kinds.chosen([*decisive_rows, *largest_rows])
    return {
        "parts_bounds": bounds,
        "parts_has_frozen": np.array(scene.has_groups),
        "parts_radius": chosen.radius,
        "parts_mass": chosen.mass,
        "parts_material": chosen.material.astype(np.int32),
        "parts_weight": np.array([0.0] * len(decisive_rows) + [size.share for size in classes]),
    }


def _restore_wall(
    number: int, table: dict[str, Any], state: Mapping[str, np.ndarray], laws: Mapping[str, type[Law]]
) -> Wall:
    shape = table.pop("shape")
    if shape == "mesh":
        table |= {key: state[f"wall_{number}_{key}"] for key in ("vertices", "faces")}
    table["contact"] = table["contact"] and _restore_law(table["contact"], laws)
    return SHAPES[shape](**table)


def _restore_spheres(state: Mapping[str, np.ndarray], described: dict[str, Any], resumed: Resumption) -> Spheres | None:
    if state["position"].shape == (0, 3):
        return None
    count, names = len(state["position"]), [table["name"] for table in described.get("materials", [])]
    spheres = Spheres(
        state["position"],
        state["radius"],
        mass=state["mass"],
        velocity=state["velocity"],
        spin=state.get("spin", 0.0),
        frozen=state["frozen"].astype(bool),
        types=state.get("type", 1),
        material=np.array([*names, ""])[_checked_materials(state, "material", count, len(names))] if names else None,
    )
    if "id" in state:  # It is set afterwards, since a state of formats 1 to 4 may have ids that repeat.
        spheres.ids = state["id"]
    shapes, bonds = resumed.clump_shapes, None if resumed.share else ExistingBonds.in_state(state, resumed.steps)
    spheres.set_clumps_and_bonds(Grouping.restored(shapes, state) if shapes else None, bonds)
    sealed(spheres, f"a saved run goes on from the very particles that it had. {NEW_START}")
    return spheres


def _checked_materials(state: Mapping[str, np.ndarray], name: str, count: int, most: int) -> np.ndarray:
    numbers = state[name]
    if numbers.shape != (count,) or numbers.dtype.kind not in "iu" or ((numbers < 0) | (numbers > most)).any():
        raise ValueError(f"{name} does not match its particles and materials")
    return numbers


def _checked_kinds(state: Mapping[str, np.ndarray], prefix: str, materials: int) -> Kinds:
    radius, mass = state[f"{prefix}_radius"], state[f"{prefix}_mass"]
    numbers = _checked_materials(state, f"{prefix}_material", len(radius), materials)
    if mass.shape != radius.shape or not len(mass) or not (np.isfinite(radius * mass) & (radius * mass > 0)).all():
        raise ValueError(f"{prefix}_radius and {prefix}_mass are not sizes and masses")
    return Kinds(radius, mass, numbers, state.get(f"{prefix}_weight", np.zeros(len(radius))))


def _resumption(
    state: Mapping[str, np.ndarray], described: dict[str, Any], spins: bool, shapes: Sequence[Clump]
) -> Resumption:
    count = len(state["position"])
    resumption = Resumption(
        steps=steps_in(state, described),
        origin=np.array(checked("origin", state["origin"].tolist(), Vector)),
        velocity=state["half_step_velocity" if spins else "velocity"],
        spin=state["half_step_spin"] if spins else np.zeros((count, 3)),
        first_gravity=checked("gravity", described["gravity"], Vector),
        steered={int(number): Motion(**stage) for number, stage in described.get("steered", {}).items()},
        largest_overlap=checked("largest_overlap", float(state.get("largest_overlap", 0.0)), Amount),
        seconds_owed=Number(-described["dt"], described["dt"])("seconds_owed", float(state.get("seconds_owed", 0.0))),
        first_bounds=Rows(3)("first_bounds", state["first_bounds"], 2) if "first_bounds" in state else None,
        clump_shapes=shapes,
        arrays=dict(state),
    )
    for name, values in (("half_step_velocity", resumption.velocity), ("half_step_spin", resumption.spin)):
        if values.shape != (count, 3):
            raise ValueError("its half steps do not match its particles. Start edited particles with --input")
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds a NaN or an infinity")
    materials = len(described.get("materials", []))
    if "parts_save" in state:
        kinds = _checked_kinds(state, "parts", materials)
        whole_count, has_frozen = int(state["parts_counts"].sum()), spins and bool(state.get("parts_has_frozen", True))
        resumption.share = Share(state["serial"], whole_count, state["parts_bounds"], kinds, has_frozen)
    elif "sources" in described or "sinks" in described:
        resumption.earlier_kinds = _checked_kinds(state, "kind", materials)
    elif not count:
        raise ValueError("it has no particles")
    return resumption


def restore_scene(state: Mapping[str, np.ndarray], passed_law: Any = None, passed_forces: Any = ()) -> Scene:
    """The scene that goes on exactly from what `Solver.state` returned, with any code of the user's passed again."""
    described = json.loads(str(state["scene"]))
    if described["contact"]["law"] == Cohesive.name and "contact_key" not in state:
        state = {**state, **_NO_PROXIES}
    user_law, forces = restore_user_law(described, passed_law), restore_forces(described, as_list(passed_forces))
    laws = {user_law.name: type(user_law)} if user_law else LAWS
    law = user_law or _restore_law(described["contact"], laws)
    shapes = {Clump(name, spheres): is_named for name, spheres, is_named in described.get("clumps", [])}
    resumption = _resumption(state, described, law.spins, list(shapes))
    scene = Scene(
        _restore_spheres(state, described, resumption),
        law,
        walls=[_restore_wall(number, table, state, laws) for number, table in enumerate(described["walls"])],
        materials=[Material(**table) for table in described.get("materials", [])],
        pairs=[Pair(**table) for table in described.get("pairs", [])],
        sources=[Source(**table) for table in described.get("sources", [])],
        sinks=[Sink(**table) for table in described.get("sinks", [])],
        reports=[Report(**table) for table in described.get("reports", [])],
        duration=described.get("duration"),
        seed=described.get("seed", 0),
        max_overlap=described.get("max_overlap"),
        forces=forces,
        clumps=[shape for shape, is_named in shapes.items() if is_named],
        bonds=Bonds(**described["bonds"]) if "bonds" in described else None,
        resumption=resumption,
        **{key: described[key] for key in _SETTINGS}
        | {"gravity": described.get("present_gravity", described["gravity"])},
    )
    resolved = scene.resolved()
    if springs := resolved.device_law.springs:
        count = 2**63 - 1 if "parts_save" in state else resolved.count  # a share's contacts have serials
        check_contacts(state, springs, count, len(scene.walls))
    resumption.as_saved = as_saved(resolved, resumption.steps)
    return scene


@checks_arguments
def read_state(path: FilePath, comm: Any = None, *, law: Any = None, forces: Sequence[Any] = ()) -> Scene:
    """The scene that goes on exactly from a file of `Solver.save` or `--save`.

    With the communicator of an `MpiSolver`, each rank reads only its share of a state that was saved in parts.

    Args:
        law, forces: A state holds no code, so pass again any of your own that it was saved with. A bare `wp.func`
            gets the saved parameters.
    """
    ranks = ranks_of(comm)
    with ranks.together():
        state = read_arrays(Path(path), ranks)
        if str(state.get("example")) != "dem":
            raise InputError(f"{path} is not a saved state of DEM")
        with damage_reported(Path(path)):
            scene = restore_scene(state, law, forces)
        assert scene.resumption is not None
        scene.resumption.file_stamp = stamp_of(Path(path))
        return scene
