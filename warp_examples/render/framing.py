"""The part of space that is worth looking at. A box is its low corner and its high corner [m]."""

from itertools import product

import numpy as np

from warp_examples.core.scenery import Scenery, Surface, SurfaceState

UNIT_BOX = np.array([[-0.5, -0.5, -0.5], [0.5, 0.5, 0.5]])
"""The box to show while the scene is empty."""


def box_around(*groups: np.ndarray | None) -> np.ndarray | None:
    """Return the box around some arrays of points, such as other boxes, or None if they hold no point."""
    present = [points for points in groups if points is not None and len(points)]
    if not present:
        return None
    points = np.concatenate(present)
    return np.array([points.min(axis=0), points.max(axis=0)], dtype=float)


def placed(vertices: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return vertices @ transform[:3, :3].T + transform[:3, 3]


def floor_under(scenery: Scenery, box: np.ndarray, reach: float) -> Surface:
    """Return a square of the endless floor under the box, reaching out `reach` times the box's longest side."""
    assert scenery.floor is not None
    middle = np.append(scenery.axes[:2] @ box.mean(axis=0), scenery.floor)
    square = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * reach * np.ptp(box, axis=0).max()
    return Surface("floor", (middle + square) @ scenery.axes, np.array([[0, 1, 2], [0, 2, 3]]))


def _inflow_box(scenery: Scenery) -> np.ndarray | None:
    """Return the box around the region where particles enter, and the floor below it, to which they will fall."""
    if scenery.bounds is None:
        return None
    corners = np.array(list(product(*np.transpose(scenery.bounds))))
    if scenery.floor is None:
        return box_around(corners)
    return box_around(corners, corners - np.outer(corners @ scenery.up - scenery.floor, scenery.up))


def steady_box(scenery: Scenery, position: np.ndarray, margin: float) -> np.ndarray:
    """Return a box around the particles plus `margin` [m], their inflow, and the walls' starting places.

    The box depends on no earlier frame, so a resumed run gets the same one. Its corners lie on a coarse grid, so it
    seldom moves.
    """
    particles = box_around(position)
    particles = None if particles is None else particles + np.array([[-margin], [margin]])
    box = box_around(particles, _inflow_box(scenery), *(surface.vertices for surface in scenery.surfaces))
    if box is None or not (size := np.ptp(box, axis=0).max()):
        return UNIT_BOX
    cell = 2.0 ** np.floor(np.log2(size / 2))
    return np.asarray(cell * np.array([np.floor(box[0] / cell), np.ceil(box[1] / cell)]))


class _Wall:
    def __init__(self, surface: Surface) -> None:
        self._vertices, self._middle = surface.vertices, surface.vertices.mean(axis=0)
        offsets = surface.vertices - self._middle
        spreads, directions = np.linalg.eigh(offsets.T @ offsets)
        self._normal = directions[:, 0] if spreads[0] <= 1e-12 * spreads[2] else None
        self._transform: np.ndarray | None = None
        self._box: np.ndarray | None = None

    def box(self, transform: np.ndarray) -> np.ndarray | None:
        """Return the wall's box. A flat wall's slide in its own plane is ignored, as that of an endless belt."""
        if self._transform is None or not np.array_equal(transform, self._transform):
            vertices = placed(self._vertices, transform)
            if self._normal is not None and np.allclose(transform[:3, :3], np.eye(3)):
                shift = transform[:3, 3]
                vertices -= shift - self._normal * (shift @ self._normal)
            self._transform, self._box = transform.copy(), box_around(vertices)
        return self._box


class Framing:
    """Keeps in view the particles, their inflow, and everywhere that the walls have been.

    So the view does not swing with a wall that turns or shakes, nor jump when one vanishes. With
    `keep_particles`, the view also holds everywhere that the particles have been.
    """

    def __init__(self, scenery: Scenery, keep_particles: bool) -> None:
        self._walls = [_Wall(surface) for surface in scenery.surfaces]
        self._inflow, self._keep_particles = _inflow_box(scenery), keep_particles
        self.forget()

    def forget(self) -> None:
        self._first_boxes: dict[int, np.ndarray | None] = {}
        self._swept: np.ndarray | None = None
        self._particles: np.ndarray | None = None

    def update(self, particles: np.ndarray | None, states: list[SurfaceState]) -> np.ndarray | None:
        """Return the box to show, given the particles' box and the walls' states, or None while there is nothing."""
        self._particles = box_around(self._particles, particles) if self._keep_particles else particles
        for index, (wall, state) in enumerate(zip(self._walls, states, strict=True)):
            if state.present:
                box = wall.box(state.transform)
                self._first_boxes.setdefault(index, box)
                self._swept = box_around(self._swept, box)
        scene = box_around(self._particles, self._inflow, *self._first_boxes.values())
        size = 0.0 if scene is None else np.ptp(scene, axis=0).max()
        if scene is None or not size:
            return None
        if self._swept is None:
            return scene
        # The view stops following a wall that travels on for ever, or the particles would shrink to a dot.
        return box_around(scene, np.clip(self._swept, scene[0] - size, scene[1] + size))
