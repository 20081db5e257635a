"""`--frame module:function`: wraps a function as soon as its module has defined it."""

import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import wrapt

from timing.support.callables import require_plain_function

FUNCTION = re.compile(r"(?P<module>[\w.]+):(?P<path>[A-Za-z_][\w.]*)")


def _names_of(namespace: dict[str, Any]) -> set[object]:
    """Return a module's names. A script goes by `__main__`, by its module's name, and by its file's name."""
    names = {namespace.get("__name__"), getattr(namespace.get("__spec__"), "name", None)}
    if "__main__" in names and namespace.get("__file__"):
        names |= {Path(namespace["__file__"]).stem, Path(namespace["__file__"]).name}
    return names


class _TimedCallable(wrapt.FunctionWrapper):
    """Stands for an object such as a model or a jitted function. A copy of it is not timed."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__wrapped__.__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)


class FunctionWatch:
    """Traces module bodies to find the function. An import hook would be too late for a script's own functions."""

    def __init__(self, what: str, time_call: Callable[[Any, Any, Any], Any]) -> None:
        """`time_call` takes the function, its arguments and its options."""
        match = FUNCTION.fullmatch(what)
        assert match is not None
        self._module, self._path, self._time = match["module"], match["path"], time_call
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
        """Wrap the function if it has been defined yet, and return whether it has."""
        first, *rest = self._path.split(".")
        try:
            owner = functools.reduce(getattr, rest[:-1], namespace[first])
            original = inspect.getattr_static(owner, rest[-1]) if rest else owner
        except (KeyError, AttributeError):
            return False
        function = getattr(owner, rest[-1]) if rest else owner
        try:
            require_plain_function(function)
        except TypeError as error:  # Raising this would end the program, perhaps late in its work.
            print(f"--frame {self._module}:{self._path} is ignored: {error}", file=sys.stderr)
            return True
        if not rest:
            namespace[first] = timed = self._timed(original)
            if inspect.isfunction(timed):  # This is where pickle must look to find it.
                timed.__module__, timed.__qualname__ = namespace["__name__"], first
        elif isinstance(original, staticmethod | classmethod) and inspect.isclass(owner):
            setattr(owner, rest[-1], type(original)(self._timed(original.__func__)))
        else:
            setattr(owner, rest[-1], self._timed(original if inspect.isclass(owner) else function))
        return True

    def _timed(self, function: Any) -> Any:
        """Return a timed wrapper. A plain function stays one, so that the program can still pickle it and copy it."""
        if not inspect.isfunction(function):
            return _TimedCallable(function, lambda call, _, arguments, options: self._time(call, arguments, options))

        @functools.wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            return self._time(function, arguments, options)

        return timed
