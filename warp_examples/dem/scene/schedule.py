"""What a scene has scheduled. A run that ends once its particles have settled waits for all of it."""

import math
from collections.abc import Iterator

from warp_examples.dem.scene.resolved import ResolvedScene


def _scheduled(scene: ResolvedScene) -> Iterator[tuple[float, str]]:
    """Yield the time [s] and the name of everything that is scheduled. Add any new kind of stage or change here.

    The time is infinite for something that never stops changing.
    """
    yield 0.0, "the start"
    for name, source in zip(scene.source_names, scene.sources, strict=True):
        if source.mass_rate:
            yield math.inf if source.end is None else source.end, f"the end of the source {name!r}"
        elif source.count != 0 and source.mass != 0 and source.mass_rate is None:
            yield source.start, f"the start of the source {name!r}"
    for name, wall in zip(scene.wall_names, scene.walls, strict=True):
        yield wall.stages[-1].start, f"the last stage of the wall {name!r}"
    for stage in scene.cell_motion[-1:]:
        yield math.inf if any(stage.strain_rate.values()) else stage.start, "the end of the cell's motion"
    for change in scene.changes:
        yield change.start, "the last [[change]]"
    if scene.bonds:
        yield scene.bonds.start, "the start of the bonds"
    for report in scene.reports:
        yield report.end or report.start, f"a reading of the report {report.title!r}"
    for force in scene.forces:
        if "time" in force.written.fields_read:
            yield math.inf, f"the last change of the force {force.written.name}, which reads the time"


def last_scheduled(scene: ResolvedScene) -> tuple[float, str]:
    """Return the time [s] and the name of the last thing that the scene has scheduled."""
    return max(_scheduled(scene), key=lambda event: event[0])
