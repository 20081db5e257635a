"""Changes a parsed scene file by dotted keys, such as `contact.friction` or `wall.lid.motion.2.velocity.z`."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from warp_examples.core.checks import Table
from warp_examples.errors import InputError
from warp_examples.files.toml import DEEPEST

_ARRAYS = ("wall", "material", "source", "sink", "report", "pair", "clump", "change")
_INNER_TABLES = (
    "motion",
    "servo",
    "oscillation",
    "cylinder",
    "rotate",
    "sieve",
    "set",
    "strain_rate",
    "stress",
    "body",
)
_LONGEST_KEY = 1000
_AXES = ("x", "y", "z")
_PART = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^.\s"'][^.]*?))\s*(\.|\Z)""")


class _Part(NamedTuple):
    text: str
    quoted: bool
    written: str  # with the spaces around it, which may belong to a name such as No. 2


def overridden(document: Table, overrides: Mapping[str, Any]) -> Table:
    """Return a copy of `document` with each key set to its value, in order. NumPy arrays are shared, and never changed.

    A table in an array is chosen by its name or its number from 1, and a pair also by its two materials. The only
    table of an array need not be chosen. An element of a list is chosen by its number from 1, or by x, y or z.
    """
    changed: Table = _copied(document)
    for key, value in overrides.items():
        try:
            _set_in_table(changed, _split(key), _copied(value), _ARRAYS)
        except InputError as error:
            raise InputError(f"cannot set {key!r}: {error}") from None
    return changed


def first_name(key: str) -> str:
    """Return the name that a key begins with, such as "contact"."""
    return _split(key)[0].text


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_copied(entry) for entry in value]
    return value


def _split(key: str) -> list[_Part]:
    if len(key) > _LONGEST_KEY or key.count(".") >= DEEPEST:
        raise InputError(f"a key has at most {_LONGEST_KEY:,} characters and {DEEPEST} parts")
    parts, start = [], 0
    while match := _PART.match(key, start):
        double_quoted, single_quoted, bare, dot = match.groups()
        text = bare or single_quoted
        if double_quoted is not None:
            text = re.sub(r'\\(["\\])', r"\1", double_quoted)
        parts.append(_Part(text, quoted=bare is None, written=key[start : match.start(4)]))
        if not dot:
            return parts
        start = match.end()
    raise InputError('a key is names joined by dots, such as contact.friction or wall."lid 1.5".friction')


def _set_in_table(table: Table, path: list[_Part], value: Any, arrays: Sequence[str] = ()) -> None:
    """Set the value at the path. `arrays` are the keys of this table that hold arrays of tables."""
    key, rest = path[0].text, path[1:]
    if not rest:
        table[key] = value
    elif key in arrays:
        _set_in_array(table, key, rest, value)
    elif key == "domain" and isinstance(table.get(key), dict):
        _set_in_table(table[key], rest, value, ("motion",))
    elif key not in table and (rest[0].text in _AXES or rest[0].text.isdecimal()):
        raise InputError(f"there is no list {key!r} to change, so give all of it. {_choices(key, list(table))}")
    else:
        table[key] = _changed(table.get(key, {}), key, rest, value)


def _changed(old: Any, label: str, path: list[_Part], value: Any) -> Any:
    """Return a plain table or list, with the value set in it."""
    if not path:
        return value
    if isinstance(old, dict):
        _set_in_table(old, path, value)
        return old
    if isinstance(old, np.ndarray):
        old = old.tolist()
    choice = path[0].text
    if not isinstance(old, list | tuple):
        raise InputError(f"{label} is the single value {old!r}, so it has no {choice!r}")
    elements = list(old)
    has_axes = len(elements) == 3 and not any(isinstance(element, str | dict) for element in elements)
    index = _AXES.index(choice) if has_axes and choice in _AXES else _index(choice, len(elements))
    if index is None:
        hint = f"Choose a number from 1 to {len(elements)}" if elements else "It is empty, so give all of it"
        raise InputError(f"{label} has no element {choice!r}. {hint}{', or x, y or z' if has_axes else ''}.")
    elements[index] = _changed(elements[index], f"{label}.{choice}", path[1:], value)
    return elements


