"""Remembers how each run of a sweep ended, so that the same command can go on from there."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from timing.log.reader import read_log
from timing.log.run import Run
from timing.support.claims import Claims, Kind, require_folder
from timing.support.errors import LogError
from timing.support.holds import is_held, newest_of, patiently, tell
from timing.support.outputs import head_of, remove_from, replacing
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


def _names_of_run(log: Path) -> str:
    return rf"{re.escape(log.stem)}(\.rank[0-9]+)?\.(jsonl|txt)"


class Outcomes:
    """The contents of sweep.json. A sweep continues an earlier one only if both have the same `setup`."""

    def __init__(self, folder: Path, setup: dict[str, Any]) -> None:
        self._path, self._setup = folder / _NAME, setup
        self._outcomes: dict[str, str] = {}
        self._seconds: dict[str, float] = {}
        self._unfinished: dict[str, int] | None = None
        self._stand_ins: dict[str, str] = {}
        if self._path.exists():
            newest = newest_of(self._path, lambda name: b'"setup"' in head_of(name, 64))
            try:
                saved = json.loads(decode(patiently(newest, newest.read_bytes)))
                self._stand_ins = dict(saved.get("stand_ins", {}))
                earlier, self._outcomes = saved["setup"], dict(saved["outcomes"])
                self._seconds, self._unfinished = dict(saved.get("seconds", {})), saved.get("unfinished")
            except (ValueError, KeyError, TypeError, RecursionError):
                raise InputError(f"{self._path} is damaged; delete it, or choose another --output") from None
            if earlier != setup:
                raise InputError(
                    f"{folder} holds a sweep of another kind, example, command, scene, device, exchange or flags; "
                    "choose another --output"
                )
        elif any(folder.glob("*.jsonl")) or any((folder / name).exists() for name in ("report.html", "results.csv")):
            raise InputError(f"{folder} holds logs or results that are not a sweep's; choose another --output")
        self._save()

    def _save(self) -> None:
        runs: dict[str, Any] = {"outcomes": self._outcomes, "seconds": self._seconds, "unfinished": self._unfinished}
        runs |= {"stand_ins": self._stand_ins} if self._stand_ins else {}
        with replacing(self._path) as file:
            file.write(json.dumps({"format": 1, "setup": self._setup, **runs}, indent=1).encode())

    def file_of(self, log: Path) -> Path:
        return log.with_name(self._stand_ins.get(log.name, log.name))

    def choose_file(self, log: Path) -> Path:
        """Return the log for a new run, which is another if an earlier try's file is held."""
        for number in itertools.count():
            file = log.with_suffix(f".{number}.jsonl") if number else log
            if not any(
                is_held(other) for other in log.parent.iterdir() if re.fullmatch(_names_of_run(file), other.name)
            ):
                break
        self._stand_ins.pop(log.name, None)
        if file != log:
            self._stand_ins[log.name] = file.name
            tell(f"{log} or a file beside it is open in another program, so this run's log is {file}")
        return file

    def outcome(self, log: Path) -> str | None:
        """Return `done`, `stopped` or what went wrong, or None if the run has not been tried."""
        return self._outcomes.get(log.name)

    def run_of(self, log: Path) -> Run | None:
        """Return the run, if it ended well and its log can be read."""
        try:
            return read_log(self.file_of(log)) if self.outcome(log) in USABLE else None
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
                remove_from(self._path.parent, _names_of_run(self.file_of(Path(name))), lambda file: True)
            self._outcomes, self._seconds = {}, {}
        self._unfinished = edit_times
        self._save()

    def finish(self) -> None:
        self._unfinished = None
        self._save()
