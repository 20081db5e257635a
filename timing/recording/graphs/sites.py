"""What the number in a stamp stands for.

Each time that a scope is captured is a *site*. Site k begins with the stamp 2k and ends with 2k + 1.
"""

import math
import threading
import time
from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Owner:
    """The recorder that owns some sites. Sites can be captured before it opens, and replayed after it has closed."""

    opened_at: float = math.inf
    closed_at: float = -math.inf
    labels: dict[tuple[object, ...], "Label"] = field(default_factory=dict)

    def open(self) -> None:
        self.opened_at, self.closed_at = time.perf_counter(), math.inf

    def close(self) -> None:
        self.closed_at = time.perf_counter()

    def reports(self, label: "Label") -> bool:
        """Whether this recorder reports the label. Another's labels are left to it if both were open together."""
        return label.owner is self or label.owner.closed_at < self.opened_at


@dataclass(eq=False)
class Label:
    """What a recorder's sites of one name, and inside the same scopes, have in common."""

    path: tuple[str, ...]
    """The names of the captured scopes around it, and last its own."""
    owner: Owner
    communicates: bool = False
    waiting: bool = False
    sites: dict[int, int] = field(default_factory=dict)
    """The bytes that each of its sites moves. The first site's number also stands for the label."""
    obstacle: str | None = None
    """Why the scope could not be stamped, if it could not."""


labels_by_site: list[Label] = []
_adding = threading.Lock()


def add_site(label: Label, nbytes: int) -> int:
    """Add a site for the label, and return the number of its first stamp."""
    with _adding:
        label.sites[len(labels_by_site)] = nbytes
        labels_by_site.append(label)
        return 2 * (len(labels_by_site) - 1)


class SiteTable:
    """Looks up many sites at once, for the recorder `owner`."""

    def __init__(self, owner: Owner) -> None:
        self.owner, self._columns = owner, np.empty((2, 0), np.int64)

    def look_up(self, sites: np.ndarray) -> np.ndarray:
        """Return the numbers of the sites' labels, and their bytes."""
        if new := labels_by_site[(known := self._columns.shape[1]) :]:
            rows = [(next(iter(label.sites)), label.sites[site]) for site, label in enumerate(new, known)]
            self._columns = np.hstack((self._columns, np.transpose(rows)))
        return self._columns.take(sites, axis=1)

    def labels_among(self, numbers: np.ndarray) -> dict[int, Label]:
        return {number: labels_by_site[number] for number in np.bincount(numbers).nonzero()[0].tolist()}

    def is_reported(self, sites: np.ndarray) -> np.ndarray:
        numbers, is_kept = self.look_up(sites)[0], np.ones(len(sites), bool)
        for number, label in self.labels_among(numbers).items():
            if not self.owner.reports(label):
                is_kept &= numbers != number
        return is_kept
