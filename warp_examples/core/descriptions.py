"""The base class of scenes and their parts. Every assignment is checked, and a solver's copy is read-only."""

import copy
import typing
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from warp_examples.core.checks import checked, hint_for
from warp_examples.errors import InputError

IN_A_SOLVER = (
    "it belongs to a solver's own copy of its scene, where a change would have no effect. "
    "Change the scene that you made, and make a new solver from that"
)


class RefusedAssignmentError(InputError, AttributeError):
    """An assignment would have had no effect. This is an `AttributeError` too, as for any read-only attribute."""


class Description:
    """A subclass is usually a dataclass. The annotation of each field says what it may be, as `checks.py` describes."""

    _why_sealed = ""
    _annotations: ClassVar[dict[str, Any]]
    """The annotation of each field, by name."""

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True).items()
        cls._annotations = {
            name: hint for name, hint in hints if name[0] != "_" and typing.get_origin(hint) is not ClassVar
        }

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
            return
        known, owner = self._annotations, type(self).__name__
        if self._why_sealed:
            raise RefusedAssignmentError(f"{owner}.{name} cannot be set: {self._why_sealed}.")
        if name not in known:
            raise RefusedAssignmentError(f"{owner} has no {name} to set. {hint_for(name, list(known), 'fields')}")
        vars(self)[name] = self._checked(name, value, known[name])

    def __post_init__(self) -> None:
        self._check_together()

    def __getstate__(self) -> dict[str, Any]:
        """A deep copy or a pickle of a solver's scene belongs to no solver, and so may be edited."""
        return {name: value for name, value in vars(self).items() if value is not IN_A_SOLVER}

    def __setstate__(self, state: dict[str, Any]) -> None:
        why = state.pop("_why_sealed", "")
        vars(self).update(state)
        if why:
            sealed(self, why)

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _checked(self, name: str, value: Any, annotation: Any) -> Any:
        return checked(name, value, annotation)

    def _check_together(self) -> None:
        """Refuse fields that conflict. This runs when the object is made, and again when it is copied."""

    def _copied(self) -> Self:
        """Return a copy that shares nothing mutable. It is checked again, since lists and arrays can be edited."""
        if self._why_sealed:
            return self
        twin = copy.copy(self)
        for name, value in self._fields().items():
            vars(twin)[name] = _with_copied_parts(twin._checked(name, value, self._annotations[name]))
        twin._check_together()
        return twin


class Value(Description):
    """A description that never changes, so that it can be shared and hashed."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise RefusedAssignmentError(
                f"{type(self).__name__}.{name} cannot be set. Make a new {type(self).__name__}, as with "
                f"dataclasses.replace(old, {name}=...), and put that in the scene before you make the solver."
            )
        super().__setattr__(name, value)

    def _copied(self) -> Self:
        return self


def _with_copied_parts(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_copied_parts(item) for item in value]
    return value._copied() if isinstance(value, Description) else value


def _refuse_change(*arguments: Any, **options: Any) -> NoReturn:
    raise RefusedAssignmentError(f"this list or table cannot be changed: {IN_A_SOLVER}.")


class _SealedList(list):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_change

    def __reduce__(self) -> tuple:
        return list, (list(self),)


class _SealedTable(dict):
    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = popitem = clear = _refuse_change

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def sealed(value: Any, why: str) -> Any:
    """Make the value and all of its parts read-only. `why` ends the message that an assignment then raises."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, list):
        return _SealedList(sealed(item, why) for item in value)
    elif isinstance(value, dict):
        return _SealedTable({key: sealed(item, why) for key, item in value.items()})
    elif isinstance(value, Description) and not isinstance(value, Value) and not value._why_sealed:
        vars(value).update({name: sealed(part, why) for name, part in value._fields().items()})
        value._why_sealed = why
    return value


def frozen_copy(scene: Any, kind: type[Description]) -> Any:
    """Return a solver's read-only copy of `scene`, which must be an instance of `kind`."""
    return sealed(checked("scene", scene, kind)._copied(), IN_A_SOLVER)
