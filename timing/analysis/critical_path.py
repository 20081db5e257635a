"""The chain of host and device work that sets a run's length.

It is found backwards from the end. The host's own work is on the path until the host is found
waiting; the path then crosses to the device work that ended the wait, follows that back through
work that was queued ahead of it, and returns to the host where the device was waiting to be fed.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass

from timing.analysis.intervals import (
    WAITS,
    DeviceInterval,
    HostInterval,
    Kernel,
    device_intervals,
    host_intervals,
    kernel_intervals,
    unplaced_device_ms,
)
from timing.log.run import Run
from timing.support.overlap import covered

LATENCY = "launch and wake-up latency"
_SLACK_MS = 0.02  # how closely the two clocks are aligned
_DRIFT_MS = 0.3  # how far apart they can get in a run that seldom waits
_HANDOVER_MS = 0.05  # work that starts this soon after other work ends was waiting for it


@dataclass(frozen=True)
class Step:
    name: str
    side: str
    """`host`, `device`, or `both` for the latency between them."""
    path_ms: float
    share: float
    waiting_ms: float
    """The host's time spent waiting under this name, on the path or off it."""


@dataclass(frozen=True)
class CriticalPath:
    length_ms: float
    device_idle_ms: float
    steps: list[Step]


class _Walk:
    def __init__(self, run: Run) -> None:
        self.host, self.device, self.kernels = (host_intervals(run), device_intervals(run), kernel_intervals(run))
        self._host_starts = [interval.start for interval in self.host]
        self._device_ends = [interval.end for interval in self.device]
        self._kernel_ends = [kernel.end for kernel in self.kernels]
        self._all_kernels = run.last("activity").get("complete")
        self.path: defaultdict[tuple[str, str], float] = defaultdict(float)

    def _add(self, side: str, name: str, start: float, end: float) -> None:
        self.path[side, name] += max(0.0, end - max(start, self.host[0].start))

    def _kernel_before(self, time: float, last: Kernel | None) -> Kernel | None:
        index = bisect_right(self._kernel_ends, time + (_SLACK_MS if last is None else 0.002))
        recent = [kernel for kernel in self.kernels[max(0, index - 16) : index] if kernel.start < time]
        chained = [k for k in recent if last and k.stream == last.stream and k.end > time - _HANDOVER_MS]
        return (chained or recent)[-1] if recent else None

    def _add_work(self, side: str, name: str, start: float, end: float) -> None:
        """Device work, split among its kernels where the log has them."""
        kernel = None
        if self.kernels and (self._all_kernels or end <= self._kernel_ends[-1]):
            while end > start and (kernel := self._kernel_before(end, kernel)) and kernel.end > start:
                self._add(side, f"{name}: between kernels", kernel.end, end)
                self._add(side, f"{name}: {kernel.name}", max(start, kernel.start), min(end, kernel.end))
                end = kernel.start
            name = f"{name}: between kernels"
        self._add(side, name, start, end)

    def _add_cpu_work(self, interval: HostInterval, end: float) -> None:
        """Add a scope's CPU kernels. The log has only their total, so kernels in the rest of the scope count too."""
        following = self.host[(index := bisect_right(self._host_starts, interval.start)) : index + 1]
        is_shared = following and following[0].name == interval.name and following[0].phase != "execute"
        reach = following[0].end if is_shared else end
        self._add_work("device", interval.name, interval.start, reach)
        if self.path.get(gaps := ("device", f"{interval.name}: between kernels")) is None:
            gaps = "device", interval.name
        self.path[gaps] = max(0.0, self.path[gaps] - (reach - end))

    def _ahead_of(self, index: int) -> int | None:
        """The device work that this work had to wait for, if it was submitted before that ended."""
        work = self.device[index]
        last = min(index, bisect_right(self._device_ends, work.start + _SLACK_MS))
        near = [i for i in range(max(0, last - 8), last) if self.device[i].end > work.submitted]
        same = [i for i in near if self.device[i].stream == work.stream]
        ready = [i for i in same if self.device[i].end > work.start - _HANDOVER_MS]
        return (ready or near)[-1] if near else None

    def _awaited(self, start: float, end: float) -> int | None:
        """The last device work to finish during a wait. If there is none, the clocks may have drifted apart."""
        index = earlier = bisect_right(self._device_ends, end + _SLACK_MS) - 1
        while earlier >= 0 and self._device_ends[earlier] > start:
            if self.device[earlier].submitted < end:  # Another thread may have launched it just after the wait.
                return earlier
            earlier -= 1
        late = self.device[index + 1 : index + 2]
        return index + 1 if late and late[0].end < end + _DRIFT_MS and late[0].submitted < end else None

    def _follow_device(self, index: int | None, now: float) -> float:
        """Walk back through device work; return the time at which the path is on the host again."""
        work: DeviceInterval
        while index is not None and now > self.host[0].start:
            work = self.device[index]
            self._add("both", LATENCY, work.end, now)
            now = min(now, work.end)
            # Work that began before it was all submitted was being fed by the host until then.
            began = min(now, max(work.start, work.submitted))
            self._add_work("device", work.name, began, now)
            now, index = began, self._ahead_of(index)
            if index is None:
                self._add("both", LATENCY, work.submitted, now)
                now = min(now, work.submitted)
        return now

    def _add_sum(self, interval: HostInterval, end: float) -> None:
        if interval.awaited is not None:
            side, name = "device", interval.awaited
        elif interval.phase in WAITS:
            side, name = "both", LATENCY
        else:
            side, name = "device" if interval.phase == "execute" else "host", interval.name
        self._add(side, name, interval.start, end)

    def run(self) -> None:
        now = self.host[-1].end
        while now > self.host[0].start:
            interval = self.host[bisect_left(self._host_starts, now) - 1]
            if interval.is_sum:
                self._add_sum(interval, now)
            elif interval.phase in WAITS:
                index = self._awaited(interval.start, now)
                if (back := self._follow_device(index, now)) < now:
                    now = back
                    continue
                self._add("both", LATENCY, interval.start, now)
            elif interval.phase == "execute":
                self._add_cpu_work(interval, now)
            else:
                self._add("host", interval.name, interval.start, now)
            now = interval.start


