"""Runs an example on each number of ranks, for strong and for weak scaling, within a time budget."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from timing.log.job import Job, read_jobs
from timing.support.errors import LogError
from timing.support.units import counted
from warp_examples.domain.nccl import EXCHANGE
from warp_examples.scale.processes import execute
from warp_examples.scale.sweep import COMPILE_TIMEOUT, MODES, Setup, Sweep, say, seconds_in_frames

SCALINGS = ("strong", "weak")
_MOST_FRAMES = 100
_GRACE = 2.0  # How long the launcher has to end its ranks [s].
_COMPILING_PARTICLES = 2000  # few, yet enough to divide between two ranks


class Case(NamedTuple):
    particles: int
    """The count on all the ranks together."""
    ranks: int


class RankSweep(Sweep):
    """If `frames` is None, the budget decides how many frames each run has."""

    def __init__(self, setup: Setup, folder: Path, launcher: list[str], ranks: list[int], frames: int | None) -> None:
        chosen = {"launcher": launcher[1:], "exchange": os.environ.get(EXCHANGE)}
        settings = asdict(setup) | {"frames": frames} | {key: value for key, value in chosen.items() if value}
        super().__init__(setup.name, folder, settings)
        self._setup, self._launcher, self._ranks, self._frames = setup, launcher, ranks, frames

    def cases(self, scaling: str, count: int) -> list[Case]:
        return [Case(count if scaling == "strong" else count * ranks, ranks) for ranks in self._ranks]

    def _log_of(self, case: Case) -> Path:
        return self._log(case.particles, f"on-{case.ranks}")

    def _read(self, case: Case) -> Job | str:
        """Return the job of a run that ended well, or why its logs are of no use."""
        try:
            (job,) = read_jobs([self._outcomes.file_of(self._log_of(case))])
        except LogError as error:
            return f"no log: {error}"
        if job.size != case.ranks:
            return (
                f"wrong launcher: it started a job of {counted(job.size, 'rank')}, and not {case.ranks}. "
                "Use the launcher of the MPI that mpi4py loads."
            )
        if job.gaps:
            return f"no log: {job.gaps[0]}"
        if not all(run.frames.measured.count for run in job.runs):
            return "too slow: there was time only for the warm-up. Give a longer --budget."
        return job

    def result(self, case: Case) -> Job | str:
        """Return the case's job, or what went wrong."""
        outcome = self._outcomes.outcome(self._log_of(case)) or "not run"
        return self._read(case) if outcome == "done" else outcome

    def _command(self, case: Case) -> list[str]:
        # A lone rank would otherwise use every core, and be no measure for the others.
        return [*self._launcher, "-n", str(case.ranks), *self._setup.command(case.particles), "--threads", "1"]

    def _run_case(self, case: Case, frames: int, limit: float, kill_at: float) -> Job | str:
        start = time.monotonic()
        log = self._outcomes.choose_file(self._log_of(case))
        command = [*self._command(case), "--log", str(log), *MODES["sync"], "--frames", str(frames)]
        if self._frames is None:
            # A run that stops by itself gives figures, and one that is killed gives none. More ranks start more slowly.
            limit = min(limit, 0.8 * (kill_at - start) - 2 * self._overhead)
            command += ["--time-limit", f"{max(0.5, limit):.2f}"]
        self._outcomes.record(self._log_of(case), execute(command, kill_at - start, _GRACE))
        result, took = self.result(case), time.monotonic() - start
        if isinstance(result, Job):
            self._overhead = took - seconds_in_frames(result.runs[0])
        said = f"{result.runs[0].frames.count} frames in {took:.1f} s" if isinstance(result, Job) else result
        say(f"{case.particles:>13,} on {counted(case.ranks, 'rank'):<9} {said}")
        return result

    def _run_count(self, count: int, deadline: float, kill_at: float) -> None:
        """Run all the cases of one count. The first finds how many frames fit the time, and the others repeat them."""
        cases = list(dict.fromkeys(case for scaling in SCALINGS for case in self.cases(scaling, count)))
        frames: int | None = None
        for index, case in enumerate(cases):
            result = self.result(case)
            if isinstance(result, Job):
                say(f"{case.particles:>13,} on {counted(case.ranks, 'rank'):<9} kept from an earlier sweep")
            else:
                left = cases[index:]
                # More ranks may be no faster, so time is shared out by particles alone.
                for_frames = deadline - time.monotonic() - self._overhead * len(left)
                share = for_frames * case.particles / sum(other.particles for other in left)
                # One short run shortens the whole comparison, so a repeat may take time from later runs.
                limit = 0.7 * share if frames is None else max(3 * share, (kill_at - deadline) / len(left))
                result = self._run_case(case, frames or self._frames or _MOST_FRAMES, limit, kill_at)
            if isinstance(result, Job):
                frames = result.runs[0].frames.count

    def run(self, counts: list[int], budget: float) -> None:
        # Tiny runs fill the kernel cache, so that no count pays for compiling. A lone rank has kernels of its own.
        for ranks in sorted({min(ranks, 2) for ranks in self._ranks}):
            execute([*self._command(Case(_COMPILING_PARTICLES, ranks)), "--frames", "0"], COMPILE_TIMEOUT, _GRACE)
        super().run(counts, budget)
