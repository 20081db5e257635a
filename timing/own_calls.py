"""Keeps the timer's own driver calls from being taken for the program's."""

import threading
from collections.abc import Callable
from typing import Any


class _OwnCalls(threading.local):
    """Inside `with own_calls:`, sources ignore this thread's calls."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


own_calls = _OwnCalls()


def own_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The same for one call, at half the cost."""
    own_calls.depth += 1
    try:
        return function(*arguments)
    finally:
        own_calls.depth -= 1
