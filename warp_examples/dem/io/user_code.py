"""Users' code in a saved state, which holds only its names and its numbers. The code itself must be passed again."""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from warp_examples.core.checks import as_list
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.custom.forces import UserCall
from warp_examples.dem.laws.custom.functions import field_kinds
from warp_examples.dem.laws.custom.laws import UserLaw, law_class
from warp_examples.errors import InputError, UnusableStateError

_HOW = "A state holds no code, so pass it again from Python: dem.read_state(path, {})"


def _outline(kind: type[UserLaw]) -> dict[str, Any]:
    """Return what a law must have in common with the one that a state was saved with."""
    return {
        "name": kind.name,
        "parameters": sorted(field_kinds(kind.written.parameters)),
        "history": [list(field) for field in field_kinds(kind.written.history).items()],
        "mix": sorted(kind.mixing_rules),
    }


def describe_code(law: Law, forces: Sequence[UserCall], exchanges: Sequence[UserCall]) -> dict[str, Any]:
    return {
        "user_law": _outline(type(law)) if isinstance(law, UserLaw) else None,
        **{
            key: [{"name": call.written.name, "values": call.plain_values} for call in calls]
            for key, calls in (("forces", forces), ("exchanges", exchanges))
        },
    }


def _warn_of_changes(name: str, passed: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    now = json.loads(json.dumps(passed))  # in the form that a state would have
    if changes := [f"{key} = {now[key]}, not {saved.get(key)}" for key in passed if now[key] != saved.get(key)]:
        warnings.warn(f"{name} goes on with other values than it was saved with: {'; '.join(changes)}", stacklevel=5)


def restore_user_law(described: Mapping[str, Any], passed: Any) -> Law | None:
    """Return the user's law, or None for a built-in one. A bare function gets the saved values; a law keeps its own."""
    outline = described.get("user_law")
    if outline is None:
        if passed is not None:
            raise UnusableStateError(f"has the built-in law {described['contact']['law']}, so it takes no other")
        return None
    if passed is None:
        raise UnusableStateError(f"was saved with the law {outline['name']}. {_HOW.format('law=' + outline['name'])}")
    try:
        kind = law_class(passed)
    except InputError as error:
        raise UnusableStateError(f"cannot go on with this law: {error}") from None
    for part, own in _outline(kind).items():
        if own != outline[part]:
            raise UnusableStateError(
                f"was saved with a law that has the {part} {outline[part]!r}, and this one has {own!r} "
                f"({kind.written.place}). Pass the same law, or start from the state's particles alone."
            )
    values = {key: value for key, value in described["contact"].items() if key != "law"}
    if isinstance(passed, UserLaw):
        _warn_of_changes(kind.name, asdict(passed), values)
        return passed
    return kind(**values)


def restore_calls(described: Mapping[str, Any], key: str, passed: Any, make: Callable[..., UserCall]) -> list[Any]:
    """Return the user's "forces" or "exchanges". A bare function gets the saved values; any other keeps its own."""
    passed, saved, calls = as_list(passed), described.get(key, []), []
    names = [table["name"] for table in saved]
    functions = [call.written.function if isinstance(call, UserCall) else call for call in passed]
    if [getattr(function, "__name__", None) for function in functions] != names:
        if not names:
            raise UnusableStateError(f"was saved with no {key}; add yours to the scene that it gives")
        listed = ", ".join(names)
        raise UnusableStateError(f"was saved with the {key} {listed}. {_HOW.format(f'{key}=[{listed}]')}")
    for call, table in zip(passed, saved, strict=True):
        if isinstance(call, UserCall):
            _warn_of_changes(table["name"], call.plain_values, table["values"])
            calls.append(call)
            continue
        try:
            calls.append(make(call, **table["values"]))
        except InputError as error:
            raise UnusableStateError(f"cannot go on with this {key.removesuffix('s')}: {error}") from None
    return calls
