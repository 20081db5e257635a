"""How users make a wall a *body*, which its contacts and gravity move. `walls/body_motion.py` integrates it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from warp_examples.core.checks import Coordinate, Number, OneOf, Vector, as_list, checked, require_one_of
from warp_examples.core.descriptions import Value
from warp_examples.dem.scene.motion import STILL
from warp_examples.errors import InputError

AXES = ("x", "y", "z", "rx", "ry", "rz")
"""The scene's three directions, and then the turns about them."""
Mass = Annotated[float, Number(1e-24, 1e24)]


def _axes(name: str, value: Any) -> tuple[str, ...]:
    given = [OneOf(AXES, "axes")(name, axis) for axis in as_list(value)]
    if not given:
        raise InputError(f"{name} names no axis, so nothing could move the wall; leave its body out")
    return tuple(axis for axis in AXES if axis in given)


def _tensor(name: str, value: Any) -> tuple[Vector, ...]:
    """Check three moments of inertia, or a whole tensor, and return the tensor's rows."""
    rows = [as_list(row) for row in as_list(value)]
    if [len(row) for row in rows] not in ([1, 1, 1], [3, 3, 3]):
        raise InputError(f"{name} must be the three moments about x, y and z, or a 3 × 3 tensor, not {value!r}")
    numbers = np.array([[checked(f"each of {name}", number, Coordinate) for number in row] for row in rows])
    tensor = numbers if numbers.size == 9 else np.diag(numbers[:, 0])
    if np.abs(tensor - tensor.T).max() > 1e-5 * np.abs(tensor).max() or np.linalg.eigvalsh(tensor)[0] < 1e-36:
        raise InputError(f"{name} must be symmetric, with every principal moment above 0, not {value!r}")
    return tuple((x, y, z) for x, y, z in ((tensor + tensor.T) / 2).tolist())


def _load(name: str, value: Any) -> Vector:
    x, y, z = (checked(f"each of {name}", part, Coordinate) for part in checked(name, value, Vector))
    return x, y, z


@dataclass(unsafe_hash=True)
class Body(Value):
    """Gives a wall a mass. Along its `free` axes it then moves by itself, and along the others it follows its motion.

    Body(2.0, free=["z", "ry"], force=(0, 0, -50))
    """

    is_inner_table: ClassVar[bool] = True
    is_proxy: ClassVar[bool] = False
    """Whether the body stands in for one of another engine's, which then sees to its gravity and to the planes."""
    mass: Mass | None = None
    """[kg]"""
    _: KW_ONLY
    density: Mass | None = None
    """[kg/m³]"""
    inertia: Annotated[Sequence[Any], _tensor] | None = None
    """About the centre of mass, along the scene's axes at the start [kg m²]. By default it follows from the shape."""
    center_of_mass: Vector | None = None
    """[m]; by default it follows from the shape."""
    free: Annotated[Sequence[str], _axes] = AXES
    force: Annotated[tuple[float, float, float], _load] = STILL
    """A steady force on the wall's `center`, beside its weight [N]."""
    torque: Annotated[tuple[float, float, float], _load] = STILL
    """[N m]"""

    def _check_together(self) -> None:
        require_one_of(mass=self.mass, density=self.density)

    @property
    def freedom(self) -> np.ndarray:
        """For each of `AXES`, whether it is free."""
        return np.isin(AXES, self.free)

    @property
    def turning_axes(self) -> list[Vector]:
        """A unit vector along each axis about which the body is free to turn."""
        return [(x, y, z) for x, y, z in np.eye(3)[self.freedom[3:]].tolist()]