def _set_in_array(owner: Table, kind: str, path: list[_Part], value: Any) -> None:
    table, rest = _chosen(owner, kind, path)
    if rest:
        _set_in_table(table, rest, value, ("motion",) if kind == "wall" else ())
        return
    if not isinstance(value, dict):
        raise InputError(f"this is a whole {kind}, so give a table or add a key. {_choices('', list(table))}")
    identity = {key: table[key] for key in ("name", "between") if key in table}
    table.clear()
    table.update(identity | value)


def _chosen(owner: Table, kind: str, path: list[_Part]) -> tuple[Table, list[_Part]]:
    """Return the table of an array that the path starts with, and the rest of the path."""
    tables, choice = _tables(owner, kind), path[0].text
    names = [table.get("name") for table in tables]
    if found := _named(names, path):
        return tables[found[0]], found[1]
    materials = _materials(owner) if kind == "pair" else []
    if first := _named(materials, path):
        return _pair(owner, materials, materials[first[0]], first[1])
    if (index := _index(choice, len(tables))) is not None:
        return tables[index], path[1:]
    # A longer path must start with a key of the only table, or a mistyped name would become a new table in it.
    is_key = len(tables) == 1 and (len(path) == 1 or choice in tables[0] or choice in _INNER_TABLES)
    if is_key and not choice.isdecimal():
        return tables[0], path
    if not tables and not materials:
        raise InputError(f"there is no {kind} to change; add one to the scene, or set {kind} to a whole table")
    known = [name for name in names if isinstance(name, str)] + materials
    hint = _choices(choice, known, len(tables))
    if materials:
        hint += " A pair takes two materials."
    raise InputError(f"there is no {kind} {choice!r}. {hint}")


def _tables(owner: Table, kind: str) -> list[Table]:
    given = owner.get(kind, [])
    tables = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{kind} must be a table or an array of tables")
    if isinstance(given, tuple):
        tables = owner[kind] = _copied(tables)
    return tables


def _index(choice: str, count: int) -> int | None:
    return int(choice) - 1 if choice.isdecimal() and 1 <= int(choice) <= count else None


def _named(names: Sequence[Any], path: list[_Part]) -> tuple[int, list[_Part]] | None:
    """Return the index of the name that starts the path, and the rest of the path. A name may span unquoted parts."""
    matches = []
    for length in range(1, len(path) + 1):
        if length > 1 and any(part.quoted for part in path[:length]):
            break
        text = path[0].text if length == 1 else ".".join(part.written for part in path[:length]).strip()
        matches += [(index, path[length:]) for index, name in enumerate(names) if name == text]
    if len(matches) > 1:
        meanings = " or ".join(f"{names[index]!r} (number {index + 1})" for index, _ in matches)
        raise InputError(f"it could mean {meanings}. Put the name in quotes, or use the number.")
    return matches[0] if matches else None


def _between(pair: Table) -> list[str]:
    between = pair.get("between")
    return [str(name) for name in between] if isinstance(between, list | tuple) else []


def _materials(document: Table) -> list[str]:
    names = [table["name"] for table in _tables(document, "material") if isinstance(table.get("name"), str)]
    for pair in _tables(document, "pair"):
        names += _between(pair)
    return list(dict.fromkeys(names))


def _pair(document: Table, materials: list[str], first: str, path: list[_Part]) -> tuple[Table, list[_Part]]:
    """Return the pair of `first` and the material that starts the path, added if missing, and the rest of the path."""
    found = _named(materials, path)
    if found is None:
        choice = path[0].text if path else ""
        raise InputError(f"a pair needs a second material after {first!r}. {_choices(choice, materials)}")
    between, rest = [first, materials[found[0]]], found[1]
    pairs = _tables(document, "pair")
    for pair in pairs:
        if sorted(_between(pair)) == sorted(between):
            return pair, rest
    added = {"between": between}
    document["pair"] = [*pairs, added]
    return added, rest


def _choices(wrong: str, names: list[str], count: int = 0) -> str:
    """Describe the choices for a message, with the closest name. `count` tables may also be chosen by number."""
    options = [repr(name) for name in names]
    if count:
        options.append("the number 1" if count == 1 else f"a number from 1 to {count}")
    listing = f"Choose from: {', '.join(options)}." if options else "Nothing is set here."
    by_lower_case = {name.lower(): name for name in names}
    close = difflib.get_close_matches(wrong.lower(), by_lower_case, 1)
    return f"Did you mean {by_lower_case[close[0]]!r}? {listing}" if close else listing
