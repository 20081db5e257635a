"""The whole scene as rank 0's outputs see it. They query it like one solver, and the other ranks answer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import warp as wp

from warp_examples.core.scenery import Scenery
from warp_examples.core.simulation import Reader

Result = TypeVar("Result")
_DONE = "done"


class WholeView:
    """Stands in for a `Simulation` inside `lead`. `read` makes this rank's copies from its device."""

    def __init__(self, solver: Any, read: Reader) -> None:
        self._solver, self._ranks, self._scenery = solver, solver.ranks, solver.scenery()
        self._answers: dict[str, Callable[..., Any]] = {
            "snapshot": lambda: solver.snapshot(read, everywhere=False),
            "contacts": lambda: solver.contacts(everywhere=False),
            "fields": lambda box, cell: solver.fields(box, cell, read),
            "points": lambda field: solver.gather_points(field, read),
            "walls": lambda: self._scenery.states(solver.time),
            "stresses": lambda: self._scenery.read_stresses(),
            "measure stresses": lambda: self._scenery.measure_stresses(),
        }

    def lead(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work, and the others answer its questions until it is done. All return its result."""
        if self._ranks.rank == 0:
            result = work()
            self._ranks.bcast((_DONE, result))
            return result
        while True:
            question, argument = self._ranks.bcast(None)
            if question == _DONE:
                return argument  # type: ignore[no-any-return]
            self._answers[question](*argument)

    def _ask(self, question: str, *arguments: Any) -> Any:
        self._ranks.bcast((question, arguments))
        return self._answers[question](*arguments)

    def __getattr__(self, name: str) -> Any:
        """Forward what every rank knows, such as the time and the count, to the solver."""
        return getattr(self._solver, name)

    def snapshot(self, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        return dict(self._ask("snapshot"))

    def contacts(self) -> dict[str, np.ndarray]:
        return dict(self._ask("contacts"))

    def fields(self, box: Any, cell: Any, read: Reader = wp.array.numpy) -> dict[str, np.ndarray]:
        return dict(self._ask("fields", box, cell))

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        whole = self._ask("points", field)
        points[: self._solver.count].assign(whole["points"])
        values[: self._solver.count].assign(whole["values"])

    def scenery(self) -> Scenery:
        questions = {"read_states": "walls", "read_stresses": "stresses", "measure_stresses": "measure stresses"}
        asked: dict[str, Any] = {
            name: partial(self._ask, question) for name, question in questions.items() if getattr(self._scenery, name)
        }
        return replace(self._scenery, **asked)
