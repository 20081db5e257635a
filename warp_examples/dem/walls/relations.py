"""Which of a scene's walls could lie in one surface or meet in a fold, as far as that is known before a run.

See `ties.py` and `folds.py`.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.dem.data.model import WallRelations
from warp_examples.dem.scene.walls import Cylinder, Mesh, Plane, Wall, are_parallel

if TYPE_CHECKING:
    from warp_examples.dem.scene.resolved import ResolvedScene

COINCIDENT = 1.0e-3
"""Surfaces that are this near are one [radii]. The float32 corners of an STL file are off by less."""
PARALLEL = 1.0e-3
"""Surfaces whose directions differ by less than this are parallel [rad]."""
_SURELY_PARALLEL = 0.5 * PARALLEL  # The host is stricter than the kernel, so that rounding leaves no fold off its list.


def _are_one_surface(first: Wall, second: Wall, tolerance: float) -> bool:
    if isinstance(first, Plane) and isinstance(second, Plane):
        offset = abs(np.dot(np.subtract(first.point, second.point), first.normal))
        return bool(offset <= tolerance and np.linalg.norm(np.subtract(first.normal, second.normal)) <= PARALLEL)
    if isinstance(first, Cylinder) and isinstance(second, Cylinder) and first.inside == second.inside:
        offset = np.linalg.norm(np.cross(np.subtract(first.point, second.point), first.axis))
        is_parallel = np.linalg.norm(np.cross(first.axis, second.axis)) <= PARALLEL
        return bool(is_parallel and offset + abs(first.radius - second.radius) <= tolerance)
    return False


def _is_driven(wall: Wall) -> bool:
    turns_or_slides = any(stage.spins or any(stage.surface_velocity or ()) for stage in wall.stages)
    return _shifts(wall) or turns_or_slides or any(wall.surface_velocity)


def _shifts(wall: Wall) -> bool:
    return any(any(stage.velocity) or stage.servo or stage.oscillation for stage in wall.stages)


def _coinciding(scene: "ResolvedScene", is_steered: bool) -> list[int]:
    tolerance = COINCIDENT * float(scene.kinds.radius.max())
    numbers = set()
    for (number, wall), (other_number, other) in combinations(enumerate(scene.walls), 2):
        may_shift = is_steered or any(map(_shifts, (wall, other)))
        if _are_one_surface(wall, other, math.inf if may_shift else tolerance):
            numbers |= {number, other_number}
    return sorted(numbers)


def _may_fold(first: Plane | Cylinder, second: Plane | Cylinder) -> bool:
    """Whether their normals can be at under a right angle where a particle touches both."""
    directions = [wall.normal if isinstance(wall, Plane) else wall.axis for wall in (first, second)]
    for wall, direction in zip((first, second), directions, strict=True):
        if not all(are_parallel(spin, direction, _SURELY_PARALLEL) for stage in wall.stages for spin in stage.spins):
            return True
    if isinstance(first, Plane) and isinstance(second, Plane):
        return bool(np.dot(first.normal, second.normal) > _SURELY_PARALLEL)
    return type(first) is type(second) or not are_parallel(directions[0], directions[1], _SURELY_PARALLEL)


def folding(scene: "ResolvedScene", is_steered: bool) -> list[int]:
    """The numbers of the planes and cylinders that may meet another in a fold. A steered wall may turn any way."""
    primitives = [(number, wall) for number, wall in enumerate(scene.walls) if isinstance(wall, Plane | Cylinder)]
    numbers = set()
    for (number, wall), (other_number, other) in combinations(primitives, 2):
        if is_steered or _may_fold(wall, other):
            numbers |= {number, other_number}
    return sorted(numbers)


def _likeness(scene: "ResolvedScene") -> list[int]:
    table, materials = scene.material_table, scene.kinds.materials
    values = [([table.against(own, wall) for own in materials], wall.rigid) for wall in scene.walls]
    return [values.index(own) for own in values]


def _can_differ(scene: "ResolvedScene", shapes: Sequence[type[Wall]], is_steered: bool) -> bool:
    """Whether the walls of these shapes are several, and may differ in their values or their motion."""
    walls = [(wall, like) for wall, like in zip(scene.walls, _likeness(scene), strict=True) if type(wall) in shapes]
    any_does_more = is_steered or any(_is_driven(wall) or wall.wear for wall, _ in walls)
    return len(walls) > 1 and (any_does_more or len({like for _, like in walls}) > 1)


def primitives_may_tie(scene: "ResolvedScene", is_steered: bool) -> bool:
    has_both = scene.has_meshes and any(isinstance(wall, Plane) for wall in scene.walls)
    return bool(_coinciding(scene, is_steered)) or (has_both and _can_differ(scene, (Mesh, Plane), is_steered))


def make_relations(scene: "ResolvedScene", is_steered: bool, device: wp.Device) -> WallRelations:
    def on_device(numbers: list[int]) -> wp.array:
        return wp.array(np.array(numbers, np.int32), dtype=wp.int32, device=device)

    relations = WallRelations()
    relations.planes = on_device([number for number, wall in enumerate(scene.walls) if isinstance(wall, Plane)])
    relations.coinciding, relations.likeness = on_device(_coinciding(scene, is_steered)), on_device(_likeness(scene))
    relations.folding = on_device(folding(scene, is_steered))
    relations.first_mesh = next((number for number, wall in enumerate(scene.walls) if isinstance(wall, Mesh)), 0)
    relations.is_driven = on_device([int(_is_driven(wall)) for wall in scene.walls])
    relations.widest_gap = scene.widest_wall_gap
    relations.meshes_differ = int(_can_differ(scene, (Mesh,), is_steered))
    return relations
