"""Sends a run's records to its log and its statistics, from the first to the summary."""

import os
from dataclasses import asdict
from weakref import WeakSet

from timing.analysis.summary import summarize
from timing.log.records import Record
from timing.log.run import Run
from timing.log.writer import LogWriter, encode


def outcome(error: BaseException | None) -> Record:
    """The summary's keys for how a run ended, which `error` cut short unless it is None."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return {"status": "done"}
    if isinstance(error, KeyboardInterrupt):
        return {"status": "interrupted"}
    return {"status": "failed", "error": f"{type(error).__name__}: {error}"}


_open_writers: WeakSet[LogWriter] = WeakSet()


def _abandon_logs() -> None:
    """Close the logs in a forked child, which may go on with its parent's recorder but must not write to its log."""
    for writer in _open_writers:
        writer.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_logs)


class RunWriter:
    def __init__(self, header: Record, *logs: str | os.PathLike[str] | None) -> None:
        self.run = Run(header)
        self._label = {"emulated": True} if self.run.emulated else None
        self._latest_frame: Record | None = None
        self._writers = [LogWriter(log) for log in logs if log is not None]
        _open_writers.update(self._writers)
        for writer in self._writers:
            writer.write(encode(header))
            writer.flush()
        self.raise_failure()

    def add_unflushed(self, record: Record) -> None:
        """Add a record, which reaches the file at the next `add`. A frame may be given twice after an interrupt."""
        if record is self._latest_frame:
            return
        if self._label:
            record.update(self._label)
        line = encode(record)
        self._latest_frame = record if "frame" in record else self._latest_frame
        for writer in self._writers:
            writer.lines += (line,)  # Unlike a call, this gives Python no chance to handle a signal.
        self.run.add(record, line)

    def add(self, *records: Record) -> None:
        for record in records:
            self.add_unflushed(record)
        for writer in self._writers:
            writer.flush()

    def summarize(self, ending: Record) -> None:
        self.add({"type": "summary", **ending, **asdict(summarize(self.run))})

    def raise_failure(self) -> None:
        """Raise `LogWriteError` if a log has failed since the last call."""
        for writer in self._writers:
            if writer.failure:
                writer.raise_failure()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()
