"""What a report says about a job of several ranks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from timing.analysis.balance import crowding, imbalance, judge_ranks
from timing.analysis.ranks import RankFigures, figures_over_same_frames
from timing.analysis.summary import summarize
from timing.log.job import Job
from timing.log.run import Run
from timing.report import sections
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, named_ranks, number, rate, size

_MOST_ROWS = 16
_AT_EACH_END = 4
_FIGURE = re.compile(r"[\d.,]+( (µs|ms|s)\b)?")


def _job_title(run: Run) -> str:
    """Return a job's title, from any one rank's run."""
    return run.title_on(f"{run.ranks} ranks on {run.header.get('device_name') or run.header.get('device')}")


def _times(rank: RankFigures) -> dict[str, float]:
    """Return a rank's times by column [ms a frame]."""
    ms = rank.mean_ms
    return {
        "execute": ms["execute"],
        "submit": ms["submit"] + ms["blocked"],
        "wait": ms["wait"],
        "read-\nback": ms["readback"],
        "upload": ms["upload"],
        "render": ms["render"],
        "comm.\nwaiting": rank.waiting_ms,
        "comm.\nmoving": rank.moving_ms,
        "other": ms["other"],
        "wall": ms["wall"],
    }


def _shown(ranks: Sequence[RankFigures]) -> list[RankFigures]:
    """Return the ranks to show: all of a few, or else rank 0 and the ones with the longest and shortest own times."""
    if len(ranks) <= _MOST_ROWS:
        return list(ranks)
    by_own = sorted(ranks, key=lambda rank: rank.own_ms)
    chosen = {rank.rank for rank in (ranks[0], *by_own[:_AT_EACH_END], *by_own[-_AT_EACH_END:])}
    return [rank for rank in ranks if rank.rank in chosen]


def _rank_table(ranks: Sequence[RankFigures]) -> Table:
    times = [_times(rank) for rank in ranks]
    columns = [name for name in times[0] if name.startswith("comm.") or any(row[name] for row in times)]
    counts = [rank.particles for rank in ranks if rank.particles is not None]

    def row(label: str, particles: float | None, ms: dict[str, float]) -> list[str]:
        count = ["" if particles is None else f"{particles:,.0f}"] if counts else []
        return [label, *count, *(number(ms[name]) for name in columns)]

    shown = _shown(ranks)
    rows = [row(str(rank.rank), rank.particles, _times(rank)) for rank in shown]
    means = {name: fmean(ms[name] for ms in times) for name in columns}
    rows.append(row("mean", fmean(counts) if counts else None, means))
    footnotes = ["comm. is communicate, in its two parts: waiting for a slower rank, and moving bytes."]
    if any(rank.queued for rank in ranks):
        footnotes.append("execute is on the device's clock; it overlaps the other phases.")
    if hidden := fmean(rank.mean_ms["hidden_communicate"] for rank in ranks):
        footnotes.append(f"comm. leaves out a mean of {number(hidden)} ms that ran behind the device's work.")
    if len(shown) < len(ranks):
        footnotes.append(
            f"These are the first rank, the {_AT_EACH_END} busiest and the {_AT_EACH_END} least busy; "
            f"the mean is of all {len(ranks)}. `timing report --csv` gives every rank."
        )
    title = f"{counted(min(rank.frames for rank in ranks), 'frame')} by rank, mean ms a frame"
    return Table(title, ["rank", *(["particles"] if counts else []), *columns], rows, footnotes=footnotes)


def _figures(ranks: Sequence[RankFigures], job_size: int) -> Iterator[Block]:
    if len(ranks) > 1:
        among = "" if len(ranks) == job_size else f", among {len(ranks)} of the {job_size} ranks"
        yield Note(f"Imbalance: {imbalance(ranks):.1%} (the busiest rank over the mean, without communicate{among}).")
    if speeds := [speed for rank in ranks if (speed := rank.summary.particle_steps_per_s)]:
        yield Note(f"Throughput: {rate(min(speeds))} particle-steps/s, for all ranks together.")
    if moved := sum(rank.bytes_a_frame for rank in ranks):
        most = max(rank.bytes_a_frame for rank in ranks)
        yield Note(f"Exchanged: {size(moved)} a frame, and at most {size(most)} by one rank.")
    largest = max(ranks, key=lambda rank: rank.peak_memory_bytes or 0)
    if largest.peak_memory_bytes:
        yield Note(f"{sections.peak_memory(largest.peak_memory_bytes, largest.device)}, on rank {largest.rank}.")


