"""Keeps the timer's own driver calls from being taken for the program's."""

import threading


class _Unheard(threading.local):
    """Inside `with unheard:`, sources ignore this thread's calls."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1


unheard = _Unheard()
