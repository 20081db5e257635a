"""What the number in a stamp stands for.

Each time that a scope is captured is a *site*. Site k begins with the stamp 2k and ends with 2k + 1.
"""

import math
import threading
import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Owner:
    """The recorder that owns some sites. Sites can be captured before it opens, and replayed after it has closed."""

    opened_at: float = math.inf
    closed_at: float = -math.inf
    labels: dict[tuple[str, ...], "Label"] = field(default_factory=dict)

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
    has_time: bool = False
    obstacle: str | None = None
    """Why the scope could not be stamped, if it could not."""


labels_by_site: list[Label] = []
_adding = threading.Lock()


def add_site(label: Label) -> int:
    """Add a site for the label, and return the number of its first stamp."""
    with _adding:
        labels_by_site.append(label)
        return 2 * (len(labels_by_site) - 1)
