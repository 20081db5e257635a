"""Writes records as the run goes."""

import os
from pathlib import Path
from typing import Any

import orjson

from timing.log.records import Record
from timing.support.claims import Kind
from timing.support.holds import write_around
from timing.support.outputs import OutputError, explained, head_of, is_stream

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _printable(value: Any) -> Any:
    """Make a value that orjson refused fit: undecodable file names, huge integers, odd keys."""
    if isinstance(value, dict):
        return {_printable(str(key)): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    if isinstance(value, str | os.PathLike):
        return str(value).encode(errors="backslashreplace").decode()
    return value


def encode(record: Record) -> bytes:
    try:
        return orjson.dumps(record, _plain, _OPTIONS)
    except orjson.JSONEncodeError:
        return orjson.dumps(_printable(record), _plain, _OPTIONS)


def _is_log(path: Path) -> bool:
    """Whether the file starts like a log, ignoring spaces and UTF-16's zeros. A full disk may have cut it short."""
    head = head_of(path, 256)
    return b'"type":"run"' in head.translate(None, b" \0") or b'{"type":"run"'.startswith(head)


LOG = Kind("a timing log", _is_log, in_place=True)


class LogWriteError(OutputError):
    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(f"cannot write the log {path}: {explained(error)}")
        self.reason = error


class LogWriter:
    """A log that reaches the file at each `flush`, so that a crash loses little.

    A write comes in the middle of the program's work, so its failure is not raised there. It is kept in `failure`,
    and the later lines are dropped.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self.failure: LogWriteError | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if is_stream(self._path):
                self._open(self._path)
            else:
                self._path = write_around(self._path, self._open)
        except OSError as error:
            raise LogWriteError(self._path, error) from None
        self.lines: list[bytes] = []
        """The lines that have not reached the file."""
        self._is_open = True

    def _open(self, path: Path) -> None:
        self.file = path.open("wb", buffering=0)

    def write(self, line: bytes) -> None:
        self.lines.append(line)

    def flush(self) -> None:
        if not self.lines:
            return
        text = b"".join(self.lines)
        try:
            del self.lines[:]  # Python handles no signal from here until the file has the text.
            written = self.file.write(text) if self._is_open else len(text)
            while written < len(text):
                written += self.file.write(text[written:])
        except OSError as error:
            self.abandon()
            self.failure = LogWriteError(self._path, error)

    def raise_failure(self) -> None:
        """Raise the failure, if there is one that has not been raised."""
        failure, self.failure = self.failure, None
        if failure:
            raise failure

    def close(self) -> None:
        self.flush()
        self.abandon()

    def abandon(self) -> None:
        """Close the file without writing what is left."""
        self._is_open = False
        self.file.close()
