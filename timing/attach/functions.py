"""`--frame module:function`: wraps a function as soon as its module has defined it."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import wrapt

FUNCTION = re.compile(r"(?P<module>[\w.]+):(?P<path>[A-Za-z_][\w.]*)")


def _names_of(namespace: dict[str, Any]) -> set[object]:
    """A script goes by `__main__`, by its module's name, and by its file's."""
    names = {namespace.get("__name__"), getattr(namespace.get("__spec__"), "name", None)}
    if "__main__" in names and namespace.get("__file__"):
        names |= {Path(namespace["__file__"]).stem, Path(namespace["__file__"]).name}
    return names


class FunctionWatch:
    """An import hook would miss a script, whose functions run before its body ends. So this traces module bodies."""

    def __init__(self, what: str, wrapper: Callable[..., Any]) -> None:
        match = FUNCTION.fullmatch(what)
        assert match is not None
        self._module, self._path, self._wrapper = match["module"], match["path"], wrapper
        if not (self._module in sys.modules and self._wrap(vars(sys.modules[self._module]))):
            sys.settrace(self._on_call)

    @property
    def is_tracing(self) -> bool:
        return sys.gettrace() == self._on_call

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        is_wanted = frame.f_code.co_name == "<module>" and self._module in _names_of(frame.f_globals)
        return self._on_line if is_wanted else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if self.is_tracing and self._wrap(frame.f_globals):
            sys.settrace(None)
        return self._on_line

    def _wrap(self, namespace: dict[str, Any]) -> bool:
        first, _, rest = self._path.partition(".")
        if first not in namespace:
            return False
        if not rest:
            namespace[first] = wrapt.FunctionWrapper(namespace[first], self._wrapper)
            return True
        try:
            wrapt.wrap_function_wrapper(namespace[first], rest, self._wrapper)
        except AttributeError:
            return False
        return True
