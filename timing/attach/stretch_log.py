"""The log that `timing run` keeps while the program is running, and the way to the process that writes it."""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from timing.attach.stretch_writer import Batch, Start
from timing.log.records import Record, first_record
from timing.log.writer import LogWriteError, LogWriter, encode

# The writer forks, so that a program which waits for all its children, or kills them, does not meet it.
_STARTING_CODE = """
import os, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.path += sys.argv[2:]
from timing.attach.stretch_writer import main
main(sys.argv[1])
"""
_IMPORT_PATH = [str(Path(__file__).parents[2]), *map(os.path.abspath, sys.path)]  # The program may change its own.
_BUFFER_BYTES = 1 << 20  # A message that fits in the buffer is not torn by an interrupt.


class _Ends(NamedTuple):
    to_writer: BinaryIO
    from_writer: BinaryIO
    log: BinaryIO
    """It is open for reading."""


class StretchLog:
    """Nothing is made before `begin`, so a child process that does no work has no log.

    `announce` is called just before that. It returns a file that the writer is to delete when it has finished, or None
    if there is to be no log.
    """

    def __init__(self, path: Path, settings: Record, announce: Callable[[], Path | None]) -> None:
        self.path, self.has_begun = path, False
        self._header = first_record({"device": "cpu", "queued": False, "emulated": False}, settings)
        self._announce = announce
        self._ends: _Ends | None = None

    @property
    def exists(self) -> bool:
        return self._ends is not None

    def begin(self, start: Start) -> None:
        self.has_begun = True
        if (busy_file := self._announce()) is None:
            return
        header = LogWriter(self.path)
        try:
            header.write(encode(self._header | {"in_stretches": True}))
            header.flush()
            header.raise_failure()
            words = [sys.executable, "-I", "-S", "-c", _STARTING_CODE, str(busy_file), *_IMPORT_PATH]
            self._writer = writer = subprocess.Popen(
                words,
                _BUFFER_BYTES,
                stdin=subprocess.PIPE,
                stdout=header.file,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        finally:
            header.close()
        self._ends = _Ends(writer.stdin, writer.stderr, self.path.open("rb"))  # type: ignore[arg-type]  # Both are pipes.
        self.send(start)
        if hasattr(os, "fork"):
            writer.wait()

    def send(self, message: Start | Batch) -> None:
        if self._ends:
            with suppress(OSError):  # The writer has died, which `close` reports.
                self._ends.to_writer.write(pickle.dumps(message))
                self._ends.to_writer.flush()

    def abandon(self) -> None:
        """Close the files without sending what is left."""
        for end in self._ends or ():
            end.raw.close()  # type: ignore[attr-defined]  # All three are buffered.

    def close(self) -> None:
        """Wait for the writer, which has had the last batch."""
        if self._ends is None:
            return
        try:
            complaint = self._ends.from_writer.read().decode(errors="replace").strip()
            self._writer.wait()
            self._put_back(self._ends.log)
        finally:
            self.abandon()
        if complaint:
            raise LogWriteError(self.path, OSError(None, complaint.splitlines()[-1]))

    def _put_back(self, log: BinaryIO) -> None:
        """Programs often empty their output folder, and the log may have gone with it."""
        if not self.path.exists() or not os.path.samestat(self.path.stat(), os.fstat(log.fileno())):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("wb") as copy:
                shutil.copyfileobj(log, copy)
