"""Keeps the program's own modules out of the timer's imports, most of which come after the program's."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_OWN_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


@contextmanager
def standard_library_first() -> Iterator[None]:
    """Prefer the standard library inside the block, so that a `statistics.py` beside the script cannot shadow it."""
    folder = os.path.abspath(sys.path[0]) if sys.path and not sys.flags.safe_path else _OWN_ROOT
    files = os.listdir(folder) if os.path.isdir(folder) and folder != os.path.dirname(os.__file__) else []
    shadowing = {name.removesuffix(".py") for name in files} & sys.stdlib_module_names
    if not shadowing:
        yield
        return
    theirs = {name: sys.modules.pop(name) for name in shadowing if _is_from(folder, name)}
    absent = shadowing - sys.modules.keys()
    first = sys.path.pop(0)
    try:
        yield
    finally:
        sys.path.insert(0, first)
        for name in absent:  # so that the program still gets its own
            sys.modules.pop(name, None)
        sys.modules.update(theirs)


def _is_from(folder: str, module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith(os.path.join(folder, module))
