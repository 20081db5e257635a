"""The base of every solver: frames that run as graphs, and a few ways to look at the result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import warp as wp

from warp_examples.core import watchdog
from warp_examples.core.capacity import capacity_for
from warp_examples.core.descriptions import RefusedAssignmentError
from warp_examples.core.scenery import Scenery
from warp_examples.core.turns import in_turn, using

Reader = Callable[[wp.array], np.ndarray]
# A user's subclass of a built-in solver may keep attributes of its own, under any names but these.
_BUILT_IN_NAMES = ("scene", "device", "dt", "steps_per_frame", "periodic", "frame", "count", "count_changes", "totals")


@dataclass(frozen=True)
class Finding:
    """A number that a run was made for, such as a mill's power."""

    name: str
    value: float
    """The value is NaN if the run did not get far enough, or if there is a `reason`."""
    unit: str
    reason: str = ""
    """Why there is no value, although the run got far enough."""


class Ending(ABC):
    """A condition that ends a run before its last frame. It is checked at the ends of some frames."""

    @abstractmethod
    def begin(self) -> None:
        """Prepare for the frames of a run. This may wait for the device."""

    @abstractmethod
    def is_due_after(self, frames: int) -> bool:
        """Whether a check follows once this many frames are complete."""

    @abstractmethod
    def launch(self) -> None:
        """Wait for the device, and launch the kernels of the check."""

    @abstractmethod
    def judge(self, read: Reader) -> None:
        """Finish the check. `read` copies its few numbers from the device."""

    @property
    @abstractmethod
    def is_reached(self) -> bool:
        """Whether the checks so far say that the run is over."""


