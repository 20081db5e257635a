"""The statistics of a run."""

from dataclasses import asdict, dataclass

import numpy as np

from timing.analysis.doubts import unseen_in
from timing.analysis.lines import lines_of
from timing.analysis.verdict import judge
from timing.log.records import Record, device_ends
from timing.log.run import Run
from timing.log.table import FrameTable

ROUNDING_MS = 1e-5
"""A total below this is only the rounding of its parts."""


@dataclass(frozen=True)
class Phase:
    median_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    total_ms: float
    share: float
    """The share of the run's length: the measured frames, the time between them unless paced, and the final drain."""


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
    allocating: Phase | None
    """Allocating and freeing memory, which is part of `other`. None if there was none."""
    between_frames: Phase | None
    """The program's own time from each frame to the next. Its share is 0 in a run that is paced."""
    logging: Phase | None
    """The timer's own time between frames, in which it writes them."""
    sampled: bool
    drain_ms: float
    elapsed_ms: float
    """The time from the first measured frame until the device had finished, less any pacing."""
    particle_steps_per_s: float | None
    device_particle_steps_per_s: float | None
    """The rate over execute alone. None for a rank, whose execute covers only its part of the particles."""
    readback_bytes: int
    readback_gb_per_s: float | None
    upload_bytes: int
    upload_gb_per_s: float | None
    waits: list[Record]
    """A row for each line of the user's code that waited or read back, over the whole run."""
    bound: str | None
    """`device`, `host`, `communication` or `unknown`; None if no frame was measured."""
    verdict: str
    unseen: str | None
    """What the timer could not see."""
    unseen_frames: int
    """The frames that may lack work. The percentiles of `execute` leave them out, unless that would leave none."""


def _phase(table: FrameTable, name: str, whole: float) -> Phase:
    median, p95, p99 = np.percentile(table.seen(name), (50, 95, 99)).tolist()
    total = table.total(name)
    return Phase(median, p95, p99, table.peak(name), total, total / whole if whole else 0.0)


def _if_any(table: FrameTable, name: str, whole: float) -> Phase | None:
    return _phase(table, name, whole) if table.total(name) > ROUNDING_MS else None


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
    whole = run.length_ms
    phases = {name: _phase(table, f"{name}_ms", whole) for name in (*run.phases, "wall")} if table.count else {}
    execute, copying = table.total("execute_ms"), table.total("readback_ms")
    backlog = _warmup_backlog(run)
    elapsed = max(whole - backlog, execute + table.total("exposed_communicate_ms"))
    particles, steps = run.particle_frames, run.parameters.get("steps_per_frame")
    work = particles * steps if particles and isinstance(steps, int) else 0
    nbytes = int(table.total("readback_bytes"))
    uploaded, uploading = int(table.total("upload_bytes")), table.total("upload_ms")
    is_whole = execute > 0 and not table.total("unseen")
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
        overhead=_if_any(table, "overhead_ms", whole),
        rank_wait=_phase(table, "rank_wait_ms", whole) if "communicate" in phases else None,
        allocating=_if_any(table, "allocate_ms", whole),
        between_frames=_if_any(table, "idle_ms", 0.0 if run.is_paced else whole),
        logging=_if_any(table, "logging_ms", whole),
        sampled=table.sampled,
        drain_ms=drain,
        elapsed_ms=elapsed,
        particle_steps_per_s=work / elapsed * 1e3 if work and elapsed else None,
        device_particle_steps_per_s=work / execute * 1e3 if work and is_whole and run.ranks == 1 else None,
        readback_bytes=nbytes,
        readback_gb_per_s=nbytes / copying / 1e6 if nbytes and copying else None,
        upload_bytes=uploaded,
        upload_gb_per_s=uploaded / uploading / 1e6 if uploaded and uploading else None,
        waits=lines_of(run, "waits"),
        bound=bound,
        verdict=verdict,
        unseen=unseen_in(run),
        unseen_frames=int(table.total("unseen")),
    )


def kernel_rows(run: Run) -> list[Record]:
    """Return a row for each kernel, the longest first."""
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
