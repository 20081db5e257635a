"""Pairs stamps into runs of captured scopes."""

from array import array
from bisect import bisect_right

import numpy as np

from timing.clocks.stamps.ring import FIRST_ALIGNING
from timing.recording.graphs.sites import SiteTable, labels_by_site

_MOST_ONE_BY_ONE = 48  # For more stamps than this, NumPy is quicker than a loop.


class PairedRuns:
    """Runs in order of their starts, as columns. The times are on the device's own clock."""

    def __init__(self, table: SiteTable) -> None:
        self._table, self._stamps_read = table, 0
        # A run's order is the count of stamps before its first. It sorts the runs that begin in the same tick.
        self._columns = self.starts, self.ends, self.sites, self._orders = [array("q") for _ in range(4)]
        self.begun: dict[int, tuple[int, int]] = {}
        """The start and the order of each site that has not ended."""

    def add(self, stamps: np.ndarray) -> None:
        (self._add_each if len(stamps) <= _MOST_ONE_BY_ONE else self._add_all)(stamps)
        self._stamps_read += len(stamps)

    def _add_each(self, stamps: np.ndarray) -> None:
        for order, (number, time) in enumerate(stamps.tolist(), self._stamps_read):
            if number >= FIRST_ALIGNING:
                continue
            site = number >> 1
            if not number & 1:
                self.begun[site] = time, order
            elif (begun := self.begun.pop(site, None)) and self._table.owner.reports(labels_by_site[site]):
                at = bisect_right(self.starts, begun[0])
                while at and (self.starts[at - 1], self._orders[at - 1]) > begun:
                    at -= 1
                run, new = array("q", (begun[0], time, site, begun[1])), slice(at, at)
                starts, ends, sites, orders = self._columns  # With no call in the next line, no Ctrl-C can divide it.
                starts[new], ends[new], sites[new], orders[new] = run[:1], run[1:2], run[2:3], run[3:]

    def _add_all(self, stamps: np.ndarray) -> None:
        begun = np.array([(2 * site, *rest) for site, rest in self.begun.items()], np.int64).reshape(-1, 3)
        kept = np.flatnonzero(stamps[:, 0] < FIRST_ALIGNING)
        fresh = stamps[:, 0][kept], stamps[:, 1][kept], kept + self._stamps_read
        numbers, times, orders = map(np.concatenate, zip(begun.T, fresh, strict=True))
        by_site = np.sort(numbers >> 1 << 32 | np.arange(len(numbers))) & 0xFFFF_FFFF
        ranked = numbers[by_site]
        # A first stamp pairs with its site's next stamp if that is an end, and stays open if the site has no more.
        is_first, step = ranked & 1 == 0, np.append(ranked[1:], FIRST_ALIGNING) - ranked
        still_open = by_site[is_first & (step > 1)].tolist()
        self.begun = {int(numbers[at]) >> 1: (int(times[at]), int(orders[at])) for at in still_open}
        pairs = np.flatnonzero(is_first & (step == 1))
        pairs = pairs[self._table.is_reported(ranked[pairs] >> 1)]
        first, last = by_site[pairs], by_site[pairs + 1]
        runs = times[first], times[last], numbers[first] >> 1, orders[first]
        columns = [np.concatenate(both) for both in zip(self._columns, runs, strict=True)]
        in_order = np.argsort(columns[3])
        in_order = in_order[np.argsort(columns[0][in_order], kind="stable")]
        arrays = [array("q", column[in_order].tobytes()) for column in columns]
        self._columns = self.starts, self.ends, self.sites, self._orders = arrays

    def remove(self, where: slice | int) -> None:
        del self.starts[where], self.ends[where], self.sites[where], self._orders[where]
