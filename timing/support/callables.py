"""A check of the functions that users hand over to be timed."""

import inspect

_DEFERRING = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def require_plain_function(function: object) -> None:
    """Raise `TypeError` unless calling the function runs its body at once."""
    if isinstance(function, classmethod | property):
        raise TypeError(f"put @{type(function).__name__} above the scope's decorator, and not below it")
    if not callable(function):
        raise TypeError(f"expected a function, and got a {type(function).__name__}; pass it without calling it")
    if any(defers(function) for defers in _DEFERRING):
        name = getattr(function, "__name__", "this function")
        raise TypeError(f"calling {name} does not run its body, so there would be nothing to time")
