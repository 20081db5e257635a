"""The particles, the contacts, the bonds, the walls and the fields of one frame, each as a grid."""

from collections.abc import Mapping

import numpy as np

from warp_examples.core.scenery import Scenery, SurfaceState
from warp_examples.files.vtk_grids import Grid, Image
from warp_examples.render.framing import floor_under, placed

Columns = Mapping[str, np.ndarray]
_FLOOR_REACH = 0.75  # ParaView frames everything that it shows, so a wider floor would make the particles small


def particle_grid(snapshot: Columns) -> Grid:
    """Make a grid with a point for each particle, and every numeric per-particle array of the snapshot."""
    position = snapshot["position"]
    data = {}
    for name, values in snapshot.items():
        if name != "position" and np.shape(values)[:1] == (len(position),) and values.dtype.kind in "biuf":
            data[name] = values
    return Grid(position, np.arange(len(position)).reshape(-1, 1), point_data=data)


def field_image(fields: Columns) -> Image:
    cell_data = {name: values for name, values in fields.items() if name not in ("origin", "spacing")}
    return Image(fields["origin"], fields["spacing"], cell_data)


def _line_grid(contacts: Columns, radius: np.ndarray) -> Grid:
    """Make a line for each contact, from the first particle's centre to the second's or to the point on the wall.

    The ends are measured from the contact's point, so a pair across a periodic boundary stays short.
    """
    point, normal, overlap, force = (contacts[name] for name in ("point", "normal", "overlap", "force"))
    first, second = contacts["rows"].T
    on_wall = contacts["wall"] >= 0
    to_first = radius[first] - np.where(on_wall, overlap, overlap / 2)
    to_second = np.where(on_wall, 0.0, radius[second] - overlap / 2)
    ends = np.stack([point + normal * to_first[:, None], point - normal * to_second[:, None]], axis=1)
    data = {
        "force": force,
        "normal_force": (force * normal).sum(axis=1),
        "overlap": overlap,
        "ids": contacts["ids"],
        "wall": contacts["wall"],
    }
    if "bond_load" in contacts:
        data["bond_load"] = contacts["bond_load"]
    return Grid(ends.reshape(-1, 3), np.arange(2 * len(point)).reshape(-1, 2), cell_data=data)


def contact_grids(contacts: Columns, radius: np.ndarray) -> dict[str, Grid]:
    """Return the grid of the contacts, and that of the bonds if the scene has any, by name."""
    if "bonded" not in contacts:
        return {"contacts": _line_grid(contacts, radius)}
    bonded = contacts["bonded"]
    touching = {name: values[~bonded] for name, values in contacts.items() if name != "bond_load"}
    bonds = {name: values[bonded] for name, values in contacts.items()}
    return {"contacts": _line_grid(touching, radius), "bonds": _line_grid(bonds, radius)}


def wall_grid(scenery: Scenery, states: list[SurfaceState], box: np.ndarray) -> Grid:
    """The triangles of the surfaces that are present, and of the floor under `box`.

    Stresses are the means since the last grid, and are NaN on a surface that does not measure them.
    """
    walls = []
    stresses = scenery.read_stresses() if scenery.read_stresses else [None] * len(states)
    for index, (surface, state, stress) in enumerate(zip(scenery.surfaces, states, stresses, strict=True)):
        if state.present:
            walls.append((index if surface.wall is None else surface.wall, surface, state, stress))
    if scenery.floor is not None:
        index = len(scenery.surfaces) if scenery.floor_wall is None else scenery.floor_wall
        walls.append((index, floor_under(scenery, box, _FLOOR_REACH), SurfaceState(np.eye(4)), None))
    vertices, faces = [np.empty((0, 3))], [np.empty((0, 3), np.int64)]
    data: dict[str, list[np.ndarray]] = {"wall": [np.empty(0, np.int32)], "wear": [np.empty(0)]}
    if any(state.erosion is not None for state in states):
        data["erosion"] = [np.empty(0)]
    if scenery.read_stresses:
        data |= {"pressure": [np.empty(0)], "shear": [np.empty((0, 3))]}
    first_vertex = 0
    for index, surface, state, stress in walls:
        vertices.append(placed(surface.vertices, state.transform))
        faces.append(surface.faces.astype(np.int64) + first_vertex)
        count = len(surface.faces)
        values = {
            "wall": np.full(count, index, np.int32),
            "wear": np.zeros(count) if state.wear is None else state.wear,
            "erosion": np.zeros(count) if state.erosion is None else state.erosion,
            "pressure": stress.pressure if stress else np.full(count, np.nan),
            "shear": stress.shear @ state.transform[:3, :3].T if stress else np.full((count, 3), np.nan),
        }
        for name, parts in data.items():
            parts.append(values[name])
        first_vertex += len(surface.vertices)
    columns = {name: np.concatenate(parts) for name, parts in data.items()}
    return Grid(np.concatenate(vertices), np.concatenate(faces), cell_data=columns)
