"""A scene to and from the arrays of a saved state."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from warp_examples.core.checks import vector
from warp_examples.dem.contacts.stash import DIRECTION_BITS
from warp_examples.dem.laws import LAWS, Law
from warp_examples.dem.scene.scene import Resumption, Scene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.walls.shapes import SHAPES, Wall

_SETTINGS = ("gravity", "dt", "steps_per_frame", "periodic", "outlet")


def _describe_law(law: Law | None) -> dict[str, Any] | None:
    if law is None:
        return None
    return {"law": law.name} | {key: value for key, value in asdict(law).items() if value is not None}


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


def _check_contacts(resumption: Resumption, count: int, walls: int) -> None:
    springs = dict(resumption.contacts)
    particle, key = springs.pop("contact_particle"), springs.pop("contact_key")
    fits = resumption.velocity.shape == resumption.spin.shape == (count, 3)
    fits &= particle.shape == key.shape and particle.ndim == 1 and particle.dtype.kind == key.dtype.kind == "i"
    fits &= all(spring.shape == (*key.shape, 3) for spring in springs.values())
    lowest_key = -(walls << DIRECTION_BITS)
    if not fits or ((particle < 0) | (particle >= count) | (key < lowest_key) | (key >= count)).any():
        raise ValueError("its contacts and half steps do not match its particles. Start edited particles with --input")
    if (key == particle).any():
        raise ValueError("it lists a particle as touching itself")
    half_steps = {"half_step_velocity": resumption.velocity, "half_step_spin": resumption.spin}
    for name, values in (half_steps | springs).items():
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds a NaN or an infinity")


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
    origin = np.array(vector("origin", state["origin"].tolist()))
    scene.resumption = Resumption(int(state["frame"]), origin, spheres.velocity, spheres.spin)
    if law.spins:
        scene.resumption.velocity = state["half_step_velocity"]
        scene.resumption.spin = state["half_step_spin"]
    if springs := scene.device_law.springs:
        # The first spring has always been saved. Any other that a state lacks starts at zero.
        names = ["contact_particle", "contact_key", springs[0].name]
        names += [spring.name for spring in springs[1:] if spring.name in state]
        scene.resumption.contacts = {name: state[name] for name in names}
        _check_contacts(scene.resumption, spheres.count, len(walls))
    return scene
