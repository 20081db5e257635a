"""The arrays of a saved state, beyond those of a snapshot. `reading.py` reads them back."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.overlaps import largest_overlap
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.engine.plans import decisive_rows
from warp_examples.dem.io.codec import encode
from warp_examples.dem.neighbors.saved_history import download_contacts
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.files.archives import HostArrays
from warp_examples.particles.space import host_vector


def scene_arrays(scene: ResolvedScene, gravity: Vector, steered: Mapping[int, Motion]) -> HostArrays:
    """Return a scene without its particles: JSON under `scene`, and each array of a wall under a name of its own.

    `gravity` and `steered` are as a program has changed them.
    """
    tables, arrays = encode(scene), {}
    for number, (wall, table) in enumerate(zip(scene.walls, tables["walls"], strict=True)):
        table["center"] = wall.pivot
        for key in [key for key, value in table.items() if isinstance(value, np.ndarray)]:
            arrays[f"wall_{number}_{key}"] = table.pop(key)
    tables.pop("clumps", None)  # A state lists every shape that its bodies have, and marks those that the scene names.
    shapes = scene.clump_shapes if scene.has_clumps else []
    of_the_run = {
        "clumps": [[shape.name, shape.spheres, shape in scene.clumps] for shape in shapes],
        "steered": {str(number): asdict(steered[number]) for number in sorted(steered)},
        "present_gravity": gravity if gravity != scene.gravity else None,
    }
    tables |= {key: part for key, part in of_the_run.items() if part}
    return {"scene": np.array(json.dumps(tables, default=lambda value: np.asarray(value).tolist())), **arrays}


def _kinds_arrays(prefix: str, kinds: Kinds) -> HostArrays:
    columns = {"radius": kinds.radius, "mass": kinds.mass, "material": kinds.material.astype(np.int32)}
    return {f"{prefix}_{name}": values for name, values in columns.items()}


def run_arrays(engine: Engine, seconds_owed: float) -> HostArrays:
    """Return the arrays that belong to no particle, and so are the same on every rank."""
    scene, into_frame = engine.scene, engine.steps % engine.scene.steps_per_frame
    arrays = {"origin": host_vector(engine.particles.space.origin, float), "first_bounds": scene.first_bounds}
    arrays |= scene_arrays(scene, engine.gravity, engine.walls.steered)
    arrays |= engine.walls.saved() | engine.wall_loads.saved(is_inside_frame=into_frame > 0)
    names = [material.name for material in scene.materials]
    optional = {"material_names": names, "seconds_owed": seconds_owed, "steps_into_frame": into_frame}
    arrays |= {name: np.array(value) for name, value in optional.items() if value}
    arrays["largest_overlap"] = largest_overlap(engine.overlaps, engine.ranks)[0]
    if engine.bonds:
        arrays |= engine.bonds.saved()
    if engine.cell:
        arrays |= engine.cell.saved()
    if engine.solid_fractions:
        arrays |= engine.solid_fractions.saved()
    if engine.flows:
        arrays |= engine.flows.saved()
    if engine.insertion:  # Sinks may remove the kinds of particle that set the run's ranges, so those are saved too.
        arrays |= engine.insertion.saved() | _kinds_arrays("kind", scene.kinds.chosen(decisive_rows(scene)))
    return arrays


def particle_arrays(engine: Engine, read: Reader) -> HostArrays:
    """Return the contact history, the bodies and the half-step velocities of this rank's particles."""
    if not engine.law.springs and not engine.law.spins:
        return {}
    columns = engine.particles.download(read)
    engine.contacts.launch_save_history(to_save=True)
    frozen = columns["inverse_mass"] == 0 if engine.law.spins else np.zeros(len(columns["row"]), bool)
    arrays = download_contacts(engine.contacts.history, engine.law.springs, columns["row"], frozen, read)
    if engine.bodies.is_used:
        arrays |= engine.bodies.download(read).saved()
    if engine.law.spins:
        arrays |= {"half_step_velocity": columns["velocity"], "half_step_spin": columns["spin"]}
    if engine.cell:
        arrays["undeformed_position"] = columns["position"]
    return arrays


def index_arrays(scene: ResolvedScene, bounds: np.ndarray) -> HostArrays:
    """Return the index's arrays for a state in parts, so that every rank resumes with the same ranges and classes."""
    kinds, classes, decisive = scene.kinds, scene.size_classes, decisive_rows(scene)
    largest_rows = [int(np.argmax(kinds.radius.astype(np.float32) == size.largest)) for size in classes]
    return _kinds_arrays("parts", kinds.chosen([*decisive, *largest_rows])) | {
        "parts_bounds": bounds,
        "parts_has_frozen": np.array(scene.has_damping_groups),
        "parts_weight": np.array([0.0] * len(decisive) + [size.share for size in classes]),
    }
