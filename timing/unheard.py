"""Keeps the timer's own driver calls from being taken for the program's."""

import threading
from collections.abc import Callable
from typing import Any


class _Unheard(threading.local):
    """Inside `with unheard:`, sources ignore this thread's calls."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


unheard = _Unheard()


def call_unheard(function: Callable[..., Any], *arguments: Any) -> Any:
    """The same for one call, at half the cost."""
    unheard.depth += 1
    try:
        return function(*arguments)
    finally:
        unheard.depth -= 1
