"""Runs cases as worlds: as many at once as suit the device, and with ranks, each rank its own share."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import warp as wp
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from timing.report.blocks import Note
from timing.report.terminal import show
from warp_examples.core.threads.cores import thread_limit
from warp_examples.core.turns import using
from warp_examples.dem.sweeps.cases import Case, Outcome, outcome_of
from warp_examples.dem.sweeps.journal import Journal
from warp_examples.dem.worlds.world import Plan, WorldError, shared_parts
from warp_examples.dem.worlds.worlds import Worlds
from warp_examples.domain.ranks import Ranks
from warp_examples.runner.signals import StopRequest

# Larger batches than these would be no faster, and a sweep that is killed loses its present batch.
_MOST_ROWS, _MOST_WORLDS, _MOST_FOR_A_THREAD = 4_000_000, 1024, 4
_USABLE_SHARE = 0.7  # of the free memory, which leaves room for lists to grow


@contextmanager
def _progress_bar(words: str, is_shown: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that shows the share that is done. Without a terminal, one line takes the bar's place."""
    has_terminal = bool(sys.stdout and sys.stdout.isatty())
    if is_shown and not has_terminal:
        show([Note(words)])
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(quiet=not (is_shown and has_terminal))) as bar:
        task = bar.add_task(words, total=1)
        yield lambda share: bar.update(task, completed=share)


class Runner:
    def __init__(
        self, device: wp.Device, threads: int | None, ranks: Ranks, journal: Journal, stop: StopRequest, quiet: bool
    ) -> None:
        self._device, self._ranks, self._journal, self._stop = device, ranks, journal, stop
        self._threads, self._is_shown = thread_limit(threads, device, ranks.size), not quiet and ranks.rank == 0
        self.cases: list[Case] = []
        """All that have been asked for, in order."""
        self.outcomes: dict[str, Outcome] = {}
        """By the key of each case that has been finished, on any rank."""

    def run(self, cases: Sequence[Case], purpose: str) -> list[Outcome]:
        """Return each case's outcome. If a stop is asked for, keep the worlds' states and raise `KeyboardInterrupt`."""
        self.cases += cases
        self._pool({case.key: kept for case in cases if (kept := self._journal.outcome_of(case))})
        left = list({case.key: case for case in cases if case.key not in self.outcomes}.values())
        own, ranks = left[self._ranks.rank :: self._ranks.size], self._ranks
        batches, done = self._batches(own, ranks.usable_memory(self._device)), 0
        words = f"{purpose}: {len(left):,} world{'s' * (len(left) != 1)}"
        words += f", and {len(cases) - len(left):,} done before" * (len(left) < len(cases))
        with _progress_bar(words, self._is_shown) as show_share:
            for turn in range(max(ranks.allgather(len(batches)))):
                found: dict[str, Outcome] = {}
                for batch in batches[turn : turn + 1]:
                    for share in self._running(batch, found):
                        show_share((done + share * len(batch)) / len(own))
                    done += len(batch)
                self._pool(found)
                if ranks.any(self._stop.made):
                    raise KeyboardInterrupt
            show_share(1.0)
        return [self.outcomes[case.key] for case in cases]

    def _pool(self, found: dict[str, Outcome]) -> None:
        for of_a_rank in self._ranks.allgather(found):
            self.outcomes |= of_a_rank

    def _batches(self, cases: Sequence[Case], free: int) -> list[list[Case]]:
        alike: dict[str, list[Case]] = {}
        for case in cases:
            alike.setdefault(repr(shared_parts(case.scene.resolved())), []).append(case)
        batches = []
        for group in alike.values():
            plan = Plan.of([case.scene for case in group], self._device, self._threads)
            most = _MOST_WORLDS if self._device.is_cuda else _MOST_FOR_A_THREAD * plan.threads
            most = min(most, _MOST_ROWS // max(plan.rows), int(_USABLE_SHARE * free) // max(plan.bytes_needed))
            length = math.ceil(len(group) / math.ceil(len(group) / max(1, most)))
            batches += [group[first : first + length] for first in range(0, len(group), length)]
        return batches

    def _running(self, batch: Sequence[Case], found: dict[str, Outcome]) -> Iterator[float]:
        """Run a batch, add its outcomes to `found`, and now and then yield the share that is done."""
        try:
            worlds = Worlds([self._journal.scene_of(case) for case in batch], self._device, threads=self._threads)
        except WorldError as error:
            causes = error.causes
        else:
            yield from self._finishing(worlds, batch, found)
            return
        found |= {batch[number].key: Outcome({}, f"could not start: {cause}") for number, cause in causes.items()}
        if rest := [case for case in batch if case.key not in found]:
            yield from self._running(rest, found)

    def _finishing(self, worlds: Worlds, batch: Sequence[Case], found: dict[str, Outcome]) -> Iterator[float]:
        worlds._pacer.warns_of_faults = False  # The table says why a world has stopped.
        is_finished = True
        with using(self._device):
            for share in worlds._running(None, [case.frames for case in batch]):
                if self._stop.made:
                    is_finished = False
                    break
                yield share
        faults = worlds.faults
        for number, (case, world) in enumerate(zip(batch, worlds, strict=True)):
            if is_finished or number in faults:
                found[case.key] = Outcome({}, f"stopped {faults[number]}") if number in faults else outcome_of(world)
                self._journal.keep_outcome(case, found[case.key])
            else:
                self._journal.keep_state(case, world)
