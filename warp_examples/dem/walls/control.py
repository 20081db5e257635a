"""Owns the device arrays through which programs read and steer walls. `commands.py` has the kernels."""

from collections.abc import Mapping

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import lanes_on
from warp_examples.dem.data.refusals import Refusal
from warp_examples.dem.data.wall_loads import POWER
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.walls import commands
from warp_examples.dem.walls.body_loads import Bodies
from warp_examples.dem.walls.commands import Controls, Motions, Move
from warp_examples.dem.walls.kinematics import WallKinematics
from warp_examples.dem.walls.load_totals import WallLoadTotals
from warp_examples.stepping.clock import Schedule


def turning_axes(scene: ResolvedScene, wall: Wall) -> list[bool]:
    """Return whether the wall can turn about each of x, y and z, and still repeat along every periodic axis."""
    periods = [(axis, period[1] - period[0]) for axis, period in enumerate(scene.periodic) if period]
    spins = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    return [not any(wall.why_not_periodic(spin, *period, scene.largest_radius) for period in periods) for spin in spins]


def make_shown_arrays(shape: int | tuple[int, int]) -> dict[str, wp.array]:
    """Return the arrays that programs are shown, by their names. Their last axis is by wall."""
    names = (*Motions.vars, "force", "torque")  # type: ignore[attr-defined]
    return {name: wp.zeros(shape, wp.quat if name == "orientation" else wp.vec3) for name in names}


def _motions(arrays: Mapping[str, wp.array]) -> Motions:
    motions = Motions()
    for name in Motions.vars:  # type: ignore[attr-defined]
        setattr(motions, name, arrays[name])
    return motions


class WallControl:
    """An engine gets one when a program first asks for it, so that other runs pay nothing."""

    def __init__(
        self,
        scene: ResolvedScene,
        walls: WallKinematics,
        loads: WallLoadTotals,
        schedule: Schedule,
        refusal: Refusal,
        arrays: Mapping[str, wp.array],
    ) -> None:
        self._walls, self._loads, count = walls, loads, len(scene.walls)
        self._bodies = walls.bodies.on_device if walls.bodies else Bodies()
        controls = self.on_device = Controls()
        controls.refusal, controls.courses = refusal, walls.courses
        controls.shown, controls.edited = _motions(make_shown_arrays(count)), _motions(arrays)
        controls.force, controls.torque = arrays["force"], arrays["torque"]
        controls.widest_turn = wp.array([wall.widest_turn for wall in scene.walls], dtype=float)
        axes = np.array([turning_axes(scene, wall) for wall in scene.walls], float)
        controls.turning_axes = wp.array(axes, dtype=wp.vec3d)
        self._arguments = [walls.on_device, schedule, controls]
        """What each kernel of `commands.py` takes first."""
        self._warps = count, POWER, lanes_on(schedule.clock.device)
        self.shows_arrays = False
        self.allowed: set[tuple[int, bool, bool]] = set()
        """The uses that the engine is ready for: a wall, whether commands may move it, and whether they may turn it."""
        self.editable: list[int] = []
        """The numbers of the walls whose arrays of motion a program has taken."""

    def allow_edits(self, wall: int) -> None:
        self.editable.append(wall)
        self.on_device.editable = wp.array(self.editable, dtype=wp.int32)

    def launch_move(self, wall: int, move: Move) -> None:
        self._walls.launch_servos()
        launching.launch(commands.move_wall, 1, [*self._arguments, wall, move])

    def launch_take_edits(self) -> None:
        if self.editable:
            self._walls.launch_servos()
            launching.launch(commands.take_edits, 1, [*self._arguments, self._bodies])

    def launch_show(self) -> None:
        if self.shows_arrays:
            inputs = [*self._arguments, self._bodies, self._loads.on_device, self._loads.windows]
            launching.launch(commands.show_walls, self._warps, inputs)
