"""The host's side of the worlds' frames: how far each may go by itself, and what is done where it stops."""

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from warp_examples.core import watchdog
from warp_examples.dem.access.arrays import require_write_back
from warp_examples.dem.worlds.frames import Frames
from warp_examples.dem.worlds.world import HOST_WORK, World
from warp_examples.errors import InputError, SimulationError

# The host looks at the worlds after about this many particle-steps, which take some tenths of a second.
_WORK_ON_A_GPU, _WORK_ON_A_CPU = 2e9, 5e6
_MOST_FRAMES = 64  # between two looks


def fault_of(world: World) -> str | None:
    try:
        world._engine.check(wait=True)
    except SimulationError as error:
        return str(error)
    return None


class Pacer:
    """The worlds' device must be Warp's current one."""

    def __init__(self, worlds: Sequence[World]) -> None:
        self._worlds, self.frames, self._device = worlds, Frames(worlds), worlds[0].device
        self._engines = [world._engine for world in worlds]
        self._frame_lengths = np.array([world.steps_per_frame for world in worlds])
        self.look_for_stops()
        self.warns_of_faults = True
        self._warned: set[int] = set()

    def step(self) -> None:
        """Submit one frame of each world, and wait only if the host has work to do."""
        if self._device.is_capturing:
            self._capture_frame()
            return
        self.require_write_back()
        if self.has_stops or self._device.is_cpu or self._longest_launch() < self._frame_lengths.max():
            ends = (self.catch_up() // self._frame_lengths + 1) * self._frame_lengths
            self.finish(self.advance(ends))
        else:
            self._submit_frame()

    def _submit_frame(self) -> None:
        if any(engine.contacts.memory.wants_more.raised for engine in self._engines) or self._has_new_faults():
            self.catch_up()
        self.frames.frame.launch()
        for engine, length in zip(self._engines, self._frame_lengths.tolist(), strict=True):
            if not engine.unattended.is_counted_on_device:
                engine.unattended.steps += length - engine.unattended.steps % length

    def _capture_frame(self) -> None:
        if self.has_stops:
            raise InputError(f"a step cannot be captured {HOST_WORK}")
        self.frames.frame.launch()
        self.frames.stop_counting_on_host()
        self.note_capture()

    def look_for_stops(self) -> None:
        self.has_stops = any(world._has_stops for world in self._worlds)

    def note_capture(self) -> None:
        for engine in self._engines:
            engine.unattended.is_captured = True

    def require_write_back(self) -> None:
        """Steps follow, so the particles' arrays go out of date here, and later calls need not wait to look at them."""
        for world in self._worlds:
            if world._arrays._read_at:
                require_write_back(world._arrays)
                world._arrays._read_at = ()

    def _has_new_faults(self) -> bool:
        if not self.warns_of_faults:
            return False
        raised = {number for number, engine in enumerate(self._engines) if engine.loop.fault_flag.raised}
        self._warned &= raised
        return raised != self._warned

    def _longest_launch(self) -> float:
        """The most steps that one launch may take, under a display's watchdog."""
        if watchdog.most_work(self._device) == math.inf:
            return math.inf
        return watchdog.launch_ends(self._device, self._rows(), 0, int(self._frame_lengths.max()))[0]

    def _rows(self) -> int:
        return sum(engine.particles.capacity for engine in self._engines)

    @staticmethod
    def finish(advancing: Iterator[float]) -> None:
        for _ in advancing:
            pass

    def catch_up(self) -> np.ndarray:
        """Wait for the device, take any steps that a pause has held up, and return each world's steps."""
        submitted = self.frames.steps_taken()
        for number, engine in enumerate(self._engines):
            if not engine.unattended.is_counted_on_device:
                submitted[number] = engine.steps
        self.finish(self.advance(submitted))
        return self.frames.board.steps.numpy().copy()

    def advance(self, ends: np.ndarray, until: bool = False) -> Iterator[float]:
        """Take each world to its step in `ends`, and now and then yield the share of the work that is done.

        The board must be up to date, as after `catch_up`. With `until`, a world also ends once it has settled.
        """
        board, lengths = self.frames.board, self._frame_lengths
        first = steps = board.steps.numpy().copy()
        busy = [number for number, world in enumerate(self._worlds) if self.has_stops and world._has_stops]
        while True:
            is_running = ~self._look_at(steps)
            work = _WORK_ON_A_GPU if self._device.is_cuda else _WORK_ON_A_CPU
            frames = np.clip(work // (self._rows() * lengths), 1, _MOST_FRAMES).astype(int)
            limits = np.minimum(ends, (steps // lengths + frames) * lengths)
            if (longest := self._longest_launch()) < lengths.max():
                limits = np.minimum(limits, steps + int(longest))
            for number in busy:
                if is_running[number]:
                    limits[number] = self._visit(number, int(steps[number]), int(limits[number]), until)
            is_running &= limits > steps
            if not is_running.any():
                break
            yield float(1 - (ends - steps)[is_running].sum() / np.maximum(ends - first, 0).sum())
            try:
                most_frames = (-(-limits // lengths) - steps // lengths)[is_running].max()
                self.frames.launch_until(np.where(is_running, limits, -1), int(most_frames))
            finally:  # The worlds' counts must be right after an interrupt too.
                steps = board.steps.numpy().copy()
                for engine, taken in zip(self._engines, steps.tolist(), strict=True):
                    engine.unattended.steps = taken
        self.has_stops = any(self._worlds[number]._has_stops for number in busy)

    def _look_at(self, steps: np.ndarray) -> np.ndarray:
        """Enlarge the lists that have asked for it, warn of what is new, and return which worlds have stopped."""
        stopped = self.frames.board.stopped.numpy().copy()
        for number, engine in enumerate(self._engines):
            if engine.contacts.memory.wants_more.raised:
                engine.unattended.steps = int(steps[number])  # The world must not catch up in launches of its own.
                engine.catch_up()
                if engine.control:
                    engine.control.launch_show()
            if engine.insertion:
                engine.insertion.warn_of_shortfalls()
        numbers = np.flatnonzero(stopped).tolist()
        for number in numbers:
            self._engines[number].unattended.steps = int(steps[number])
        if self.warns_of_faults and (new := [number for number in numbers if number not in self._warned]):
            more = f" So have {len(new) - 1:,} more; see faults." if new[1:] else ""
            warnings.warn(f"world {new[0]} has stopped: {fault_of(self._worlds[new[0]])}{more}", stacklevel=2)
        self._warned = set(numbers)
        return np.asarray(stopped)

    def _visit(self, number: int, steps: int, limit: int, until: bool) -> int:
        """Do a world's work on the host, and return the step up to which it can then go on by itself."""
        world = self._worlds[number]
        try:
            world._arrive(steps)
            return steps if steps >= limit or (until and world.settled) else world._next_stop(steps, limit)
        except SimulationError:
            if not fault_of(world):
                raise
            return limit  # The next frame takes no step, and notes the fault.
