"""A scene to and from the arrays of a saved state."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from warp_examples.dem.materials import LAWS, Law
from warp_examples.dem.scene import Resumption, Scene
from warp_examples.dem.spheres import Spheres
from warp_examples.dem.walls import SHAPES, Wall

_SETTINGS = ("gravity", "dt", "steps_per_frame", "periodic", "outlet")


def _describe_law(law: Law | None) -> dict[str, Any] | None:
    return None if law is None else {"law": law.name, **asdict(law)}


def _restore_law(table: dict[str, Any]) -> Law:
    return LAWS[table.pop("law")](**table)


def describe_scene(scene: Scene) -> dict[str, np.ndarray]:
    """All of a scene but its particles: JSON under `scene`, and an array for each part of a mesh."""
    arrays, walls = {}, []
    for number, wall in enumerate(scene.walls):
        table = {field.name: getattr(wall, field.name) for field in fields(wall)}
        for key in ("vertices", "faces"):
            if key in table:
                arrays[f"wall_{number}_{key}"] = table.pop(key)
        walls.append(table | {"shape": wall.shape, "contact": _describe_law(wall.contact)})
    settings = {key: getattr(scene, key) for key in _SETTINGS}
    text = json.dumps({"contact": _describe_law(scene.contact), "walls": walls, **settings}, default=np.generic.item)
    return {"scene": np.array(text), **arrays}


def _restore_wall(number: int, table: dict[str, Any], state: Mapping[str, np.ndarray]) -> Wall:
    shape = table.pop("shape")
    if shape == "mesh":
        table |= {key: state[f"wall_{number}_{key}"] for key in ("vertices", "faces")}
    table["contact"] = table["contact"] and _restore_law(table["contact"])
    return SHAPES[shape](**table)


def _check_contacts(resumption: Resumption, count: int) -> None:
    particle, key, spring = resumption.contacts
    fits = resumption.velocity.shape == resumption.spin.shape == (count, 3)
    fits &= particle.shape == key.shape and spring.shape == (*key.shape, 3) and particle.dtype.kind == "i"
    if not fits or (particle < 0).any() or (np.maximum(particle, key) >= count).any() or (np.diff(particle) < 0).any():
        raise ValueError("its contacts and half steps do not match its particles. Start edited particles with --input")


def restore_scene(state: Mapping[str, np.ndarray]) -> Scene:
    """The scene that goes on exactly from what `Solver.state` returned."""
    described = json.loads(str(state["scene"]))
    spheres = Spheres(
        state["position"],
        state["radius"],
        mass=state["mass"],
        velocity=state["velocity"],
        spin=state.get("spin", 0.0),
        frozen=state["frozen"],
        ids=state.get("id"),
        types=state.get("type", 1),
    )
    walls = [_restore_wall(number, table, state) for number, table in enumerate(described["walls"])]
    law = _restore_law(described["contact"])
    scene = Scene(spheres, law, walls=walls, **{key: described[key] for key in _SETTINGS})
    scene.resumption = Resumption(int(state["frame"]), state["origin"], spheres.velocity, spheres.spin)
    if law.name != "cohesive":
        scene.resumption.velocity, scene.resumption.spin = (
            state["half_step_velocity"],
            state["half_step_spin"],
        )
        scene.resumption.contacts = tuple(state[f"contact_{part}"] for part in ("particle", "key", "spring"))
        _check_contacts(scene.resumption, spheres.count)
    if state["origin"].shape != (3,):
        raise ValueError("origin must be three numbers")
    return scene
