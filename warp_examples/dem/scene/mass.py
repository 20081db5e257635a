"""The mass and the inertia of a body, from its shape."""

from typing import NamedTuple

import numpy as np

from warp_examples.core.graphs import components
from warp_examples.dem.scene.body import Body
from warp_examples.errors import InputError


class Moments(NamedTuple):
    """How a volume or an area is spread out."""

    amount: float
    """The volume [m³] or the area [m²]."""
    centroid: np.ndarray
    covariance: np.ndarray
    """The mean of r rᵀ, where r is a point's offset from the centroid [m²]."""

    @property
    def unit_inertia(self) -> np.ndarray:
        """The inertia tensor of one kilogram, about the centroid [m²]."""
        return np.asarray(np.trace(self.covariance) * np.eye(3) - self.covariance)


class MassProperties(NamedTuple):
    mass: float  # [kg]
    center: np.ndarray  # of mass, at the start [m]
    inertia: np.ndarray  # about the centre of mass, along the scene's axes at the start [kg m²]


def _simplex_moments(corners: np.ndarray, amounts: np.ndarray, origin: np.ndarray) -> Moments:
    """Return the moments of triangles or tetrahedra, from their corners relative to `origin` and their signed sizes."""
    count, sums, shares = corners.shape[1], corners.sum(axis=1), amounts / amounts.sum()
    centroid = np.einsum("s,si->i", shares, sums) / count
    squares = np.einsum("s,si,sj->ij", shares, sums, sums) + np.einsum("s,sci,scj->ij", shares, corners, corners)
    covariance = squares / (count * (count + 1)) - np.outer(centroid, centroid)
    return Moments(abs(float(amounts.sum())), origin + centroid, covariance)


def surface_moments(corners: np.ndarray) -> Moments:
    """Return the moments of the area of triangles, whose `corners` have the shape (F, 3, 3)."""
    origin = corners.mean(axis=(0, 1))
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    return _simplex_moments(corners - origin, areas, origin)


def enclosed_moments(corners: np.ndarray) -> Moments | None:
    """Return the moments of the volume that triangles enclose, or None if they have holes or enclose nothing."""
    from trimesh import Trimesh

    origin, size = corners.mean(axis=(0, 1)), np.ptp(corners, axis=(0, 1)).max()
    mesh = Trimesh((corners - origin).reshape(-1, 3) / (100 * size), np.arange(corners.size // 3).reshape(-1, 3))
    mesh.update_faces((mesh.faces != np.roll(mesh.faces, 1, axis=1)).all(axis=1))
    if not len(mesh.faces) or np.abs(_edge_balance(mesh.edges, len(mesh.vertices)) % 2).any():
        return None
    corners = mesh.triangles * (100 * size)
    volumes = np.linalg.det(corners) / 6
    if _edge_balance(mesh.edges, len(mesh.vertices)).any():
        if not mesh.is_watertight:
            return None
        volumes = _with_outward_signs(volumes, mesh.faces, mesh.face_adjacency, mesh.face_adjacency_edges)
    if abs(volumes.sum()) < 1e-9 * size**3:
        return None
    return _simplex_moments(np.pad(corners, [(0, 0), (0, 1), (0, 0)]), volumes, origin)


def _edge_balance(edges: np.ndarray, vertices: int) -> np.ndarray:
    """For each edge, the faces that run along it one way less those that run the other. A hole leaves an odd number."""
    _, which = np.unique(edges.min(axis=1) * vertices + edges.max(axis=1), return_inverse=True)
    return np.bincount(which, np.sign(edges[:, 1] - edges[:, 0]))


def _with_outward_signs(volumes: np.ndarray, faces: np.ndarray, pairs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the faces' signed volumes as if all faced outwards. `pairs` are the faces that share each of `edges`."""
    runs_forwards = (faces[pairs] == edges[:, None, :1]) & (np.roll(faces, -1, axis=1)[pairs] == edges[:, None, 1:])
    disagree = runs_forwards[:, 0].any(axis=1) == runs_forwards[:, 1].any(axis=1)
    # Node 2f is the front of face f, and 2f + 1 its back. Each component of this graph is one side of a surface.
    links = [np.column_stack([2 * pairs[:, 0] + side, 2 * pairs[:, 1] + (side ^ disagree)]) for side in (0, 1)]
    sides = components(2 * len(faces), np.concatenate(links))
    enclosed = np.bincount(sides, np.outer(volumes, (1, -1)).ravel())
    return np.asarray(volumes * np.sign(enclosed[sides[::2]]))


def mass_properties(body: Body, filled: Moments | None, shell: Moments | None, pivot: np.ndarray) -> MassProperties:
    """Return a body's properties as a uniform solid if its shape can be `filled`, or else as a thin, uniform `shell`.

    An endless wall has neither, and its mass is at its `pivot`.
    """
    if body.density and filled is None:
        raise InputError(
            "density needs a volume, which only a closed mesh or a closed shape with inside = false has; give mass"
        )
    mass, shape = body.mass or 0.0, filled or shell
    if body.density and filled:
        mass = body.density * filled.amount
    if body.inertia is not None:
        inertia = np.array(body.inertia)
    elif shape:
        inertia = mass * shape.unit_inertia
    elif body.turning_axes:
        raise InputError(
            'an endless wall has no inertia of its own; give inertia, or fix its turns, as free = ["z"] does'
        )
    else:
        inertia = mass * np.eye(3)  # Nothing reads the inertia of a body that cannot turn.
    return MassProperties(mass, np.array(body.center_of_mass or (shape.centroid if shape else pivot)), inertia)
