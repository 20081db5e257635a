"""Remembers how each run of a sweep ended, so that the same command can go on from there."""

import json
from pathlib import Path
from typing import Any

from timing.log.reader import read_log
from timing.log.run import Run
from timing.support.errors import LogError
from timing.support.outputs import Claims, Kind, replacing, require_folder
from timing.support.text import decode
from warp_examples.errors import InputError

USABLE = ("done", "stopped")
"""The outcomes of runs whose logs count."""
_NAME = "sweep.json"


def claim_folder(folder: Path, claims: Claims) -> None:
    """Claim a sweep's folder, by claiming its main files. `Outcomes` checks that their contents are this sweep's."""
    require_folder(folder)
    for name in (_NAME, "results.csv", "report.html"):
        claims.claim(folder / name, Kind("a sweep's", is_own=lambda path: True))


class Outcomes:
    """The contents of sweep.json. A sweep continues an earlier one only if both have the same `setup`."""

    def __init__(self, folder: Path, setup: dict[str, Any]) -> None:
        self._path, self._setup = folder / _NAME, setup
        self._outcomes: dict[str, str] = {}
        self._seconds: dict[str, float] = {}
        self._unfinished: dict[str, int] | None = None
        if self._path.exists():
            try:
                saved = json.loads(decode(self._path.read_bytes()))
                earlier, self._outcomes = saved["setup"], dict(saved["outcomes"])
                self._seconds, self._unfinished = dict(saved.get("seconds", {})), saved.get("unfinished")
            except (ValueError, KeyError, TypeError, RecursionError):
                raise InputError(f"{self._path} is damaged; delete it, or choose another --output") from None
            if earlier != setup:
                raise InputError(
                    f"{folder} holds a sweep of another kind, example, command, scene, device or --frames; "
                    "choose another --output"
                )
        elif any(folder.glob("*.jsonl")) or any((folder / name).exists() for name in ("report.html", "results.csv")):
            raise InputError(f"{folder} holds logs or results that are not a sweep's; choose another --output")
        self._save()

    def _save(self) -> None:
        runs = {"outcomes": self._outcomes, "seconds": self._seconds, "unfinished": self._unfinished}
        with replacing(self._path) as file:
            file.write(json.dumps({"format": 1, "setup": self._setup, **runs}, indent=1).encode())

    def outcome(self, log: Path) -> str | None:
        """Return `done`, `stopped` or what went wrong, or None if the run has not been tried."""
        return self._outcomes.get(log.name)

    def run_of(self, log: Path) -> Run | None:
        """Return the run, if it ended well and its log can be read."""
        try:
            return read_log(log) if self.outcome(log) in USABLE else None
        except LogError:
            return None

    def seconds(self, log: Path) -> float | None:
        return self._seconds.get(log.name)

    def record(self, log: Path, outcome: str, seconds: float | None = None) -> None:
        self._outcomes[log.name] = outcome
        if seconds is not None:
            self._seconds[log.name] = seconds
        self._save()

    def begin(self, edit_times: dict[str, int]) -> None:
        """Begin a sweep of a user's program, keeping only the runs of an unfinished sweep of the same files."""
        if edit_times != self._unfinished:
            for name in self._outcomes:
                log = self._path.parent / Path(name).name
                log.unlink(missing_ok=True)
                log.with_suffix(".txt").unlink(missing_ok=True)
            self._outcomes, self._seconds = {}, {}
        self._unfinished = edit_times
        self._save()

    def finish(self) -> None:
        self._unfinished = None
        self._save()
