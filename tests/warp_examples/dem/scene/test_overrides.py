"""Dotted keys change exactly the entry that they name."""

import tomllib

import numpy as np
import pytest

from warp_examples.dem.scene.overrides import overridden
from warp_examples.errors import InputError

SCENE = """
dt = 1e-5
gravity = [0, 0, -9.81]
contact = { law = "hertz", friction = 0.5 }
material = [{ name = "rock" }, { name = "steel" }, { name = "No. 2" }]
pair = [{ between = ["rock", "steel"], friction = 0.2 }]
source = [{ name = "feed", diameters = [1, 2], box = [[0, 1], [0, 1], [0, 1]] }]
sink = { name = "outlet", below = 0 }
report = [{ name = "a" }, { name = "a.b" }]
wall = [
    { name = "lid", material = "steel", motion = [{ start = 0 }, { servo = { force = 1 } }] },
    { shape = "plane" },
    { name = "lid 1.5", motion = { start = 0 } },
    { name = "1" },
]
"""


@pytest.mark.parametrize(
    ("key", "place"),
    [
        ("dt", ["dt"]),
        ("contact.friction", ["contact", "friction"]),
        ("gravity.z", ["gravity", 2]),
        ("gravity.1", ["gravity", 0]),
        ("wall.lid.friction", ["wall", 0, "friction"]),
        ("wall.2.velocity", ["wall", 1, "velocity"]),
        ("wall.1.friction", ["wall", 3, "friction"]),
        ("wall.lid.motion.2.servo.force", ["wall", 0, "motion", 1, "servo", "force"]),
        ('wall."lid 1.5".friction', ["wall", 2, "friction"]),
        ("wall . 'lid 1.5' . friction", ["wall", 2, "friction"]),
        ("wall.lid 1.5.motion.start", ["wall", 2, "motion", "start"]),
        ("source.feed.diameters.1", ["source", 0, "diameters", 0]),
        ("source.mass_rate", ["source", 0, "mass_rate"]),
        ("source.box.y.2", ["source", 0, "box", 1, 1]),
        ("sink.below", ["sink", "below"]),
        ("sink.outlet.below", ["sink", "below"]),
        ("sink.1.below", ["sink", "below"]),
        ('report."a.b".every', ["report", 1, "every"]),
        ('report."a".b', ["report", 0, "b"]),
        ("pair.friction", ["pair", 0, "friction"]),
        ("pair.1.friction", ["pair", 0, "friction"]),
        ("pair.rock.steel.friction", ["pair", 0, "friction"]),
        ("pair.steel.rock.friction", ["pair", 0, "friction"]),
    ],
)
def test_a_key_changes_one_entry_of_a_copy(key, place):
    document, expected = tomllib.loads(SCENE), tomllib.loads(SCENE)
    holder = expected
    for step in place[:-1]:
        holder = holder[step]
    holder[place[-1]] = 42
    assert overridden(document, {key: 42}) == expected
    assert document == tomllib.loads(SCENE)


def test_missing_tables_and_pairs_are_added():
    overrides = {"domain.periodic": ["x"], "pair.rock.No. 2.friction": 0.1, 'pair."No. 2".rock.restitution': 0.3}
    changed = overridden(tomllib.loads(SCENE), overrides)
    assert changed["domain"] == {"periodic": ["x"]}
    assert changed["pair"][1:] == [{"between": ["rock", "No. 2"], "friction": 0.1, "restitution": 0.3}]
    changed = overridden({"material": {"name": "rock"}}, {"pair.rock.rock": {"friction": 1}})
    assert changed["pair"] == [{"between": ["rock", "rock"], "friction": 1}]


def test_a_whole_table_replaces_all_but_the_name():
    lid = {"motion": {"start": 1}}
    changed = overridden(tomllib.loads(SCENE), {"wall.lid": lid, "wall.lid.motion.servo.force": 2})
    assert changed["wall"][0] == {"name": "lid", "motion": {"start": 1, "servo": {"force": 2}}}
    assert lid == {"motion": {"start": 1}}


def test_arrays_and_tuples_in_the_input_are_untouched():
    document = {"gravity": np.array([0, 0, -10]), "wall": ({"point": (0, 0, 0)},)}
    changed = overridden(document, {"gravity.z": -1.62, "wall.point.x": 1})
    assert changed == {"gravity": [0, 0, -1.62], "wall": [{"point": [1, 0, 0]}]}
    assert document["gravity"].tolist() == [0, 0, -10]
    assert document["wall"] == ({"point": (0, 0, 0)},)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("wall.Lidd.friction", "Did you mean 'lid'? Choose from: 'lid', 'lid 1.5', '1', a number from 1 to 4."),
        ("wall.friction", "a number from 1 to 4"),
        ("wall.0.friction", "no wall '0'"),
        ("wall.5.friction", "no wall '5'"),
        ("wall.lid", "a whole wall"),
        ("wall.lid.motion.start", "a number from 1 to 2"),
        ("wall.2.motion.start", "no motion to change"),
        ("wall.2.velocity.z", "give all of it"),
        ("source.fed.mass_rate", "Did you mean 'feed'?"),
        ("source.2", "the number 1"),
        ("source.diameters.x", "a number from 1 to 2."),
        ("pair.rok.steel.friction", "Did you mean 'rock'?"),
        ("pair.rock.steal.friction", "Did you mean 'steel'?"),
        ("pair.rock", "second material"),
        ("report.a.b.every", "in quotes"),
        ("gravity.w", "or x, y or z"),
        ("gravty.z", "Did you mean 'gravity'?"),
        ("dt.x", "single value"),
        ("", "joined by dots"),
        ("contact..friction", "joined by dots"),
        ("contact.", "joined by dots"),
        ('wall."lid.friction', "joined by dots"),
    ],
)
def test_a_key_that_cannot_be_resolved_is_explained_in_one_line(key, words):
    with pytest.raises(InputError) as error:
        overridden(tomllib.loads(SCENE), {key: 1})
    assert repr(key) in str(error.value)
    assert words in str(error.value)
    assert "\n" not in str(error.value)
