"""Running totals of the scopes that a program opens between its frames."""

from collections import Counter, defaultdict

from timing.log.records import Record
from timing.log.table import ALL_PHASES

_KEYS = ("wall_ms", *(f"{phase}_ms" for phase in ALL_PHASES))
_MOST_NAMES = 1_000


class PauseTotals:
    """A pause counts if it follows a frame and a measured frame follows it. Records must be added in order."""

    def __init__(self) -> None:
        self._counted: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        """Each key's total, by the scope's name. Scopes past the limit on names share the name None."""
        self._latest_pause: Counter[tuple[str, str | None]] = Counter()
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
                self._latest_pause[key, name if name in self._names else None] += value

    def add_frame(self, frame: Record) -> None:
        self._follows_frame = True
        if self._latest_pause:
            if not frame["warmup"]:
                for (key, name), value in self._latest_pause.items():
                    self._counted[key][name] += value
            self._latest_pause.clear()

    def total(self, key: str) -> float:
        return self._counted[key].total()

    def costliest(self, key: str) -> tuple[str, float]:
        """The name of the scope with the largest total of that key, and the total."""
        return next(((name, total) for name, total in self._counted[key].most_common() if name is not None), ("", 0.0))