class Simulation(ABC):
    """A subclass is made as `Solver(scene, device, reserve=0)`, sets the attributes below, and
    implements the abstract methods. `reserve` is memory that it must leave free [bytes a particle]."""

    device: wp.Device
    count: int
    steps_per_frame: int
    totals: wp.array
    """The small device array that `launch_totals` fills."""
    dt: float
    """The time step [s]."""
    fields: ClassVar[Any] = {"speed": "m/s"}
    """What particles can be coloured by, and the unit of each. The runner reads it through `color_fields`."""
    periodic: Sequence[tuple[float, float] | None] = (None, None, None)
    """For each axis, None or its bounds [m]."""
    tilts: tuple[float, float, float] | None = None
    """If the periodic box deforms, its present tilts xy, xz and yz [m]."""
    frame = 0
    """Frames submitted since the original start."""
    count_changes = False
    """Whether particles enter or leave. If so `count` may be 0, and reading it waits for the device."""
    threads = 1
    """The most CPU threads that kernels run on. A subclass that can use several takes `threads=` too."""
    graphed = True
    """Set it to False to launch every kernel separately, as some profilers need."""

    _graphs: dict[str, wp.Graph] | None = None
    _positions: wp.array | None = None
    _first_count: int | None = None
    _settable: tuple[str, ...] | None = None
    """The public attributes that may still be assigned. A built-in solver sets this at the end of `__init__`."""

    @classmethod
    def color_fields(cls) -> dict[str, str]:
        """Return the colours and their units. DEM overrides this, since its `fields` gives grids."""
        return dict(cls.fields)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._settable is not None and name[0] != "_" and name not in self._settable:
            is_users_own = not type(self).__module__.startswith("warp_examples.") and name not in _BUILT_IN_NAMES
            if not is_users_own:
                raise RefusedAssignmentError(
                    f"solver.{name} cannot be set, since the run would not follow it. Change the scene, and make a "
                    f"new solver from that. Between steps you can set only {', '.join(self._settable)}."
                )
        super().__setattr__(name, value)

    @staticmethod
    @abstractmethod
    def footprint(scene: Any, count: int) -> int:
        """The least device memory that a scene like this one needs with `count` particles [bytes]."""

    @staticmethod
    @abstractmethod
    def compile(scene: Any, device: wp.Device) -> None:
        """Compile or load the scene's kernels now, and not at their first launch."""

    @abstractmethod
    def launch_frame(self) -> None:
        """Launch one frame's kernels."""

    @abstractmethod
    def launch_totals(self) -> None:
        """Launch the kernels that fill `totals`."""

    @abstractmethod
    def launch_positions(self, positions: wp.array) -> None:
        """Launch the kernel that writes positions [m], in input order."""

    @abstractmethod
    def interpret(self, totals: np.ndarray) -> dict[str, Any]:
        """Turn a host copy of `totals` into named values."""

    @abstractmethod
    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        """The particles on the host, in input order: `position`, `velocity`, and what else applies.

        `read` makes each copy from the device.
        """

    def state(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        """The snapshot, and everything else that is needed to go on from here."""
        return {**self.snapshot(read), "frame": np.array(self.frame), **self.resume_arrays(read)}

    def resume_arrays(self, read: Reader) -> dict[str, np.ndarray]:
        """Return the arrays that a saved state needs beyond the snapshot and the frame's number."""
        return {}

    @abstractmethod
    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        """Launch the kernel that writes what to draw: (x, y, z, radius) [m], and one of `color_fields`."""

    def scenery(self) -> Scenery:
        """What to draw around the particles."""
        return Scenery()

    def check(self) -> None:  # noqa: B027
        """Raise `SimulationError` if a finished frame went wrong. The call waits for the device only in that case."""

    def describe(self) -> dict[str, Any]:
        """Choices that the solver made, for the log."""
        return {}

    @in_turn
    def capture(self) -> None:
        """Record the graphs. The first `step` does this if it has not been done."""
        if self._graphs is None and self.graphed:
            graphs = {}
            for name, launches in (("advance", self.launch_frame), ("reduce", self.launch_totals)):
                with using(self.device), wp.ScopedCapture(self.device) as capture:
                    launches()
                graphs[name] = capture.graph
            self._graphs = graphs

    def _launch_graph(self, name: str, launches: Any) -> None:
        if self.graphed:
            self.capture()
            assert self._graphs is not None
            wp.capture_launch(self._graphs[name])
        else:
            with using(self.device):
                launches()

    @in_turn
    def step(self) -> None:
        """Submit one frame. On a GPU this returns before the frame has run."""
        self.check()
        self._submit_frame()
        vars(self)["frame"] = self.frame + 1

    def _work_in_a_step(self) -> float:
        """About how many DEM particle-steps take as long as one step. The default allows for untuned kernels."""
        if self._first_count is None:  # Reading a count that changes waits for the device, so it is read only once.
            self._first_count = self.count
        return 10.0 * self._first_count

    def _frame_is_too_long(self) -> bool:
        """Whether one launch of a whole frame could outlast a display's watchdog."""
        most = watchdog.most_work(self.device)
        return most < math.inf and self._work_in_a_step() * self.steps_per_frame > most

    def _submit_frame(self) -> None:
        """Launch the frame's graph, or else its kernels one by one, so that the display can have the card between."""
        if self._frame_is_too_long():
            with using(self.device):
                self.launch_frame()
        else:
            self._launch_graph("advance", self.launch_frame)

    @in_turn
    def measure(self) -> wp.array:
        """Submit the reductions (mean position, energies and so on), and return `totals`."""
        self._launch_graph("reduce", self.launch_totals)
        return self.totals

    def summary(self) -> dict[str, Any]:
        """Wait for the device, and return the reductions by name."""
        totals = self.measure().numpy()
        self.check()
        return self.interpret(totals)

    @property
    @in_turn
    def positions(self) -> wp.array:
        """Positions [m] in input order. Each use submits a gather into `position_buffer`."""
        buffer, count = self.position_buffer, self.count
        if not count:
            return wp.empty(0, wp.vec3, device=self.device)
        with using(self.device):
            self.launch_positions(buffer)
        return buffer[:count] if self.count_changes else buffer

    @property
    def position_buffer(self) -> wp.array:
        """The array that `positions` fills. Reading this property launches nothing.

        If the count changes, it has rows to spare after the first `count`, and is replaced now and then.
        """
        held = 0 if self._positions is None else len(self._positions)
        length = capacity_for(self.count, held) if self.count_changes else self.count
        if self._positions is None or length != held:
            self._positions = wp.zeros(length, wp.vec3, device=self.device)
        return self._positions

    @property
    def time(self) -> float:
        """Simulated time after the frames submitted so far [s]."""
        return self.frame * self.steps_per_frame * self.dt
