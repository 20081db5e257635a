"""The sweep's rows, its verdict, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from timing.analysis.saturation import saturation
from timing.analysis.scaling import Point, scaling
from timing.analysis.summary import summarize
from timing.log.run import Run
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, duration, number
from warp_examples.scale.program_sweep import ProgramSweep
from warp_examples.scale.report import Report
from warp_examples.scale.sweep import ExampleSweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Row:
    particles: int
    queue: str
    status: str
    frames: int | None = None
    naive_before_ms: float | None = None
    naive_after_ms: float | None = None
    execute_ms: float | None = None
    readback_ms: float | None = None
    first_blocked_frame: int | None = None
    drain_ms: float | None = None
    bounded_blocked_ms: float | None = None
    ns_per_particle_step: float | None = None
    bytes_per_particle: float | None = None
    bound: str | None = None
    growth_exponent: float | None = None
    too_steep: bool = False


def _fill(row: Row, runs: dict[str, Run], point: Point | None) -> None:
    if run := runs.get("sync") or runs.get("async"):
        summary = summarize(run)
        row.frames, row.bound = run.frames.count, summary.bound
        row.execute_ms, row.readback_ms = (summary.phases[p].total_ms / summary.frames for p in ("execute", "readback"))
        if summary.device_particle_steps_per_s:
            row.ns_per_particle_step = 1e9 / summary.device_particle_steps_per_s
        # On the CPU the peak is the whole process's, so the solver's own figure is used there.
        on_cpu = run.header.get("device") == "cpu"
        memory = run.parameters.get("solver_bytes") if on_cpu else run.last("summary").get("peak_memory_bytes")
        row.bytes_per_particle = memory / row.particles if memory else None
    if run := runs.get("async"):
        found = saturation(run)
        row.naive_before_ms, row.naive_after_ms = found.naive_before_ms, found.naive_after_ms
        row.first_blocked_frame, row.drain_ms = found.first_blocked_frame, run.drain_ms
        row.bound = summarize(run).bound
    if run := runs.get("bounded"):
        row.bounded_blocked_ms = run.frames.measured.total("blocked_ms")
    if point:
        row.growth_exponent, row.too_steep = point.exponent, point.too_steep


class Results(Report):
    row_type = Row
    remedy = "Read execute, and bound the backlog with --max-in-flight 2."

    def __init__(self, sweep: ExampleSweep | ProgramSweep, counts: list[int]) -> None:
        self._sweep = sweep
        self._runs: dict[int, dict[str, Run]] = {}
        statuses = {}
        for count in counts:
            runs, statuses[count] = sweep.results(count)
            self._runs[count] = {mode: run for mode, run in runs.items() if run.frames.measured.count}
        self.runs: list[Run] = [run for runs in self._runs.values() for run in runs.values()]
        emulated = any(run.emulated for run in self.runs)
        # A program may choose another device than the sweep would.
        self._device_name = self.runs[-1].header.get("device_name") if self.runs else sweep.device_name
        self._label = " (emulated)" if emulated else ""
        self._title = f"{sweep.name} on {self._device_name}{self._label}"
        self.page_title = f"Scaling: {self._title}"
        queue = "real" if any(run.queued for run in self.runs) else "none"
        if emulated:
            queue = "emulated"
        points = {point.particles: point for point in scaling(self.runs)}
        self.rows: Sequence[Row] = [self.row_type(count, queue, statuses[count]) for count in counts]
        for row in self.rows:
            _fill(row, self._runs[row.particles], points.get(row.particles))

    def _unfilled_queue(self) -> str:
        return "The launch queue did not fill at any count that ran. Try larger counts, or a longer --budget."

    def _failures(self) -> list[Block]:
        return [
            Note(f"{counted(row.particles, 'particle')}: {row.status}", "warning")
            for row in self.rows
            if row.status != "done"
        ]

    @property
    def _saturated(self) -> Row | None:
        """The row of the largest count whose queue stayed full for a good while, or else whose queue filled at all."""
        rows = [row for row in self.rows if row.naive_before_ms and row.naive_after_ms]
        lasted = [row for row in rows if (row.frames or 0) >= 1.5 * (row.first_blocked_frame or 0)]
        return (lasted or rows)[-1] if rows else None

    def verdict(self) -> list[Block]:
        if (row := self._saturated) is None:
            filled = any(row.first_blocked_frame is not None for row in self.rows)
            text = "The launch queue was full from the first measured frame on." if filled else self._unfilled_queue()
        else:
            text = (
                f"At {row.particles:,} particles an unsynchronized timer reads "
                f"{duration(row.naive_before_ms or 0)} a frame "
                f"until the{' emulated' * bool(self._label)} launch queue fills at frame "
                f"{row.first_blocked_frame}, and "
                f"{duration(row.naive_after_ms or 0)} after that. The device took "
                f"{duration(row.execute_ms or 0)} a frame "
                f"on average all along. {self.remedy}"
            )
        notes: list[Block] = [Note(text, "verdict")]
        if self.runs and (expected := self.runs[0].parameters.get("cost_exponent", 1)) != 1:
            notes.append(Note(f"This example's cost is meant to grow as the count to the power {expected}.", "finding"))
        for row in self.rows:
            if row.too_steep:
                growth = f"as the count to the power {row.growth_exponent:.2f}"
                notes.append(
                    Note(f"At {row.particles:,} particles cost grew faster than expected: {growth}.", "warning")
                )
        return [*notes, *self._failures()]

    def tables(self) -> list[Table]:
        def cells(row: Row) -> list[str]:
            times = (row.naive_before_ms, row.naive_after_ms, row.execute_ms, row.readback_ms)
            rest = (row.drain_ms, row.ns_per_particle_step, row.bytes_per_particle)
            first, growth = row.first_blocked_frame, row.growth_exponent
            return [
                f"{row.particles:,}",
                str(row.frames or "-"),
                *("-" if value is None else number(value) for value in times),
                "-" if first is None else str(first),
                *("-" if value is None else number(value) for value in rest),
                "-" if growth is None else f"{growth:.2f}{'!' * row.too_steep}",
                (row.bound or "-") if row.status == "done" else row.status.split(":")[0],
            ]

        columns = ["particles", "frames", "timer\nbefore", "timer\nafter", "execute", "read-\nback", "first\nblocked"]
        columns += ["drain", "ns a\np-step", "bytes\neach", "growth", "bound"]
        footnote = (
            "Times are ms a frame, and drain is ms in all. Timer: what an unsynchronized timer reads, before and after "
            "the queue fills. p-step: particle-step. Growth: the power of the count by which "
            "cost rose from the row above."
        )
        return [Table(self._title, columns, [cells(row) for row in self.rows], 0, [footnote])]

    def figures(self) -> list["Figure"]:
        from timing.report import plots

        figures = [plots.across_counts(self.runs)]
        if row := self._saturated:
            title = f"{row.particles:,} particles on {self._device_name}: what a timer reads, and the truth"
            figures.insert(0, plots.naive_against_true(self._runs[row.particles]["async"], title))
        return [figure for figure in figures if figure]
