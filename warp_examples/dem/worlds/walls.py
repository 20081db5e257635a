"""The walls of all the worlds, as device arrays with a row for each world."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import warp as wp

from warp_examples.core.descriptions import RefusedAssignmentError
from warp_examples.dem.access.wall_control import WRITABLE
from warp_examples.dem.walls.control import make_shown_arrays
from warp_examples.dem.worlds.world import World
from warp_examples.errors import SimulationError

_APPLIED = ("applied_force", "applied_torque")


class WallOfWorlds:
    """One wall's arrays, with a row for each world. They are otherwise as a solver's `walls[name].arrays` are."""

    position: wp.array
    orientation: wp.array
    velocity: wp.array
    angular_velocity: wp.array
    force: wp.array
    torque: wp.array
    applied_force: wp.array
    applied_torque: wp.array

    def __init__(self, worlds: Sequence[World], name: str, arrays: Mapping[str, wp.array]) -> None:
        vars(self).update(_worlds=worlds, _name=name, _arrays=arrays)

    def __getattr__(self, name: str) -> wp.array:
        """Set each world up for this array, at its first use."""
        if name not in self.__annotations__:
            raise AttributeError(f"a wall of the worlds has no {name!r}; it has {', '.join(self.__annotations__)}")
        for number, world in enumerate(self._worlds):
            try:
                getattr(world.walls[self._name].arrays, name)
            except SimulationError as error:
                raise SimulationError(
                    f"world {number} has stopped, so reset it before a wall's first use: {error}"
                ) from None
        vars(self)[name] = self._arrays[name][:, list(self._worlds[0].walls).index(self._name)]
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Python assigns an array to itself after `wall.velocity += change` has changed it in place.
        if name not in WRITABLE or value is not vars(self).get(name):
            raise RefusedAssignmentError(
                f"a wall's {name} cannot be replaced. Change its {', '.join(WRITABLE)} in place."
            )


def _row_of(arrays: Mapping[str, wp.array], number: int) -> dict[str, wp.array]:
    return {name: array[number] for name, array in arrays.items()}


class WallsOfWorlds(Mapping[str, WallOfWorlds]):
    def __init__(self, worlds: Sequence[World]) -> None:
        shape = len(worlds), len(worlds[0].walls)
        arrays = make_shown_arrays(shape) | {name: wp.zeros(shape, wp.vec3) for name in _APPLIED}
        for number, world in enumerate(worlds):
            world._engine.make_shown_arrays = partial(_row_of, arrays, number)
            if bodies := world._engine.walls.bodies:
                for name in _APPLIED:
                    wp.copy(arrays[name][number], getattr(bodies.on_device, name))
                    setattr(bodies.on_device, name, arrays[name][number])
        self._first, self._walls = worlds[0], {name: WallOfWorlds(worlds, name, arrays) for name in worlds[0].walls}

    def __getitem__(self, name: str) -> WallOfWorlds:
        self._first.walls[name]  # This raises an error that lists the names.
        return self._walls[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._walls)

    def __len__(self) -> int:
        return len(self._walls)
