"""The page of scene keys has exactly the keys that a scene file takes, with their defaults."""

import copy
import inspect
import re
import tomllib
from functools import reduce
from operator import getitem
from typing import NamedTuple

import numpy as np
import pytest
from manual import PAGES, blocks, first_cells, label, some, spans, tables

from warp_examples import dem, errors
from warp_examples.dem.io.scene_file import scene_from
from warp_examples.dem.scene.motion import Oscillation, Servo
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.dem.scene.rotation import Rotation
from warp_examples.dem.scene.sieve import Sieve
from warp_examples.dem.scene.sources import SourceCylinder

KEYS = "reference/scene-keys.md"
FILES = {"grains.csv": "x,y,z\n0,0,0.5\n", "sheet.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"}
HOOKE = {"law": "hooke", "kn": 2e5, "kt": 5e4, "gamma_n": 50, "gamma_t": 0, "friction": 0.5}
SCENE = tomllib.loads("""
particles = { file = "grains.csv", radius = 0.01, density = 2500 }
contact = { law = "hertz", youngs_modulus = 1e7, poisson_ratio = 0.3, restitution = 0.5, friction = 0.5 }
domain = {}
heat = { conductivity = 1, specific_heat = 840 }
material = [{ name = "rock" }]
pair = [{ between = ["rock", "rock"] }]
sink = [{ below = -1 }]
clump = [{ name = "pebble", spheres = [[0, 0, 0, 0.01]] }]
bonds = { youngs_modulus = 1e7, shear_modulus = 4e6, tensile_strength = 1e5, shear_strength = 1e5 }
report = [{ quantity = "broken_bonds" }]
change = [{ start = 1, set = { "contact.friction" = 0.1 } }]

[[source]]
count = 1
sieve = { d10 = 0.01, d50 = 0.02, d90 = 0.03 }
cylinder = { point = [0, 0, 0.2], axis = [0, 0, 1], radius = 0.1, length = 0.1 }

[[wall]]
shape = "plane"
point = [0, 0, 0]
normal = [0, 0, 1]

[[wall.motion]]
oscillation = { frequency = 1, amplitude = [0, 0, 0.001], angle = [0, 0, 0.1] }
servo = { force = 1, max_speed = 0.1 }

[[wall]]
shape = "cylinder"
point = [0, 0, 0]
axis = [0, 0, 1]
radius = 1

[[wall]]
shape = "mesh"
file = "sheet.obj"

[[wall]]
shape = "mesh"
vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
faces = [[0, 1, 2]]
rotate = { axis = [0, 0, 1], degrees = 90 }

[[wall]]
shape = "cone"
point = [0, 0, -0.5]
axis = [0, 0, 1]
radius = 1
length = 2

[[wall]]
shape = "box"
point = [0, 0, 0]
size = [2, 2, 2]

[[wall]]
shape = "sphere"
point = [0, 0, 0]
radius = 1
""")
FREE = {key: SCENE[key] for key in ("particles", "contact")}
FREE["wall"] = [{"shape": "sphere", "point": [0, 0, 0], "radius": 0.1, "inside": False, "body": {"mass": 1}}]
CELL = {key: SCENE[key] for key in ("particles", "contact")} | {"gravity": [0, 0, 0]}
CELL["domain"] = {"periodic": ["x", "y", "z"], "bounds": [[0, 1]] * 3, "motion": [{}]}


class Place(NamedTuple):
    """One table of a scene."""

    sections: tuple[str, ...]
    """The headings of the page under which its own keys are."""
    path: tuple[str | int, ...]
    kind: type | None = None
    """The class that it becomes."""
    takes_the_laws_keys: bool = False
    document: dict = SCENE


HERTZ = ("Hertz", "Rolling and twisting")
STAGE = ("wall", 0, "motion", 0)
PLACES = {
    "top": Place(("Top level",), (), dem.Scene),
    "particles": Place(("[particles]",), ("particles",)),
    "hertz": Place(("[contact]", *HERTZ), ("contact",), dem.Hertz),
    "hooke": Place(("[contact]", "Hooke", HERTZ[1]), ("contact",), dem.Hooke, document=SCENE | {"contact": HOOKE}),
    "cohesive": Place(
        ("[contact]", "Cohesive"),
        ("contact",),
        dem.Cohesive,
        document={"particles": SCENE["particles"], "contact": {"law": "cohesive"}},
    ),
    "domain": Place(("[domain]",), ("domain",)),
    "cell": Place(("[[domain.motion]]",), ("domain", "motion", 0), dem.CellMotion, document=CELL),
    "heat": Place(("[heat]",), ("heat",), dem.Heat),
    "plane": Place(("[[wall]]", "Plane"), ("wall", 0), dem.Plane, True),
    "cylinder": Place(("[[wall]]", "Cylinder"), ("wall", 1), dem.Cylinder, True),
    "mesh-file": Place(("[[wall]]", "Mesh from a file"), ("wall", 2), dem.Mesh, True),
    "mesh": Place(("[[wall]]", "Mesh in the scene file"), ("wall", 3), dem.Mesh, True),
    "cone": Place(("[[wall]]", "Cone"), ("wall", 4), dem.Cone, True),
    "box": Place(("[[wall]]", "Box"), ("wall", 5), dem.BoxWall, True),
    "sphere": Place(("[[wall]]", "Sphere"), ("wall", 6), dem.SphereWall, True),
    "rotation": Place(("Rotation",), ("wall", 3, "rotate"), Rotation),
    "body": Place(("[wall.body]",), ("wall", 0, "body"), dem.Body, document=FREE),
    "motion": Place(("[[wall.motion]]",), STAGE, dem.Motion),
    "oscillation": Place(("Oscillation",), (*STAGE, "oscillation"), Oscillation),
    "servo": Place(("Servo",), (*STAGE, "servo"), Servo),
    "material": Place(("[[material]]", "[heat]"), ("material", 0), dem.Material, True),
    "pair": Place(("[[pair]]",), ("pair", 0), dem.Pair, True),
    "source": Place(("[[source]]",), ("source", 0), dem.Source),
    "source-cylinder": Place(("A source's cylinder",), ("source", 0, "cylinder"), SourceCylinder),
    "source-sieve": Place(("A source's sieve",), ("source", 0, "sieve"), Sieve),
    "change": Place(("[[change]]",), ("change", 0), dem.Change),
    "sink": Place(("[[sink]]",), ("sink", 0), dem.Sink),
    "clump": Place(("[[clump]]",), ("clump", 0), dem.Clump),
    "bonds": Place(("[bonds]",), ("bonds",), dem.Bonds),
    "report": Place(("[[report]]",), ("report", 0), dem.Report),
}
FILE_ONLY = {
    ("particles",): {"file", "columns", "units", "radius", "density", "material", "temperature"},
    ("domain",): {"bounds"},
    ("material", 0): {"conductivity", "specific_heat", "true_youngs_modulus"},
}
"""Keys with no argument in Python, whose default comes from the particle file or the rest of the scene."""
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


