"""`Worlds`, as programs use it. `pacing.py` decides how far each launch goes, and `frames.py` launches it."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core.checks import Amount, checked, checks_arguments
from warp_examples.core.devices import checked_device
from warp_examples.core.threads.cores import ThreadCount
from warp_examples.core.turns import using
from warp_examples.dem.access.arrays import require_write_back
from warp_examples.dem.access.wall_control import reserve_for_control
from warp_examples.dem.engine.unattended import refuse_captured_run
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.worlds.marks import Mark
from warp_examples.dem.worlds.pacing import Pacer, fault_of
from warp_examples.dem.worlds.walls import WallsOfWorlds
from warp_examples.dem.worlds.world import Plan, World, make_worlds, shared_parts
from warp_examples.errors import InputError, SimulationError


def _checked_scenes(given: Any) -> list[Scene]:
    scenes = list(given) if isinstance(given, Iterable) else []
    if not scenes or not all(isinstance(scene, Scene) for scene in scenes):
        raise InputError("scenes must be a list of one or more dem.Scene, such as [scene] * 64")
    return scenes


def _require_alike(scenes: Sequence[Scene]) -> None:
    first = shared_parts(scenes[0].resolved())
    for number, scene in enumerate(scenes):
        for part, own in shared_parts(scene.resolved()).items():
            if own != first[part]:
                raise InputError(
                    f"worlds must have the same {part}, but world 0 has {first[part]!r} and world {number} has {own!r}"
                )


def _checked_mask(mask: Any, count: int, device: wp.Device) -> wp.array:
    if isinstance(mask, Mark):
        raise InputError("give a mark by name, as in reset(to=mark)")
    if hasattr(mask, "__cuda_array_interface__") and not isinstance(mask, wp.array):
        mask = wp.from_dlpack(mask)
    elif not isinstance(mask, wp.array):
        if device.is_capturing:
            raise InputError("a reset that is captured in a graph needs its mask on the device")
        on_host = np.asarray(mask)
        mask = wp.array(on_host, dtype=wp.bool) if on_host.dtype == bool and on_host.ndim else on_host
    if mask.dtype is not wp.bool or mask.shape != (count,):
        raise InputError(
            f"mask must be True or False for each of the {count:,} worlds. To choose them by their numbers, give "
            f"numpy.isin(range({count}), numbers)."
        )
    return mask


class Worlds(Sequence[World]):
    """Advances many scenes in the same launches. Each world is a `Solver`, and has the bits that it would have alone.

        worlds = dem.Worlds([dem.bed(1000, seed) for seed in range(64)])
        worlds.run(seconds=0.5)
        print(worlds[3].summary()["kinetic_energy"])

    Args:
        scenes: They must have one kind of law, and walls of the same names in the same order.
        device: By default a GPU, if there is one.
        threads: The most CPU threads to use. By default, one for each core that the process may use.
    """

    def __init__(self, scenes: Iterable[Scene], device: Any = None, *, threads: int | None = None) -> None:
        scenes, self._device = _checked_scenes(scenes), checked_device(device)
        _require_alike(scenes)
        with using(self._device):
            self._worlds = make_worlds(
                scenes, Plan.of(scenes, self._device, checked("threads", threads, ThreadCount | None))
            )
            self._walls, self._pacer = WallsOfWorlds(self._worlds), Pacer(self._worlds)
            self._start = Mark(self._worlds, self._pacer.frames)
        self._has_been_reset = False
        self._captured_marks: set[Mark] = set()
        """A program's graph may refer to these after the program itself has dropped them."""

    def __len__(self) -> int:
        return len(self._worlds)

    def __getitem__(self, number: Any) -> Any:
        return self._worlds[number]

    @property
    def device(self) -> wp.Device:
        return self._device

    @property
    def walls(self) -> WallsOfWorlds:
        """The walls by name. Each has the arrays of a solver's `walls[name].arrays`, with a row for each world."""
        return self._walls

    def step(self) -> None:
        """Submit one frame of each world. On a GPU this does not wait, unless the host has work between frames.

        A program may capture this call in a graph of its own.
        """
        with using(self._device):
            self._pacer.step()

    @checks_arguments
    def run(self, seconds: Amount | None = None) -> None:
        """Do as `Solver.run` does in each world. One that has a fault stops, and the others go on."""
        with using(self._device):
            self._pacer.finish(self._running(seconds))
            for number, world in enumerate(self._worlds):
                if seconds is None and world._settling and not fault_of(world) and not world.settled:
                    warnings.warn(f"world {number}: {world._settling.finding().reason}", stacklevel=3)

    def _running(self, seconds: float | None, frames: Sequence[int] = ()) -> Iterator[float]:
        """Run for some seconds, or up to each world's frame, by default its last. Yield as `Pacer.advance` does."""
        refuse_captured_run(self._device)
        self._pacer.require_write_back()
        steps, stopped = self._catch_up().tolist(), self._pacer.frames.board.stopped.numpy().copy()
        ends, windows = np.zeros((2, len(self)), np.int64)
        for number, world in enumerate(self._worlds):
            end = frames[number] * world.steps_per_frame if frames else world._end_of_run(seconds, steps[number])
            until = world._settling if seconds is None else None
            ends[number], windows[number] = end, -1 if until else end
            if until and not stopped[number]:
                until.begin()
            elif not stopped[number]:
                world._summary.begin_window(steps[number] * world.dt, end * world.dt, world.summary)
        self._pacer.frames.start_windows(windows)
        yield from self._pacer.advance(ends, until=seconds is None)

    def _catch_up(self) -> np.ndarray:
        """Wait for the device, and return each world's steps."""
        steps, owed = self._pacer.catch_up(), self._pacer.frames.board.seconds_owed
        for world, seconds in zip(self._worlds, owed.numpy().tolist(), strict=True):
            if not math.isnan(seconds):
                world._time_remainder = seconds
        owed.fill_(math.nan)
        return steps

    @property
    def stopped(self) -> wp.array:
        """For each world, whether a fault has stopped it. This is a device array, which each frame and reset fills."""
        self._pacer.warns_of_faults = False  # The program is watching for itself.
        return self._pacer.frames.board.stopped

    @property
    def faults(self) -> dict[int, str]:
        """Why each world that has stopped did so, by its number. Reading this waits for the device."""
        with using(self._device), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"world \d+ has stopped")
            self._catch_up()
            stopped = np.flatnonzero(self._pacer.frames.board.stopped.numpy()).tolist()
            return {number: fault_of(self._worlds[number]) or "" for number in stopped}

    def mark(self) -> Mark:
        """Keep a copy of every world as it is now, on the device, for `reset`. This waits."""
        if self._device.is_capturing:
            raise InputError("mark waits for the device, so it cannot be captured in a graph")
        for number, fault in self.faults.items():
            raise SimulationError(f"world {number} has stopped, so reset it before you mark the worlds: {fault}")
        with using(self._device):
            for world in self._worlds:
                require_write_back(world._arrays)
            return Mark(self._worlds, self._pacer.frames)

    def reset(self, mask: Any = None, to: Mark | None = None) -> None:
        """Return the chosen worlds to their start, or to a `mark`, with their contacts, walls and time.

        Only the first call waits, unless the host has work between frames. A program may capture the later ones.

        Args:
            mask: True or False for each world, in a Warp array, a PyTorch tensor or on the host. By default all.
        """
        mark = self._start if to is None else to
        if not isinstance(mark, Mark) or mark._worlds is not self._worlds:
            raise InputError("to must be a mark of these worlds, from their mark()")
        with using(self._device):
            chosen = None if mask is None else _checked_mask(mask, len(self), self._device)
            if not self._has_been_reset:
                self._prepare_for_resets()
            if mark._restore(chosen):
                self._pacer.look_for_stops()
            if self._device.is_capturing:
                self._captured_marks.add(mark)
                self._pacer.note_capture()

    def _prepare_for_resets(self) -> None:
        if self._device.is_capturing:
            raise InputError("the first reset sets the worlds up, so call it once before the capture")
        self._catch_up()
        for world in self._worlds:
            reserve_for_control(world._engine)
        self._pacer.frames.stop_counting_on_host()
        self._pacer.frames.frame.prepare()
        self._has_been_reset = True
