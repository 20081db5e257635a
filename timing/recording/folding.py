"""Folds the repeated scopes of a frame into one entry each, so that a frame of many exchanges stays a short line."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from timing.log.records import Record

_SUMMED = ("host_ms", "execute_ms", "blocked_ms", "exposed_communicate_ms", "bytes")
_FLAGS = ("hidden", "nested")


@dataclass(slots=True)
class _Group:
    """Entries of one name and phase whose enclosing scopes are in one group too."""

    entries: list[Record] = field(default_factory=list)
    inner: dict[tuple[str, str, bool], "_Group"] = field(default_factory=dict)


def _grouped(entries: list[Record]) -> _Group:
    root = _Group()
    latest_at_depth = {-1: root}
    for entry in entries:
        siblings = latest_at_depth.get(entry["depth"] - 1, root).inner
        key = (entry["name"], entry["phase"], "waiting" in entry)
        group = siblings.get(key) or siblings.setdefault(key, _Group())
        group.entries.append(entry)
        if entry["host_ms"]:  # An entry of no length encloses nothing.
            latest_at_depth[entry["depth"]] = group
    return root


def _fold_spans(spans: list[Record]) -> list[Record]:
    """Sum each stream's spans but the last, which stays as it is because it says when the frame's work ended."""
    by_stream: dict[str, list[Record]] = {}
    for span in spans:
        by_stream.setdefault(span["stream"], []).append(span)
    kept = []
    for *earlier, last in by_stream.values():
        if len(earlier) > 1:
            length = sum(span["execute_ms"] for span in earlier)
            earlier = [earlier[0] | {"end_ms": earlier[-1]["end_ms"], "execute_ms": length, "calls": len(earlier)}]
        kept += [*earlier, last]
    return kept


def _sum_of(entries: list[Record]) -> Record:
    """The first call's entry, with the others added to it."""
    total = entries[0].copy()
    if len(entries) > 1:
        total["calls"] = len(entries)
        present = {key for entry in entries for key in entry}
        if total["phase"] == "execute":  # Such a scope gives its `execute_ms` only where that is not its `host_ms`.
            entries = [{"execute_ms": entry["host_ms"]} | entry for entry in entries]
        total |= {key: sum([entry.get(key, 0) for entry in entries]) for key in _SUMMED if key in present}
        total |= {key: True for key in _FLAGS if key in present}
    if spans := [span for entry in entries for span in entry.get("device", ())]:
        total["device"] = _fold_spans(spans)
    return total


def _sums_inside(outer: _Group) -> Iterator[Record]:
    for group in outer.inner.values():
        yield _sum_of(group.entries)
        yield from _sums_inside(group)


def folded(entries: list[Record]) -> list[Record]:
    """Fold `entries`, which are in order of their starts. In the result, each is followed by the entries inside it."""
    return list(_sums_inside(_grouped(entries)))