def defaults_on_page(sections):
    rows = [row for section in sections for row in tables(KEYS, "key")[section]]
    return {key.strip("`"): default for key, _unit, default, _meaning in some(rows)}


def contents(value):
    """All that an object holds, as lists and dicts that can be compared."""
    if isinstance(value, np.ndarray | list | tuple):
        return [contents(item) for item in value]
    if callable(value):
        return None
    return {key: contents(item) for key, item in vars(value).items()} if hasattr(value, "__dict__") else value


@pytest.fixture
def scene_with(tmp_path):
    """Reads a place's scene with one key of that table set to a value, or with None, left out."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def read(place, key, value):
        document = copy.deepcopy(place.document)
        table = reduce(getitem, place.path, document)
        table.pop(key, None)
        table.update({} if value is None else {key: value})
        return scene_from(document, "scene", tmp_path)

    return read


@each_place
def test_a_table_takes_exactly_the_keys_on_the_page(place, scene_with):
    with pytest.raises(errors.InputError) as refusal:
        scene_with(place, "?", 0)
    accepted = re.search(r"The keys here are: (.*)\.", str(refusal.value))[1].split(", ")
    listed = set(defaults_on_page(place.sections + HERTZ * place.takes_the_laws_keys))
    if not place.path:
        listed |= {name.strip("[]") for name in first_cells(tables(KEYS, "table")["Scene keys"])}
    assert listed == set(accepted)


@each_place
def test_each_key_has_the_default_on_the_page(place, scene_with):
    """A default is "required", a TOML value in backticks, or words for one that the code works out."""
    parameters = inspect.signature(place.kind).parameters if place.kind else {}
    for key, default in defaults_on_page(place.sections).items():
        if default == "required":
            with pytest.raises(errors.InputError):
                scene_with(place, key, None)
        elif re.fullmatch(r"`[^`]+`", default):
            value = tomllib.loads(f"value = {default.strip('`')}")["value"]
            assert contents(scene_with(place, key, value)) == contents(scene_with(place, key, None)), key
        elif key in parameters:
            assert parameters[key].default in (None, ()), key
        else:
            assert key in FILE_ONLY[place.path], f"nothing checks the default of {key}"


def test_every_table_of_keys_on_the_page_is_tested():
    assert set(tables(KEYS, "key")) == {section for place in PLACES.values() for section in place.sections}


def test_the_page_has_each_quantity_of_a_report_with_its_unit_and_keys():
    rows = tables(KEYS, "quantity")["[[report]]"]
    on_page = {name.strip("`"): (unit, tuple(spans(needs))) for name, unit, needs, _meaning in rows}
    assert on_page == {name: (quantity.unit, quantity.keys) for name, quantity in QUANTITIES.items()}


def dotted_keys(table, path=()):
    """Each key of a TOML table and of those inside it, with the names of the tables that lead to it."""
    for key, value in table.items():
        yield (*path, key)
        for inner in value if isinstance(value, list) else [value]:
            # A change's `set` has the keys of other tables, and a cell's two tables have components.
            if isinstance(inner, dict) and key not in ("set", "strain_rate", "stress"):
                yield from dotted_keys(inner, (*path, key))


@pytest.mark.parametrize("page", some(page for page in PAGES if blocks(page, "toml")), ids=label)
def test_the_toml_on_a_page_has_only_known_keys(page):
    known = {(name.strip("[]"),) for name in first_cells(tables(KEYS, "table")["Scene keys"])}
    for place in PLACES.values():
        path = [step for step in place.path if isinstance(step, str)]
        known |= {(*path, key) for key in defaults_on_page(place.sections + HERTZ * place.takes_the_laws_keys)}
    for code in blocks(page, "toml"):
        assert set(some(dotted_keys(tomllib.loads(code)))) <= known
