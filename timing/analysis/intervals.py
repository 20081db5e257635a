"""A run as intervals on one timeline: what the host did, and what the device did."""

from collections.abc import Iterator
from typing import NamedTuple

from timing.log.run import Record, Run

PAUSE = "pause between frames"


class HostInterval(NamedTuple):
    start: float
    end: float
    name: str
    phase: str


class DeviceInterval(NamedTuple):
    start: float
    end: float
    name: str
    stream: str
    submitted: float
    """When the host had handed all of it over, had it never been made to wait."""


class Kernel(NamedTuple):
    start: float
    end: float
    name: str
    stream: int


def _own_time(frame: Record) -> Iterator[HostInterval]:
    """The frame cut into pieces, each owned by the innermost scope that was open."""
    now = frame.get("start_ms", 0.0)
    stack = [(now + frame["wall_ms"], "other", "other", 0.0)]

    def until(time: float) -> Iterator[HostInterval]:
        nonlocal now
        while stack and now < time:
            end, name, phase, blocked = stack[-1]
            for reach, kind in ((min(end - blocked, time), phase), (min(end, time), "blocked")):
                if reach > now:
                    yield HostInterval(now, reach, name, kind)
                    now = reach
            if end <= time:
                stack.pop()

    for scope in sorted(frame.get("scopes", ()), key=lambda scope: (scope["start_ms"], -scope["host_ms"])):
        yield from until(scope["start_ms"])
        if "device" not in scope and scope.get("execute_ms", 0.0) > 0.5 * scope["host_ms"]:
            scope = scope | {"phase": "execute"}  # a timer that is mostly kernels, on the CPU
        stack.append(
            (scope["start_ms"] + scope["host_ms"], scope["name"], scope["phase"], scope.get("blocked_ms", 0.0))
        )
    yield from until(float("inf"))


def host_intervals(run: Run) -> list[HostInterval]:
    """From the first measured frame to the end of the drain, with no gaps."""
    pieces = [piece for frame in run.frames.detail if not frame["warmup"] for piece in _own_time(frame)]
    if pieces and len(run.frames.detail) == run.frames.count:
        drains = (drain for drain in run.records("drain") if drain["wait_ms"])
        pieces += [HostInterval(d["start_ms"], d["start_ms"] + d["wait_ms"], "final drain", "wait") for d in drains]
    joined: list[HostInterval] = []
    for piece in sorted(pieces):
        reached = joined[-1].end if joined else piece.start
        if piece.start > reached:
            joined.append(HostInterval(reached, piece.start, PAUSE, "idle"))
        if piece.end > reached:
            joined.append(piece._replace(start=max(piece.start, reached)))
    return joined


def device_intervals(run: Run) -> list[DeviceInterval]:
    """The work of the outermost submit scopes, by end time. Nested ones are part of those."""
    intervals = []
    for frame in run.frames.detail:
        scopes = frame.get("scopes", ())
        for index, scope in enumerate(scopes):
            if "device" not in scope or scope.get("nested"):
                continue
            end = scope["start_ms"] + scope["host_ms"]
            waits = [s for s in scopes[index + 1 :] if s["phase"] == "wait" and s["start_ms"] < end]
            for span in scope["device"]:
                finish = span["start_ms"] + span["execute_ms"]
                stopped = [wait["start_ms"] for wait in waits if wait["start_ms"] + wait["host_ms"] > span["start_ms"]]
                submitted = min([end - scope.get("blocked_ms", 0.0), finish, *stopped])
                intervals.append(DeviceInterval(span["start_ms"], finish, scope["name"], span["stream"], submitted))
    return sorted(intervals, key=lambda interval: interval.end)


def kernel_intervals(run: Run) -> list[Kernel]:
    """The kernels that the log has one by one, by end time."""
    activity = run.last("activity")
    rows = activity.get("rows", ())
    kernels = (Kernel(start, start + length, activity["names"][name], stream) for name, stream, start, length in rows)
    return sorted(kernels, key=lambda kernel: kernel.end)
