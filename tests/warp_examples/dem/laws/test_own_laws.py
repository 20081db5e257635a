import runpy
from dataclasses import replace

import manual
import numpy as np
import pytest
import warp as wp
from grains import GRAIN, RADIUS, WEIGHTLESS, grains
from mixtures import drag, wet, wet_law, wet_scene
from pytest import approx
from surfaces import as_mesh, fold

from benchmarks.user_laws import own_hertz, tip_load
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError, SimulationError
from warp_examples.runner import run

HEADER = """import warp as wp
from warp_examples import dem
@wp.struct
class Spring:
    stiffness: float
@wp.func
def law(spring: Spring, contact: dem.Contact) -> dem.Response:
    response = dem.Response()
"""


def program(folder, text, name="mine"):
    (folder / f"{name}.py").write_text(text, "utf-8")
    return runpy.run_path(str(folder / f"{name}.py"), run_name=name)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_docs_page_writes_a_law_in_under_40_lines_and_its_claims_are_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bridge, dust = manual.program("liquid bridge"), manual.program("drag")
    assert len(bridge.splitlines()) < 40
    solver = program(tmp_path, bridge, "wet")["solver"]
    assert solver.summary()["wall_forces"]["ceiling"] == approx([0, 0, -0.000103], abs=1e-6)
    assert program(tmp_path, dust, "dust")["solver"].snapshot()["velocity"][0] == approx([0.1, 0, -0.121], abs=2e-4)


@pytest.mark.slow
def test_hertz_as_a_users_law_is_the_built_in_one_on_planes_and_in_a_fold(device):
    scene = replace(wet_scene(), contact=GRAIN, materials=(), forces=())
    ends = []
    for law in (GRAIN, own_hertz(GRAIN)):
        solver = dem.Solver(replace(scene, contact=law), device)
        solver.run(seconds=0.01)
        ends.append(solver.snapshot()["velocity"])
    assert np.linalg.norm(ends[1] - ends[0]) < 1e-3 * np.linalg.norm(ends[0] - scene.particles.velocity)
    assert 0.3 < dem.Scene(scene.particles, own_hertz(GRAIN)).dt / dem.Scene(scene.particles, GRAIN).dt <= 1


def test_the_default_step_follows_the_laws_stiffness():
    steps = [dem.Scene(grains([0, 0, 0]), wet_law(stiffness=stiffness)).dt for stiffness in (1e4, 1e6)]
    # A thirtieth of the contact time is 2.68e-5 s for the softer one, and a step is rounded down to two digits.
    assert steps == [2.6e-5, 2.6e-6]


def test_materials_pairs_and_walls_set_parameters_and_reach(device):
    """Each body just touches, so it feels its pull and nothing else."""
    materials = [dem.Material("damp"), dem.Material("soaked", pull=0.2), dem.Material("oily")]
    names = ["damp", "damp", "damp", "soaked", "damp", "oily", "soaked"]
    position = [[x, 0.03 * row, 0.1] for row in range(3) for x in (0, 2 * RADIUS - 1e-9)] + [[0, 0, RADIUS - 1e-9]]
    floor = as_mesh(fold(0), contact={"pull": 0.7, "reach": 2e-3})
    settings = {"materials": materials, "pairs": [dem.Pair(("oily", "damp"), pull=-0.3)], "walls": [floor]}
    for law, mixed in ((wet_law(), 0.1), (wet_law(mix={"pull": max}), 0.2)):
        scene = dem.Scene(grains(position, material=names), law, forces=[drag()], **settings)
        contacts = dem.Solver(scene, device).contacts()
        assert (contacts["force"] * contacts["normal"]).sum(axis=1) == approx([-0.05, -mixed, 0.3, -0.7], abs=1e-4)
        assert (scene.resolved().reach, scene.resolved().wall_reaches) == (4e-4, [2e-3])
    with pytest.raises(InputError, match="no geometric mean"):
        dem.Scene(grains(position, material=names), wet_law(pull=-1.0), **settings)


