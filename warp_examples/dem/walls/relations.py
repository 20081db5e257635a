"""Which of a scene's walls could lie in one surface or meet in a fold, as far as that is known before a run.

See `meshes/coincident_walls.py` and `folds.py`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations

import numpy as np
import warp as wp

from warp_examples.core.checks import Vector
from warp_examples.dem.data.model import WallRelations
from warp_examples.dem.scene.primitives import SURELY_PARALLEL, Primitive
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall, are_parallel

COINCIDENT = 1.0e-3
"""Surfaces that are this close count as one [radii]. The float32 corners of an STL file are off by less."""
Steered = Mapping[int, bool]
"""By the number of each wall that a program has steered, whether that has tilted it."""


def _is_driven(wall: Wall) -> bool:
    slides = any(wall.surface_velocity) or any(any(stage.surface_velocity or ()) for stage in wall.stages)
    return _shifts(wall) or slides or bool(wall.spins)


def _shifts(wall: Wall) -> bool:
    return bool(wall.body) or any(any(stage.velocity) or stage.servo or stage.oscillation for stage in wall.stages)


def _swings(wall: Primitive) -> bool:
    """Whether the wall may turn about another point than its own `point`."""
    return bool(wall.spins) and (wall.pivot != wall.point or any(stage.center for stage in wall.motion))


def has_solids(scene: ResolvedScene) -> bool:
    """Whether any primitive wall has ends."""
    return any(wall.solid for wall in scene.primitives.values())


def tilts(wall: Primitive, spins: Iterable[Vector]) -> bool:
    """Whether turning about any of these axes changes the wall's `direction`."""
    return not all(are_parallel(spin, wall.direction, SURELY_PARALLEL) for spin in spins)


def _in_any_pair(scene: ResolvedScene, are_related: Callable[[int, int], bool]) -> list[int]:
    """The numbers of the primitive walls that are related in this way to another."""
    return sorted({number for pair in combinations(scene.primitives, 2) if are_related(*pair) for number in pair})


def _coinciding(scene: ResolvedScene, steered: Steered) -> list[int]:
    def may_coincide(first: int, second: int) -> bool:
        walls = wall, other = scene.primitives[first], scene.primitives[second]
        if wall.shape != other.shape or wall.solid or other.solid:  # `joints.py` sees to walls with ends.
            return False
        are_independent = wall.body or other.body or {first, second} & steered.keys()
        turn_as_one = (wall.stages, wall.pivot) == (other.stages, other.pivot) and not are_independent
        if (
            steered.get(first)
            or steered.get(second)
            or (any(tilts(one, one.spins) for one in walls) and not turn_as_one)
        ):
            return True
        may_shift = steered or any(_shifts(one) or _swings(one) for one in walls)
        return wall.coincides_with(other, math.inf if may_shift else COINCIDENT * scene.largest_radius)

    return _in_any_pair(scene, may_coincide)


def folding(scene: ResolvedScene, steered: Steered) -> list[int]:
    """The numbers of the primitive walls whose normal can be at under a right angle to that of another."""

    def may_fold(*numbers: int) -> bool:
        walls = [scene.primitives[number] for number in numbers]
        if any(map(steered.get, numbers)) or any(tilts(wall, wall.spins) for wall in walls):
            return True
        return all(other.may_face(wall.flat_normal) for wall, other in (walls, walls[::-1]) if wall.flat_normal)

    with_own_folds = [number for number, wall in scene.primitives.items() if wall.solid and wall.solid.has_folds]
    return sorted({*_in_any_pair(scene, may_fold), *with_own_folds})


def _likeness(scene: ResolvedScene) -> list[int]:
    table, materials = scene.material_table, scene.kinds.materials
    at_first = [([table.against(own, wall) for own in materials], wall.rigid, wall.temperature) for wall in scene.walls]
    values = list(zip(at_first, *(_likeness(after) for _change, after in scene.changed), strict=True))
    return [values.index(own) for own in values]


def _can_differ(scene: ResolvedScene, walls: Mapping[int, Wall], steered: Steered) -> bool:
    """Whether these walls are several, and may differ in their contact parameters or their motion."""
    likeness, any_does_more = _likeness(scene), any(_is_driven(wall) or wall.wear_scale for wall in walls.values())
    return len(walls) > 1 and (bool(steered) or any_does_more or len({likeness[number] for number in walls}) > 1)


def primitives_may_coincide(scene: ResolvedScene, steered: Steered) -> bool:
    with_meshes = scene.meshes and scene.planes and _can_differ(scene, {**scene.meshes, **scene.planes}, steered)
    return bool(_coinciding(scene, steered) or with_meshes)


def make_relations(scene: ResolvedScene, steered: Steered, device: wp.Device) -> WallRelations:
    def on_device(numbers: list[int]) -> wp.array:
        return wp.array(np.array(numbers, np.int32), dtype=wp.int32, device=device)

    relations = WallRelations()
    relations.planes = on_device(list(scene.planes))
    relations.coinciding, relations.likeness = on_device(_coinciding(scene, steered)), on_device(_likeness(scene))
    relations.folding = on_device(folding(scene, steered))
    relations.joining = on_device(list(scene.primitives) if has_solids(scene) else [])
    relations.first_mesh = min(scene.meshes, default=0)
    relations.is_driven = on_device([int(_is_driven(wall) or wall.temperature is not None) for wall in scene.walls])
    relations.widest_gap = scene.widest_wall_gap
    relations.meshes_differ = int(_can_differ(scene, scene.meshes, steered))
    return relations
