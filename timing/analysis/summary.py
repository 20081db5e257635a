"""The statistics of a run, and what bounds it."""

from dataclasses import dataclass

import numpy as np

from timing.log.run import Run
from timing.log.table import PHASES, FrameTable


@dataclass(frozen=True)
class Phase:
    median_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    total_ms: float
    share: float
    """Of the measured frames' wall time plus the final drain."""


@dataclass(frozen=True)
class Summary:
    frames: int
    warmup_frames: int
    warmup_ms: float
    phases: dict[str, Phase]
    """Each of the phases, and `wall`. Empty if no frame was measured."""
    sampled: bool
    drain_ms: float
    elapsed_ms: float
    """From the first measured frame until the device had finished, less any pauses."""
    particle_steps_per_s: float | None
    device_particle_steps_per_s: float | None
    readback_bytes: int
    readback_gb_per_s: float | None
    bound: str | None
    verdict: str


def _phase(table: FrameTable, name: str, whole: float) -> Phase:
    median, p95, p99 = np.percentile(table[name], (50, 95, 99)).tolist()
    total = table.total(name)
    return Phase(median, p95, p99, table.peak(name), total, total / whole if whole else 0.0)


def _warmup_backlog(run: Run) -> float:
    """How long the device was still busy with warm-up frames after the first measured one began [ms]."""
    finished = 0.0
    for frame in run.frames.detail if run.mode == "async" else ():
        if not frame["warmup"]:
            return max(0.0, finished - frame.get("start_ms", finished))
        for scope in frame.get("scopes", ()):
            finished = max([finished, *(s["start_ms"] + s["execute_ms"] for s in scope.get("device", ()))])
    return 0.0


def _bound(run: Run, phases: dict[str, Phase], drain: float) -> tuple[str, str]:
    share = {name: phase.share for name, phase in phases.items()}
    waiting = share["wait"] + share["blocked"] + drain
    if not (waiting or share["submit"]):  # work ran at once, on the host's clock
        device = share["execute"]
    elif run.mode == "sync" and not run.frames.measured.total("untimed_launches"):
        device = min(waiting, share["execute"])  # the rest of the wait is the cost of synchronizing
    else:
        device = waiting
    costs = {
        "device": device,
        "submit": share["submit"] + max(0.0, waiting - device),
        "readback": share["readback"],
        "render": share["render"],
        "other": share["other"],
    }
    largest = max(costs, key=costs.__getitem__)
    if share["execute"] > 0.9 and waiting > 0.1:
        largest = "device"
    subject = "The emulated device" if run.emulated else "The device" if run.queued else "The CPU's kernel work"
    percent = f"{costs[largest]:.0%}"
    sentence = {
        "device": f"{subject} bounds this run: it executes for {min(1.0, share['execute']):.0%} of the time.",
        "submit": f"The host bounds this run: handing work over takes {percent} of the time, "
        "so give each launch more work or capture a graph.",
        "readback": f"Readback bounds this run: copies take {percent} of the time, so read less or less often.",
        "render": f"Rendering bounds this run: it takes {percent} of the time, so draw less often.",
        "other": f"The host bounds this run: code outside the timed phases takes {percent} of the time.",
    }[largest]
    return "device" if largest == "device" else "host", sentence


def summarize(run: Run) -> Summary:
    table, warmup = run.frames.measured, run.frames.warmup
    drain = run.drain_ms
    whole = table.total("wall_ms") + drain
    phases = {name: _phase(table, f"{name}_ms", whole) for name in (*PHASES, "wall")} if table.count else {}
    execute, copying = table.total("execute_ms"), table.total("readback_ms")
    elapsed = max(whole - _warmup_backlog(run), execute)
    particles, steps = run.parameters.get("particles"), run.parameters.get("steps_per_frame")
    work = particles * steps * table.count if isinstance(particles, int) and isinstance(steps, int) else 0
    nbytes = int(table.total("readback_bytes"))
    bound: str | None = None
    if phases and whole > 0:
        bound, verdict = _bound(run, phases, drain / whole)
    elif warmup.count:
        verdict = "Every frame was warm-up, so the phases have no statistics. Run more frames, or set the warm-up to 0."
    else:
        verdict = "No frame was measured."
    return Summary(
        frames=table.count,
        warmup_frames=warmup.count,
        warmup_ms=warmup.total("wall_ms"),
        phases=phases,
        sampled=table.sampled,
        drain_ms=drain,
        elapsed_ms=elapsed,
        particle_steps_per_s=work / elapsed * 1e3 if work and elapsed else None,
        device_particle_steps_per_s=work / execute * 1e3 if work and execute else None,
        readback_bytes=nbytes,
        readback_gb_per_s=nbytes / copying / 1e6 if nbytes and copying else None,
        bound=bound,
        verdict=verdict,
    )


@dataclass(frozen=True)
class NamedScope:
    name: str
    phase: str
    calls: int
    host_ms: float
    execute_ms: float | None
    timer_ms: float | None
    """What the program's own `wp.ScopedTimer` read."""


def named_scopes(run: Run) -> list[NamedScope]:
    """The median of each named scope, over the measured frames that the run keeps whole, or else the warm-up."""
    groups: dict[tuple[str, str], list[dict]] = {}
    for frame in run.frames.detail:
        for scope in () if frame["warmup"] and run.frames.measured.count else frame.get("scopes", ()):
            groups.setdefault((scope["name"], scope["phase"]), []).append(scope)

    def median(scopes: list[dict], key: str) -> float | None:
        values = [scope[key] for scope in scopes if key in scope]
        return float(np.median(values)) if values else None

    return [
        NamedScope(
            name,
            phase,
            len(scopes),
            median(scopes, "host_ms") or 0.0,
            median(scopes, "host_ms" if phase == "execute" else "execute_ms"),
            median(scopes, "timer_ms"),
        )
        for (name, phase), scopes in groups.items()
    ]