def test_a_scene_file_names_a_users_law(tmp_path):
    text = '[contact]\nlaw = "wet"\npull = 0.3\n[[source]]\nbox = [[0,1],[0,1],[0,1]]\ncount = 2\ndiameters = 0.01\n'
    (tmp_path / "wet.toml").write_text(text + "density = 2500")
    assert dem.read_scene(tmp_path / "wet.toml", law=wet_law()).contact == wet_law(pull=0.3)
    with pytest.raises(InputError, match="stiffness is missing"):
        dem.read_scene(tmp_path / "wet.toml", law=wet)
    with pytest.raises(InputError, match="law="):
        dem.read_scene(tmp_path / "wet.toml")


def test_a_state_holds_no_code_and_says_what_it_needs(tmp_path, capsys):
    path = tmp_path / "state.npz"
    dem.Solver(wet_scene(), "cpu").save(path)
    assert "contact.overlap" not in str(np.load(path)["scene"])
    for passed, words in (
        ({}, r"state\.npz was saved with the law wet.*read_state\(path, law=wet\)"),
        ({"law": wet}, r"saved with the forces tip_load"),
        ({"law": own_hertz(GRAIN), "forces": [tip_load]}, r"has the name 'wet', and this one has 'hertz'"),
    ):
        with pytest.raises(InputError, match=words) as caught:
            dem.read_state(path, **passed)
        assert "damaged" not in str(caught.value)
    with pytest.warns(UserWarning, match="pull = 0.5, not 0.05"):
        assert dem.read_state(path, law=wet_law(pull=0.5), forces=[drag()]).contact.pull == 0.5
    assert run(EXAMPLE, ["--resume", str(path), "--device", "cpu"]) == 2
    assert "law=wet" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("response.normal = spring.stifness\n    return response", 9, "stifness"),
        ("depth = contact.overlap\n    response.normal = contact.normal * depth\n    return response", 10, "normal"),
        ("response.normal = contact.overlap * 2\n    return response", 9, "types"),
        ("if contact.overlap > 0.0:\n        return response", 6, "without a return"),
        ("return contact.overlap", 9, "return type"),
        ("response.normal = wp.sqrt(contact.overlap)\n    return response", 6, "NaN.*overlap of -"),
        ("response.force = 1.0\n    return response", 9, "no field or name force"),
        ("response.normal = depth\n    return response", 9, "depth"),
        ("return response", 6, "no force"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(body, line, words, tmp_path):
    function = program(tmp_path, f"{HEADER}    {body}\n")["law"]
    with pytest.raises(InputError, match=rf"(?s)mine\.py, line {line}: .*{words}"):
        dem.Scene(grains([0, 0, 0]), dem.contact_law(function, stiffness=1.0, reach=1e-4))


def test_a_law_that_is_defined_again_with_other_types_is_the_new_one(tmp_path):
    """As when a cell of a notebook is changed and run again."""
    first = f"{HEADER}    response.normal = spring.stiffness * contact.overlap\n    return response\n"
    second = first.replace("stiffness: float", "stiffness: float\n    factor: float = 5.0").replace(
        "= spring", "= spring.factor * spring"
    )
    function = program(tmp_path, first + second)["law"]
    steps = [
        dem.Scene(grains([0, 0, 0]), dem.contact_law(function, stiffness=1e3, **keys)).dt
        for keys in ({}, {"factor": 20})
    ]
    assert steps[0] == approx(2 * steps[1], rel=0.05)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_notebooks_cells_can_be_run_again_with_or_without_changes(tmp_path):
    cell = f"""{HEADER}    response.normal = spring.stiffness * squashed(contact.overlap)
    return response
@wp.func
def push(spring: Spring, particle: dem.Particle) -> wp.vec3:
    return wp.vec3(squashed(spring.stiffness) * particle.mass, 0.0, 0.0)
"""
    helper = "@wp.func\ndef squashed(overlap: float) -> float:\n    return {} * overlap\n"
    use = """
sphere, floor = dem.Spheres([[0, 0, 0.009]], 0.01, mass=1.0), dem.Plane((0, 0, 0), (0, 0, 1))
forces = [dem.body_force(push, stiffness=1.0)]
solver = dem.Solver(dem.Scene(sphere, dem.contact_law(law, stiffness=1e3), walls=[floor], forces=forces), "cpu")
felt.append(solver.contacts()["force"][0, 2])
solver.run(seconds=solver.dt)
felt.append(solver.snapshot()["velocity"][0, 0] / solver.dt)
"""
    cells = ["import warp as wp\nfelt = []\n", helper.format(2.0), cell, use, cell, use, helper.format(3.0), use]
    assert program(tmp_path, "".join(cells))["felt"] == approx([2, 2, 2, 2, 3, 3], rel=1e-4)


def test_wrong_arguments_are_refused():
    for make, words in (
        (lambda: dem.contact_law(program), r"test_own_laws\.py, line \d+: mark program with @wp.func"),
        (lambda: dem.contact_law(tip_load), "must take a dem.Contact"),
        (lambda: dem.body_force(wet), "must take a dem.Particle"),
        (lambda: wet_law(stifness=1), "Did you mean stiffness"),
        (lambda: wet_law(pull="strong"), "pull must be a number"),
        (lambda: dem.Scene(grains([0, 0, 0]), wet), "stiffness is missing"),
        (lambda: dem.Scene(grains([0, 0, 0]), wet_law(reach=1.0)), "reach must be"),
        (
            lambda: dem.Scene(grains([0, 0, 0]), wet_law(), walls=[as_mesh(fold(0), contact={"reach": 1})]),
            "reach across",
        ),
        (lambda: dem.Scene(grains([0, 0, 0]), dem.Hertz), "contact must be a law"),
        (lambda: dem.Scene(grains([0, 0, 0]), dem.Cohesive(), forces=[drag()]), "no spin"),
    ):
        with pytest.raises(InputError, match=words):
            make()


@wp.struct
class Flow:
    velocities: wp.array[wp.vec3]


@wp.func
def carried(flow: Flow, particle: dem.Particle) -> wp.vec3:
    return 200.0 * particle.mass * (flow.velocities[int(particle.position.x)] - particle.velocity)


@wp.func
def wound_up(particle: dem.Particle) -> tuple[wp.vec3, wp.vec3]:
    inertia = 0.4 * particle.mass * particle.radius * particle.radius
    return wp.vec3(), wp.vec3(0.0, 0.0, inertia * wp.sqrt(0.25 - particle.time))


@pytest.mark.slow
def test_forces_add_up_read_arrays_anew_and_are_named_when_they_go_wrong(device):
    velocities = wp.array([[0, 0.1, 0], [0, 0.2, 0], [0, 0.3, 0]], dtype=wp.vec3, device=device)
    spheres = grains([[0.5, 0, 0], [1.5, 0, 0], [2.5, 0, 0]], frozen=[False, False, True])
    forces = [dem.body_force(carried, velocities=velocities), wound_up]
    solver = dem.Solver(dem.Scene(spheres, GRAIN, gravity=WEIGHTLESS, forces=forces, dt=5e-5), device)
    solver.run(seconds=0.1)
    assert solver.snapshot()["velocity"][:, 1] == approx([0.1, 0.2, 0], rel=1e-4)
    velocities.zero_()
    solver.run(seconds=0.06)
    rows = solver.snapshot()
    assert np.abs(rows["velocity"]).max() < 1e-5
    assert rows["spin"][:, 2] == approx(2 / 3 * (0.5**3 - 0.3**3) * np.array([1, 1, 0]), rel=1e-3)
    with pytest.raises(SimulationError, match=r"wound_up \(.*test_own_laws\.py, line \d+\)"):
        solver.run(seconds=0.2)
