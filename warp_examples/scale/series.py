"""Speed-up and efficiency from one number of ranks to the next."""

import operator
from dataclasses import dataclass
from statistics import fmean

from timing.analysis.balance import crowding, imbalance, judge_ranks
from timing.analysis.ranks import rank_figures
from timing.log.job import Job
from timing.log.records import Record
from warp_examples.scale.rank_sweep import Case

_OF_ONE_RANK = ("rank_particles", "ghosts")


@dataclass
class RankRow:
    scaling: str
    ranks: int
    particles: int
    status: str
    frames: int | None = None
    wall_ms: float | None = None
    particle_steps_per_s: float | None = None
    speed_up: float | None = None
    """The throughput, over that of the fewest ranks that ran."""
    efficiency: float | None = None
    execute_ms: float | None = None
    communicate_waiting_ms: float | None = None
    communicate_moving_ms: float | None = None
    imbalance: float | None = None
    bound: str | None = None
    shares_hardware: bool = False
    """Whether ranks took turns on a card or a core."""
    exchange: str | None = None
    """How the ghosts travelled."""
    same_bits: bool | None = None
    """In strong scaling, whether every frame's summary has the bits of that of the fewest ranks that ran."""
    differs_from: int | None = None
    """The first frame whose summary does not."""


@dataclass(frozen=True)
class Series:
    scaling: str
    count: int
    """The particles in all for strong scaling, and on each rank for weak."""
    rows: list[RankRow]
    crowding: list[str]
    """The hardware that the ranks of the most crowded run shared, in words."""

    @property
    def done(self) -> list[RankRow]:
        return [row for row in self.rows if row.status == "done"]

    @property
    def particles(self) -> str:
        return f"{self.count:,} particles" + (" a rank" if self.scaling == "weak" else "")


def _fill(row: RankRow, job: Job, frames: int) -> list[str]:
    """Fill the row from the job, and return the hardware that its ranks shared, in words."""
    run, ranks = job.runs[0], [rank_figures(run, frames) for run in job.runs]
    row.frames, row.exchange = frames, run.parameters.get("exchange")
    row.wall_ms = max(rank.mean_ms["wall"] for rank in ranks)
    # A scene may round its count, or take more steps when it is larger.
    particles = run.particle_frames / run.frames.measured.count if run.particle_frames else row.particles
    row.particle_steps_per_s = particles * run.parameters.get("steps_per_frame", 1) / row.wall_ms * 1e3
    row.execute_ms = fmean(rank.mean_ms["execute"] for rank in ranks)
    row.communicate_waiting_ms = fmean(rank.waiting_ms for rank in ranks)
    row.communicate_moving_ms = fmean(rank.moving_ms for rank in ranks)
    row.imbalance = imbalance(ranks)
    if job.size == 1:
        row.bound = ranks[0].summary.bound
    else:
        balance = judge_ranks(ranks, job.size)
        row.bound = f"rank {balance.slowest[0]}" if len(balance.slowest) == 1 else balance.bound
        if len(balance.slowest) > 1:
            row.bound = f"{len(balance.slowest)} slow ranks"
    shared = list(crowding(ranks))
    row.shares_hardware = bool(shared)
    return shared


def _summaries(job: Job) -> list[Record]:
    """Return each frame's values. They add up every particle to 16 digits, so any stray bit soon shows."""
    summaries = (frame.get("values", {}) for frame in job.runs[0].frames.detail)
    return [{key: value for key, value in values.items() if key not in _OF_ONE_RANK} for values in summaries]


def make_series(scaling: str, count: int, results: dict[Case, Job | str]) -> Series:
    """Make a series whose rows all cover the same frames, since a scene's cost changes as it goes."""
    jobs = [result for result in results.values() if isinstance(result, Job)]
    frames = min((run.frames.measured.count for job in jobs for run in job.runs), default=0)
    rows: list[RankRow] = []
    shared: list[str] = []
    for case, result in results.items():
        rows.append(RankRow(scaling, case.ranks, case.particles, "done" if isinstance(result, Job) else result))
        if isinstance(result, Job):
            shared = _fill(rows[-1], result, frames) or shared
            if scaling == "strong" and result is not jobs[0] and any(expected := _summaries(jobs[0])):
                are_same = list(map(operator.eq, _summaries(result), expected))
                rows[-1].same_bits = all(are_same)
                rows[-1].differs_from = None if all(are_same) else are_same.index(False)
    series = Series(scaling, count, rows, shared)
    for row in series.done:
        base = series.done[0]
        assert row.particle_steps_per_s and base.particle_steps_per_s
        row.speed_up = row.particle_steps_per_s / base.particle_steps_per_s
        row.efficiency = row.speed_up * base.ranks / row.ranks
    return series
