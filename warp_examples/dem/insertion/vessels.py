"""Deciding whether a closed surface is a *vessel*, which a source fills, or a *part*, which it fills around.

The way that triangles face cannot tell them apart, since a drawing program gives a box the same normals for either use.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import warp as wp

from warp_examples.dem.insertion.enclosures import Enclosure, Enclosures, sign_points
from warp_examples.dem.insertion.holes import Cover, Holes
from warp_examples.dem.insertion.open_walls import EITHER_SIDE, INSIDE, OUTSIDE
from warp_examples.dem.insertion.shells import Shell, shells_of
from warp_examples.dem.meshes.mesh_bodies import moving_as_one
from warp_examples.dem.meshes.sharing import stored_once, tree_of
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.size_bins import SizeBin
from warp_examples.dem.scene.sources import Region
from warp_examples.dem.scene.walls import Wall
from warp_examples.particles.space import Space

_LEAST_SHARE = 0.2  # the least fraction of a region that a vessel holds; a cone holds 0.26 of its bounding box


def _shells_by_walls(scene: ResolvedScene, smallest: float) -> dict[tuple[int, ...], list[Shell]]:
    """Return the shells, by the walls that form them.

    Each wall's own shells come first. Its remaining triangles may form more, together with walls that move alike.
    """
    meshes = scene.meshes
    left = {number: mesh.corners for number, mesh in meshes.items()}
    covers: dict[int, Cover] = {}
    for body in moving_as_one(meshes, steered=()):
        covers |= dict.fromkeys(body, Cover([meshes[number] for number in body], smallest))
    alike: dict[object, list[int]] = {}
    for number in left:
        alike.setdefault((scene.walls[number].velocity, scene.walls[number].angular_velocity), []).append(number)
    found: dict[tuple[int, ...], list[Shell]] = {}
    for group in [*([number] for number in left), *(group for group in alike.values() if len(group) > 1)]:
        corners = np.concatenate([left[number] for number in group])
        owners = np.repeat(group, [len(left[number]) for number in group])
        if not len(corners):
            continue
        is_left = np.ones(len(corners), bool)
        holes = Holes(scene, meshes[group[0]], covers[group[0]], corners, smallest)
        for shell in shells_of(corners, holes.is_shut):
            found.setdefault(tuple(np.unique(owners[shell.faces]).tolist()), []).append(shell)
            is_left[shell.faces] = False
        left |= {number: corners[is_left & (owners == number)] for number in group}
    return found


def _carried_back(points: np.ndarray, wall: Wall, time: float) -> np.ndarray:
    """Return where points that are fixed to a wall at this time were at the start, ignoring a servo's travel."""
    from scipy.spatial.transform import Rotation

    centre, turn, stages = np.array(wall.pivot), Rotation.identity(), wall.stages
    for stage, end in zip(stages, [*(later.start for later in stages[1:]), time], strict=True):
        seconds = max(0.0, min(end, time) - stage.start)
        shift, turning = (
            seconds * np.array(stage.velocity),
            Rotation.from_rotvec(seconds * np.array(stage.angular_velocity)),
        )
        if swing := stage.oscillation:
            sine = np.sin(2 * np.pi * swing.frequency * seconds)
            shift += sine * np.array(swing.amplitude)
            turning = Rotation.from_rotvec(sine * np.array(swing.angle)) * turning
        if stage.center:
            centre = stage.center + turning.apply(centre - stage.center)
        centre, turn = centre + shift, turning * turn
    return np.asarray(turn.apply(points - centre, inverse=True) + wall.pivot)


def _is_drawn_around(region: Region, shell: Shell, wall: Wall, time: float) -> bool:
    """Whether the shell is roughly convex, and the region is roughly its bounding box."""
    from scipy.spatial import ConvexHull

    centre, *ends = _carried_back(np.vstack([region.centre, region.centre + region.axes]), wall, time)
    points = (shell.corners.reshape(-1, 3) - centre) @ (ends - centre).T
    low, high = points.min(axis=0), points.max(axis=0)
    common = np.maximum(np.minimum(high, region.half_size) - np.maximum(low, -region.half_size), 0).prod()
    if common < 0.6 * max((high - low).prod(), 8 * region.half_size.prod()):
        return False
    return bool(shell.volume > 2 / 3 * ConvexHull(points, qhull_options="QJ").volume)


def _sides_of_open_walls(scene: ResolvedScene) -> np.ndarray:
    """Return, by source and wall, which side of a primitive wall with an open face the source fills."""
    sides = np.full((len(scene.sources), len(scene.walls)), EITHER_SIDE, np.int32)
    for number, wall in scene.primitives.items():
        if not (solid := wall.solid) or not solid.open_faces:
            continue
        for index, source in enumerate(scene.sources):
            points = _carried_back(source.region.samples(), wall, source.start)
            alongside = points[~solid.is_past_opening(points)]
            if not solid.inside:
                sides[index, number] = OUTSIDE
            elif source.room_at is not None:
                sides[index, number] = INSIDE if solid.holds(np.array([source.room_at]))[0] else OUTSIDE
            elif len(alongside) and solid.holds(alongside).mean() > _LEAST_SHARE / 2:
                sides[index, number] = INSIDE
    return sides


