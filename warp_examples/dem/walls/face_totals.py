"""Owns the totals of each face of the meshes: its wear, and its forces once an output has asked for those."""

from typing import NamedTuple

import numpy as np
import warp as wp

from warp_examples.core.scenery import SurfaceStress
from warp_examples.dem.data import accumulators
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.wall_loads import FACE_FORCES, NORMAL_FORCE, SHEAR_FORCE, Loads
from warp_examples.dem.scene.mesh import within_one_period
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.domain.ranks import Ranks

_CELLS = 2**16  # of an accumulator on a GPU, with all its copies


class FaceRows(NamedTuple):
    """The faces of all meshes are numbered in one sequence, which starts with those that wear."""

    first: dict[int, int]
    """By wall, the number of its first face. If it wears, that is also its first row of `Loads.faces`."""
    erosion: dict[int, int]
    """By wall that erodes, its first row of `Loads.faces` for impacts alone."""
    wear_rows: int


def face_rows(scene: ResolvedScene) -> FaceRows:
    meshes = sorted(scene.meshes.items(), key=lambda item: not item[1].wear_scale)
    first, erosion, count = {}, {}, 0
    for number, mesh in meshes:
        first[number], count = count, count + len(mesh.faces)
    count = sum(len(mesh.faces) for _, mesh in meshes if mesh.wear_scale)
    for number, mesh in meshes:
        if mesh.erosion:
            erosion[number], count = count, count + len(mesh.faces)
    return FaceRows(first, erosion, count)


class FaceTotals:
    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint, loads: Loads, ranks: Ranks, worlds: int) -> None:
        self._scene, self._checkpoint, self._loads, self._ranks = scene, checkpoint, loads, ranks
        self._rows, self._areas = face_rows(scene), dict[int, np.ndarray]()
        self.measures_forces = False
        self.read_at: wp.array | None = None
        """One number: the step from which the forces have been added up. It is on the device, for a world's resets."""
        rows = self._rows.wear_rows
        loads.faces = accumulators.make_accumulator(rows, _CELLS // worlds, loads.walls.device)
        self._upload("wall_wear", loads.faces, is_optional=not rows)

    def _upload(self, name: str, accumulator: wp.array, is_optional: bool) -> None:
        totals = self._checkpoint.array(name, np.zeros((len(accumulator), 2), np.int64), is_optional)
        accumulators.upload_totals(accumulator, accumulators.own_part(totals, self._ranks))

    def launch_merge(self) -> None:
        accumulators.launch_merge(self._loads.faces)
        if self.measures_forces:
            accumulators.launch_merge(self._loads.face_forces)

    def _areas_of(self, wall: int) -> np.ndarray:
        """Each face's area [m²]. Of a face that a period cuts, the kept part counts; with none, it is infinite."""
        if wall not in self._areas:
            mesh = self._scene.meshes[wall]
            corners, faces = within_one_period(mesh.corners, self._scene.periodic)
            a, b, c = corners.transpose(1, 0, 2)
            areas = np.bincount(faces, np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2, len(mesh.faces))
            self._areas[wall] = np.where(areas > 0, areas, np.inf)
        return self._areas[wall]

    def _depths(self, wall: int, first: int) -> np.ndarray:
        mesh = self._scene.meshes[wall]
        totals = accumulators.download_totals(self._loads.faces[first : first + len(mesh.faces)], self._ranks)
        rubbing = accumulators.as_units(totals) / self._loads.per_watt
        return np.asarray(mesh.wear_scale * rubbing * self._scene.dt / self._areas_of(wall))

    def wear_depths(self, wall: int) -> np.ndarray | None:
        """The worn depth of each face of a mesh [m], or None."""
        wears = wall in self._scene.meshes and self._scene.walls[wall].wear_scale
        return self._depths(wall, self._rows.first[wall]) if wears else None

    def erosion_depths(self, wall: int) -> np.ndarray | None:
        """The part of `wear_depths` that comes from impacts [m], or None."""
        return self._depths(wall, self._rows.erosion[wall]) if wall in self._rows.erosion else None

    def measure_forces(self, steps: int) -> None:
        """Add up each face's forces from now on. A run that was saved while it did so goes on with the same sums."""
        rows = FACE_FORCES * sum(len(mesh.faces) for mesh in self._scene.meshes.values())
        self._loads.face_forces = accumulators.make_accumulator(rows, _CELLS, self._loads.walls.device)
        self.measures_forces, self._means = True, np.zeros(rows)
        if steps == self._checkpoint.steps:
            self._upload("wall_face_forces", self._loads.face_forces, is_optional=True)
            self._means = self._checkpoint.array("wall_face_means", self._means, is_optional=True)
            steps = int(self._checkpoint.array("wall_faces_read_at", np.array(steps, np.int64), True))
        self.read_at = wp.full(1, steps, wp.int64, device=self._loads.walls.device)

    def _steps_at_last_read(self) -> int:
        assert self.read_at is not None
        return int(self.read_at.numpy()[0])

    def mean_stresses(self, steps: int) -> dict[int, SurfaceStress]:
        """Return the means since the last call, by wall. If no step was taken since, they are those of that call."""
        if self.read_at is not None and steps > (last_read := self._steps_at_last_read()):
            totals = accumulators.download_totals(self._loads.face_forces, self._ranks)
            self._means = accumulators.as_units(totals) / self._loads.per_newton / (steps - last_read)
            self._loads.face_forces.zero_()
            self.read_at.fill_(steps)
        stresses = {}
        for wall, first in self._rows.first.items():
            areas = self._areas_of(wall)
            means = self._means.reshape(-1, FACE_FORCES)[first : first + len(areas)] / areas[:, None]
            stresses[wall] = SurfaceStress(means[:, NORMAL_FORCE], means[:, SHEAR_FORCE:])
        return stresses

    def saved(self) -> dict[str, np.ndarray]:
        arrays = {}
        if len(self._loads.faces):
            arrays["wall_wear"] = accumulators.download_totals(self._loads.faces, self._ranks)
        if self.measures_forces:
            arrays["wall_face_forces"] = accumulators.download_totals(self._loads.face_forces, self._ranks)
            arrays["wall_face_means"] = self._means
            arrays["wall_faces_read_at"] = np.array(self._steps_at_last_read(), np.int64)
        return arrays
