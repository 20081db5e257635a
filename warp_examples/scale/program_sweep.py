"""Runs a user's program at each size, within a time budget."""

import time
from collections.abc import Callable
from pathlib import Path

from timing.log.run import Run
from timing.support.units import counted
from warp_examples.scale.ledger import USABLE, Ledger
from warp_examples.scale.program import Program, is_programs_own, program_name
from warp_examples.scale.sweep import LAST_CHANCE


class ProgramSweep:
    """Each size runs in sync mode, and then in async mode if its work went through a queue."""

    def __init__(
        self, program: Program, folder: Path, device_name: str, has_gpu: bool, say: Callable[[str], None]
    ) -> None:
        self.folder, self.name, self.device_name = folder, program_name(program.words), device_name
        self._program, self._say = program, say
        self.frame = program.frame
        self._runs_a_size = 2 if has_gpu else 1
        setup = {"command": program.words, "frame": program.frame, "device_name": device_name}
        self._ledger = Ledger(folder, setup)
        self._ledger.begin(program.edit_times())

    def _log(self, count: int, mode: str) -> Path:
        return self.folder / f"{count}-{mode}.jsonl"

    def _outcome(self, count: int, mode: str) -> str | None:
        return self._ledger.outcome(self._log(count, mode))

    def results(self, count: int) -> tuple[dict[str, Run], str]:
        found = (self._ledger.run_of(self._log(count, mode)) for mode in ("sync", "async"))
        outcomes = (self._outcome(count, "sync") or "not run", self._outcome(count, "async") or "done")
        status = next((outcome for outcome in outcomes if outcome not in USABLE), "done")
        return {run.mode: run for run in found if run}, status

    def was_stopped(self, count: int) -> bool:
        return "stopped" in (self._outcome(count, "sync"), self._outcome(count, "async"))

    def process_seconds(self, count: int) -> float | None:
        """From the start of its first run to the end, if that came by itself."""
        return self._ledger.seconds(self._log(count, "sync")) if self._outcome(count, "sync") == "done" else None

    def _run_once(self, count: int, mode: str, stop_at: float, kill_at: float) -> Run | None:
        log = self._log(count, mode)
        if self._ledger.outcome(log) in USABLE:
            self._say(f"{count:>13,} {mode:<8} kept from the sweep that was interrupted")
            return self._ledger.run_of(log)
        start = time.monotonic()
        outcome = self._program.run(count, mode, log, stop_at, kill_at)
        took = time.monotonic() - start
        self._ledger.record(log, outcome, took)
        run = self._ledger.run_of(log)
        if outcome in USABLE:
            outcome = f"{counted(run.frames.count, 'frame') if run else 'no timed work'} in {took:.1f} s"
        self._say(f"{count:>13,} {mode:<8} {outcome}")
        return run

    def run(self, counts: list[int], budget: float) -> None:
        """Time that one size does not use goes to the larger ones."""
        start = time.monotonic()
        for index, count in enumerate(counts):
            now, sizes_left = time.monotonic(), len(counts) - index
            share = (start + budget - now) / sizes_left
            run = self._run_once(count, "sync", now + share / self._runs_a_size, start + LAST_CHANCE * budget)
            if run and run.queued and not is_programs_own(run):
                self._run_once(count, "async", now + share, start + LAST_CHANCE * budget)
        self._ledger.finish()
