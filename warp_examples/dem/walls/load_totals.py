"""Owns the totals of the walls' loads. They run from the start, so a mean is the difference of two readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import lanes_on
from warp_examples.dem.data import accumulators
from warp_examples.dem.data.accumulators import Total, power_of_two, read_total, take_total, units_in
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.wall_loads import FORCE, LOADS, POWER, RUBBING, SERVO_READINGS, TORQUE, Loads
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.walls.face_totals import FaceTotals
from warp_examples.domain.ranks import Ranks
from warp_examples.stepping.clock import Schedule, halted

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# A wall's numbers in a summary are the means of its `LOADS` (but the total of `RUBBING`), and then its present force.
PRESENT_FORCE, SUMMARY = LOADS, LOADS + 3
_UNITS_IN_A_FULL_FORCE = 2.0**12  # for the weakest particle, so a part is 2⁻⁴⁴ of its full force


@wp.struct
class Mark:
    """A total as it was at the step from which a mean is taken."""

    total: Total
    step: wp.int64


@wp.struct
class Windows:
    """The starts of the two time windows for means. Each array has a mark for each row of the walls' running totals."""

    frame: wp.array[Mark]  # at the start of the frame
    call: wp.array[Mark]  # at the start of the last call of `Solver.run`
    call_end: wp.array[wp.int64]  # one number: the step at which that call ends, and at which its marks are used


@wp.kernel
def mark_frame(schedule: Schedule, loads: Loads, marks: wp.array[Mark]) -> None:
    row, lane = wp.tid()
    total = take_total(loads.walls, row, lane)
    step = schedule.clock[0].steps_done
    if lane == 0:
        loads.walls[row, 0] = total
        if step % wp.int64(schedule.steps_per_frame) == wp.int64(0) and not halted(schedule):
            marks[row] = Mark(total, step)


@wp.kernel
def mark_call(schedule: Schedule, loads: Loads, windows: Windows) -> None:
    row, lane = wp.tid()
    total = take_total(loads.walls, row, lane)
    if lane == 0:
        loads.walls[row, 0] = total
        windows.call[row] = Mark(total, schedule.clock[0].steps_done)


@wp.func
def _window_start(schedule: Schedule, windows: Windows, row: int) -> Mark:
    return wp.where(schedule.clock[0].steps_done == windows.call_end[0], windows.call[row], windows.frame[row])


@wp.func
def mean_in_window(schedule: Schedule, loads: Loads, windows: Windows, row: int, lane: int) -> wp.float64:
    """A row's mean over the present window [units], or 0 if that has no step. Every lane of a warp must call this."""
    mark = _window_start(schedule, windows, row)
    steps = wp.max(schedule.clock[0].steps_done - mark.step, wp.int64(1))
    return units_in(read_total(loads.walls, row, lane) - mark.total) / wp.float64(steps)


@wp.kernel
def sum_up_walls(schedule: Schedule, loads: Loads, windows: Windows, summary: wp.array[wp.float64]) -> None:
    """Write the walls' summary. If no step has been taken since the mark, the present loads stand in for the means."""
    row, lane = wp.tid()
    total = take_total(loads.walls, row, lane)
    present = units_in(take_total(loads.walls, windows.frame.shape[0] + row, lane))
    if lane != 0:
        return
    loads.walls[row, 0] = total
    load = row % LOADS
    first = row // LOADS * SUMMARY
    scale = wp.float64(wp.where(load < TORQUE, loads.per_newton, loads.per_newton_metre))
    if load >= POWER:
        scale = wp.float64(loads.per_watt)
    mark = _window_start(schedule, windows, row)
    steps = schedule.clock[0].steps_done - mark.step
    value = present
    if load == RUBBING:
        value = units_in(total)
    elif steps > wp.int64(0):
        value = units_in(total - mark.total) / wp.float64(steps)
    summary[first + load] = value / scale
    if load < TORQUE:
        summary[first + PRESENT_FORCE + load] = present / scale


@dataclass(frozen=True)
class WallTotals:
    """A wall's totals since the start of the run."""

    impulse: np.ndarray
    """On the wall [N s]."""
    angular_impulse: np.ndarray
    """On the wall, about its centre [N m s]."""
    work: float
    """Done by the wall on the particles [J]."""
    worn_volume: float
    """[m³]"""


