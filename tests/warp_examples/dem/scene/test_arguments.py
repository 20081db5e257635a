"""Python's arguments get the checks that a scene file's keys get."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, RADIUS, grains

from warp_examples import dem, nbody, sph
from warp_examples.errors import InputError

THREE = np.array([[0, 0, 0.01], [0.02, 0, 0.01], [0.04, 0, 0.01]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"frozen": rows}, "by their rows") for rows in ([1], [0], [True], [], [0, 2], [0, 1, 2], 1, "no")),
        ({"ids": [1, 1, 2]}, "particle 0 and particle 1 have 1"),
        ({"ids": 5}, "ids must differ"),
        ({"ids": [1.5, 2.5, 3.5]}, "particle 0: ids is 1.5, and must be a whole number"),
        ({"types": 1.5}, "types is 1.5"),
        ({"types": 2**40}, "types must be under"),
        ({"velocity": 2.0}, r"velocity must have shape \(3, 3\), or be one row of 3"),
        ({"velocity": np.ones((3, 1))}, "velocity must have shape"),
        ({"spin": [[0, 0, 0], [0, 0], [0]]}, "spin must be an array of numbers"),
        ({"velocity": ["1", "2", "3"]}, "velocity must be numbers"),
        ({"material": 3}, "material must be one name"),
        ({"material": ["a", "b"]}, "one for each of the 3"),
    ],
)
def test_wrong_spheres_are_refused_by_argument(options, message):
    with pytest.raises(InputError, match=message):
        grains(THREE, **options)


def test_what_is_clear_is_taken_in_any_numeric_type():
    spheres = grains(THREE, frozen=[0, 1, 0], ids=[2**62 + 1, 2**62, 5], types=np.float32(2), velocity=(1, 2, 3))
    assert (spheres.frozen.tolist(), spheres.ids.tolist()) == ([False, True, False], [2**62 + 1, 2**62, 5])
    assert spheres.velocity.tolist() == [[1, 2, 3], [0, 0, 0], [1, 2, 3]] and spheres.types.tolist() == [2] * 3
    wall = dem.Plane(wp.vec3(0, 0, 1), np.array([0, 0, 2]), rigid=np.True_, wear=np.float32(0.5))
    assert (wall.point, wall.normal, wall.rigid, wall.wear) == ((0, 0, 1), (0, 0, 1), True, 0.5)
    assert dem.Scene(spheres, GRAIN, walls=wall, steps_per_frame=1e2).walls == [wall]


def test_joined_parts_keep_the_ids_that_they_were_given():
    parts = [grains(THREE), grains(THREE + 1, ids=[2, 30, 40])]
    assert dem.Solver(dem.Scene(parts, GRAIN), "cpu").snapshot()["id"].tolist() == [41, 42, 43, 2, 30, 40]
    with pytest.raises(InputError, match=r"particle 1 of particles\[1\] and particle 0 of particles\[2\] have 30"):
        dem.Scene([*parts, grains([5, 5, 5], ids=30)], GRAIN)


BOX = [[0, 1]] * 3
CALLS = [
    (dem.Scene, {"particles": grains(THREE), "contact": GRAIN}),
    (dem.Spheres, {"position": THREE, "radius": RADIUS, "density": 1}),
    (dem.Clumps, {"clump": dem.Clump("a", [[0, 0, 0, 1]]), "position": THREE, "density": 1}),
    (dem.Clump, {"name": "a", "spheres": [[0, 0, 0, 1]]}),
    (dem.Hertz, vars(GRAIN)),
    (dem.Hooke, {"kn": 1, "kt": 1, "gamma_n": 1, "gamma_t": 1, "friction": 1}),
    (dem.Cohesive, {}),
    (dem.Plane, {"point": (0, 0, 0), "normal": (0, 0, 1)}),
    (dem.Cylinder, {"point": (0, 0, 0), "axis": (0, 0, 1), "radius": 1}),
    (dem.Mesh, {"vertices": np.eye(3), "faces": [[0, 1, 2]]}),
    (dem.Motion, {}),
    (dem.Material, {"name": "a"}),
    (dem.Pair, {"between": ("a", "b")}),
    (dem.Source, {"box": BOX, "count": 1, "diameters": 0.1}),
    (dem.Sink, {"below": 0}),
    (dem.Bonds, dict.fromkeys(("youngs_modulus", "shear_modulus", "tensile_strength", "shear_strength"), 1)),
    (dem.Report, {"quantity": "force", "wall": "a"}),
    (dem.hopper, {"particles": 10}),
    (dem.bed, {"particles": 10}),
    (sph.Scene, {"particles": {"position": THREE}, "spacing": 0.1, "length": 1, "width": 1, "depth": 1}),
    (nbody.Scene, {"position": THREE, "velocity": THREE, "mass": np.ones(3), "softening": 0.1}),
    (sph.tank, {"particles": 8}),
    (nbody.plummer, {"particles": 8}),
]


@pytest.mark.parametrize(("call", "sound"), CALLS, ids=[f"{call.__module__}.{call.__name__}" for call, _ in CALLS])
def test_every_argument_refuses_nonsense_by_its_name(call, sound):
    call(**sound)
    for name in inspect.signature(call).parameters.keys() - {"values", "locate"}:
        for nonsense in (object(), [[object()]], np.nan, 1j, [Path("a")]):
            with pytest.raises(InputError, match=f"{name}|wall.motion"):
                call(**sound | {name: nonsense})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dem.Scene(grains(THREE), GRAIN, sinks=[Path("a")]), "each of sinks must be a dem.Sink, not"),
        (lambda: dem.Scene(grains(THREE), GRAIN, walls=["floor"]), "each of walls must be a wall, such as a dem.Plane"),
        (lambda: dem.Scene(grains(THREE), dem.Hertz), "contact must be a law"),
        (lambda: dem.Scene(grains(THREE), GRAIN, periodic=(True, False, False)), "periodic must have a low and a high"),
        (lambda: grains(THREE[0], frozen=[0]), "by their rows"),
        (lambda: dem.Scene([grains(THREE[:2], ids=[1, 2]), grains(THREE[2], ids=2)], GRAIN), "ids must differ"),
        (lambda: dem.Solver(dem.bed(5), "gpu"), "device: "),
        (lambda: dem.Solver("bed"), "scene must be a dem.Scene"),
        (lambda: sph.Solver(dem.bed(5)), "scene must be an sph.Scene"),
        (lambda: dem.Solver(dem.bed(5), lean="no"), "lean must be true or false"),
        (lambda: sph.Scene({"position": THREE, "velocities": THREE}, 0.1, 1, 1, 1), "Did you mean velocity"),
    ],
)
def test_a_message_says_what_is_wanted(call, message):
    with pytest.raises(InputError, match=message):
        call()
