"""Finding overlaps that would shoot a particle away, in the starting positions or in those that a program writes."""

from collections.abc import Callable

import numpy as np

from warp_examples.dem.data.overlaps import deepest_overlap
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.particles.space import nearest_image
from warp_examples.stepping.faults import TOO_MANY_CONTACTS


def _deepest_pair(scene: ResolvedScene, spheres: Spheres, row: int) -> tuple[int, float]:
    """Return the particle that overlaps this one most, and the overlap in radii of the smaller of the two."""
    apart = nearest_image(spheres.position - spheres.position[row], scene.periodic)
    overlap = spheres.radius + spheres.radius[row] - np.linalg.norm(apart, axis=1)
    depth = overlap / np.minimum(spheres.radius, spheres.radius[row])
    depth[row] = 0.0
    depth[spheres.frozen & spheres.frozen[row]] = 0.0
    if spheres.grouping:
        body = spheres.grouping.for_each_sphere(spheres.grouping.first_rows)
        depth[body == body[row]] = 0.0
    return int(depth.argmax()), float(depth.max())


def too_deep_overlap(engine: Engine, read_spheres: Callable[[], Spheres]) -> str | None:
    """Describe an overlap over the limit, if the last measuring pass found one. Only then are the spheres read."""
    scene, (particle, depth) = engine.scene, deepest_overlap(engine.overlaps)
    fault = engine.loop.schedule.fault.numpy()[0]
    search_failed = fault["kind"] == TOO_MANY_CONTACTS  # The pair search stopped, so nothing was measured.
    if depth <= scene.overlap_limit and not search_failed:
        return None
    spheres, row = read_spheres(), engine.attributes.serial_of(int(fault["particle"]) if search_failed else particle)
    other, pair_depth = _deepest_pair(scene, spheres, row)
    depth = pair_depth if search_failed else depth
    if depth <= scene.overlap_limit:
        return None
    what = spheres.locate(other) if pair_depth > 0.99 * depth else "a wall"
    return f"{spheres.locate(row)} overlaps {what} by {depth:.0%} of a radius, which is over max_overlap"
