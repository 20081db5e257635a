"""The statistics of a run."""

from dataclasses import asdict, dataclass

import numpy as np

from timing.analysis.verdict import judge
from timing.log.run import Record, Run, all_scopes, device_ends
from timing.log.table import FrameTable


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
    overhead: Phase | None
    """The timer's own time, which is part of `other`. None if the log does not have it."""
    rank_wait: Phase | None
    """Waiting for slower ranks, which is part of `communicate`. None if the run does not communicate."""
    sampled: bool
    drain_ms: float
    elapsed_ms: float
    """From the first measured frame until the device had finished, less any pauses."""
    particle_steps_per_s: float | None
    device_particle_steps_per_s: float | None
    """None for a rank, whose execute covers only its part of the particles."""
    readback_bytes: int
    readback_gb_per_s: float | None
    bound: str | None
    """`device`, `host`, `communication` or `unknown`; None if no frame was measured."""
    verdict: str
    unseen: str | None
    """What the timer could not see."""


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
        finished = max([finished, *device_ends(frame)])
    return 0.0


def summarize(run: Run) -> Summary:
    table, warmup = run.frames.measured, run.frames.warmup
    drain = run.drain_ms
    whole = table.total("wall_ms") + drain
    phases = {name: _phase(table, f"{name}_ms", whole) for name in (*run.phases, "wall")} if table.count else {}
    execute, copying = table.total("execute_ms"), table.total("readback_ms")
    backlog = _warmup_backlog(run)
    elapsed = max(whole - backlog, execute)
    particles, steps = run.particle_frames, run.parameters.get("steps_per_frame")
    work = particles * steps if particles and isinstance(steps, int) else 0
    nbytes = int(table.total("readback_bytes"))
    bound: str | None = None
    if phases and whole > 0:
        bound, verdict = judge(run, whole, backlog)
    elif warmup.count:
        verdict = "Every frame was warm-up, so the phases have no statistics. Run more frames, or set the warm-up to 0."
    else:
        verdict = "No frame was measured."
    return Summary(
        frames=table.count,
        warmup_frames=warmup.count,
        warmup_ms=warmup.total("wall_ms"),
        phases=phases,
        overhead=_phase(table, "overhead_ms", whole) if table.total("overhead_ms") else None,
        rank_wait=_phase(table, "rank_wait_ms", whole) if "communicate" in phases else None,
        sampled=table.sampled,
        drain_ms=drain,
        elapsed_ms=elapsed,
        particle_steps_per_s=work / elapsed * 1e3 if work and elapsed else None,
        device_particle_steps_per_s=work / execute * 1e3 if work and execute and run.ranks == 1 else None,
        readback_bytes=nbytes,
        readback_gb_per_s=nbytes / copying / 1e6 if nbytes and copying else None,
        bound=bound,
        verdict=verdict,
        unseen=run.last("conditions").get("unseen"),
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
    waiting: bool = False
    """Whether it is a communicate scope that waits for a slower rank."""
    captured: bool = False
    """Whether it is inside a graph, where it has no host time."""


def with_execute(scope: dict) -> dict:
    """On the CPU a submit scope's host time is its execute, unless the log gives that apart."""
    return {"execute_ms": scope["host_ms"]} | scope if scope["phase"] == "execute" else scope


def _add_to_last_call(calls: list[dict], rest: dict) -> bool:
    """Join the rest of a scope that began in an earlier frame to its beginning. False if that is not there."""
    for index in reversed(range(len(calls))):
        if (call := calls[index]).get("thread") == rest.get("thread"):
            calls[index] = call | rest | {"host_ms": rest["start_ms"] + rest["host_ms"] - call["start_ms"]}
            if "execute_ms" in call and "execute_ms" in rest:
                calls[index]["execute_ms"] += call["execute_ms"]
            return True
    return False


def _median_call(scopes: list[dict], key: str) -> float | None:
    """Each of the calls in a folded entry counts as their mean."""
    having = [scope for scope in scopes if key in scope]
    if not having:
        return None
    calls = np.array([scope.get("calls", 1) for scope in having])
    each = np.array([scope[key] for scope in having]) / calls
    order = np.argsort(each)
    middle = [(calls.sum() - 1) // 2, calls.sum() // 2]
    return float(each[order][np.searchsorted(np.cumsum(calls[order]), middle, side="right")].mean())


def named_scopes(run: Run) -> list[NamedScope]:
    """The median of each named scope, over the measured frames that the run keeps whole, or else the warm-up."""
    groups: dict[tuple[str, str, bool, bool], list[dict]] = {}
    for frame in run.frames.detail:
        for scope in () if frame["warmup"] and run.frames.measured.count else all_scopes(frame):
            kind = (scope["name"], scope["phase"], bool(scope.get("waiting")), bool(scope.get("captured")))
            calls = groups.setdefault(kind, [])
            if not (scope.get("continued") and _add_to_last_call(calls, scope)):
                calls.append(scope)

    return [
        NamedScope(
            name,
            phase,
            sum(scope.get("calls", 1) for scope in scopes),
            _median_call(scopes, "host_ms") or 0.0,
            _median_call([with_execute(scope) for scope in scopes], "execute_ms"),
            _median_call(scopes, "timer_ms"),
            waiting,
            captured,
        )
        for (name, phase, waiting, captured), scopes in groups.items()
    ]


def kernel_rows(run: Run) -> list[Record]:
    """The longest first."""
    rows = sorted(run.last("kernels").get("rows", ()), key=lambda row: -row["total_ms"])
    return [
        row | {"mean_ms": row["total_ms"] / row["calls"], "bytes": row.get("bytes"), "rank": run.rank} for row in rows
    ]


def summary_of(run: Run) -> Record:
    """The statistics and how the run ended, as plain data. A log that is cut off has them too."""
    ending = run.last("summary")
    logged = {"status": ending.get("status", "cut off")} | {
        key: ending.get(key) for key in ("error", "peak_memory_bytes")
    }
    return logged | asdict(summarize(run))
