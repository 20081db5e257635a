"""The log that `timing run` writes while the program is running."""

import os
import shutil
from pathlib import Path

from timing.log.run import STRETCH_FORMAT, Record
from timing.log.writer import LogWriter, encode

REAL_COMPILE_MS = 1.0
"""Anything shorter only looked up code that was loaded already."""


class StretchLog:
    def __init__(self, path: Path, header: Record) -> None:
        self._path = path
        self._writer = LogWriter(path)
        self._reader = path.open("rb")
        self.write(header | {"format": STRETCH_FORMAT, "in_stretches": True})

    def write(self, record: Record) -> None:
        self._writer.write(encode(record))

    def abandon(self) -> None:
        self._writer.close()
        self._reader.close()

    def close(self) -> None:
        """Programs often empty their output folder. If the log went with it, this puts it back."""
        self._writer.close()
        with self._reader:
            if not self._path.exists() or not os.path.samestat(self._path.stat(), os.fstat(self._reader.fileno())):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("wb") as copy:
                    shutil.copyfileobj(self._reader, copy)
        self._writer.raise_failure()
