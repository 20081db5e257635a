"""Finds the examples: any module or package with an `EXAMPLE`."""

import importlib
import pkgutil

import warp_examples
from warp_examples.errors import InputError
from warp_examples.runner.example import Example


def _load(module: str) -> Example | None:
    for name in (f"{module}.__main__", module):
        try:
            example = getattr(importlib.import_module(name), "EXAMPLE", None)
        except ModuleNotFoundError as missing:
            if not f"{name}.".startswith(f"{missing.name}."):
                raise
        else:
            return example if isinstance(example, Example) else None
    return None


def built_in() -> dict[str, Example]:
    names = (found.name for found in pkgutil.iter_modules(warp_examples.__path__) if found.name != "__main__")
    return {name: example for name in names if (example := _load(f"warp_examples.{name}"))}


def find(name: str) -> tuple[str, Example]:
    """Return the module to run and its example, for a built-in name or a user's module."""
    for module in (f"warp_examples.{name}", name) if all(map(str.isidentifier, name.split("."))) else ():
        if example := _load(module):
            return module, example
    raise InputError(f"there is no example {name!r}; choose from {', '.join(built_in())}, or name your own module")
