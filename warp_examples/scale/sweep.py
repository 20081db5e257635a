"""Runs each count in processes of its own, within a time budget."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from timing.commands import BAD_INPUT
from timing.errors import LogError
from timing.log.reader import read_log
from timing.log.run import Run
from warp_examples.errors import InputError
from warp_examples.files.atomic import replacing

MODES = {
    "sync": ["--timing", "sync", "--readback", "summary"],
    "async": ["--timing", "async", "--readback", "none"],
    "bounded": ["--timing", "async", "--readback", "none", "--max-in-flight", "2"],
}
_SLOTS_A_FRAME = 3  # the graph and the recorder's two events
_COMPILE_ALLOWANCE = 90.0  # [s]
_LEDGER = "sweep.json"


@dataclass(frozen=True)
class Setup:
    """What must be the same for a sweep to go on from an earlier one."""

    module: str
    scene: str
    device: str
    device_name: str
    emulated_depth: int | None


class Sweep:
    def __init__(self, setup: Setup, folder: Path, queue_depth: int, say: Callable[[str], None]) -> None:
        self.setup, self.folder, self._say = setup, folder, say
        self._filling_frames = round(queue_depth / _SLOTS_A_FRAME * 1.3) + 12
        self._overhead = 3.0  # of starting a process [s]; replaced by what is seen
        self.outcomes: dict[str, str] = {}
        """For each log's name, `done`, or what went wrong."""
        ledger = folder / _LEDGER
        if ledger.exists():
            try:
                saved = json.loads(ledger.read_text(encoding="utf-8-sig"))
                earlier, self.outcomes = saved["setup"], dict(saved["outcomes"])
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{ledger} is damaged; delete it, or choose another --output") from None
            if earlier != asdict(setup):
                raise InputError(f"{folder} holds a sweep of another example, scene or device; choose another --output")
        elif any(folder.glob("*.jsonl")) or any((folder / name).exists() for name in ("report.html", "results.csv")):
            raise InputError(f"{folder} holds logs or results that are not a sweep's; choose another --output")
        self._save()

    def _save(self) -> None:
        with replacing(self.folder / _LEDGER) as file:
            file.write(
                json.dumps({"format": 1, "setup": asdict(self.setup), "outcomes": self.outcomes}, indent=1).encode()
            )

    def log(self, count: int, mode: str) -> Path:
        return self.folder / f"{count}-{mode}.jsonl"

    def outcome(self, count: int, mode: str) -> str | None:
        return self.outcomes.get(self.log(count, mode).name)

    def result(self, count: int, mode: str) -> Run | None:
        try:
            return read_log(self.log(count, mode)) if self.outcome(count, mode) == "done" else None
        except LogError:
            return None

    def _command(self, count: int, mode: str) -> list[str]:
        setup = self.setup
        command = [sys.executable, "-m", setup.module, "--scene", setup.scene, "--device", setup.device, "--quiet"]
        if setup.emulated_depth:
            command += ["--emulate-queue", str(setup.emulated_depth)]
        return [*command, "--particles", str(count), "--log", str(self.log(count, mode)), *MODES[mode]]

    def _execute(self, command: list[str], patience: float) -> str:
        # A session of its own keeps the terminal's Ctrl-C from the child, which is killed along with its queue.
        options = {"capture_output": True, "text": True, "errors": "replace", "start_new_session": True}
        try:
            done = subprocess.run(command, timeout=patience, check=False, **options)  # type: ignore[call-overload]
        except subprocess.TimeoutExpired:
            return f"timed out after {patience:.0f} s"
        if done.returncode == 0:
            return "done"
        last = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1].removeprefix("error: ")
        if "largest count that fits" in last or "out of memory" in last:
            return f"out of memory: {last}"
        if done.returncode < 0:
            return f"crashed: {signal.strsignal(-done.returncode)}"
        return f"{'refused' if done.returncode == BAD_INPUT else 'crashed'}: {last}"

    def compile(self) -> None:
        """Fill the kernel cache with one tiny run, so that compiling is charged to no count."""
        command = [sys.executable, "-m", self.setup.module, "--scene", self.setup.scene, "--device", self.setup.device]
        self._execute([*command, "--particles", "64", "--frames", "0", "--quiet"], _COMPILE_ALLOWANCE)

    def _run_count(self, count: int, deadline: float, last_chance: float) -> None:
        frames = self._filling_frames
        for done, mode in enumerate(MODES):
            run = self.result(count, mode)
            if run is None:
                start = time.monotonic()
                share = (deadline - start) / (len(MODES) - done) - self._overhead
                # The other modes repeat the sync run's frames, so their cost is known before it is queued.
                limit = max(0.5, share) * (1 if mode == "sync" else 2)
                command = [*self._command(count, mode), "--frames", str(frames), "--time-limit", f"{limit:.2f}"]
                outcome = (
                    self._execute(command, last_chance - start) if start < last_chance else "not run: no time was left"
                )
                self.outcomes[self.log(count, mode).name] = outcome
                self._save()
                run = self.result(count, mode)
                took = time.monotonic() - start
                self._say(f"{count:>13,} {mode:<8} {f'{run.frames.count} frames in {took:.1f} s' if run else outcome}")
                if run is None:
                    return
                framed = run.frames.measured.total("wall_ms") + run.frames.warmup.total("wall_ms") + run.drain_ms
                self._overhead = took - framed / 1e3
            if mode == "sync":
                frames = run.frames.count

    def run(self, counts: list[int], budget: float) -> None:
        """Time that one count does not use goes to the larger ones. Nothing outlasts 1.25 budgets."""
        start = time.monotonic()
        for index, count in enumerate(counts):
            now = time.monotonic()
            self._run_count(count, now + (start + budget - now) / (len(counts) - index), start + 1.25 * budget)
