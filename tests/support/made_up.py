"""Logs made-up calls as `timing run` would."""

from timing.attach.stretch_writer import Batch, Start, StretchWriter
from timing.log.reader import read_log
from timing.log.records import first_record
from timing.log.writer import encode
from timing.sources.calls import packed

MAIN = 1


def run_of(folder, calls, marks=(), collections=(), records=(), end=30_000_000):
    """The run of a program that ends at `end` [ns]."""
    batch = Batch(1, end, packed(calls), list(marks), {}, list(collections), [], list(records), end)
    header = first_record({"device": "cpu", "queued": False}, {"in_stretches": True})
    records = [header, *StretchWriter(Start(0, True, MAIN)).records_of(batch)]
    (folder / "log").write_bytes(b"".join(map(encode, records)))
    return read_log(folder / "log")
