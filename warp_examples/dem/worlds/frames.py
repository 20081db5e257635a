"""A frame of every world, on the device. Each world has its own clock, and stops at its own *limit*."""

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core import launching, watchdog
from warp_examples.dem.data.refusals import LIST_FULL, Refusal
from warp_examples.dem.worlds.together import Together
from warp_examples.dem.worlds.world import World
from warp_examples.stepping.clock import FOR_MEMORY, NEVER, NEVER_IN_KERNELS, REFUSED, Schedule, halted, report_fault
from warp_examples.stepping.faults import CALL_REFUSED

wp.set_module_options({"enable_backward": False})


@wp.struct
class Board:
    """What the host and the worlds tell each other. Each array has a row for each world."""

    limit: wp.array[wp.int64]  # the step that frames stop at; `NEVER` unless the host is waiting for them
    is_due: wp.array[wp.int32]  # whether the world takes part in the present frame
    steps: wp.array[wp.int64]  # the steps that the world has taken
    stopped: wp.array[wp.bool]
    resets: wp.array[wp.int32]  # how often the world has been reset
    # A reset puts the mark's `_time_remainder` here [s]. The host hands that to the world, and leaves NaN.
    seconds_owed: wp.array[wp.float64]
    is_unattended: wp.array[wp.int32]  # one number: not 0 once the host has lost count of the frames


@wp.kernel
def open_frame(board: Board, world: int, schedule: Schedule) -> None:
    schedule.clock[0].frame_end_limit = board.limit[world]
    board.is_due[world] = wp.where(schedule.clock[0].steps_done < board.limit[world], 1, 0)


@wp.kernel
def note_standing(
    board: Board, world: int, schedule: Schedule, refusal: Refusal, fault_flag: wp.array[wp.int32], ends_frame: bool
) -> None:
    """Tell the host how the world stands. A refusal becomes a fault, so that the world stays stopped until a reset."""
    paused = schedule.clock[0].paused
    schedule.clock[0].frame_end_limit = NEVER_IN_KERNELS
    if halted(schedule):
        schedule.clock[0].frame_end = schedule.clock[0].steps_done
    if paused != 0:
        reason = refusal.reason[0]
        refusal.reason[0] = 0
        if paused == FOR_MEMORY and ends_frame:
            if board.limit[world] != NEVER_IN_KERNELS:  # The host is waiting, so the world misses no command.
                reason = 0
            elif board.is_unattended[0] != 0:
                reason = LIST_FULL
        if reason != 0:
            if report_fault(schedule, CALL_REFUSED, wp.uint32(0), refusal.wall[0]):
                schedule.fault[0].other = wp.uint32(reason)
            fault_flag[0] = 1
        if paused == REFUSED:
            schedule.clock[0].paused = 0
    board.steps[world] = schedule.clock[0].steps_done
    board.stopped[world] = schedule.faulted[0] != 0


@wp.kernel
def end_window_at_limit(board: Board, world: int, call_end: wp.array[wp.int64]) -> None:
    call_end[0] = board.limit[world]


class Frames:
    """The worlds' device must be Warp's current one."""

    def __init__(self, worlds: Sequence[World]) -> None:
        self._engines, count = [world._engine for world in worlds], len(worlds)
        board = self.board = Board()
        board.limit, board.steps = wp.full(count, NEVER, wp.int64), wp.zeros(count, wp.int64)
        board.is_due, board.stopped = wp.zeros(count, wp.int32), wp.zeros(count, wp.bool)
        board.resets, board.seconds_owed = wp.zeros(count, wp.int32), wp.full(count, math.nan, wp.float64)
        for number, world in enumerate(worlds):
            world._owed_after_reset = board.seconds_owed[number : number + 1]
        board.is_unattended = wp.zeros(1, wp.int32)
        self.frame = Together(worlds, self._launch_frame)
        self._status, self._windows = Together(worlds, self.launch_note), Together(worlds, self._launch_window_start)

    def _launch_frame(self, number: int) -> None:
        engine = self._engines[number]
        engine.unattended.launch_check_version()
        launching.launch(open_frame, 1, [self.board, number, engine.loop.schedule])
        if len(self._engines) == 1:  # The host launches no frame that an only world has no part in.
            engine.launch_frame()
        else:
            launching.run_if(self.board.is_due[number : number + 1], engine.launch_frame)
        self.launch_note(number, ends_frame=True)

    def launch_note(self, number: int, ends_frame: bool = False) -> None:
        engine = self._engines[number]
        flags = [engine.unattended.refusal, engine.loop.fault_flag.on_device]
        launching.launch(note_standing, 1, [self.board, number, engine.loop.schedule, *flags, ends_frame])

    def _launch_window_start(self, number: int) -> None:
        loads = self._engines[number].wall_loads
        launching.launch(end_window_at_limit, 1, [self.board, number, loads.windows.call_end])
        loads.launch_window_start()

    def start_windows(self, ends: np.ndarray) -> None:
        """Make each world's summary at its step in `ends` average from now on. With an end of −1, it does not."""
        self.board.limit.assign(ends)
        self._windows.launch()
        self.board.limit.fill_(NEVER)

    def launch_until(self, limits: np.ndarray, frames: int) -> None:
        self.board.limit.assign(limits)
        try:
            for _ in range(frames):
                self.frame.launch()
                watchdog.end_launch(self.board.limit.device)
        finally:
            self.board.limit.fill_(NEVER)

    def steps_taken(self) -> np.ndarray:
        """Wait for the device, and return each world's steps."""
        self._status.launch()
        return self.board.steps.numpy().copy()

    def stop_counting_on_host(self) -> None:
        """Have the host read the worlds' steps from the device, since resets or a program's own graph change them."""
        self.board.is_unattended.fill_(1)
        for engine in self._engines:
            engine.unattended.is_counted_on_device = True
