"""Replacing other modules' attributes for a while."""

from collections.abc import Callable
from typing import Any


class Patches:
    """Replaces attributes, and puts them back."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> bool:
        """Replace an attribute by `wrapper(original)`. False if the owner has no such attribute."""
        original = getattr(owner, name, None)
        if original is None:
            return False
        self._saved.append((owner, name, original))
        setattr(owner, name, wrapper(original))
        return True

    def undo(self) -> None:
        while self._saved:
            setattr(*self._saved.pop())
