"""What a log's records have in common. `timing run` imports this before the program, so it loads no NumPy."""

from datetime import UTC, datetime
from typing import Any

FORMAT = 3
"""A reader of format 2 would miss the phase `upload`, and would take a span's `execute_ms` for its extent."""
Record = dict[str, Any]
OUTSIDE_SCOPES = "outside scopes"
CALL_NAMES = {"wait": "synchronize", "readback": "copy to host", "upload": "copy to device", "allocate": "allocate"}
"""What the log calls the scope of a call that the program did not mark, by its phase."""


def first_record(device: Record, settings: Record) -> Record:
    started = datetime.now(UTC).isoformat(timespec="seconds")
    return {"type": "run", "format": FORMAT, **device, **settings, "started": started}


def span_end(span: Record) -> float:
    """When a span finished on the device [ms]. Before format 3 a span had no gaps, and no `end_ms`."""
    return float(span["end_ms"] if "end_ms" in span else span["start_ms"] + span["execute_ms"])


def other_card(frame: Record, alias: str) -> str | None:
    """The card that did most of a frame's work, if the card `alias` did none of it."""
    busy: dict[str, float] = {}
    for scope in frame.get("scopes", ()):
        for span in scope.get("device", ()):
            card = span["stream"].partition(" ")[0]
            busy[card] = busy.get(card, 0.0) + span["execute_ms"]
    return None if alias in busy else max(busy, key=busy.__getitem__, default=None)


def device_ends(frame: Record) -> list[float]:
    """When each span of a frame's record finished on the device [ms]."""
    return [span_end(span) for scope in frame.get("scopes", ()) for span in scope.get("device", ())]


def all_scopes(frame: Record) -> list[Record]:
    """A frame's scopes, and then those that ran inside its graphs, which take none of the host's time."""
    in_graphs = [
        {"phase": "execute", **scope, "host_ms": 0.0, "captured": True} for scope in frame.get("graph_scopes", ())
    ]
    return [*frame.get("scopes", ()), *in_graphs]
