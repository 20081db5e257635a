"""The DEM solver as programs use it.

To follow a frame, read `Solver.step` and `Solver._launch_until`, which replays a graph of `Engine.launch_frame` in
`engine/launch_order.py`. The loop inside that graph is in `stepping/loop.py`, and one step's launches are in
`engine/stepper.py`. The methods that read the particles are in `measurable.py`.
"""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

from timing.clocks.devices import select_device
from timing.support.claims import Claims
from timing.support.holds import is_unread, stamp_of, written_as
from warp_examples.core.checks import Amount, FilePath, Vector, checks_arguments
from warp_examples.core.descriptions import frozen_copy
from warp_examples.core.devices import checked_device
from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Finding, Reader
from warp_examples.core.threads.cores import ThreadCount, thread_limit
from warp_examples.core.turns import in_turn, using
from warp_examples.dem.access.arrays import Arrays, require_write_back
from warp_examples.dem.access.cell import present_periods
from warp_examples.dem.access.events import Events
from warp_examples.dem.access.gravity import change_gravity
from warp_examples.dem.access.wall_control import take_wall_edits
from warp_examples.dem.access.walls import LiveWalls
from warp_examples.dem.data.checkpoint import Checkpoint, checkpoint_of
from warp_examples.dem.engine import plans
from warp_examples.dem.engine.deep_overlaps import too_deep_overlap
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.engine.memory import MemoryBudget, footprint, roomy_layout
from warp_examples.dem.engine.unattended import refuse_captured_run
from warp_examples.dem.io.saving import particle_arrays, run_arrays
from warp_examples.dem.measurable import Measurable, collective
from warp_examples.dem.results import speeds, summary, value_sums
from warp_examples.dem.results.readings import Readings
from warp_examples.dem.results.scenery import wall_scenery
from warp_examples.dem.results.settling import Settling
from warp_examples.dem.scene.scene import Scene
from warp_examples.errors import InputError
from warp_examples.files.states import STATE, keep_unfinished, write_state
from warp_examples.particles.space import Period
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.durations import whole_steps


def saved_labels(frames: int) -> dict[str, Any]:
    """Return the labels of a state that is saved from Python, whose run has this many frames in all."""
    return {"example": "dem", "scene_name": "saved", "frames": frames}


