"""What the pytest plugin prints after the tests."""

from collections.abc import Sequence

from timing.log.records import Record
from timing.report.blocks import Block, Note, Table
from timing.support.units import duration


def _against_baseline(changes: list[Record] | None) -> list[str]:
    execute = next((change for change in changes or () if change["phase"] == "execute"), None)
    if execute is None:
        return ["", "", "no baseline"]
    ratio = "" if execute["ratio"] is None else f"{execute['ratio']:.3f}"
    return [duration(execute["before_ms"]), ratio, execute["verdict"]]


def describe_benchmarks(measured: Sequence[Record], has_baseline: bool) -> list[Block]:
    """Make the table. Each item has a test's `name`, its `record`, its `changes` if compared, and its `remarks`."""
    columns = ["test", "device", "submit", "execute", *(["baseline", "ratio", "verdict"] if has_baseline else [])]
    rows, notes = [], []
    for it in sorted(measured, key=lambda it: it["name"]):
        record = it["record"]
        times = [duration(record["submit_ms"]) if record["submit_ms"] else "", duration(record["execute_ms"])]
        rows.append([it["name"], record["device"], *times, *(_against_baseline(it["changes"]) if has_baseline else [])])
        notes += [Note(f"{it['name']}: {remark}", "warning") for remark in it["remarks"]]
    return [Table("Benchmarks, median time of a call", columns, rows, 2), *notes]
