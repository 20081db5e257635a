"""The link from a scene to the saved run that it resumes, and the check of which edits that run can follow.

A run's clock counts steps, and its walls and sources are where their past has put them. So only what bears on the
future alone may change: the laws' values, gravity, forces, later stages, more reports, and the duration.
"""

import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.scene.changes import replaced_values
from warp_examples.dem.scene.earlier_run import EarlierRun
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

NEW_START = (
    "To start anew from the saved particles, give them to a new dem.Scene, or give the state to "
    "dem.read_scene(path, particles=...)"
)


@dataclass(frozen=True)
class AsSaved:
    """The scene as it was read, for telling what a program has changed in it since."""

    settled: dict[str, Any]
    """The result of `_settled`."""
    cell_stages_begun: int
    reports: list[dict[str, Any]]
    bonds: Bonds | None
    default_step: float


@dataclass
class Resumption:
    """The value of `Scene.resumption`."""

    earlier: EarlierRun
    steps: int
    checkpoint: object
    """The run's `Checkpoint`. The scene only carries it to the solver, and never looks inside."""
    as_saved: AsSaved | None = None


def _past_of(wall: Wall, steps: int, dt: float) -> tuple:
    """Return all that decides where the wall is after this many steps, and which arrays a state has for it."""
    place = [zlib.crc32(part.tobytes()) if isinstance(part, np.ndarray) else part for part in wall.geometry.values()]
    stages = [stage for stage in wall.stages if step_at(stage.start, dt) <= steps]
    return place, wall.pivot, stages, wall.wear, wall.erosion, wall.body


def _settled(scene: ResolvedScene, steps: int, cell_stages_begun: int) -> dict[str, Any]:
    """Return each thing that the run so far depends on, keyed by what a message calls it."""
    past = [change for change in scene.changes if step_at(change.start, scene.dt) <= steps]
    return {
        "dt": scene.given_dt,
        "steps_per_frame": scene.steps_per_frame,
        "the particles": scene.particles,
        "periodic": scene.periodic,
        "the cell's motion so far": [
            asdict(stage)
            for index, stage in enumerate(scene.cell_motion)
            if index < cell_stages_begun or step_at(stage.start, scene.dt) < steps  # A new stage may start at once.
        ],
        "whether the law has spin": scene.contact.spins,
        "the walls' number, shapes, bodies, wear or motion so far": [
            _past_of(wall, steps, scene.dt) for wall in scene.walls
        ],
        "the names of the materials": [material.name for material in scene.materials],
        "the sources": ([asdict(source) for source in scene.sources], list(scene.clumps)),
        "the number of sinks": len(scene.sinks),
        "the changes up to its last step": [asdict(change) for change in past],
        "a value that one of its changes has replaced, except by a later change": replaced_values(scene, past),
    }


def as_saved(scene: ResolvedScene, steps: int) -> AsSaved:
    reports = [asdict(report) for report in scene.reports]
    begun = sum(step_at(stage.start, scene.dt) <= steps for stage in scene.cell_motion)
    return AsSaved(_settled(scene, steps, begun), begun, reports, scene.bonds, scene.time_steps.usual)


def check_edits(scene: ResolvedScene, resumption: Resumption | None) -> None:
    if resumption is None or (saved := resumption.as_saved) is None:
        return
    settled = _settled(scene, resumption.steps, saved.cell_stages_begun)
    changed = [name for name, now in settled.items() if now != saved.settled[name]]
    if [asdict(report) for report in scene.reports[: len(saved.reports)]] != saved.reports:
        changed.append("the reports that it has")
    if changed:
        raise InputError(f"a run that goes on from a saved state cannot change {changed[0]}. {NEW_START}")
    for report in scene.reports[len(saved.reports) :]:
        first_reading = report.start if QUANTITIES[report.quantity].result else report.end
        if first_reading is not None and step_at(first_reading, scene.dt) < resumption.steps:
            raise InputError(
                f"the new report {report.title!r} needs a reading at {first_reading:g} s, which has passed. "
                f"Give it a start or an end from {resumption.steps * scene.dt:.12g} s on."
            )
    if scene.time_steps.usual < min(scene.dt, saved.default_step):
        raise InputError(
            f"the changed scene needs a step of {scene.time_steps.usual:g} s, and a run that goes on from a saved "
            f"state keeps its {scene.dt:g} s. {NEW_START}"
        )
