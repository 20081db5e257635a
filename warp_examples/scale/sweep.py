"""Runs each count in processes of its own, within a time budget."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from timing.log.run import Run
from warp_examples.scale.ledger import Ledger
from warp_examples.scale.processes import COMPILE_ALLOWANCE, execute, execute_by

MODES = {
    "sync": ["--timing", "sync", "--readback", "summary"],
    "async": ["--timing", "async", "--readback", "none"],
    "bounded": ["--timing", "async", "--readback", "none", "--max-in-flight", "2"],
}
LAST_CHANCE = 1.25  # budgets, after which a process is killed


@dataclass(frozen=True)
class Setup:
    """What must be the same for a sweep to go on from an earlier one."""

    module: str
    scene: str
    device: str
    device_name: str
    emulated_depth: int | None


def deadlines(counts: list[int], budget: float) -> Iterator[tuple[int, float, float]]:
    """Each count, when it should be done, and when it is killed. Time that one does not use goes to the larger ones."""
    start = time.monotonic()
    for index, count in enumerate(counts):
        now = time.monotonic()
        yield count, now + (start + budget - now) / (len(counts) - index), start + LAST_CHANCE * budget


def seconds_in_frames(run: Run) -> float:
    return (run.frames.measured.total("wall_ms") + run.frames.warmup.total("wall_ms") + run.drain_ms) / 1e3


class Sweep:
    def __init__(self, setup: Setup, folder: Path, queue_depth: int, say: Callable[[str], None]) -> None:
        self.setup, self.folder, self._say = setup, folder, say
        self._filling_frames = round(queue_depth * 1.3) + 12  # A frame may take only one slot.
        self._overhead = 3.0  # of starting a process [s]; replaced by what is seen
        self._ledger = Ledger(folder, asdict(setup))

    def log(self, count: int, mode: str) -> Path:
        return self.folder / f"{count}-{mode}.jsonl"

    def results(self, count: int) -> tuple[dict[str, Run], str]:
        runs = {mode: run for mode in MODES if (run := self._ledger.run_of(self.log(count, mode)))}
        failures = [self._ledger.outcome(self.log(count, mode)) or "not run" for mode in MODES if mode not in runs]
        return runs, failures[0] if failures else "done"

    @property
    def name(self) -> str:
        return f"{self.setup.module.removeprefix('warp_examples.')} {self.setup.scene}"

    @property
    def device_name(self) -> str:
        return self.setup.device_name

    def _command(self, count: int, mode: str) -> list[str]:
        setup = self.setup
        command = [sys.executable, "-m", setup.module, "--scene", setup.scene, "--device", setup.device, "--quiet"]
        if setup.emulated_depth:
            command += ["--emulate-queue", str(setup.emulated_depth)]
        return [*command, "--particles", str(count), "--log", str(self.log(count, mode)), *MODES[mode]]

    def _compile(self) -> None:
        """Fill the kernel cache with one tiny run, so that compiling is charged to no count."""
        command = [sys.executable, "-m", self.setup.module, "--scene", self.setup.scene, "--device", self.setup.device]
        execute([*command, "--particles", "64", "--frames", "0", "--quiet"], COMPILE_ALLOWANCE)

    def _run_count(self, count: int, deadline: float, last_chance: float) -> None:
        frames = self._filling_frames
        for done, mode in enumerate(MODES):
            run = self._ledger.run_of(self.log(count, mode))
            if run is None:
                start = time.monotonic()
                share = (deadline - start) / (len(MODES) - done) - self._overhead
                # The other modes repeat the sync run's frames, so their cost is known before it is queued.
                limit = max(0.5, share) * (1 if mode == "sync" else 2)
                command = [*self._command(count, mode), "--frames", str(frames), "--time-limit", f"{limit:.2f}"]
                outcome = execute_by(command, last_chance)
                self._ledger.record(self.log(count, mode), outcome)
                run = self._ledger.run_of(self.log(count, mode))
                took = time.monotonic() - start
                self._say(f"{count:>13,} {mode:<8} {f'{run.frames.count} frames in {took:.1f} s' if run else outcome}")
                if run is None:
                    return
                self._overhead = took - seconds_in_frames(run)
            if mode == "sync":
                frames = run.frames.count

    def run(self, counts: list[int], budget: float) -> None:
        self._compile()
        for count, deadline, last_chance in deadlines(counts, budget):
            self._run_count(count, deadline, last_chance)