def _split_off_exchanges(run: Run, path: defaultdict[tuple[str, str], float]) -> None:
    """Give captured exchanges their share of each scope's work on the path. The log has only their totals."""
    exposed: defaultdict[str, float] = defaultdict(float)
    execute = exposed.copy()
    for scope in (scope for frame in run.frames.detail if not frame["warmup"] for scope in frame.get("scopes", ())):
        exposed[scope["name"]] += scope.get("exposed_communicate_ms", 0.0)
        execute[scope["name"]] += scope.get("execute_ms", 0.0)
    for name, ms in exposed.items():
        if ms and path.get(("device", name)):
            path["device", f"communicate in {name}"] = part = path["device", name] * ms / (ms + execute[name])
            path["device", name] -= part


def critical_path(run: Run) -> CriticalPath | None:
    walk = _Walk(run)
    if not walk.host:
        return None
    walk.run()
    exposed = sum(frame.get("exposed_communicate_ms", 0.0) for frame in run.frames.detail if not frame["warmup"])
    if exposed:
        _split_off_exchanges(run, walk.path)
    start, end = walk.host[0].start, walk.host[-1].end
    waiting: defaultdict[tuple[str, str], float] = defaultdict(float)
    for interval in walk.host:
        if interval.phase in WAITS:
            waiting["host", interval.name] += interval.end - interval.start
    steps = [
        Step(name, side, walk.path[side, name], walk.path[side, name] / (end - start), waiting[side, name])
        for side, name in dict.fromkeys([*walk.path, *waiting])
    ]
    working = [(i.start, i.end) for i in walk.device] + [(i.start, i.end) for i in walk.host if i.phase == "execute"]
    steps.sort(key=lambda step: (-step.path_ms, -step.waiting_ms))
    busy = covered(((low, min(high, end)) for low, high in working if low < end), start)
    # The gaps in spans that overlap are taken off more than once, so the frames' own sum is a floor.
    executing = sum(frame["execute_ms"] for frame in run.frames.detail if not frame["warmup"])
    busy = max(executing + exposed, busy + unplaced_device_ms(run) + exposed * run.queued)
    return CriticalPath(end - start, max(0.0, end - start - busy), steps)
