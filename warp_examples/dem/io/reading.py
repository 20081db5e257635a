"""Reads a saved state, as a scene and its `Checkpoint`. `saving.py` writes one.

Every format reads in the same way, since each only added parts. Format 2 added materials, sources and stages; format 4
adhesion, twisting, clumps, bonds and users' code; and format 5 the limit on overlaps, the largest one so far, and the
proxies of cohesive particles on meshes.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from timing.support.holds import stamp_of
from warp_examples.core.checks import Amount, FilePath, Number, Vector, Whole, checked, checks_arguments, keys_of
from warp_examples.core.descriptions import sealed
from warp_examples.core.rows import Rows
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.io.codec import SHAPES, decode, decode_law
from warp_examples.dem.io.user_code import restore_calls, restore_user_law
from warp_examples.dem.laws import LAWS
from warp_examples.dem.laws.custom.exchanges import exchange
from warp_examples.dem.laws.custom.forces import body_force
from warp_examples.dem.neighbors.saved_history import check_contacts
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.earlier_run import EarlierRun, WholeScene
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.resumption import NEW_START, Resumption, as_saved
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import ExistingBonds, Spheres
from warp_examples.domain.launcher import ranks_of
from warp_examples.errors import InputError
from warp_examples.files.states import damage_reported, read_arrays
from warp_examples.particles.columns import EXTRA_COLUMNS, SPIN, VELOCITY


def steps_in(state: Mapping[str, np.ndarray], scene: Mapping[str, Any]) -> int:
    """Return the number of steps that a state has taken. `scene` is the state's parsed description of its scene."""
    into_frame = Whole(0, scene["steps_per_frame"] - 1)("steps_into_frame", int(state.get("steps_into_frame", 0)))
    return int(int(state["frame"]) * scene["steps_per_frame"] + into_frame)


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
    if "id" in state:  # The ids are set after the checks, since a state of formats 1 to 4 may have ids that repeat.
        spheres.ids = state["id"]
    spheres.set_extra_columns(state)
    shapes = resumed.earlier.clump_shapes
    bonds = None if resumed.earlier.whole else ExistingBonds.in_state(state, resumed.steps)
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


def _earlier_run(state: Mapping[str, np.ndarray], described: dict[str, Any], spins: bool) -> EarlierRun:
    materials, kinds, whole = len(described.get("materials", [])), None, None
    if "parts_save" in state:
        count, has_frozen = int(state["parts_counts"].sum()), spins and bool(state.get("parts_has_frozen", True))
        whole = WholeScene(count, state["parts_bounds"], _checked_kinds(state, "parts", materials), has_frozen)
    elif "sources" in described or "sinks" in described:
        kinds = _checked_kinds(state, "kind", materials)
    elif not len(state["position"]):
        raise ValueError("it has no particles")
    return EarlierRun(
        gravity=checked("gravity", described["gravity"], Vector),
        origin=np.array(checked("origin", state["origin"].tolist(), Vector)),
        first_bounds=Rows(3)("first_bounds", state["first_bounds"], 2) if "first_bounds" in state else None,
        kinds=kinds,
        clump_shapes=[Clump(name, spheres) for name, spheres, _is_named in described.get("clumps", [])],
        extra_columns=[column for column in EXTRA_COLUMNS if column.name in state],
        whole=whole,
    )


def _checkpoint(state: Mapping[str, np.ndarray], described: dict[str, Any], spins: bool, file_stamp: Any) -> Checkpoint:
    names = {VELOCITY: "half_step_velocity", SPIN: "half_step_spin"} if spins else {VELOCITY: "velocity"}
    for name in names.values():
        if state[name].shape != (len(state["position"]), 3):
            raise ValueError("its half steps do not match its particles. Start edited particles with --input")
        if not np.isfinite(state[name]).all():
            raise ValueError(f"{name} holds a NaN or an infinity")
    for name in [name for name in state if name.startswith("report_")]:
        has_its_shape = (
            state[name].ndim == 0 if name.endswith("_peak") else state[name].shape[1:] == () and state[name].size > 1
        )
        if state[name].dtype.kind != "f" or not has_its_shape:
            raise ValueError(f"{name} is not a report's reading")
    return Checkpoint(
        gravity=checked("gravity", described.get("present_gravity", described["gravity"]), Vector),
        steps=steps_in(state, described),
        is_saved=True,
        arrays=dict(state),
        half_steps={column: state[name] for column, name in names.items()},
        steered={int(number): Motion(**stage) for number, stage in described.get("steered", {}).items()},
        largest_overlap=checked("largest_overlap", float(state.get("largest_overlap", 0.0)), Amount),
        seconds_owed=Number(-described["dt"], described["dt"])("seconds_owed", float(state.get("seconds_owed", 0.0))),
        file_stamp=file_stamp,
    )


def restore_scene(
    state: Mapping[str, np.ndarray],
    passed_law: Any = None,
    passed_forces: Any = (),
    file_stamp: Any = None,
    passed_exchanges: Any = (),
) -> Scene:
    """Return the scene that resumes exactly from a `Solver.state`. Any code of the user's must be passed again."""
    described = json.loads(str(state["scene"]))
    law = restore_user_law(described, passed_law) or decode_law(described["contact"], LAWS[described["contact"]["law"]])
    forces = restore_calls(described, "forces", passed_forces, body_force)
    exchanges = restore_calls(described, "exchanges", passed_exchanges, exchange)
    checkpoint = _checkpoint(state, described, law.spins, file_stamp)
    resumption = Resumption(_earlier_run(state, described, law.spins), checkpoint.steps, checkpoint)

    if "outlet" not in described or any("contact" not in wall for wall in described["walls"]):
        raise ValueError("its scene has lost its outlet or a wall's contact, which every format saves")
    for number, wall in enumerate(described["walls"]):  # The arrays of a wall, such as a mesh's, are not in the JSON.
        wall |= {key: state[f"wall_{number}_{key}"] for key in keys_of(SHAPES[wall["shape"]])[1] if key not in wall}
    clumps = [{"name": name, "spheres": spheres} for name, spheres, is_named in described.get("clumps", []) if is_named]
    arguments = decode(described | {"clumps": clumps, "gravity": checkpoint.gravity}, law, "in its scene")
    spheres = _restore_spheres(state, described, resumption)
    arguments |= {"periodic": described["periodic"], "forces": forces, "exchanges": exchanges}
    scene = Scene(spheres, resumption=resumption, **arguments)

    resolved = scene.resolved()
    if (springs := resolved.device_law.springs) and (law.spins or "contact_key" in state):
        count = 2**63 - 1 if resolved.whole else resolved.count  # The contacts in a part are named by serials.
        check_contacts(state, springs, count, len(scene.walls))
    resumption.as_saved = as_saved(resolved, resumption.steps)
    return scene


@checks_arguments
def read_state(
    path: FilePath, comm: Any = None, *, law: Any = None, forces: Sequence[Any] = (), exchanges: Sequence[Any] = ()
) -> Scene:
    """The scene that goes on exactly from a file of `Solver.save` or `--save`.

    With the communicator of an `MpiSolver`, each rank reads only its own part of a state that was saved in parts.

    Args:
        law, forces, exchanges: A state holds no code, so pass again any of your own that it was saved with. A bare
            `wp.func` gets the saved parameters.
    """
    ranks = ranks_of(comm)
    with ranks.together():
        state = read_arrays(Path(path), ranks)
        if str(state.get("example")) != "dem":
            raise InputError(f"{path} is not a saved state of DEM")
        with damage_reported(Path(path)):
            return restore_scene(state, law, forces, stamp_of(Path(path)), exchanges)
