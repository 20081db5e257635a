"""Running totals of the scopes that a program opens between its frames."""

from collections import Counter, defaultdict

from timing.log.records import Record
from timing.log.table import ALL_PHASES

_KEYS = ("wall_ms", *(f"{phase}_ms" for phase in ALL_PHASES))
_MOST_NAMES = 1_000


class PauseTotals:
    """The times of a run's asides, by the name of each one's outermost scope. Records must be added in order.

    An aside counts if it lies between two frames, of which the second is measured. The name None stands for the asides
    that have no scope, and for all the names past the limit.
    """

    def __init__(self) -> None:
        self.by_name: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._latest_pause: Counter[tuple[str | None, str]] = Counter()
        self._names: set[str | None] = set()
        self._follows_frame = False

    def add_aside(self, aside: Record) -> None:
        if not self._follows_frame:
            return
        name = next((scope["name"] for scope in aside.get("scopes", ())), None)
        if len(self._names) < _MOST_NAMES:
            self._names.add(name)
        for key in _KEYS:
            if value := aside.get(key):
                self._latest_pause[name if name in self._names else None, key] += value

    def add_frame(self, frame: Record) -> None:
        self._follows_frame = True
        if self._latest_pause:
            if not frame["warmup"]:
                for (name, key), value in self._latest_pause.items():
                    self.by_name[name][key] += value
            self._latest_pause.clear()

    def total(self, key: str) -> float:
        return sum(totals[key] for totals in self.by_name.values())

    def costliest(self, key: str) -> tuple[str, float]:
        """The name of the scope with the largest total of that key, and the total."""
        named = ((name, totals[key]) for name, totals in self.by_name.items() if name is not None)
        return max(named, key=lambda item: item[1], default=("", 0.0))
