"""Writes records as the run goes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from timing.outputs import Kind, OutputError, head_of

if TYPE_CHECKING:  # `timing run` needs this module before the program has imported NumPy
    from timing.log.run import Record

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


def encode(record: "Record") -> bytes:
    try:
        return orjson.dumps(record, _plain, _OPTIONS)
    except orjson.JSONEncodeError:
        return orjson.dumps(_printable(record), _plain, _OPTIONS)


def _is_log(path: Path) -> bool:
    """Its spaces are left out, and so are the zeros of UTF-16. A full disk may have cut it off at its very start."""
    head = head_of(path, 256)
    return b'"type":"run"' in head.translate(None, b" \0") or b'{"type":"run"'.startswith(head)


LOG = Kind("a timing log", _is_log, in_place=True)


class LogWriteError(OutputError):
    def __init__(self, path: Path, error: OSError) -> None:
        super().__init__(f"cannot write the log {path}: {error.strerror}. Free some space, or choose another path.")


class LogWriter:
    """An unbuffered log, so that a crash loses nothing that had been recorded.

    A write comes in the middle of the program's work, so its failure is not raised there. It is kept in `failure`,
    and the later lines are dropped.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self.failure: LogWriteError | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb", buffering=0)
        except OSError as error:
            raise LogWriteError(self._path, error) from None

    def write(self, line: bytes) -> None:
        """Write whole lines."""
        try:
            while line and not self._file.closed:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._file.close()
            self.failure = LogWriteError(self._path, error)

    def raise_failure(self) -> None:
        """Raise the failure, if there is one that has not been raised."""
        failure, self.failure = self.failure, None
        if failure:
            raise failure

    def close(self) -> None:
        self._file.close()
