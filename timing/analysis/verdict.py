"""What bounds a run: the device, the host, communication, or `unknown` where the evidence is short."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from timing.analysis.advice import host_verdict
from timing.analysis.exchanges import Cost, cost_of_communicating
from timing.analysis.pauses import costliest_aside
from timing.log.run import Run
from timing.support.units import counted

_HIDES_HOST_SHARE = 0.9
_MOST_DISTORTION = 0.75  # The largest share of submit that may be the timer's doing.
_WAKING_MS = 0.05  # what any wait takes beyond the work that it waits for
_HOST_PHASES = ("submit", "readback", "upload", "render", "communicate", "allocate", "other")


class Verdict(NamedTuple):
    bound: str
    sentence: str


@dataclass(frozen=True)
class _Shares:
    """Parts of the run's length."""

    execute: float
    """The time in which the device is busy, which includes `exposed`."""
    exposed: float
    """The captured exchanges that had the device to themselves."""
    communicating: Cost
    unsure: float
    """The part of `execute` in which the device may have been waiting for the host."""
    host: dict[str, float]
    """The program's own host phases, without the timer's time."""
    overhead: float
    waiting: float
    unexplained: float
    """Waiting that no timed work accounts for."""


def unsure_by_frame(run: Run) -> np.ndarray:
    """How much of each frame's `execute` may be host gaps [ms]."""
    table = run.frames.measured
    if "source" in run.last("conditions") or not run.queued or run.header.get("format", 3) >= 3:
        return table["unsure_ms"]
    # The first release logged no such figure. Where it held no work back, any of `submit` may be a gap.
    is_exposed = ((table["ungated"] > 0) | (run.mode == "async")) & (table["in_flight"] <= 1)
    return np.minimum(table["submit_ms"], table["execute_ms"]) * is_exposed


def unsure_ms(run: Run) -> float:
    return float(unsure_by_frame(run).mean()) * run.frames.measured.count


def _shares(run: Run, whole: float, warmup_backlog: float) -> _Shares:
    table = run.frames.measured
    total = table.total
    host = {phase: total(f"{phase}_ms") for phase in _HOST_PHASES}
    host["other"] -= total("overhead_ms") + total("allocate_ms")
    waiting_between_frames = min(total("idle_wait_ms"), run.between_frames_ms)
    host["between frames"] = run.between_frames_ms - waiting_between_frames
    own_waiting = total("wait_ms") + total("blocked_ms") + run.drain_ms + waiting_between_frames
    communicating = cost_of_communicating(total, own_waiting, whole)
    # Captured exchanges hold up the queue as any work does, so they are first weighed on the device's side.
    exposed, overlapped = total("exposed_communicate_ms") * run.queued, total("overlapped_communicate_ms")
    awaited = (exposed + total("hidden_communicate_ms") - overlapped) * run.queued
    host["communicate"] -= overlapped + awaited
    own_waiting += awaited
    explained = busy = total("execute_ms") + exposed
    for phase in ("readback", "upload"):
        # A queued copy costs the run only as far as the host waits for more than the device's other work.
        overlapped = total(f"overlapped_{phase}_ms")
        host[phase] -= overlapped - min(overlapped, max(0.0, own_waiting - explained))
        explained += overlapped
    explained += warmup_backlog
    overhead = total("overhead_ms") + total("logging_ms")
    waking = overhead + _WAKING_MS * table.count
    return _Shares(
        execute=busy / whole,
        exposed=exposed / whole,
        communicating=communicating,
        unsure=unsure_ms(run) / whole,
        host={phase: ms / whole for phase, ms in host.items()},
        overhead=overhead / whole,
        waiting=(own_waiting + total("thread_wait_ms")) / whole,
        unexplained=(own_waiting - explained - waking) / whole,
    )


def _device_bounds(run: Run, shares: _Shares, execute: float) -> bool:
    largest = max(shares.host.values())
    if not run.queued:
        return execute >= largest
    if execute >= _HIDES_HOST_SHARE * sum(shares.host.values()):  # the host could not hide this work behind its own
        return True
    # A faster device would save what the host waits for it. A faster host would save at most the idle time.
    awaited = execute if run.mode == "sync" else min(execute, shares.waiting)
    idle = 1 - shares.overhead - execute
    return awaited >= min(largest, idle)


