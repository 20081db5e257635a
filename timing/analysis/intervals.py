"""A run as intervals on one timeline: what the host did, and what the device did."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from timing.log.records import Record, span_end
from timing.log.run import Run

PAUSE = "time between frames"
WAITS = ("wait", "blocked")
_ROUNDING_MS = 1e-6


class HostInterval(NamedTuple):
    start: float
    end: float
    name: str
    phase: str
    is_sum: bool = False
    """Whether this stands for many shorter intervals in a folded frame. Its length is then true, but not its place."""
    awaited: str | None = None
    """For a sum of waits, the scope whose device work they waited for, if any."""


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


class _Sum(NamedTuple):
    name: str
    phase: str
    ms: float


class _Open(NamedTuple):
    end: float
    name: str
    phase: str
    blocked: float = 0.0
    executing: float = 0.0
    """On the CPU, the share of its own time in which kernels ran."""


def _executing_shares(frame: Record, scopes: list[Record], queued: bool) -> list[float]:
    """Return the share of own time in CPU kernels, for the frame and then each scope. The log has no kernel times."""
    if queued:
        return [0.0] * (len(scopes) + 1)
    host = [frame["wall_ms"], *(scope["host_ms"] for scope in scopes)]
    work = [frame["execute_ms"], *(s.get("execute_ms", s["host_ms"] * (s["phase"] == "execute")) for s in scopes)]
    work = [ms + it.get("exposed_communicate_ms", 0.0) for ms, it in zip(work, (frame, *scopes), strict=True)]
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
    spread = min(1.0, max(0.0, work[0] - sum(own_work)) / spare) if spare > 0 else 0.0
    return [
        (part + spread * (whole - part)) / whole if whole > 0 else 0.0
        for part, whole in zip(own_work, own_host, strict=True)
    ]


def scope_label(scope: Record) -> str:
    """A scope's name. A communicate scope's also says what it is, since it often shares its name with a submit."""
    if scope["phase"] != "communicate":
        return str(scope["name"])
    kind = "waiting for ranks" if scope.get("waiting") else "communicate"
    return kind if scope["name"] == "communicate" else f"{kind}: {scope['name']}"


def _own_sums(frame: Record, queued: bool) -> list[_Sum]:
    """The time of a folded frame and of each of its entries, less that of the entries inside."""
    scopes = frame.get("scopes", ())
    host = [frame["wall_ms"], *(scope["host_ms"] for scope in scopes)]
    latest_at_depth = {-1: 0}
    for index, scope in enumerate(scopes, 1):
        depth = scope.get("depth", 0)
        host[latest_at_depth.get(depth - 1, 0)] -= scope["host_ms"]
        latest_at_depth[depth] = index
    sums = []
    for scope, own in zip(scopes, host[1:], strict=True):
        kernels = 0.0 if queued or scope["phase"] == "execute" else min(own, scope.get("execute_ms", 0.0))
        blocked = scope.get("blocked_ms", 0.0)
        name = scope_label(scope)
        sums += [_Sum(name, "execute", kernels), _Sum(name, "blocked", blocked)]
        sums.append(_Sum(name, scope["phase"], own - kernels - blocked))
    loose_kernels = 0.0 if queued else frame["execute_ms"] - sum(part.ms for part in sums if part.phase == "execute")
    loose_kernels = max(0.0, min(host[0], loose_kernels))
    sums += [_Sum("other", "execute", loose_kernels), _Sum("other", "other", host[0] - loose_kernels)]
    return [part for part in sums if part.ms > _ROUNDING_MS]


def _folded_time(frame: Record, queued: bool) -> Iterator[HostInterval]:
    """A folded frame's sums, end to end. Its waits are for its own device work, as far as that goes."""
    sums = _own_sums(frame, queued)
    working = [
        _Sum(scope["name"], "execute", scope.get("execute_ms", 0.0) + scope.get("exposed_communicate_ms", 0.0))
        for scope in frame.get("scopes", ())
        if scope.get("device") and not scope.get("nested")
    ]
    waited = sum(part.ms for part in sums if part.phase in WAITS)
    whole = max(waited, sum(work.ms for work in working))
    now = frame.get("start_ms", 0.0)
    for part in sums:
        end = now + part.ms
        for work in working if part.phase in WAITS else ():
            length = part.ms * work.ms / whole
            yield HostInterval(now, now + length, part.name, part.phase, True, work.name)
            now += length
        if end > now + _ROUNDING_MS:
            yield HostInterval(now, end, part.name, part.phase, True)
        now = end


def own_time(frame: Record, queued: bool) -> Iterator[HostInterval]:
    """The frame cut into pieces, each owned by the innermost scope that was open."""
    if frame.get("folded"):
        yield from _folded_time(frame, queued)
        return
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
        stack.append(_Open(end, scope_label(scope), scope["phase"], scope.get("blocked_ms", 0.0), share))
    yield from until(math.inf)


def host_intervals(run: Run) -> list[HostInterval]:
    """Return the host's intervals from the first measured frame to the end of the drain, with no gaps."""
    pieces = [piece for frame in run.frames.detail if not frame["warmup"] for piece in own_time(frame, run.queued)]
    if pieces and len(run.frames.detail) == run.frames.count:
        drains = (drain for drain in run.records("drain") if drain["wait_ms"])
        pieces += [HostInterval(d["start_ms"], d["start_ms"] + d["wait_ms"], "final drain", "wait") for d in drains]
    joined: list[HostInterval] = []
    for piece in sorted(pieces, key=lambda piece: (piece.start, piece.end)):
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
                if "calls" in span:  # a sum has no place in time
                    continue
                finish = span_end(span)
                stopped = [wait["start_ms"] for wait in waits if wait["start_ms"] + wait["host_ms"] > span["start_ms"]]
                handed_over = span.get("submitted_ms", end) - scope.get("blocked_ms", 0.0)
                submitted = min([handed_over, finish, *stopped])
                intervals.append(DeviceInterval(span["start_ms"], finish, scope["name"], span["stream"], submitted))
    return sorted(intervals, key=lambda interval: interval.end)


def unplaced_device_ms(run: Run) -> float:
    """What to add to the length of `device_intervals` to get the measured frames' work.

    The amount is the work of which the log has only a sum, less the gaps inside spans.
    """
    frames = (frame for frame in run.frames.detail if not frame["warmup"])
    scopes = (scope for frame in frames for scope in frame.get("scopes", ()) if not scope.get("nested"))
    spans = (span for scope in scopes for span in scope.get("device", ()))
    return float(
        sum(span["execute_ms"] - (0 if "calls" in span else span_end(span) - span["start_ms"]) for span in spans)
    )


def kernel_intervals(run: Run) -> list[Kernel]:
    """The kernels that the log has one by one, by end time."""
    activity = run.last("activity")
    rows = activity.get("rows", ())
    kernels = (Kernel(start, start + length, activity["names"][name], stream) for name, stream, start, length in rows)
    return sorted(kernels, key=lambda kernel: kernel.end)
