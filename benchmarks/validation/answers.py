"""A measured value beside its known answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Answer:
    name: str
    measured: float
    expected: float
    tolerance: float
    """A fraction of `expected`; or absolute, where that is 0."""

    @property
    def error(self) -> float:
        return self.measured / self.expected - 1 if self.expected else self.measured

    @property
    def met(self) -> bool:
        return abs(self.error) <= self.tolerance


@dataclass
class Result:
    answers: list[Answer] = field(default_factory=list)
    draw: Callable[[Any], None] | None = None
    """Draws the case on matplotlib axes."""
    remark: str = ""
    """A sentence for under the table; or, with no answers, why there are none."""

    @property
    def misses(self) -> list[Answer]:
        return [answer for answer in self.answers if not answer.met]