class Solver(Measurable):
    """Advances a `Scene`, a frame at a time.

        solver = dem.Solver(dem.bed(10_000))
        solver.run(seconds=0.5)
        positions = solver.positions.numpy()

    The solver keeps a frozen copy of the scene, so later changes to the scene affect only later solvers.

    Args:
        device: By default a GPU, if there is one.
        threads: The most CPU threads to use. By default, one for each core that the process may use.
        lean: Whether to use the layout that saves memory. By default, only if the other does not fit.
        reserve: Device memory to leave free [bytes a particle].
    """

    @in_turn
    @checks_arguments
    def __init__(
        self,
        scene: Scene,
        device: Any = None,
        *,
        threads: ThreadCount | None = None,
        lean: bool | None = None,
        reserve: Amount = 0,
    ) -> None:
        self.scene: Scene = frozen_copy(scene, Scene)
        resolved = self._resolved = self.scene.resolved()
        self.device, self.dt, self.steps_per_frame = checked_device(device), resolved.dt, resolved.steps_per_frame
        self.count_changes = resolved.count_changes
        may_race = any(function.may_write_arrays for function in resolved.user_functions)
        self.threads = thread_limit(1 if may_race else threads, self.device, self._ranks.size)
        checkpoint = checkpoint_of(self.scene)
        self._time_remainder, self._own_stamps = checkpoint.seconds_owed, {checkpoint.file_stamp}
        """The `stamp_of` each state file that this run was resumed from or has saved, and so may replace."""
        with using(self.device):
            budget = MemoryBudget(resolved, self.device, self._ranks, lean, math.ceil(reserve), self.threads)
            engine = self._engine = self._make_engine(budget, checkpoint)
            self._graph_version = engine.graph_version, False
            self._summary = summary.Summary(engine)
            self.totals = self._summary.values
            self._arrays, self._reports = Arrays(engine), Readings(resolved, checkpoint.arrays)
            self._settling = Settling(engine) if resolved.until else None
            if (spheres := resolved.spheres) and not checkpoint.is_saved:
                engine.launch_observe()
                if overlap := too_deep_overlap(engine, lambda: spheres):
                    advice = "Check the units, that diameters were not given as radii, and which way each wall faces."
                    raise InputError(f"{overlap}. {advice}")
                engine.check(wait=True)
        self.check()
        if self.scene.gravity != checkpoint.gravity:  # A program has changed it in a resumed scene.
            self.gravity = self.scene.gravity
        self._events = Events(engine)
        self._take_due_events()
        self._reports.take_due(self, engine.steps)
        self._settable = ("gravity", "graphed")

    def _make_engine(self, budget: MemoryBudget, checkpoint: Checkpoint) -> Engine:
        if self._resolved.whole:
            raise InputError("this scene has one rank's share of a state, so it needs a dem.MpiSolver on those ranks")
        return Engine(budget, checkpoint)

    @staticmethod
    def footprint(scene: Scene, count: int) -> int:
        resolved = scene.resolved()
        return footprint(resolved, count, roomy_layout(resolved, count, select_device(None)).leaner())

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        resolved = scene.resolved()
        optional = (scene.until, speeds), (resolved.device_law.exchange, value_sums)
        plans.compile_kernels(resolved, device, [summary, *(module for is_needed, module in optional if is_needed)])

    # Advancing the run

    @in_turn
    def step(self) -> None:
        """Submit one frame, or the rest of the frame that `run` stopped in. On a GPU this does not wait.

        A program may capture this call in a graph of its own.
        """
        require_write_back(self._arrays)
        if self.device.is_capturing:
            self._capture_frame()
        else:
            self._submit_until((self.frame + 1) * self.steps_per_frame)

    def _capture_frame(self) -> None:
        resolved = self._resolved
        stops = self._events.steps_due_before(NEVER) or self._reports.needs_more_stops
        if stops or resolved.sources or resolved.until or self._ranks.size > 1:
            raise InputError(
                "a step cannot be captured while the host has work between frames, as it has for sources, until, "
                "MPI ranks, and changes or readings of reports that are still to come"
            )
        with using(self.device):
            self._engine.unattended.launch_capture_start()
            self.launch_frame()

    @in_turn
    @checks_arguments
    def run(self, seconds: Amount | None = None) -> None:
        """Take the steps that make up `seconds`, and wait for them. By default, the frames of the scene's `duration`.

        Any fraction of a step is carried to the next call. The means in a `summary` that follows cover this call.
        Without `seconds`, a scene's `until` may end the run early, and those means then cover the last frame.
        """
        engine = self._engine
        refuse_captured_run(self.device)
        require_write_back(self._arrays)
        end = self._end_of_run(seconds, engine.steps)
        if until := self._settling if seconds is None else None:
            until.begin()
        else:
            self._begin_window(end)
        while engine.steps < end and not (until and self.settled):
            self._submit_until(min(end, (self.frame + 1) * self.steps_per_frame))
        engine.finish()
        if until and not self.settled:
            warnings.warn(until.finding().reason, stacklevel=4)

    def _end_of_run(self, seconds: float | None, start: int) -> int:
        """Return the step at which a call of `run` ends, and carry any fraction of a step over to the next call."""
        if seconds is not None:
            steps, self._time_remainder = whole_steps(seconds, self._time_remainder, self.dt)
            return start + steps
        if self._resolved.frames is None:
            raise InputError("give run its seconds, since the scene has no duration")
        return self._resolved.frames * self.steps_per_frame

    def _begin_window(self, end: int) -> None:
        """Make a summary at the step `end` average from the present step on."""
        with using(self.device):
            self._summary.begin_window(self.time, end * self.dt, self.summary)
            if self._resolved.walls:
                self._engine.catch_up()
                self._engine.wall_loads.windows.call_end.fill_(end)
                self._engine.wall_loads.launch_window_start()

    @property
    def settled(self) -> bool:
        """Whether the scene has `until = "settled"`, and its last check found that the particles had."""
        if self._settling:
            self._settling.catch_up()
        return self._settling is not None and self._settling.is_reached

    def _submit_until(self, steps: int) -> None:
        """Submit the steps up to step number `steps`, stopping wherever an event or a report of the scene's is due."""
        self.check()
        if self._settling:
            self._settling.catch_up()
        self._take_due_events()  # An event that failed is still due.
        for stop in sorted({*self._events.steps_due_before(steps), *self._reports.steps_due_before(steps), steps}):
            self._launch_until(stop)
            self._take_due_events()
            self._reports.take_due(self, stop)

    def _take_due_events(self) -> None:
        self._events.take_due(functools.partial(setattr, self, "gravity"))

    def _launch_until(self, steps: int) -> None:
        """Launch the frame's graph, and have it stop at step number `steps`, which is within the present frame."""
        engine = self._engine
        engine.reserve_rows_until(steps)
        launch_graph = functools.partial(self._launch_graph, "advance", self.launch_frame)
        engine.loop.submit(launch_graph, engine.steps, steps, work_in_a_step=engine.particles.capacity)
        engine.unattended.steps = steps
        if self.device.is_cpu:  # A CPU has finished the frame, so its list can grow now. A GPU's grows in `check`.
            engine.grow_list_if_full()

    def launch_frame(self) -> None:
        self._engine.launch_frame()

    def capture(self) -> None:
        version = self._engine.graph_version, self._engine.unattended.is_counted_on_device
        if self._graph_version != version:
            self._graphs, self._graph_version = None, version
        super().capture()

    @in_turn
    def check(self) -> None:
        if self.device.is_cuda or self._engine.unattended.is_counted_on_device:
            self._engine.grow_list_if_full()
        self._engine.check()

    @property
    def frame(self) -> int:  # type: ignore[override]
        return self._engine.steps // self.steps_per_frame

    @property
    def time(self) -> float:
        return self._engine.steps * self.dt

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of live particles. With sources or sinks, reading it waits for the device."""
        return self._engine.recount() if self.count_changes else self._engine.particles.count

    @property
    def periodic(self) -> Sequence[Period]:  # type: ignore[override]
        """For each axis, None or its present (low, high) bounds [m]. With a deforming cell, reading this waits."""
        return present_periods(self._engine)

    @property
    def tilts(self) -> Vector | None:  # type: ignore[override]
        if self._engine.cell is None:
            return None
        self._engine.catch_up()
        return self._engine.cell.shape().tilts

    # Changing things between steps

    @property
    def walls(self) -> LiveWalls:
        """The walls by name, to read and to steer: `solver.walls["lid"].velocity = (0, 0, -0.01)`."""
        return LiveWalls(self._engine)

    @property
    def gravity(self) -> Vector:
        """The acceleration of gravity [m/s²]. A new value acts from the present instant."""
        return self._engine.gravity

    @gravity.setter
    @checks_arguments
    def gravity(self, gravity: Vector) -> None:
        self._engine.finish()
        if self._settling and gravity != self.gravity:
            self._settling.start_again()
        change_gravity(self._engine, gravity)
        self._summary.set_gravity(gravity)

    @property
    def arrays(self) -> Arrays:
        """The particles as device arrays, for Warp and PyTorch. Change them in place, and then `write_back()`."""
        return self._arrays

    # Reading results

    def launch_totals(self) -> None:
        self._engine.launch_observe()
        self._summary.launch()

    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        if self._summary.was_halted(totals):
            self._engine.finish()
            return self.summary()
        return self._summary.named(totals, self.time)

    def results(self) -> dict[str, float]:
        """The value of each of the scene's reports, by name. A value is NaN where `findings` has none."""
        return {finding.name: finding.value for finding in self.findings()}

    def findings(self) -> list[Finding]:
        """The `results` with their units, for the command line."""
        return self._reports.findings(self) + ([self._settling.finding()] if self._settling else [])

    def scenery(self) -> Scenery:
        return wall_scenery(self._resolved, self.walls, bool(self._engine.walls.steered))

    def describe(self) -> dict[str, Any]:
        engine, capacity = self._engine, self._engine.particles.capacity
        described = {
            "law": self._resolved.contact.name,
            "layout": "lean" if engine.layout.lean else "roomy",
            "list_slots": round(engine.contacts.memory.entries / capacity),
            "solver_bytes": footprint(self._resolved, capacity, engine.layout),
        }
        return described | ({"seed": self._resolved.seed} if self._resolved.sources else {})

    @checks_arguments
    def save(self, path: FilePath) -> Path:
        """Write the state, from which `dem.read_state` and `--resume` continue, and return its file."""
        require_write_back(self._arrays)
        planned = int(self._engine.checkpoint.arrays.get("frames", 0))  # An unfinished run keeps its frames.
        frames = self.frame if self.settled else max(self._resolved.frames or self.frame, planned)
        path = Path(path)
        with Claims() as claims:
            self._claim_state(path, claims)
            self.write_state(path, saved_labels(frames))
            self._own_stamps |= {stamp_of(file) for file in (path, written_as(path)) if not is_unread(file)}
        return self._ranks.bcast(written_as(path))

    def _claim_state(self, path: Path, claims: Claims) -> None:
        """Claim the output file. If it holds another run's unfinished or later state, move that aside."""
        claims.claim(path, STATE, is_repeat=stamp_of(written_as(path)) in self._own_stamps)
        if stamp_of(path) not in self._own_stamps and not is_unread(path):
            keep_unfinished(path, self.frame)

    def write_state(self, path: Path, labels: Mapping[str, Any], read: Reader = wp.array.numpy) -> None:
        write_state(path, {**labels, **self.state(read)})

    @collective
    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        return self._run_arrays() | particle_arrays(self._engine, read)

    def _run_arrays(self) -> dict[str, np.ndarray]:
        if self._engine.control:
            take_wall_edits(self._engine)
        settling = self._settling.saved() if self._settling else {}
        return run_arrays(self._engine, self._time_remainder) | self._reports.taken | settling
