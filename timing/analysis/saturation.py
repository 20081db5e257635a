"""Why a timer around submission would jump: four causes that look alike from outside."""

from dataclasses import dataclass

import numpy as np

from timing.analysis.advice import at_line, for_a_full_queue, option
from timing.analysis.summary import summarize
from timing.analysis.verdict import unsure_by_frame
from timing.log.run import Run
from timing.log.table import FrameTable
from timing.support.units import counted, duration

_MATTERS = 0.05  # A cause that costs less than this share of the run's length is ignored.
_GROWTH = 1.5


@dataclass(frozen=True)
class Saturation:
    first_blocked_frame: int | None
    in_flight: int | None
    """Frames in flight at the first blocked frame."""
    naive_before_ms: float | None
    naive_after_ms: float | None
    execute_before_ms: float | None
    execute_after_ms: float | None


@dataclass(frozen=True)
class Finding:
    cause: str
    """`full queue`, `hidden synchronization`, `slow host` or `device work grew`."""
    cost_ms: float
    text: str


def naive_times(table: FrameTable) -> np.ndarray:
    """What a host timer around the submit scopes, with no synchronization, reads in each frame [ms]."""
    return table["submit_ms"] + table["blocked_ms"] + table["hidden_sync_ms"]


def _median(values: np.ndarray) -> float | None:
    return float(np.median(values)) if values.size else None


def saturation(run: Run) -> Saturation:
    table = run.frames.measured
    first = table.first_blocked
    after = table["frame"] >= (first["frame"] if first else np.inf)
    naive, execute = naive_times(table), table["execute_ms"]
    return Saturation(
        int(first["frame"]) if first else None,
        int(first["in_flight"]) if first else None,
        _median(naive[~after]),
        # The driver may let the host through in bursts, so the median would miss the stalls.
        float(naive[after].mean()) if after.any() else None,
        _median(execute[~after]),
        _median(execute[after]),
    )


def _full_queue(run: Run, table: FrameTable, length: float) -> Finding | None:
    blocked, found = table.total("blocked_ms"), saturation(run)
    if found.first_blocked_frame is None:
        return None
    since = table["frame"] >= found.first_blocked_frame
    lasted = since.sum() >= 3 and table["blocked_ms"][since].sum() > 0.5 * table["wall_ms"][since].sum()
    if blocked < _MATTERS * length and not lasted:
        return None
    queue = "The emulated launch queue" if run.emulated else "The launch queue"
    after = duration(found.naive_after_ms or 0.0)
    reading = f"jumps from {duration(found.naive_before_ms)} to {after}" if found.naive_before_ms else f"reads {after}"
    execute = duration(float(np.median(table["execute_ms"])))
    if run.mode == "async" or found.in_flight:
        where = f"filled at frame {found.first_blocked_frame}, with {counted(found.in_flight or 0, 'frame')} in flight"
    else:
        where = f"fills within one scope, from frame {found.first_blocked_frame} on"
    remedy = for_a_full_queue(run)
    text = f"{queue} {where}: an unsynchronized timer {reading}, while the device takes {execute} a frame. {remedy}"
    return Finding("full queue", blocked, text)


def _hidden_sync(run: Run, table: FrameTable, length: float) -> Finding | None:
    hidden = table.total("hidden_sync_ms")
    if hidden < _MATTERS * length:
        return None
    first = int(table["frame"][np.argmax(table["hidden_sync_ms"] > 0)])
    text = (
        f"A submit scope synchronizes, first in frame {first}: calls such as .numpy() or .item() waited "
        f"{duration(hidden)} in all for the device{at_line(run, 'waits')}, and left the queue empty. "
        "Move that call out of the scope, or make it less often."
    )
    return Finding("hidden synchronization", hidden, text)


def _slow_host(run: Run, table: FrameTable, length: float) -> Finding | None:
    own = table["submit_ms"] + table["other_ms"] - table["overhead_ms"] - table["allocate_ms"]
    usual = float(np.percentile(own, 10))
    # A host that takes no longer than the device may be waiting for it, in a way that no source sees.
    outlasts_device = own > 1.25 * (table["execute_ms"] - table["unsure_ms"]) if run.queued else True
    slow = (own > max(5 * usual, usual + 1.0)) & outlasts_device
    lost = float((own[slow] - usual).sum()) * table.count / own.size
    submit = float(np.median(table["submit_ms"]))
    if run.last("conditions").get("other_gpu_libraries") or table.total("unseen"):
        return None  # Waits that were not seen look the same.
    if lost >= _MATTERS * length:
        where = (
            f"The host itself was slow in {counted(slow.sum(), 'frame')}, from frame {table['frame'][slow][0]:.0f}, "
            f"by {duration(lost)} in all"
        )
    elif submit > 1.0 and table.total("submit_ms") > 0.5 * length and summarize(run).bound == "host":
        text = (
            f"The host takes {duration(submit)} a frame to hand work over, and none of that is waiting for the device."
        )
        return Finding("slow host", table.total("submit_ms"), text)
    else:
        return None
    if table.total("compile_ms") > 0.3 * lost:
        why = "it was compiling. Load modules before the loop, or warm up for longer."
    elif table.total("gc_ms") > 0.3 * lost:
        why = "it was collecting garbage. Make fewer objects in the loop, or call gc.freeze() before it."
    else:
        why = "the time went to its own code or a sleep. Move that out of the loop."
    return Finding("slow host", lost, f"{where}, and it was not waiting for the device: {why}")


def _device_grew(run: Run, table: FrameTable, length: float) -> Finding | None:
    execute = table["execute_ms"]
    part = max(3, execute.size // 10)
    if execute.size < 2 * part or table.total("unseen"):
        return None
    before, after = float(np.median(execute[:part])), float(np.median(execute[-part:]))
    # Between events, a host gap inside a scope lands in execute. Growth that it could explain is not counted.
    gaps = unsure_by_frame(run)
    explained = max(0.0, float(np.median(gaps[-part:]) - np.median(gaps[:part])))
    extra = float(np.maximum(execute - gaps - before, 0).sum()) * table.count / execute.size
    # Where light and heavy frames alternate, a median can land on either kind, so the halves must differ too.
    early, late = (float(half.mean()) for half in np.array_split(execute, 2))
    if after - explained < _GROWTH * before or late < 1.1 * early or extra < _MATTERS * length:
        return None
    text = (
        f"The device's work really grew, from {duration(before)} to {duration(after)} a frame. "
        f"That cost is in the kernels, not the timer: {option(run, '--kernels', 'kernels=True')} shows which."
    )
    return Finding("device work grew", extra, text)


def diagnose(run: Run) -> list[Finding]:
    """Every cause that cost the run a noticeable time, the costliest first."""
    table = run.frames.measured
    length = run.length_ms
    if not table.count or length <= 0:
        return []
    # Ranks must wait for their devices before they exchange, so that is no fault, and it keeps the queue short.
    of_the_queue = () if run.communicates else (_full_queue, _hidden_sync)
    found = (test(run, table, length) for test in (*of_the_queue, _slow_host, _device_grew))
    return sorted((finding for finding in found if finding), key=lambda finding: -finding.cost_ms)
