"""Clumps that are given one by one."""

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.dem.clumps.grouping import Grouping
from warp_examples.dem.clumps.shapes import Clump, rotations, unit_shape
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.errors import InputError


def _unit_quaternions(orientation: ArrayLike, count: int) -> np.ndarray:
    try:
        quaternions = np.broadcast_to(np.asarray(orientation, dtype=float), (count, 4))
    except ValueError:
        raise InputError(f"orientation must be quaternions (x, y, z, w), of shape {(count, 4)}") from None
    lengths = np.linalg.norm(quaternions, axis=1)
    if (wrong := ~((lengths > 0) & np.isfinite(lengths))).any():
        raise InputError(f"clump {wrong.argmax()}: orientation must be finite, and not zero")
    return np.asarray(quaternions / lengths[:, None])


class Clumps(Spheres):
    """Clumps of one shape. All but `position` may be one value for all. Its attributes are its spheres', for reading.

        Clumps(pebble, [[0, 0, 0.1]], density=2500, spin=(0, 10, 0))

    Args:
        position: Of each one's centre of mass [m], shape (N, 3).
        orientation: A quaternion (x, y, z, w) that turns the shape about that centre.
        scale: What the shape's lengths are multiplied by.
        mass, density, velocity, spin, types, material: As for `Spheres`, of each whole clump.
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
    ) -> None:
        if not isinstance(clump, Clump):
            raise InputError(f"clump must be a dem.Clump, not {clump!r}")
        unit = unit_shape(clump)
        members = len(unit.radii)
        # Spheres of the clumps' volumes have their masses, and check what was given.
        radius = np.asarray(scale, dtype=float) * clump.radius
        motion = {"velocity": velocity, "spin": spin}
        whole = Spheres(position, radius, mass=mass, density=density, types=types, locate="clump {}".format, **motion)
        quaternions = _unit_quaternions(orientation, whole.count)
        turns = rotations(quaternions)
        offsets = np.einsum("nij,mj->nmi", turns * whole.radius[:, None, None], unit.offsets)
        names = np.asarray(material)
        if names.shape not in ((), (whole.count,)):
            raise InputError(f"material must be one name, or one for each of the {whole.count:,} clumps")
        super().__init__(
            (whole.position[:, None] + offsets).reshape(-1, 3),
            np.outer(whole.radius, unit.radii).ravel(),
            mass=np.outer(whole.mass, unit.mass_shares).ravel(),
            velocity=(whole.velocity[:, None] + np.cross(whole.spin[:, None], offsets)).reshape(-1, 3),
            spin=np.repeat(whole.spin, members, axis=0),
            types=np.repeat(whole.types, members),
            locate=lambda row: f"sphere {row % members} of clump {row // members}",
            material=np.repeat(names, members) if names.shape else material,
        )
        momentum = np.einsum("nij,jk,nlk,nl->ni", turns, unit.inertia, turns, whole.spin, optimize=True)
        arrays = {"kind": np.zeros(whole.count), "orientation": quaternions, "radius": whole.radius}
        arrays |= {"inverse_mass": 1 / whole.mass, "velocity": whole.velocity, "momentum": momentum}
        self.grouping = Grouping.of([clump], arrays)
        self.velocity.flags.writeable = self.spin.flags.writeable = False  # a solver starts from those of `grouping`