class WallLoadTotals:
    def __init__(
        self, scene: ResolvedScene, checkpoint: Checkpoint, schedule: Schedule, ranks: Ranks, threads: int, worlds: int
    ) -> None:
        self._scene, self._schedule, self._ranks = scene, schedule, ranks
        device, rows = schedule.clock.device, len(scene.walls) * LOADS
        self.summary_length = SUMMARY * len(scene.walls)
        self._warps = rows, lanes_on(device)
        loads = self.on_device = Loads()
        loads.walls = accumulators.make_accumulator(2 * rows, 2**15 // worlds, device, fewest=32, threads=threads)
        loads.servos = accumulators.make_accumulator(len(scene.walls) * SERVO_READINGS, 32 * SERVO_READINGS * 8, device)
        weakest_force, smallest_radius = float(scene.full_forces().min()), scene.smallest_radius
        usual_lever, usual_speed = power_of_two(64 * smallest_radius), power_of_two(smallest_radius / scene.dt / 1024)
        loads.per_newton = power_of_two(_UNITS_IN_A_FULL_FORCE / weakest_force)
        loads.per_newton_metre = loads.per_newton / usual_lever
        loads.per_watt, loads.per_resistance = loads.per_newton / usual_speed, loads.per_newton * usual_speed

        def own_part(name: str, length: int, is_optional: bool) -> np.ndarray:
            return accumulators.own_part(checkpoint.array(name, np.zeros((length, 2), np.int64), is_optional), ranks)

        totals = own_part("wall_totals", rows, is_optional=True)  # States of format 1 have none.
        accumulators.upload_totals(loads.walls, totals)
        self.faces = FaceTotals(scene, checkpoint, loads, ranks, worlds)
        marks: np.ndarray = np.zeros(rows, Mark.numpy_dtype())  # type: ignore[attr-defined]
        into_frame = checkpoint.steps % scene.steps_per_frame
        marks["step"] = checkpoint.steps - into_frame
        marks["total"] = own_part("wall_marks", rows, is_optional=False) if into_frame else totals
        windows = self.windows = Windows()
        windows.frame, windows.call = (wp.array(marks, dtype=Mark, device=device) for _ in range(2))
        windows.call_end = wp.full(1, -1, dtype=wp.int64, device=device)

    def allow_for(self, capacity: int, max_list_age: int, walls_have_extras: bool) -> Loads:
        """The struct for kernels. `small` assumes a merge at each sort, and that few particles touch one wall twice."""
        loads = self.on_device
        loads.small = accumulators.small_enough(loads.walls, 2 * capacity * max_list_age)
        loads.walls_have_extras = int(walls_have_extras or self.faces.measures_forces)
        return loads

    def launch_frame_start(self) -> None:
        launching.launch(mark_frame, self._warps, [self._schedule, self.on_device, self.windows.frame])
        self.faces.launch_merge()

    def launch_window_start(self) -> None:
        """Start a window now. A summary at the step `windows.call_end` has its means, and not those of a frame."""
        launching.launch(mark_call, self._warps, [self._schedule, self.on_device, self.windows])

    @property
    def evolving(self) -> list[wp.array]:
        loads, windows = self.on_device, self.windows
        return [loads.walls, loads.servos, loads.faces, windows.frame, windows.call, windows.call_end]

    def launch_merge(self) -> None:
        accumulators.launch_merge(self.on_device.walls)

    def launch_clear_present(self) -> None:
        if self._scene.walls:
            self.on_device.walls[len(self.windows.frame) :].zero_()

    def launch_summary(self, summary: wp.array) -> None:
        """Fill `SUMMARY` numbers for each wall, after a measuring pass."""
        loads, windows = (self.on_device, self.windows) if self._ranks.size == 1 else self._pooled()
        launching.launch(sum_up_walls, self._warps, [self._schedule, loads, windows, summary])

    def _pooled(self) -> tuple[Loads, Windows]:
        """Copies of the walls' accumulator and of its marks, with the totals of all ranks."""
        own, loads, windows = self.on_device, Loads(), Windows()
        loads.walls = accumulators.pooled_copy(own.walls, self._ranks)
        loads.per_newton, loads.per_newton_metre, loads.per_watt = own.per_newton, own.per_newton_metre, own.per_watt
        windows.frame, windows.call = (
            wp.array(self._pooled_marks(marks), dtype=Mark, device=marks.device)
            for marks in (self.windows.frame, self.windows.call)
        )
        windows.call_end = self.windows.call_end
        return loads, windows

    def _pooled_marks(self, marks: wp.array) -> np.ndarray:
        pooled = np.array(marks.numpy())
        pooled["total"] = accumulators.pooled(pooled["total"].reshape(-1, 2), self._ranks)
        return pooled

    def named(self, summary: Sequence[float]) -> dict[str, Mapping[str, object]]:
        scene = self._scene
        rows = {name: summary[index * SUMMARY : (index + 1) * SUMMARY] for index, name in enumerate(scene.wall_names)}
        values: dict[str, Mapping[str, object]] = {
            "wall_forces": {name: row[PRESENT_FORCE:] for name, row in rows.items()},
            "wall_mean_forces": {name: row[FORCE:TORQUE] for name, row in rows.items()},
            "wall_torques": {name: row[TORQUE:POWER] for name, row in rows.items()},
            "wall_power": {name: row[POWER] for name, row in rows.items()},
        }
        walls = zip(scene.wall_names, scene.walls, strict=True)
        if worn := {name: wall.wear_scale * rows[name][RUBBING] * scene.dt for name, wall in walls if wall.wear_scale}:
            values["wall_wear"] = worn
        return values

    def totals_of(self, wall: int) -> WallTotals:
        loads = self.on_device
        totals = accumulators.download_totals(loads.walls[wall * LOADS : (wall + 1) * LOADS], self._ranks)
        sums = accumulators.as_units(totals) * self._scene.dt
        return WallTotals(
            impulse=sums[FORCE:TORQUE] / loads.per_newton,
            angular_impulse=sums[TORQUE:POWER] / loads.per_newton_metre,
            work=float(sums[POWER]) / loads.per_watt,
            worn_volume=self._scene.walls[wall].wear_scale * float(sums[RUBBING]) / loads.per_watt,
        )

    def saved(self, is_inside_frame: bool) -> dict[str, np.ndarray]:
        totals = accumulators.download_totals(self.on_device.walls, self._ranks)
        arrays = {"wall_totals": totals[: len(self.windows.frame)]}
        if is_inside_frame:
            arrays["wall_marks"] = self._pooled_marks(self.windows.frame)["total"].copy()
        return arrays | self.faces.saved()
