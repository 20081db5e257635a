"""The tables, the verdict and the files of a sweep over ranks."""

from typing import TYPE_CHECKING

from timing.log.job import Job
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, number
from warp_examples.domain.nccl import EXCHANGE
from warp_examples.scale.rank_sweep import SCALINGS, RankSweep
from warp_examples.scale.report import Report
from warp_examples.scale.series import RankRow, Series, make_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ["ranks", "particles", "wall", "speed-\nup", "effi-\nciency", "execute"]
_COLUMNS += ["comm.\nwaiting", "comm.\nmoving", "imba-\nlance", "bound"]
_FOOTNOTE = (
    "Times are mean ms a frame, over the ranks. Speed-up: particle-steps/s, over those of the first row. "
    "Imbalance: the busiest rank over the mean, without communicate."
)


def _cells(row: RankRow) -> list[str]:
    case = [str(row.ranks) + ("*" if row.shares_hardware else ""), f"{row.particles:,}"]
    if row.status != "done":
        return [*case, *["-"] * (len(_COLUMNS) - len(case) - 1), row.status.split(":")[0].split(" after ")[0]]
    times = (row.execute_ms, row.communicate_waiting_ms, row.communicate_moving_ms)
    return [
        *case,
        number(row.wall_ms or 0),
        f"{row.speed_up:.2f}",
        f"{row.efficiency:.0%}",
        *(number(ms or 0) for ms in times),
        f"{row.imbalance:.0%}",
        "comm." if row.bound == "communication" else row.bound or "-",
    ]


def _sentence(series: Series) -> str:
    subject = f"{series.scaling.capitalize()} scaling, {series.particles}"
    if len(series.done) < 2:
        return f"{subject}: it takes two finished runs to compare."
    base, last = series.done[0], series.done[-1]
    communicating = ((last.communicate_waiting_ms or 0) + (last.communicate_moving_ms or 0)) / (last.wall_ms or 1)
    return (
        f"{subject}: {last.ranks} ranks have {last.speed_up:.2f} times the throughput of {base.ranks}, "
        f"an efficiency of {last.efficiency:.0%}, and communicate for {communicating:.0%} of the time."
    )


def _bits(series: Series) -> Note:
    subject = f"Bits, {series.particles}"
    if differing := [row for row in series.rows if row.same_bits is False]:
        on = f"on {differing[0].ranks} ranks differ from those on {series.done[0].ranks}"
        advice = f"Check that all the devices are alike, and try {EXCHANGE}=host"
        return Note(f"{subject}: the results {on}, from frame {differing[0].differs_from}. {advice}.", "warning")
    if any(row.same_bits for row in series.rows):
        return Note(f"{subject}: every frame's results are the same on each number of ranks that ran.", "verdict")
    return Note(f"{subject}: not checked, since that takes two finished runs.", "warning")


class RankResults(Report):
    def __init__(self, sweep: RankSweep, counts: list[int]) -> None:
        self.page_title = f"Scaling over ranks: {sweep.name} on {sweep.device_name}"
        cases = {(scaling, count): sweep.cases(scaling, count) for scaling in SCALINGS for count in counts}
        distinct = sorted({case for listed in cases.values() for case in listed})
        self._results = {case: sweep.result(case) for case in distinct}
        self.runs = [result for result in self._results.values() if isinstance(result, Job)]
        self._series = [
            make_series(scaling, count, {case: self._results[case] for case in listed})
            for (scaling, count), listed in cases.items()
        ]
        self.rows = [row for series in self._series for row in series.rows]

    @property
    def has_succeeded(self) -> bool:
        """Whether the bits were the same, if the sweep had several numbers of ranks to compare."""
        checks = {row.same_bits for row in self.rows} - {None}
        return super().has_succeeded and (checks == {True} or len(self._series[0].rows) == 1)

    def tables(self) -> list[Table]:
        tables = []
        for series in self._series:
            title = f"{series.scaling.capitalize()} scaling: {series.particles}"
            if series.done:
                title += f", {counted(series.done[0].frames or 0, 'frame')}"
            footnotes = ["* These ranks share a card or a core."] if series.crowding else []
            if series is self._series[-1]:
                footnotes.append(_FOOTNOTE)
            tables.append(Table(title, _COLUMNS, [_cells(row) for row in series.rows], 0, footnotes))
        return tables

    def verdict(self) -> list[Block]:
        notes: list[Block] = [Note(_sentence(series), "verdict") for series in self._series]
        notes += [_bits(series) for series in self._series if series.scaling == "strong"]
        exchanges = {row.ranks: row.exchange for row in self.rows if row.exchange}
        for how in dict.fromkeys(exchanges.values()):
            counts = ", ".join(str(ranks) for ranks, used in exchanges.items() if used == how)
            notes.append(Note(f"Exchange on {counts} ranks: {how}."))
        shared = dict.fromkeys(text for series in self._series for text in series.crowding)
        notes += [Note(text, "warning") for text in shared]
        for case, result in self._results.items():
            if isinstance(result, str):
                notes.append(
                    Note(f"{case.particles:,} particles on {counted(case.ranks, 'rank')}: {result}", "warning")
                )
        return notes

    def figures(self) -> list["Figure"]:
        from warp_examples.scale.rank_plots import scaling_plots

        figure = scaling_plots(self._series)
        return [figure] if figure else []