def _unknown(reason: str) -> Verdict:
    return Verdict("unknown", f"What bounds this run is unknown: {reason}.")


def _why_unexplained(run: Run) -> str:
    conditions = run.last("conditions")
    if untimed := run.frames.measured.total("untimed_launches"):
        return f"{counted(untimed, 'launch')} went untimed"
    name, execute_ms = costliest_aside(run, "execute_ms")
    if execute_ms:
        return f"the scope {name!r} launches work between the frames, so open it inside one"
    if conditions.get("unseen"):
        return f"the timer could not see {conditions['unseen']}"
    return "it may be work from before the first frame, or another process's"


def _communication(run: Run, share: float, cost: Cost) -> Verdict:
    waiting = share * cost.waiting_share
    moving = share - waiting
    return Verdict(
        "communication",
        f"Communication bounds this {'rank' if run.ranks > 1 else 'run'}: it waits for slower ranks "
        f"for {waiting:.0%} of the time, and moves data for {abs(moving):.0%}.",
    )


def judge(run: Run, whole: float, warmup_backlog: float) -> Verdict:
    """Say what bounds a run. `whole` is its length, and `warmup_backlog` the part spent finishing warm-up [ms]."""
    shares, conditions = _shares(run, whole, warmup_backlog), run.last("conditions")
    costs = shares.host | {"communicate": shares.communicating.ms / whole}
    phase, execute = max(costs, key=costs.__getitem__), shares.execute - shares.exposed
    if conditions.get("rival"):
        return _unknown(conditions["rival"])
    if shares.unexplained > max(shares.execute, costs[phase]):
        waited = f"the host spends {shares.unexplained:.0%} of the time waiting for work that is not in execute"
        return _unknown(f"{waited}; {_why_unexplained(run)}")
    timer = f", and timing it takes {shares.overhead:.0%}" if shares.overhead >= 0.1 else ""
    if _device_bounds(run, shares, shares.execute - shares.unsure):
        if shares.exposed and (share := max(shares.exposed, costs["communicate"])) > execute:
            return _communication(run, share, shares.communicating)
        subject = "The emulated device" if run.emulated else "The device" if run.queued else "The CPU's kernel work"
        executes = f"it executes for {min(1.0, execute):.0%} of the time"
        return Verdict("device", f"{subject} bounds this run: {executes}{timer}.")
    if _device_bounds(run, shares, shares.execute):
        return _unknown(
            f"the device kept up with the host, so up to {shares.unsure / shares.execute:.0%} of execute "
            "may be the device waiting for its next launch, and not working"
            + (f"; the timer could not see {conditions['unseen']}" if conditions.get("unseen") else "")
        )
    # The timer cannot measure all its cost: CUPTI slows each launch a little, and the timer pushes the program's code
    # out of the caches. Allow as much again as it did measure.
    submit = shares.host["submit"]
    untimed = replace(shares, host=shares.host | {"submit": submit - min(shares.overhead, _MOST_DISTORTION * submit)})
    if _device_bounds(run, untimed, shares.execute):
        return _unknown(
            f"the host and the device are too close to call, given that timing takes {shares.overhead:.0%} "
            "of the time and slows the host; fewer scopes cost less"
        )
    if phase == "communicate":
        return _communication(run, costs[phase], shares.communicating)
    # With Warp alone in the process, Warp's calls are all there is to see.
    if conditions.get("unseen") and (conditions.get("other_gpu_libraries") or conditions.get("source") == "nothing"):
        return _unknown(f"the host looks slow, but the timer could not see {conditions['unseen']}")
    if (unseen := run.frames.measured.total("unseen")) > run.frames.measured.count / 2:
        return _unknown(f"the host looks slow, but the timer did not see all the work of {counted(unseen, 'frame')}")
    if run.has_no_loop and phase not in ("upload", "readback"):
        return _unknown("nothing repeats in this process, so its setting up cannot be told from its work")
    sentence = host_verdict(run, phase, shares.host[phase])
    if shares.execute > shares.host[phase]:
        sentence += f" The device keeps up, and is idle for {1 - shares.execute:.0%} of the time."
    return Verdict("host", sentence)
