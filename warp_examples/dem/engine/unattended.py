"""Frames that a program controls from the device, or replays from a graph of its own.

The host cannot catch up on such frames after a pause, since their commands are gone, and it cannot count the replays.
"""

import warp as wp

from warp_examples.core import launching
from warp_examples.dem.data.refusals import LIST_FULL, OLD_GRAPH, Refusal, refuse
from warp_examples.dem.engine.faults import describe_refusal
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.errors import InputError, SimulationError
from warp_examples.stepping.clock import FOR_MEMORY, NEVER_IN_KERNELS, REFUSED, Schedule
from warp_examples.stepping.loop import HostFlag

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})


@wp.kernel
def refuse_old_graph(refusal: Refusal, schedule: Schedule, present: wp.array[wp.int32], captured: int) -> None:
    if present[0] != captured:
        refuse(refusal, schedule, OLD_GRAPH, 0)


@wp.kernel
def refuse_to_fall_behind(refusal: Refusal, schedule: Schedule) -> None:
    if schedule.clock[0].paused == FOR_MEMORY:
        refuse(refusal, schedule, LIST_FULL, 0)


@wp.kernel
def drop_refused_steps(schedule: Schedule) -> None:
    if schedule.clock[0].frame_end != NEVER_IN_KERNELS:  # The frame of a `HostLoop` never ends.
        schedule.clock[0].frame_end = schedule.clock[0].steps_done
    if schedule.clock[0].paused == REFUSED:
        schedule.clock[0].paused = 0
        schedule.clock[0].was_halted = schedule.faulted[0]


def refuse_captured_run(device: wp.Device) -> None:
    if device.is_capturing:
        raise InputError("run waits for its steps, so it cannot be captured in a graph; capture step instead")


class Unattended:
    """Counts an engine's steps and the versions of its graphs, and reports what the device has refused."""

    def __init__(self, scene: ResolvedScene, schedule: Schedule, steps: int) -> None:
        self._scene, self._schedule, self._device = scene, schedule, schedule.clock.device
        self._steps, self.graph_version = steps, 0
        self.version_on_device = wp.zeros(1, wp.int32, device=self._device)
        self._reason, self._wall = HostFlag(self._device), HostFlag(self._device)
        self.refusal = Refusal()
        self.refusal.reason, self.refusal.wall = self._reason.on_device, self._wall.on_device
        self.is_captured = False
        """Whether a program has put a frame in a graph of its own."""
        self.is_counted_on_device = False
        """Whether the host may not know of every step, as after such a capture."""

    @property
    def steps(self) -> int:
        """The steps that have been submitted since the original start. This may have to wait for the device."""
        if self.is_counted_on_device and not self._device.is_capturing:
            wp.synchronize_device(self._device)
            self._steps = int(self._schedule.clock.numpy()[0]["frame_end"])
        return self._steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self._steps = steps

    @property
    def moment(self) -> tuple[int, int]:
        """The `steps`, and a number that tells them from the same steps before a reset."""
        is_known = not self.is_counted_on_device or self._device.is_capturing
        return self.steps, 0 if is_known else int(self._schedule.clock.numpy()[0]["resets"])

    def outdate_graphs(self) -> None:
        self.graph_version += 1
        self.version_on_device.fill_(self.graph_version)

    def launch_capture_start(self) -> None:
        """Begin our launches in a program's own graph, whose arguments may be out of date by the time that it runs."""
        self.is_captured = self.is_counted_on_device = True
        self.launch_check_version()

    def launch_check_version(self) -> None:
        launching.launch(
            refuse_old_graph, 1, [self.refusal, self._schedule, self.version_on_device, self.graph_version]
        )

    def launch_frame_end(self) -> None:
        launching.launch(refuse_to_fall_behind, 1, [self.refusal, self._schedule])

    @property
    def has_refused(self) -> bool:
        return self._reason.raised

    def take_refusal(self) -> Exception:
        """Let the run go on from where it is, and return the error to raise. The device must be idle."""
        reason, names = self._reason.value, self._scene.wall_names
        self._reason.lower()
        launching.launch(drop_refused_steps, 1, [self._schedule], device=self._device)
        self._steps = int(self._schedule.clock.numpy()[0]["steps_done"])
        what = describe_refusal(reason, self._wall.value, names)
        kind = SimulationError if reason == LIST_FULL else InputError
        return kind(
            f"at {self._steps * self._scene.dt:.6g} s, {what}. No step was taken after that, and the run can go on."
        )
