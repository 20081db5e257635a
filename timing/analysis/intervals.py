"""A run as intervals on one timeline: what the host did, and what the device did."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from timing.log.run import Record, Run

PAUSE = "pause between frames"
_ROUNDING_MS = 1e-6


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


class _Open(NamedTuple):
    end: float
    name: str
    phase: str
    blocked: float = 0.0
    executing: float = 0.0
    """On the CPU, the share of its own time in which kernels ran."""


def _executing_shares(frame: Record, scopes: list[Record], queued: bool) -> list[float]:
    """For the frame and then each of its scopes, in order of their starts. The log does not say when kernels ran."""
    if queued:
        return [0.0] * (len(scopes) + 1)
    host = [frame["wall_ms"], *(scope["host_ms"] for scope in scopes)]
    work = [frame["execute_ms"], *(s.get("execute_ms", s["host_ms"] * (s["phase"] == "execute")) for s in scopes)]
    own_host, own_work, parents = host.copy(), work.copy(), [(math.inf, 0)]
    for index, scope in enumerate(scopes, 1):
        while parents[-1][0] <= scope["start_ms"] + _ROUNDING_MS:
            parents.pop()
        own_host[parents[-1][1]] -= host[index]
        own_work[parents[-1][1]] -= work[index]
        parents.append((scope["start_ms"] + scope["host_ms"], index))
    own_work = [max(0.0, min(part, whole)) for part, whole in zip(own_work, own_host, strict=True)]
    # What is left ran on other threads, so it is spread over this thread's time outside kernels.
    spare = sum(own_host) - sum(own_work)
    spread = min(1.0, max(0.0, frame["execute_ms"] - sum(own_work)) / spare) if spare > 0 else 0.0
    return [
        (part + spread * (whole - part)) / whole if whole > 0 else 0.0
        for part, whole in zip(own_work, own_host, strict=True)
    ]


def _own_time(frame: Record, queued: bool) -> Iterator[HostInterval]:
    """The frame cut into pieces, each owned by the innermost scope that was open."""
    now = frame.get("start_ms", 0.0)
    scopes = [scope for scope in frame.get("scopes", ()) if "thread" not in scope]
    scopes.sort(key=lambda scope: (scope["start_ms"], -scope["host_ms"]))
    frame_share, *shares = _executing_shares(frame, scopes, queued)
    stack = [_Open(now + frame["wall_ms"], "other", "other", executing=frame_share)]

    def until(time: float) -> Iterator[HostInterval]:
        nonlocal now
        while stack and now < time:
            scope = stack[-1]
            unblocked = min(scope.end - scope.blocked, time)
            executed = now + (unblocked - now) * scope.executing
            for reach, kind in ((executed, "execute"), (unblocked, scope.phase), (min(scope.end, time), "blocked")):
                if reach > now:
                    yield HostInterval(now, reach, scope.name, kind)
                    now = reach
            if scope.end <= time:
                stack.pop()

    for scope, share in zip(scopes, shares, strict=True):
        yield from until(scope["start_ms"])
        end = scope["start_ms"] + scope["host_ms"]
        share = 0.0 if scope["phase"] == "execute" else share
        stack.append(_Open(end, scope["name"], scope["phase"], scope.get("blocked_ms", 0.0), share))
    yield from until(math.inf)


def host_intervals(run: Run) -> list[HostInterval]:
    """From the first measured frame to the end of the drain, with no gaps."""
    pieces = [piece for frame in run.frames.detail if not frame["warmup"] for piece in _own_time(frame, run.queued)]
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
            if not scope.get("device") or scope.get("nested"):
                continue
            end = scope["start_ms"] + scope["host_ms"]
            later = () if "submitted_ms" in scope["device"][0] else scopes[index + 1 :]  # older logs lack that key
            waits = [s for s in later if s["phase"] == "wait" and s["start_ms"] < end]
            for span in scope["device"]:
                finish = span["start_ms"] + span["execute_ms"]
                stopped = [wait["start_ms"] for wait in waits if wait["start_ms"] + wait["host_ms"] > span["start_ms"]]
                handed_over = span.get("submitted_ms", end) - scope.get("blocked_ms", 0.0)
                submitted = min([handed_over, finish, *stopped])
                intervals.append(DeviceInterval(span["start_ms"], finish, scope["name"], span["stream"], submitted))
    return sorted(intervals, key=lambda interval: interval.end)


def kernel_intervals(run: Run) -> list[Kernel]:
    """The kernels that the log has one by one, by end time."""
    activity = run.last("activity")
    rows = activity.get("rows", ())
    kernels = (Kernel(start, start + length, activity["names"][name], stream) for name, stream, start, length in rows)
    return sorted(kernels, key=lambda kernel: kernel.end)
