"""Writes records as the run goes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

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


def require_log_path(path: Path) -> None:
    """A log may replace an earlier log, but not a file that is plainly something else."""
    if path.is_file() and path.suffix.lower() not in (".jsonl", ".log"):
        with path.open("rb") as file:
            head = file.read(64)
        if head and b'"type":"run"' not in head.replace(b" ", b""):
            raise ValueError(f"{path} exists and is not a timing log; give the log another name")


class LogWriter:
    """An unbuffered log, so that a crash loses nothing that had been recorded."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        try:
            require_log_path(self._path)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb", buffering=0)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> OSError:
        return OSError(f"cannot write the log {self._path}: {error.strerror}. Choose another path.")

    def write(self, line: bytes) -> None:
        """Write whole lines. After a failure, which is raised once, the rest are dropped."""
        try:
            while line and not self._file.closed:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._file.close()
            raise self._failure(error) from None

    def close(self) -> None:
        self._file.close()
