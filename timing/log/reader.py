"""Reads a log as far as it goes."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from timing.log.records import FORMAT, Record
from timing.log.run import DETAILED_FRAMES, Run
from timing.log.stretches.framing import Stretches
from timing.support.errors import LogError
from timing.support.text import as_text_stream
from timing.support.units import counted

Line = tuple[int, Any, bytes]
"""A line's number, its record, and its text."""
_EXACT_FRAMES = 2_000_000
_NUMBER = (int, float)
_SHAPES: dict[str, dict[str, Any]] = {
    "scope": {"name": str, "phase": str, "start_ms": _NUMBER, "host_ms": _NUMBER},
    "graph scope": {"name": str, "start_ms": _NUMBER, "execute_ms": _NUMBER},
    "graph exchange": {"name": str, "start_ms": _NUMBER, "communicate_ms": _NUMBER},
    "span": {"stream": str, "start_ms": _NUMBER, "execute_ms": _NUMBER},
    "startup": {"name": str, "host_ms": _NUMBER},
    "drain": {"start_ms": _NUMBER, "wait_ms": _NUMBER},
    "untimed_scope": {"reason": str},
    "note": {"values": dict},
    "card": {"device": str, "device_name": str},
    "kernels": {"source": str, "rows": list},
    "activity": {"names": list, "rows": list},
    "idle": {"pause_s": _NUMBER, "host_ms": list, "device_ms": list},
}


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file, as_text_stream(file) as text:
        for line in text:
            yield line.removeprefix("\ufeff").encode()


def _check_shape(record: Record, shape: str) -> None:
    for key, kind in _SHAPES.get(shape, {}).items():
        if not isinstance(record[key], kind):
            raise TypeError(key)


def _check_first(record: Any, where: str) -> None:
    if not isinstance(record, dict) or record.get("type") != "run":
        raise LogError(f'{where}: this is not a timing log, whose first record has "type": "run"')
    version = record.get("format")
    if not isinstance(version, int) or version < 1:
        raise LogError(f"{where}: the first record has no valid format number")
    if version > FORMAT:
        raise LogError(f"{where}: this log has format {version}, and this release reads format {FORMAT}. Upgrade it.")
    if "rank" in record or "ranks" in record:
        rank, ranks = record.get("rank"), record.get("ranks")
        if not (isinstance(rank, int) and isinstance(ranks, int) and 0 <= rank < ranks):
            raise LogError(f"{where}: the first record has no valid rank and number of ranks")


def _add(run: Run, record: Any, line: bytes, thorough: bool) -> None:
    kind = record["type"]
    if kind == "run":
        raise ValueError("a second run starts here; keep each run in a file of its own")
    if kind != "frame":
        _check_shape(record, kind)
    if thorough:
        for scope in record.get("scopes", ()):
            _check_shape(scope, "scope")
            for span in scope.get("device", ()):
                _check_shape(span, "span")
        for scope in record.get("graph_scopes", ()):
            _check_shape(scope, "graph exchange" if scope.get("phase") == "communicate" else "graph scope")
    run.add(record, line)


@contextmanager
def naming_damage(where: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except LogError:
        raise
    except KeyError as key:
        raise LogError(f"{where()}: the record has no {key}") from None
    except (TypeError, AttributeError, IndexError, struct.error):
        raise LogError(f"{where()}: the record has a value of the wrong type") from None
    except ValueError as error:
        raise LogError(f"{where()}: {error}") from None


def _parsed(path: Path, gaps: list[str]) -> Iterator[Line]:
    started, broken = False, None
    try:
        for number, line in enumerate(_lines(path), 1):
            if line.isspace():
                continue
            if broken:
                raise LogError(f"{path}, line {broken}: not valid JSON. Delete that line to read the rest.")
            try:
                record = orjson.loads(line)
            except orjson.JSONDecodeError:
                if not started:
                    raise LogError(f"{path}, line {number}: not a timing log, or cut off at its start") from None
                broken = number
                continue
            if not started:
                _check_first(record, f"{path}, line {number}")
                started = True
            yield number, record, line
    except UnicodeError:
        raise LogError(f"{path} is not a timing log, or is damaged at its start") from None
    except OSError as error:
        raise LogError(f"cannot read {path}: {error.strerror}") from None
    if not started:
        raise LogError(f"{path}, line 1: the log is empty; its run stopped before it began")
    if broken:
        gaps.append(f"Line {broken} was cut off, and is left out.")


def _framed(path: Path, header: Record, lines: Iterator[Line]) -> Iterator[Line]:
    stretches, others, gpu, number = Stretches(), [], None, 1
    with naming_damage(lambda: f"{path}, line {number}"):
        for number, record, line in lines:
            if record["type"] == "stretch":
                stretches.add(record)
            elif record["type"] == "gpu":
                gpu = record | {"type": "run"}
            else:
                others.append((number, record, line))
    with naming_damage(lambda: f"{path}, among its stretches"):
        for record in stretches.as_frames(header, gpu):
            yield number, record, orjson.dumps(record)
    yield from others


def is_in_stretches(path: Path) -> bool:
    """Whether the file is the log of a `timing run` that has not ended."""
    _, header, _ = next(_parsed(path, []))
    return bool(header.get("in_stretches"))


def read_records(path: Path, gaps: list[str]) -> Iterator[Line]:
    """Yield a log's records. The stretches of an unfinished `timing run` come out as frames."""
    lines = _parsed(path, gaps)
    number, header, line = next(lines)
    if header.pop("in_stretches", False):
        yield from _framed(path, header, lines)
    else:
        yield number, header, line
        yield from lines


def _frames_summarized(summary: Record) -> int:
    counts = (summary.get("frames"), summary.get("warmup_frames"))
    return sum(count for count in counts if isinstance(count, int))


def read_log(path: str | os.PathLike[str]) -> Run:
    """Read a log. A last line that was cut off is noted in `Run.gaps`; other damage raises `LogError`."""
    gaps: list[str] = []
    lines = read_records(Path(path), gaps)
    number, header, _ = next(lines)
    try:
        run = Run(header, _EXACT_FRAMES)
    except (TypeError, ValueError):
        raise LogError(f"{path}, line {number}: the run's parameters are not an object") from None
    with naming_damage(lambda: f"{path}, line {number}"):
        for number, record, line in lines:
            _add(run, record, line, number <= 2 * DETAILED_FRAMES)
    run.gaps += gaps
    if not run.records("summary"):
        run.gaps.append("The log has no summary record: the run crashed, or is still going.")
    elif (missing := _frames_summarized(run.last("summary")) - run.frames.count) > 0:
        run.gaps.append(f"The log lacks {counted(missing, 'frame')} that its summary counts.")
    return run
