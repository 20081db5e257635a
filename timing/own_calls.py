"""Keeps the timer's own driver calls from being taken for the program's."""

import threading
from collections.abc import Callable
from typing import Any


class Nesting(threading.local):
    """Counts how many `with` blocks of it this thread is inside."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


own_calls = Nesting()
"""Inside `with own_calls:`, sources ignore this thread's calls."""


def own_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The same for one call, at half the cost."""
    own_calls.depth += 1
    try:
        return function(*arguments)
    finally:
        own_calls.depth -= 1
