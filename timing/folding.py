"""Folds the repeated scopes of a frame into one entry each, so that a frame of many exchanges stays a short line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from timing.units import MS

if TYPE_CHECKING:
    from timing.frames import Scope

_SUMMED = ("execute_ms", "blocked_ms", "bytes")
_FLAGS = ("hidden", "nested", "ungated")


@dataclass(slots=True)
class _Group:
    """Scopes of one name and phase whose enclosing scopes are in one group too."""

    scopes: list["Scope"] = field(default_factory=list)
    inner: dict[tuple[str, str, bool], "_Group"] = field(default_factory=dict)


def _group(scopes: list["Scope"]) -> _Group:
    root = _Group()
    latest_at_depth = {-1: root}
    for scope in scopes:
        siblings = latest_at_depth.get(scope.depth - 1, root).inner
        key = (scope.name, scope.phase, scope.waiting)
        group = siblings.get(key)
        if group is None:
            group = siblings[key] = _Group()
        group.scopes.append(scope)
        if scope.end > scope.start:  # another thread can add a scope of no length at any moment
            latest_at_depth[scope.depth] = group
    return root


def _fold_spans(spans: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each stream's last span stays as it is, because it says when the frame's work ended."""
    by_stream: dict[str, list[dict[str, Any]]] = {}
    for span in spans:
        by_stream.setdefault(span["stream"], []).append(span)
    folded = []
    for *earlier, last in by_stream.values():
        if len(earlier) > 1:
            length = sum(span["execute_ms"] for span in earlier)
            gated = all(span["gated"] for span in earlier)
            earlier = [earlier[0] | {"execute_ms": length, "gated": gated, "calls": len(earlier)}]
        folded += [*earlier, last]
    return folded


def _entry(scopes: list["Scope"], origin: int) -> dict[str, Any]:
    """The first call's entry, with the others added to it."""
    entry = scopes[0].entry(origin)
    if len(scopes) > 1:
        entry["calls"] = len(scopes)
        entry["host_ms"] = sum([scope.end - scope.start for scope in scopes]) / MS
        if entry["phase"] == "execute":
            entry["execute_ms"] = scopes[0].own_execute / MS
    for scope in scopes[1:]:
        if scope.spans:
            _add_device_work(entry, scope.entry(origin))
            continue
        # Most scopes have no device work, and making an entry for each would double their cost.
        if executed := scope.own_execute:
            entry["execute_ms"] = entry.get("execute_ms", 0.0) + executed / MS
        if scope.nbytes is not None:
            entry["bytes"] = entry.get("bytes", 0) + scope.nbytes
        if scope.hidden:
            entry["hidden"] = True
    if "device" in entry:
        entry["device"] = _fold_spans(entry["device"])
    return entry


def _add_device_work(entry: dict[str, Any], call: dict[str, Any]) -> None:
    for key in _SUMMED:
        if key in call:
            entry[key] = entry.get(key, 0) + call[key]
    for key in _FLAGS:
        if key in call:
            entry[key] = call[key]
    if "device" in call:
        entry.setdefault("device", []).extend(call["device"])


def _entries_inside(outer: _Group, origin: int) -> Iterator[dict[str, Any]]:
    for group in outer.inner.values():
        yield _entry(group.scopes, origin)
        yield from _entries_inside(group, origin)


def folded_entries(scopes: list["Scope"], origin: int) -> list[dict[str, Any]]:
    """The log's entries for a frame's scopes. Each is followed by those inside it."""
    return list(_entries_inside(_group(scopes), origin))
