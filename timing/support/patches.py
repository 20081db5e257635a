"""Replacing other modules' attributes, for a while or for good."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import wrapt


def wrap_once_imported(module_name: str, path: str, wrapper: Callable[..., Any]) -> None:
    """Wrap a module's function for good, now or when the program imports it. A module that lacks it is left alone.

    `path` is "function" or "Class.method". `wrapper` takes the original, the instance, the arguments and the options.
    """

    def wrap(module: Any) -> None:
        with suppress(AttributeError):
            wrapt.wrap_function_wrapper(module, path, wrapper)

    wrapt.register_post_import_hook(wrap, module_name)


class Patches:
    """Replaces attributes, and puts them back."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, str, Any]] = []

    def __bool__(self) -> bool:
        return bool(self._saved)

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> bool:
        """Replace an attribute by `wrapper(original)`. Return False if the owner has no such attribute."""
        original = getattr(owner, name, None)
        if original is None:
            return False
        self._saved.append((owner, name, original))
        setattr(owner, name, wrapper(original))
        return True

    def undo(self) -> None:
        while self._saved:
            setattr(*self._saved.pop())
