"""Refusing the edits of a resumed scene that its run could not follow.

A run's clock counts steps, and its walls and sources are where their past has put them. What bears only on the future
may change: the laws' values, gravity, forces, later stages, more reports, and the duration.
"""

import zlib
from dataclasses import asdict
from typing import Any

from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resumption import AsSaved
from warp_examples.dem.scene.walls import Mesh, Wall
from warp_examples.errors import InputError

NEW_START = (
    "To start anew from the saved particles, give them to a new dem.Scene, or give the state to "
    "dem.read_scene(path, particles=...)"
)


def _past_of(wall: Wall, steps: int, dt: float) -> tuple:
    """All that says where the wall is after this many steps, and which arrays a state has for it."""
    if isinstance(wall, Mesh):
        place: Any = zlib.crc32(wall.vertices.tobytes() + wall.faces.tobytes())
    else:
        place = [getattr(wall, name, None) for name in ("point", "normal", "axis", "radius", "inside")]
    return place, wall.pivot, [stage for stage in wall.stages if step_at(stage.start, dt) <= steps], wall.wear


def _settled(scene: ResolvedScene, steps: int) -> dict[str, Any]:
    """By what a message calls it, each thing that the run so far depends on."""
    return {
        "dt": scene.given_dt,
        "steps_per_frame": scene.steps_per_frame,
        "the particles": scene.particles,
        "periodic": scene.periodic,
        "whether the law has spin": scene.contact.spins,
        "the walls' number, shapes, wear or motion so far": [_past_of(wall, steps, scene.dt) for wall in scene.walls],
        "the names of the materials": [material.name for material in scene.materials],
        "the sources": ([asdict(source) for source in scene.sources], list(scene.clumps)),
        "the number of sinks": len(scene.sinks),
    }


def as_saved(scene: ResolvedScene, steps: int) -> AsSaved:
    reports = [asdict(report) for report in scene.reports]
    return AsSaved(_settled(scene, steps), reports, scene.bonds, scene.time_steps.usual)


def check_edits(scene: ResolvedScene) -> None:
    if scene.resumption is None or (saved := scene.resumption.as_saved) is None:
        return
    changed = [name for name, now in _settled(scene, scene.resumption.steps).items() if now != saved.settled[name]]
    if [asdict(report) for report in scene.reports[: len(saved.reports)]] != saved.reports:
        changed.append("the reports that it has")
    if changed:
        raise InputError(f"a run that goes on from a saved state cannot change {changed[0]}. {NEW_START}")
    for report in scene.reports[len(saved.reports) :]:
        first_reading = report.start if QUANTITIES[report.quantity].result else report.end
        if first_reading is not None and step_at(first_reading, scene.dt) < scene.resumption.steps:
            raise InputError(
                f"the new report {report.title!r} needs a reading at {first_reading:g} s, which has passed. "
                f"Give it a start or an end from {scene.resumption.steps * scene.dt:.12g} s on."
            )
    if scene.time_steps.usual < min(scene.dt, saved.default_step):
        raise InputError(
            f"the changed scene needs a step of {scene.time_steps.usual:g} s, and a run that goes on from a saved "
            f"state keeps its {scene.dt:g} s. {NEW_START}"
        )
