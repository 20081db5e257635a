"""Frames as columns of numbers, in bounded memory."""

import struct
from array import array
from operator import itemgetter
from typing import Any

import numpy as np

PHASES = ("submit", "blocked", "execute", "wait", "readback", "render", "other")
"""The phases that every log has."""
ALL_PHASES = ("submit", "blocked", "execute", "wait", "readback", "upload", "render", "communicate", "other")
REQUIRED = ("frame", "wall_ms", *(f"{phase}_ms" for phase in PHASES), "in_flight")
OPTIONAL = (
    "start_ms",
    "idle_ms",
    "readback_bytes",
    "hidden_sync_ms",
    "compile_ms",
    "gc_ms",
    "ungated",
    "untimed_launches",
    "overhead_ms",
    "unsure_ms",
    "overlapped_readback_ms",
    "thread_wait_ms",
    "communicate_ms",
    "rank_wait_ms",
    "communicate_bytes",
    "launches",
    "upload_ms",
    "upload_bytes",
    "overlapped_upload_ms",
    "allocate_ms",
    "allocations",
    "idle_wait_ms",
    "logging_ms",
    "unseen",
    "idle_gc_ms",
    "overlapped_communicate_ms",
    "exposed_communicate_ms",
    "hidden_communicate_ms",
    "hidden_rank_wait_ms",
)
COLUMNS = REQUIRED + OPTIONAL
_INDEX = {name: index for index, name in enumerate(COLUMNS)}
_row_of = itemgetter(*COLUMNS)
_pack = struct.Struct(f"{len(COLUMNS)}d").pack
_ZEROS = dict.fromkeys(OPTIONAL, 0)
_BATCH = 512 * len(COLUMNS)


class FrameTable:
    """Keeps every frame up to `limit`, then an even random sample. Totals and peaks stay exact."""

    def __init__(self, limit: int) -> None:
        self.count = 0
        self._limit = limit
        self._fresh = array("d")
        self._batches: list[np.ndarray] = []
        self._folded = 0
        self._totals = np.zeros(len(COLUMNS))
        self._peaks = np.zeros(len(COLUMNS))
        self._first_blocked: dict[str, float] | None = None
        self._random = np.random.default_rng(0)

    def add(self, record: dict[str, Any]) -> None:
        self._fresh.frombytes(_pack(*_row_of(_ZEROS | record)))
        self.count += 1
        if len(self._fresh) >= _BATCH:
            self._fold()

    def _fold(self) -> None:
        if not self._fresh:
            return
        rows = np.array(self._fresh).reshape(-1, len(COLUMNS))
        self._fresh = array("d")
        self._totals += rows.sum(axis=0)
        self._peaks = np.maximum(self._peaks, rows.max(axis=0))
        if self._first_blocked is None and (blocked := np.flatnonzero(rows[:, _INDEX["blocked_ms"]])).size:
            self._first_blocked = dict(zip(COLUMNS, rows[blocked[0]].tolist(), strict=True))
        free_rows = max(0, self._limit - self._folded)
        if free_rows:
            self._batches.append(rows[:free_rows])
        if len(rows) > free_rows:  # reservoir sampling
            slots = self._random.integers(self._folded + np.arange(free_rows, len(rows)) + 1)
            self._rows()[slots[slots < self._limit]] = rows[free_rows:][slots < self._limit]
        self._folded += len(rows)

    def _rows(self) -> np.ndarray:
        if len(self._batches) != 1:
            self._batches = [np.concatenate([np.empty((0, len(COLUMNS))), *self._batches])]
        return self._batches[0]

    @property
    def sampled(self) -> bool:
        return self.count > self._limit

    @property
    def first_blocked(self) -> dict[str, float] | None:
        self._fold()
        return self._first_blocked

    def __getitem__(self, name: str) -> np.ndarray:
        """One column of the frames that were kept, in frame order."""
        self._fold()
        rows = self._rows()
        column = rows[:, _INDEX[name]]
        return column[np.argsort(rows[:, _INDEX["frame"]])] if self.sampled else column

    def seen(self, name: str) -> np.ndarray:
        """Return one column, but for `execute_ms` without the frames that may lack work, unless all may."""
        is_partly_seen = name == "execute_ms" and 0 < self.total("unseen") < self.count and not self["unseen"].all()
        return self[name][self["unseen"] == 0] if is_partly_seen else self[name]

    def total(self, name: str) -> float:
        self._fold()
        return float(self._totals[_INDEX[name]])

    def peak(self, name: str) -> float:
        self._fold()
        return float(self._peaks[_INDEX[name]])
