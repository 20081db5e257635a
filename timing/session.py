"""Where a recorder's records go: the log, the running statistics and the screen."""

import os
from dataclasses import asdict
from datetime import UTC, datetime

from timing.analysis.summary import summarize
from timing.log.machine import describe_machine
from timing.log.run import FORMAT, Record, Run
from timing.log.writer import LogWriter, encode
from timing.report.progress import Progress


class Session:
    def __init__(self, header: Record, log: str | os.PathLike[str] | None, progress: Progress | None) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"type": "run", "format": FORMAT, **header, "started": started, **describe_machine()}
        self.run = Run(header)
        self._progress = progress
        self._label = {"emulated": True} if self.run.emulated else None
        self._writer = None if log is None else LogWriter(log)
        if self._writer:
            self._writer.write(encode(header))

    def add(self, record: Record) -> None:
        if self._label:
            record.update(self._label)
        line = encode(record)
        self.run.add(record, line)
        if self._writer:
            self._writer.write(line)
        if self._progress and record["type"] == "frame":
            self._progress.show(record)

    def finish(self, ending: Record) -> None:
        try:
            self.add({"type": "summary", **ending, **asdict(summarize(self.run))})
        finally:
            if self._writer:
                self._writer.close()
            if self._progress:
                self._progress.close()
