"""The file in which the pytest plugin keeps each test's benchmark."""

from dataclasses import asdict
from pathlib import Path

import orjson

from timing.benchmark.result import Benchmark
from timing.log.records import Record
from timing.support.claims import Kind
from timing.support.holds import can_be_checked
from timing.support.outputs import has_content, head_of, replacing
from timing.support.text import decode

FORMAT = 1
_TYPE = "timing baseline"
_MOST_SAMPLES = 100

BASELINE = Kind("a baseline of timings", lambda path: _TYPE.encode() in head_of(path).replace(b"\0", b""))


def as_record(benchmark: Benchmark) -> Record:
    """Return the benchmark as a record. Its samples are thinned evenly, so the file stays small enough to commit."""
    return asdict(benchmark) | {"samples": benchmark.samples[:: -(-len(benchmark.samples) // _MOST_SAMPLES)]}


def _benchmark(record: Record) -> Benchmark:
    samples = [{key: float(sample[key]) for key in ("execute_ms", "submit_ms")} for sample in record["samples"]]
    if not samples:
        raise ValueError("samples")
    fields: Record = {key: record[key] for key in Benchmark.__dataclass_fields__} | {"samples": samples}
    fields |= {key: float(record[key]) for key in ("execute_ms", "submit_ms")}
    return Benchmark(**fields)


def read_baseline(path: Path) -> dict[str, Benchmark]:
    """Return the benchmarks by test. Raises `ValueError` with the cause if the file cannot be used."""
    try:
        stored = orjson.loads(decode(path.read_bytes()))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}. --timing-save writes a baseline.") from None
    except (orjson.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"{path} is not a baseline that --timing-save wrote, or is damaged: {error}") from None
    if not isinstance(stored, dict) or stored.get("type") != _TYPE:
        raise ValueError(f"{path} is not a baseline that --timing-save wrote")
    if stored.get("format") != FORMAT:
        raise ValueError(f"{path} has format {stored.get('format')!r}, and this release reads format {FORMAT}")
    try:
        return {test: _benchmark(record) for test, record in stored["benchmarks"].items()}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: a benchmark in it lacks a value, or has a wrong one ({error})") from None


def write_baseline(path: Path, records: dict[str, Record]) -> None:
    """Save the records. The tests that did not run this time keep what the file has for them."""
    earlier = read_baseline(path) if has_content(path) and can_be_checked(path) else {}
    benchmarks = {test: asdict(benchmark) for test, benchmark in earlier.items()} | records
    stored = {"type": _TYPE, "format": FORMAT, "benchmarks": dict(sorted(benchmarks.items()))}
    with replacing(path) as file:
        file.write(orjson.dumps(stored, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
