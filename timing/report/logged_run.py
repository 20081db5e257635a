"""`timing.read`: a log as tables, for programs."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from timing.analysis.lines import lines_of
from timing.analysis.scopes import with_execute
from timing.analysis.summary import kernel_rows, summary_of
from timing.log.job import Job, read_jobs
from timing.log.reader import naming_damage, read_records
from timing.log.records import Record, all_scopes
from timing.log.run import Run
from timing.log.table import COLUMNS
from timing.report import markup
from timing.report.ranks import describe_job
from timing.support.units import counted


@dataclass(frozen=True, repr=False)
class LoggedRun:
    """Each table is a list of rows with the same keys, which `pandas.DataFrame` takes as it is."""

    frames: list[Record]
    """Every frame, warm-up included."""
    scopes: list[Record]
    """Every scope of those frames."""
    kernels: list[Record]
    """The totals of each kernel and kind of copy, if the run timed them."""
    waits: list[Record]
    """Each line of the user's code that waited or read back."""
    parameters: Record
    summary: Record
    """As in the log's last record, but worked out from the frames, so that a log that is cut off has one too."""
    _job: Job = field(compare=False)

    def __repr__(self) -> str:
        sizes = ", ".join(counted(len(getattr(self, f"{noun}s")), noun) for noun in ("frame", "scope", "kernel"))
        return f"<{self._job.runs[0].title}: {sizes}>"

    def _repr_html_(self) -> str:
        return markup.for_notebook(describe_job(self._job))


def _frame_records(path: Path, run: Run) -> Iterator[Record]:
    """Read the frames from the log again, since a `Run` keeps only the first ones whole."""
    kind = "aside" if run.frames is run.asides else "frame"
    return (record for _, record, _ in read_records(path, []) if record["type"] == kind)


def _place(frame: Record, run: Run) -> Record:
    return {"frame": frame["frame"], "warmup": bool(frame["warmup"]), "rank": run.rank, "emulated": run.emulated}


def _frame_row(frame: Record, run: Run) -> Record:
    row = _place(frame, run) | {key: frame.get(key, 0.0 if key.endswith("_ms") else 0) for key in COLUMNS}
    values = frame.get("values")
    for key, value in values.items() if isinstance(values, dict) else ():
        row[f"values.{key}" if key in row else key] = value
    return row


def _scope_row(scope: Record, frame: Record, run: Run) -> Record:
    return _place(frame, run) | {
        "name": scope["name"],
        "phase": scope["phase"],
        "captured": bool(scope.get("captured")),
        "depth": scope.get("depth", 0),
        "calls": scope.get("calls", 1),
        "start_ms": scope["start_ms"],
        "host_ms": scope["host_ms"],
        "execute_ms": with_execute(scope).get("execute_ms"),
        "communicate_ms": scope.get("communicate_ms"),
        "blocked_ms": scope.get("blocked_ms", 0.0),
        "bytes": scope.get("bytes"),
        "ungated": scope.get("ungated"),
    }


def _with_same_keys(rows: list[Record]) -> list[Record]:
    blank = dict.fromkeys(key for row in rows for key in row)
    return [row if len(row) == len(blank) else blank | row for row in rows]


def read(path: str | os.PathLike[str]) -> LoggedRun:
    """Read a log, and those of its job's other ranks. `parameters` and `summary` are the lowest rank's.

    A log that is cut off reads as far as it goes, with a warning. Other damage raises `ValueError`.
    """
    (job,) = read_jobs([Path(path).expanduser()])
    frames, scopes, kernels, waits, gaps = [], [], [], [], list(job.gaps)
    for log, run in job.logs.items():
        with naming_damage(log.__str__):
            for frame in _frame_records(log, run):
                frames.append(_frame_row(frame, run))
                scopes += [_scope_row(scope, frame, run) for scope in all_scopes(frame)]
            kernels += kernel_rows(run)
            waits += [row | {"rank": run.rank} for row in lines_of(run, "waits")]
        gaps += [f"{log}: {gap}" for gap in run.gaps]
        gaps += [f"{log}: the kernels are incomplete: {why}." for why in run.last("kernels").get("incomplete", ())]
    for gap in gaps:
        warnings.warn(gap, stacklevel=2)
    first = job.runs[0]
    return LoggedRun(_with_same_keys(frames), scopes, kernels, waits, first.parameters, summary_of(first), job)
