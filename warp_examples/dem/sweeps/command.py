"""The command line's `--vary`, `--table` and `--match`. `batches.py` runs the worlds, and `calibration.py` searches."""

import itertools
import math
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import warp as wp

from timing.report.blocks import Block, Note
from timing.report.terminal import show
from timing.support.claims import Claims
from timing.support.holds import written_as
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.sweeps import reporting
from warp_examples.dem.sweeps.cases import Case, make_case, units_of
from warp_examples.dem.sweeps.journal import Journal
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError, SimulationError
from warp_examples.runner.example import Example
from warp_examples.runner.signals import StopRequest
from warp_examples.runner.variations import Target, Variation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _with_titles(targets: Sequence[Target], scene: Scene) -> list[Target]:
    """Return the targets under the names of the results that they mean. A report may also go by its quantity."""

    def plain(name: str) -> str:
        return name.replace("_", " ").casefold()

    names, titled = list(units_of(scene)), list[Target]()
    for target in targets:
        meant = [name for name in names if name == target.name] or [
            name for name in names if plain(name) == plain(target.name)
        ]
        meant = meant or [report.title for report in scene.reports if plain(report.quantity) == plain(target.name)]
        if len(meant) != 1:
            problem = "could mean several reports" if meant else "is no result of this scene"
            raise InputError(f"--match: {target.name!r} {problem}; choose from {', '.join(map(repr, meant or names))}")
        if meant[0] in [earlier.name for earlier in titled]:
            raise InputError(f"--match gives {meant[0]!r} twice")
        titled.append(target._replace(name=meant[0]))
    return titled


class _Sweep:
    def __init__(
        self, example: Example, options: Namespace, device: wp.Device, ranks: Ranks, stop: StopRequest
    ) -> None:
        from warp_examples.dem.sweeps.batches import Runner  # Its progress bar is slow to import.

        self._example, self._options, self._device, self._stop = example, options, device, stop
        self._journal, self._is_first = Journal(options.table), ranks.rank == 0
        self._runner = Runner(device, options.threads, ranks, self._journal, stop, options.quiet)
        self._units: dict[str, str] = {}
        # With `--match`, these are only checked: the ends of the ranges must make scenes.
        keys, lists = [own.key for own in options.vary], [own.values for own in options.vary]
        self._grid = self._cases(dict(zip(keys, values, strict=True)) for values in itertools.product(*lists))
        self._targets = _with_titles(options.match, self._grid[0].scene)
        self._plot_path = options.table and options.table.with_suffix(".png")

    def _cases(self, values: Iterable[Mapping[str, Any]]) -> list[Case]:
        cases = [make_case(self._example, self._options, self._device, own) for own in values]
        for case in cases:
            self._units |= units_of(case.scene)
        return cases

    @property
    def _rows(self) -> reporting.Rows:
        return [(case, self._runner.outcomes.get(case.key)) for case in self._runner.cases]

    def run(self) -> None:
        table = self._options.table
        with Claims({path for case in self._grid for path in case.inputs}) as claims, self._stop:
            if table and self._is_first:
                claims.claim(table, reporting.TABLE)
                claims.claim(self._plot_path, reporting.PLOT)
            try:
                failure = self._match() if self._targets else self._run_grid()
            except KeyboardInterrupt:
                self._report_stop()
                raise
            self._journal.close(self._runner.cases)
        if failure:
            raise SimulationError(failure)

    def _run_grid(self) -> str | None:
        from warp_examples.dem.sweeps.plots import sweep_plot

        outcomes = self._runner.run(self._grid, "Sweeping")
        shown = reporting.shown_results(self._rows, self._units, bool(self._options.table))
        self._report([shown], lambda: sweep_plot(list(zip(self._grid, outcomes, strict=True)), self._units))
        has_any = any(math.isfinite(value) for outcome in outcomes for value in outcome.results.values())
        return None if has_any else "no world gave a result"

    def _match(self) -> str | None:
        from warp_examples.dem.sweeps.calibration import Calibration
        from warp_examples.dem.sweeps.plots import calibration_plot

        # The scene's own seed is left for the user to check the values with.
        options = self._options
        seeds = itertools.count(1 + options.set.get("seed", options.seed or self._grid[0].scene.seed))

        def run(values: list[dict[str, float]], purpose: str) -> np.ndarray:
            outcomes = self._runner.run(self._cases(own | {"seed": next(seeds)} for own in values), purpose)
            return np.array([[outcome[target.name] for target in self._targets] for outcome in outcomes])

        try:
            search = Calibration([self._with_kind(own) for own in options.vary], self._targets, run)
        except SimulationError:
            self._report([])
            raise
        self._report(reporting.shown_calibration(search, self._units), lambda: calibration_plot(search, self._units))
        return None if search.fits else reporting.why_none_fits(search, self._units)

    def _with_kind(self, variation: Variation) -> Variation:
        """Find out whether the scene takes only whole numbers for this key."""
        try:
            if all(isinstance(value, int) for value in variation.values):
                self._cases([self._grid[0].values | {variation.key: min(variation.values) + 0.5}])
        except InputError:
            return variation._replace(is_whole=True)
        return variation

    def _report(
        self, blocks: Sequence[Block], plot: Callable[[], "Figure"] | None = None, is_stopped: bool = False
    ) -> None:
        if not self._is_first:
            return
        for note in reporting.notes_on(self._rows):
            warnings.warn(note, stacklevel=2)
        show(blocks)
        table = self._options.table  # An earlier, finished table stays until this one is finished too.
        if table and self._runner.outcomes and (not is_stopped or not reporting.is_finished_table(table)):
            reporting.write_results(table, self._rows, list(self._units))
            if plot:
                reporting.write_plot(self._plot_path, plot())
            if not self._options.quiet:
                show(Note(f"Wrote {written_as(path)}") for path in [table, *[self._plot_path] * bool(plot)])

    def _report_stop(self) -> None:
        has_table = bool(self._options.table)
        blocks: list[Block] = (
            [] if has_table or not self._runner.outcomes else [reporting.shown_results(self._rows, self._units, False)]
        )
        words = f"{self._journal.folder} has the work so far; run the same command to go on."
        self._report(
            [*blocks, Note(f"Stopped. {words if has_table else 'With --table, a sweep can go on later.'}")],
            is_stopped=True,
        )


def sweep(example: Example, options: Namespace, device: wp.Device, ranks: Ranks, stop: StopRequest) -> None:
    _Sweep(example, options, device, ranks, stop).run()
