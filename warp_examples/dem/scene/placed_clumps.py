"""Clumps that are given one by one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.core.checks import checked
from warp_examples.core.rows import PositiveNumbers, Rows, for_each
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import Clump, rotations, unit_shape
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.errors import InputError

_locate = "clump {}".format


def _locate_member(members: int, row: int) -> str:
    return f"sphere {row % members} of clump {row // members}"


class Clumps(Spheres):
    """Clumps of one shape. All but `position` may be one value for all. Its attributes are its spheres', for reading.

        Clumps(pebble, [[0, 0, 0.1]], density=2500, spin=(0, 10, 0))

    Args:
        position: Each clump's centre of mass [m], shape (N, 3).
        orientation: A quaternion (x, y, z, w) that turns the shape about that centre.
        scale: What the shape's lengths are multiplied by.
        mass, density, velocity, spin, types, material, temperature, values: As for `Spheres`, of each whole clump.
    """

    def __init__(
        self,
        clump: Clump,
        position: ArrayLike,
        *,
        orientation: ArrayLike = (0.0, 0.0, 0.0, 1.0),
        scale: ArrayLike = 1.0,
        mass: ArrayLike | None = None,
        density: ArrayLike | None = None,
        velocity: ArrayLike = 0.0,
        spin: ArrayLike = 0.0,
        types: ArrayLike = 1,
        material: ArrayLike | None = None,
        temperature: ArrayLike | None = None,
        values: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        unit = unit_shape(checked("clump", clump, Clump))
        members, centres = len(unit.radii), Rows(3, locate=_locate)("position", position)
        radius = for_each(len(centres), "scale", scale, PositiveNumbers, _locate) * clump.radius
        # One sphere of each clump's volume has that clump's mass, and making it checks what was given.
        given: dict[str, Any] = {"mass": mass, "density": density, "velocity": velocity, "spin": spin}
        given |= {"temperature": temperature, "values": values}
        whole = Spheres(centres, radius, **given, types=types, material=material, locate=_locate)
        quaternions = Rows(4, locate=_locate)("orientation", orientation, whole.count)
        lengths = np.linalg.norm(quaternions, axis=1)
        if not lengths.all():
            zero = _locate(lengths.argmin())
            raise InputError(f"{zero}: orientation is a quaternion (x, y, z, w), so it cannot be zero")
        quaternions = quaternions / lengths[:, None]
        turns = rotations(quaternions)
        offsets = np.einsum("nij,mj->nmi", turns * whole.radius[:, None, None], unit.offsets)
        super().__init__(
            (whole.position[:, None] + offsets).reshape(-1, 3),
            np.outer(whole.radius, unit.radii).ravel(),
            mass=np.outer(whole.mass, unit.mass_shares).ravel(),
            velocity=(whole.velocity[:, None] + np.cross(whole.spin[:, None], offsets)).reshape(-1, 3),
            spin=np.repeat(whole.spin, members, axis=0),
            types=np.repeat(whole.types, members),
            locate=partial(_locate_member, members),
            material=np.repeat(whole.material, members) if np.ndim(whole.material) else whole.material,
        )
        self.set_extra_columns({column.name: np.repeat(each, members) for column, each in whole.extra_columns.items()})
        kind = np.zeros(whole.count, int)
        bodies = Grouping.in_motion([clump], kind, quaternions, whole.radius, whole.mass, whole.velocity, whole.spin)
        self.set_clumps_and_bonds(bodies)
