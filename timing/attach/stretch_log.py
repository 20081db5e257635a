"""The log that `timing run` writes while the program is running."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns as now
from typing import BinaryIO

from timing.log.records import Record, first_record
from timing.log.writer import LogWriter, encode


class StretchLog:
    """The file is made at the first record, so a child process that does no work has none.

    `may_begin` is called just before that, and says whether to.
    """

    def __init__(self, path: Path, settings: Record, may_begin: Callable[[], bool]) -> None:
        self.path, self.flushed_at = path, now()
        self._header = first_record({"device": "cpu", "queued": False, "emulated": False}, settings)
        self._may_begin: Callable[[], bool] | None = may_begin
        self._files: tuple[LogWriter, BinaryIO] | None = None

    @property
    def exists(self) -> bool:
        return self._files is not None

    def begin(self) -> None:
        may_begin, self._may_begin = self._may_begin, None
        if may_begin and may_begin():
            writer = LogWriter(self.path)
            self._files = writer, self.path.open("rb")
            writer.write(encode(self._header | {"in_stretches": True}))
            writer.flush()

    def write(self, *records: Record) -> None:
        if records and self._may_begin:
            self.begin()
        for record in records if self._files else ():
            self._files[0].write(encode(record))  # type: ignore[index]

    def flush(self) -> None:
        self.flushed_at = now()
        if self._files:
            self._files[0].flush()

    def abandon(self) -> None:
        if self._files:
            self._files[0].abandon()
            self._files[1].close()

    def close(self, last_record: Record) -> None:
        """Programs often empty their output folder. If the log went with it, this puts it back."""
        if self._files is None:
            return
        writer, reader = self._files
        writer.write(encode(last_record))
        writer.close()
        with reader:
            if not self.path.exists() or not os.path.samestat(self.path.stat(), os.fstat(reader.fileno())):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("wb") as copy:
                    shutil.copyfileobj(reader, copy)
        writer.raise_failure()
