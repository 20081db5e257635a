"""Constants that change at set times of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Protocol

from warp_examples.core.checks import NotNegative, Table, Vector, checked, hint_for, keys_of, within
from warp_examples.core.descriptions import Description
from warp_examples.dem.laws import Law
from warp_examples.dem.scene.materials import Material, MaterialTable, Pair
from warp_examples.dem.scene.overrides import first_name, overridden
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

_CHANGEABLE = ("contact", "material", "pair", "wall", "gravity")
_WHAT_CAN = "A change sets gravity, a wall's temperature, or the law's keys in contact, a material, a pair or a wall"


def _flattened(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _settings(name: str, value: Any) -> dict[str, Any]:
    """Check a change's `set`. TOML makes inner tables of a dotted key that has no quotes, so those are joined again."""
    if not isinstance(value, Mapping) or not value:
        raise InputError(f'{name} must be a table of keys, such as {{ "contact.friction" = 0.5 }}, not {value!r}')
    return dict(_flattened(value))


@dataclass
class Change(Description):
    """Gives constants new values from the step nearest to `start` [s]. Contacts keep their history.

    Change(0.5, {"contact.friction": 0.5, "gravity.z": -9.81})
    """

    start: NotNegative
    set: Annotated[dict[str, Any], _settings]
    """The new values, by the keys of `--set`."""

    @property
    def sets_gravity(self) -> bool:
        return any(first_name(key) == "gravity" for key in self.set)


class HasConstants(Protocol):
    """The parts of a scene that a change can alter."""

    @property
    def contact(self) -> Law: ...
    @property
    def materials(self) -> Sequence[Material]: ...
    @property
    def pairs(self) -> Sequence[Pair]: ...
    @property
    def walls(self) -> Sequence[Wall]: ...
    @property
    def gravity(self) -> Vector: ...


def _values_of(law: Law | Mapping[str, Any] | None) -> Table:
    return {key: getattr(law, key) for key in keys_of(law)[0]} if isinstance(law, Law) else dict(law or {})


def _heating_of(wall: Wall, law: Law) -> Table:
    """Return a wall's temperature as a table, or an empty one. A user's law keeps a parameter of that name."""
    return {} if wall.temperature is None or hasattr(law, "temperature") else {"temperature": wall.temperature}


def _document_of(scene: HasConstants) -> Table:
    """Return the constants as a scene file has them, with the names by which their tables are chosen."""
    return {
        "contact": _values_of(scene.contact),
        "material": [{"name": material.name, **material.values} for material in scene.materials],
        "pair": [{"between": list(pair.between), **pair.values} for pair in scene.pairs],
        "wall": [
            {"name": wall.name, **_values_of(wall.contact), **_heating_of(wall, scene.contact)} for wall in scene.walls
        ],
        "gravity": list(scene.gravity),
    }


def _leaves(document: Table) -> dict[tuple, Any]:
    """Return every value of a document's tables, by the table's kind and number, and the key."""
    tables = {("contact", 0): document["contact"]}
    tables |= {(kind, number): table for kind in _CHANGEABLE[1:4] for number, table in enumerate(document[kind])}
    return {(*place, key): value for place, table in tables.items() for key, value in table.items()}


def _targets(document: Table, key: str, law: Law) -> list[tuple]:
    """Return the one of `_leaves` that a key sets, or none for gravity. Refuse a key that cannot change."""
    if (kind := first_name(key)) not in _CHANGEABLE:
        raise InputError(f"{key!r} cannot change in a run. {_WHAT_CAN}.")
    if kind == "gravity":
        return []
    if key.strip(" \"'") == kind:
        raise InputError(f"{key!r} is a whole table; name one of its keys")
    mark, law_keys = object(), keys_of(law)[0]
    try:
        targets = [leaf for leaf, value in _leaves(overridden(document, {key: mark})).items() if value is mark]
    except InputError:
        if kind != "wall" or key.rpartition(".")[2] in law_keys:
            raise
        targets = []  # The document has only the walls' contact keys, so the message would say that this one is absent.
    is_heating = targets and targets[0][2] == "temperature" and targets[0] in _leaves(document)
    if not is_heating and (not targets or targets[0][2] not in law_keys):
        hint = hint_for(key.rpartition(".")[2], law_keys, "law's keys")
        motion = " A wall moves by its [[wall.motion]] stages." if kind == "wall" else ""
        raise InputError(f"{key!r} cannot change in a run. {_WHAT_CAN}. {hint}{motion}")
    return targets


def _changed_wall(wall: Wall, table: Table, law: Law) -> Wall:
    values = {key: value for key, value in table.items() if key != "name"}
    if _heating_of(wall, law):
        wall = replace(wall, temperature=values.pop("temperature"))
    if values == _values_of(wall.contact):
        return wall
    changed = replace(wall.contact if isinstance(wall.contact, Law) else law, **values)  # The law checks the values.
    return replace(wall, contact=changed if isinstance(wall.contact, Law) else values)


def constants_after(scene: HasConstants, changes: Sequence[Change]) -> list[tuple[Change, dict[str, Any]]]:
    """Return the changes in the order of time, each with the scene's `HasConstants` fields from then on."""
    document, results = _document_of(scene), []
    for number, change in sorted(enumerate(changes, 1), key=lambda item: item[1].start):
        with within(f"[[change]] {number}"):
            for key in change.set:
                _targets(document, key, scene.contact)
            document = overridden(document, change.set)
            law, pairs = replace(scene.contact, **document["contact"]), [Pair(**table) for table in document["pair"]]
            materials = [
                Material(**table, type=old.type, density=old.density)
                for old, table in zip(scene.materials, document["material"], strict=True)
            ]
            MaterialTable(law, materials, pairs)  # The table checks the values.
            walls = [_changed_wall(old, table, law) for old, table in zip(scene.walls, document["wall"], strict=True)]
            gravity = checked("gravity", document["gravity"], Vector)
        fields = {"contact": law, "materials": materials, "pairs": pairs, "walls": walls, "gravity": gravity}
        results.append((change, fields))
    return results


def replaced_values(scene: HasConstants, changes: Sequence[Change]) -> list[Any]:
    """Return the scene's own value, or None, for each key of a law that these changes set."""
    document = _document_of(scene)
    leaves = _leaves(document)
    return [
        leaves.get(leaf) for change in changes for key in change.set for leaf in _targets(document, key, scene.contact)
    ]
