"""What a sweep of a user's program shows beyond that of an example."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from timing.report.blocks import Block, Note, Table
from timing.support.units import number
from warp_examples.scale.program import is_programs_own
from warp_examples.scale.program_sweep import ProgramSweep
from warp_examples.scale.table import Results, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class ProgramRow(Row):
    wall_ms: float | None = None
    process_s: float | None = None


class ProgramResults(Results):
    row_type = ProgramRow
    rows: Sequence[ProgramRow]
    remedy = "Read execute, and wait for the device every few frames to bound the backlog."

    def __init__(self, sweep: ProgramSweep, counts: list[int]) -> None:
        super().__init__(sweep, counts)
        self._stopped = [count for count in counts if sweep.was_stopped(count)]
        self._has_frame_flag = sweep.program.frame is not None
        for row in self.rows:
            row.process_s = sweep.process_seconds(row.particles)
            if run := next(iter(self._runs[row.particles].values()), None):
                row.wall_ms = (run.frames.measured.total("wall_ms") + run.drain_ms) / run.frames.measured.count

    @property
    def has_succeeded(self) -> bool:
        return any(row.status == "done" for row in self.rows)

    def _unfilled_queue(self) -> str:
        if not any(run.frames.measured.total("execute_ms") for run in self.runs):
            hint = "" if self._has_frame_flag else " --frame module:function gives the time of each call."
            return f"The timer saw no work of Warp's or of a GPU's, so only the host's times are shown.{hint}"
        if not any(run.queued for run in self.runs):
            return "The program ran on the CPU, which has no launch queue to fill."
        if not any(run.mode == "async" for run in self.runs):
            return "No run was in async mode, which is the one in which the queue can fill."
        return "The launch queue did not fill at any size that ran. That takes many frames with no readback between."

    def _remarks(self) -> Iterator[Note]:
        if any(is_programs_own(run) for run in self.runs):
            yield Note("The program has a recorder of its own, so the frames and the mode are that one's.", "finding")
        elif found := next((run.header.get("frames_found") for run in reversed(self.runs)), None):
            yield Note(str(found), "warning" if self.runs[-1].has_no_loop else "finding")
        if len({run.header.get("frames_by") for run in self.runs}) > 1:
            yield Note(
                "The runs' frames were found in different ways, so the rows may not compare. Give --frame.", "warning"
            )
        if self._stopped:
            sizes = " and ".join(f"{count:,}" for count in self._stopped)
            yield Note(
                f"At {sizes} the program was interrupted, to keep to the budget or keep its log short.",
                "warning",
            )
        for row in self.rows:
            endings = [run.last("summary") for run in self._runs[row.particles].values()]
            if errors := [ending.get("error") for ending in endings if ending.get("status") == "failed"]:
                yield Note(f"At {row.particles:,}, the process whose frames are shown failed ({errors[0]}).", "warning")
        if any(row.status != "done" for row in self.rows):
            yield Note(f"The output of each run is in a .txt file in {self._sweep.folder}.")

    def verdict(self) -> list[Block]:
        return [*super().verdict(), *self._remarks()] if self.has_succeeded else [*self._failures(), *self._remarks()]

    def tables(self) -> list[Table]:
        rows = [
            [f"{row.particles:,}", *("-" if value is None else number(value) for value in (row.wall_ms, row.process_s))]
            for row in self.rows
        ]
        footnote = "Both are under the timer. The process includes starting and compiling."
        on_host = Table("On the host's clock", ["particles", "ms a frame", "s for the process"], rows, 0, [footnote])
        (table,) = super().tables()
        table.footnotes.append(
            "Particles is the command's {n}. A step is a frame, unless the program's own recorder says otherwise. "
            "Bytes are those of Warp's arrays on a GPU."
        )
        return [table, on_host]

    def figures(self) -> list["Figure"]:
        from timing.report import plots

        timed = {row.particles: row.process_s for row in self.rows if row.process_s}
        return super().figures() or ([plots.process_times(timed)] if len(timed) > 1 else [])