def _once_each(remarks: Iterable[tuple[int, str]], tone: str) -> Iterator[Note]:
    """Remarks that differ only in their figures are made once, with the first rank's figures."""
    alike: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for rank, text in remarks:
        alike[_FIGURE.sub("", text)][rank] = text
    for texts in alike.values():
        first, *others = texts
        if len(set(texts.values())) == 1:
            yield Note(f"{named_ranks(texts).capitalize()}: {texts[first]}", tone)
        else:
            yield Note(f"Rank {first}, and likewise {named_ranks(others)}: {texts[first]}", tone)


def _endings(runs: Sequence[Run]) -> Iterator[tuple[int, str]]:
    for run in runs:
        summary = run.last("summary")
        yield from ((run.rank, gap) for gap in run.gaps)
        if summary.get("status") == "failed":
            yield run.rank, f"The run failed ({summary.get('error')})."
        elif summary.get("status") == "interrupted":
            yield run.rank, "The run was interrupted."


def _conclusions(ranks: Sequence[RankFigures], job_size: int, damage: Sequence[Note] = ()) -> list[Note]:
    """The findings, the doubts, and last the verdict."""
    verdict = judge_ranks(ranks, job_size).sentence if ranks else "No rank measured a frame."
    return [
        *_once_each(((rank.rank, text) for rank in ranks for text in rank.findings), "finding"),
        *_once_each(((rank.rank, text) for rank in ranks for text in rank.doubts), "warning"),
        *(Note(text, "warning") for text in crowding(ranks)),
        *damage,
        Note(verdict, "verdict"),
    ]


def _overview(ranks: Sequence[RankFigures], first: Run, job_size: int) -> list[Block]:
    how: list[Block] = [Note(f"Exchange: {exchange}.")] if (exchange := first.parameters.get("exchange")) else []
    return [_rank_table(ranks), *_figures(ranks, job_size), *how] if ranks else how


def describe_gathered(run: Run, gathered: Sequence[RankFigures], details: bool) -> list[Block]:
    """The summary that rank 0 prints, from its own run and every rank's figures."""
    ranks, summary = [rank for rank in gathered if rank.frames], summarize(run)
    return [
        Note(_job_title(run), "verdict"),
        *sections.preamble(run, summary),
        *(sections.run_tables(run, summary, details=True) if details else ()),
        *_overview(ranks, run, run.ranks),
        *(_conclusions(ranks, run.ranks) if ranks else [Note(summary.verdict, "verdict")]),
    ]


class JobReport:
    """The report of a job whose logs have been read."""

    def __init__(self, job: Job) -> None:
        self.title = _job_title(job.runs[0])
        self.ranks = figures_over_same_frames(job.runs)
        slowest = judge_ranks(self.ranks, job.size).slowest
        busiest = max((r for r in self.ranks if r.rank in slowest), key=lambda rank: rank.own_ms, default=None)
        self.detailed = next((run for run in job.runs if busiest and run.rank == busiest.rank), job.runs[0])
        """The rank whose scopes are shown: the one that bounds the job, or else the first."""
        damage = [*(Note(gap, "warning") for gap in job.gaps), *_once_each(_endings(job.runs), "warning")]
        if len({run.frames.measured.count for run in job.runs} - {0}) > 1:
            frames = counted(min(rank.frames for rank in self.ranks), "frame")
            damage.append(Note(f"The logs end at different frames, so ranks are compared over {frames}.", "warning"))
        self.conclusions = _conclusions(self.ranks, job.size, damage)
        self.overview = _overview(self.ranks, job.runs[0], job.size)
        summary = summarize(self.detailed)
        self.details = [*sections.preamble(self.detailed, summary), *sections.run_tables(self.detailed, summary, True)]

    def describe(self) -> list[Block]:
        return [Note(self.title, "verdict"), *self.details, *self.overview, *self.conclusions]


def describe_job(job: Job) -> list[Block]:
    """Return the report of a run, on one rank or several."""
    if job.size > 1:
        return JobReport(job).describe()
    return [*sections.describe(job.runs[0], details=True), *(Note(gap, "warning") for gap in job.gaps)]