class Vessels:
    """Builds and owns a scene's `Enclosures`."""

    def __init__(self, scene: ResolvedScene, space: Space, device: wp.Device) -> None:
        self._scene, self._space, self._device = scene, space, device
        self.on_device = Enclosures()
        if (sides := _sides_of_open_walls(scene)).any():
            self.on_device.sides = wp.array(sides, dtype=wp.int32, device=device)
        found = _shells_by_walls(scene, 2 * scene.smallest_radius) if scene.sources else {}
        if not found:
            return
        self._walls = list(found)
        self._shells = [(index, shell) for index, shells in enumerate(found.values()) for shell in shells]
        self._shell_of = np.repeat(range(len(self._shells)), [len(shell.corners) for _, shell in self._shells])
        self._upload(list(found.values()))
        keys = np.random.default_rng(0).integers(1, 2**63, len(self._shells))
        wanted = np.zeros((len(scene.sources), len(found)), np.int64)
        for source, size_bin in scene.largest_bins.items():
            for number in self._vessels_of(size_bin):
                wanted[source, self._shells[number][0]] ^= keys[number]
        self.on_device.keys.assign(keys[self._shell_of])
        self.on_device.wanted = wp.array(wanted, dtype=wp.int64, device=device)

    def _upload(self, shells_of_each: list[list[Shell]]) -> None:
        device, enclosures, walls, triangles = self._device, [], list[int](), list[np.ndarray]()
        self._trees = []
        for own_walls, shells in zip(self._walls, shells_of_each, strict=True):
            corners = np.concatenate([shell.corners for shell in shells])
            low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
            margin = 1e-5 * (high - low).max()  # the tree is in float32
            for axis, period in enumerate(self._scene.periodic):  # the wall itself is cut in the same place
                if period is not None and high[axis] - low[axis] > period[1] - period[0]:
                    low[axis] = np.clip(period[0], low[axis], high[axis] - period[1] + period[0])
                    high[axis] = low[axis] + period[1] - period[0]
            corners -= (low + high) / 2
            self._trees.append(tree_of(corners.min(axis=1) - margin, corners.max(axis=1) + margin, device))
            enclosure = Enclosure()
            enclosure.first_wall, enclosure.end_wall = len(walls), len(walls) + len(own_walls)
            enclosure.first_triangle, enclosure.tree = sum(map(len, triangles)), self._trees[-1].id
            enclosure.middle, enclosure.half_size = wp.vec3d(*(low + high) / 2), wp.vec3d(*(high - low) / 2)
            enclosures.append(enclosure)
            walls += own_walls
            triangles.append(corners)
        table = self.on_device
        table.enclosures = wp.array(enclosures, dtype=Enclosure, device=device)
        table.walls = wp.array(walls, dtype=wp.int32, device=device)
        table.pivots = wp.array([wall.pivot for wall in self._scene.walls], dtype=wp.vec3d, device=device)
        upload = partial(wp.array, np.concatenate(triangles), dtype=wp.mat33d, device=device)
        table.triangles = stored_once("enclosures", triangles, device, upload)
        table.keys = wp.empty(len(self._shell_of), wp.int64, device=device)

    def _contains(self, number: int, points: np.ndarray) -> np.ndarray:
        """For each point, whether it is inside this shell in its starting pose."""
        self.on_device.keys.assign((self._shell_of == number).astype(np.int64))
        on_device = wp.array(points, dtype=wp.vec3d, device=self._device)
        signatures = wp.empty(len(points), wp.int64, device=self._device)
        inputs = [self._space, self.on_device, self._shells[number][0], on_device, signatures]
        wp.launch(sign_points, len(points), inputs, device=self._device)
        return np.asarray(signatures.numpy() == 1)

    def _vessels_of(self, size_bin: SizeBin) -> Iterator[int]:
        """Yield the numbers of the shells whose inside this size bin's source fills, outermost first."""
        scene, source = self._scene, self._scene.sources[size_bin.source]
        points, outer = size_bin.centres.samples(), None
        for number, (index, shell) in sorted(enumerate(self._shells), key=lambda item: -item[1][1].volume):
            if source.room_at is not None:
                if shell.volume > 4 * size_bin.radius**3 and self._contains(number, np.array([source.room_at]))[0]:
                    yield number
                continue
            if shell.volume < _LEAST_SHARE / 2 * source.region.volume:
                return
            wall = scene.walls[self._walls[index][0]]
            is_inside = self._contains(number, _carried_back(points, wall, source.start))
            share, least, is_sure = is_inside.mean(), 0.5, not 1 / 3 < is_inside.mean() < 2 / 3
            if outer and outer[0] == index and shell.faces_inwards and not outer[1].faces_inwards:
                least, is_sure = _LEAST_SHARE, True  # The shell is the cavity of a thick-walled vessel.
            elif outer and outer[0] != index and outer[1].volume < 2 * source.region.volume:
                # The region was drawn for the outer vessel, and this shell may be a large rotor inside it.
                is_driven = wall.stages != scene.walls[self._walls[outer[0]][0]].stages
                least, is_sure = 0.95 if is_driven else 0.75, not 1 / 3 < share < 0.99
            elif share > _LEAST_SHARE and _is_drawn_around(source.region, shell, wall, source.start):
                least, is_sure = _LEAST_SHARE, share > 1 / 3
            if not is_sure and not scene.earlier:
                warnings.warn(
                    f"the closed wall {scene.wall_names[self._walls[index][0]]!r} holds {share:.0%} of the "
                    f"{source.region_key} of the source {scene.source_names[size_bin.source]!r}, which fills only "
                    f"{'its inside' if share > least else 'around it'}. Give room_at to choose.",
                    stacklevel=2,
                )
            points = points[is_inside == (share > least)]
            if share > least:
                outer = index, shell
                yield number
