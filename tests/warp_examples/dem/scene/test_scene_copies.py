"""A solver runs its own frozen copy of its scene, and whatever could not change that run is refused."""

import copy
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, RADIUS, differing, grains
from mixtures import drag

from warp_examples import dem, nbody, sph
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError

STIFF = replace(GRAIN, youngs_modulus=1.5e8)


def plant():
    floor = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", contact={"friction": 0.3})
    plate = dem.Mesh([[1, 0, 0], [2, 0, 0], [1, 1, 0]], [[0, 1, 2]])
    feed = dem.Source(box=[[0.1, 0.2], [0, 0.1], [0.01, 0.03]], mass_rate=0.3, diameters=[0.01], material="rock")
    return dem.Scene(
        grains([0, 0, 1.2 * RADIUS], material="rock"),
        GRAIN,
        walls=[floor, plate],
        materials=[dem.Material("rock", density=2500, friction=0.4)],
        sources=[feed],
        sinks=[dem.Sink(below=-1)],
        reports=[dem.Report("force", wall="floor")],
    )


def edit_everything(scene):
    scene.walls[0].velocity = (0, 0, 0.1)
    scene.walls[0].contact["friction"] = 0.0
    scene.walls[1].vertices[:] += 1
    scene.walls.append(dem.Plane((0, 0, 1), (0, 0, -1)))
    scene.particles.position[0, 0] = 0.05
    scene.particles.ids = [7]
    scene.materials[0].values["friction"] = 0.9
    scene.sources[0].diameters[0] = 0.008
    scene.sinks[0].below = -2
    scene.reports[0].start = 0.001
    scene.contact, scene.gravity, scene.seed = STIFF, (0, 0, -1), 5


def test_edits_reach_the_next_solver_and_not_one_that_exists(device):
    scene = plant()
    edited, untouched = dem.Solver(scene, device), dem.Solver(plant(), device)
    edit_everything(scene)
    for solver in (edited, untouched):
        solver.run(seconds=0.02)
    assert differing(edited.state(), untouched.state()) == []

    second = dem.Solver(scene, device)
    rows = second.snapshot()
    assert (rows["position"][0, 0], rows["id"][0], second.gravity) == (pytest.approx(0.05), 7, (0, 0, -1))
    assert len(second.walls) == 3 and second.walls["floor"].velocity == (0, 0, 0.1) and second.dt < edited.dt / 3


@pytest.mark.slow
def test_a_forces_values_are_copied_too():
    force = drag()
    solver = dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN, forces=[force]), "cpu")
    before = str(solver.state()["scene"])
    force.values["drag"] = 9.0
    assert str(solver.state()["scene"]) == before


def test_the_callers_arrays_are_copied_on_the_way_in():
    points, faces, mass = np.eye(3), np.array([[0, 1, 2]]), np.ones(3)
    made = [
        (dem.Spheres(points, RADIUS, mass=mass, velocity=points), ("position", "velocity", "mass")),
        (dem.Mesh(points, faces), ("vertices", "faces")),
        (nbody.Scene(points, points, mass, 0.1), ("position", "velocity", "mass")),
    ]
    water = sph.Scene({"position": points}, 0.1, 1.0, 1.0, 1.0)
    arrays = [getattr(part, name) for part, names in made for name in names] + [water.particles["position"]]
    assert not any(np.shares_memory(array, given) for array in arrays for given in (points, faces, mass))


def test_a_replaced_law_gets_its_own_step():
    soft, own = (dem.Scene(grains([0, 0, 0]), law) for law in (GRAIN, STIFF))
    assert dem.Solver(replace(soft, contact=STIFF), "cpu").dt == replace(soft, contact=STIFF).dt == own.dt < soft.dt / 3
    assert replace(soft, contact=STIFF, dt=float(own.dt) / 2).dt == own.dt / 2
    soft.contact = STIFF
    assert soft.dt == dem.Solver(soft, "cpu").dt == own.dt


def test_a_built_in_scene_keeps_its_step_only_while_that_suits_it():
    bed = dem.bed(20)
    assert replace(bed, duration=1.0).dt == EXAMPLE.override(bed, {"contact.friction": 0.1}).dt == 4e-5
    stiff = replace(bed, contact=STIFF)
    assert stiff.dt == EXAMPLE.override(bed, {"contact.youngs_modulus": 1.5e8}).dt == replace(stiff, dt=None).dt < 1e-5
    assert replace(stiff, contact=GRAIN).dt == 4e-5


def test_other_defaults_follow_a_change_too(tmp_path):
    moved = replace(dem.Plane((0, 0, 0), (0, 0, 1), name="floor"), point=(1, 2, -1))
    assert dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN, walls=[moved]), "cpu").walls["floor"].center == (1, 2, -1)
    high, low = ({"position": np.array([[0.5, 0.5, height]])} for height in (4.0, 0.5))
    assert replace(sph.Scene(high, 0.1, 1, 1, 1), particles=low).sound_speed == sph.Scene(low, 0.1, 1, 1, 1).sound_speed
    rocks = [dem.Material("a", type=1), dem.Material("b")]
    scene = dem.Scene([grains([0, 0, 0]), grains([1, 0, 0])], GRAIN, materials=rocks)
    rocks[0].type, rocks[1].type = None, 1
    assert dem.Solver(scene, "cpu").snapshot()["material"].tolist() == [1, 1]


def test_a_doubt_is_told_once_even_if_it_comes_from_an_edit():
    with warnings.catch_warnings(record=True, action="always") as said:
        scene = dem.Scene(grains([0, 0, 0]), GRAIN, dt=1e-3)
        dem.Solver(scene, "cpu")
        scene.dt = 2e-3
        dem.Solver(scene, "cpu")
    assert [str(warning.message)[:10] for warning in said] == ["dt = 0.001", "dt = 0.002"]
    assert {warning.filename for warning in said} == {__file__}


@pytest.fixture(scope="module")
def solver():
    return dem.Solver(plant(), "cpu")


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        *((f"solver.{name} = solver.{name}", "make a new solver") for name in ("dt", "steps_per_frame", "periodic")),
        *((f"solver.{name} = 0", "make a new solver") for name in ("frame", "time", "scene", "device", "friction")),
        ("solver.scene.gravity = (0, 0, 0)", "make a new solver"),
        ("solver.scene.walls[0].velocity = (0, 0, 1)", "make a new solver"),
        ("solver.scene.walls[0].contact['friction'] = 1", "make a new solver"),
        ("solver.scene.walls.reverse()", "make a new solver"),
        ("solver.scene.walls.append(None)", "make a new solver"),
        ("solver.scene.materials[0].values.update(friction=1)", "make a new solver"),
        ("solver.scene.particles.position[0] = 1", "read-only"),
        ("solver.walls['floor'] = None", "Steer it"),
        ("solver.walls['floor'].center = (0, 0, 1)", "Set its velocity"),
        ("solver.arrays.velocity = 0", "in place"),
        ("scene.contact.friction = 0.1", r"dataclasses.replace\(old, friction"),
        ("scene.particles.density = 1000", "Make new dem.Spheres"),
        ("scene.particles.radius = 0.001", "Make new dem.Spheres"),
        ("scene.gravty = (0, 0, 0)", "Did you mean gravity"),
        ("scene.walls[0].velocity = 1", "velocity must be three numbers"),
        ("scene.walls.append('lid'); dem.Solver(scene)", "each of walls must be"),
        ("scene.particles.position[0, 1] = np.nan; dem.Solver(scene)", "particle 0: position"),
        ("scene.sources[0].count = 5; dem.Solver(scene)", "not count and mass_rate"),
        ("dem.Clumps(dem.Clump('a', [[0, 0, 0, 1]]), [[0, 0, 0]], mass=1).spin = 0", "Make new dem.Clumps"),
    ],
)
def test_an_assignment_that_could_not_act_says_what_to_do(solver, statement, advice):
    with pytest.raises(ValueError, match=advice):
        exec(statement, {"solver": solver, "scene": plant(), "dem": dem, "np": np})


@pytest.mark.parametrize(
    ("make", "kind", "setting"), [(sph.tank, sph.Solver, "viscosity"), (nbody.plummer, nbody.Solver, "softening")]
)
def test_the_other_solvers_own_their_scenes_too(make, kind, setting):
    scene = make(27)
    edited, untouched = kind(scene, "cpu"), kind(make(27), "cpu")
    setattr(scene, setting, 0.7)
    for running in (edited, untouched):
        running.step()
    assert differing(edited.state(), untouched.state()) == [] and edited.frame == 1
    assert differing(kind(scene, "cpu").state(), kind(make(27), "cpu").state()) != []
    for owner, name in ((edited, "dt"), (edited, "periodic"), (edited, "frame"), (edited.scene, setting)):
        with pytest.raises(InputError, match="make a new solver"):
            setattr(owner, name, 1)


def test_scenes_can_still_be_reused_pickled_and_subclassed(solver):
    class Logging(dem.Solver):
        pass

    for scene in (
        solver.scene,
        replace(solver.scene, seed=0),
        copy.deepcopy(solver.scene),
        pickle.loads(pickle.dumps(solver.scene)),
    ):
        mine = Logging(scene, "cpu")
        mine.history = []
        assert differing(mine.state(), solver.state()) == []
    with pytest.raises(InputError, match="cannot be set"):
        mine.dt = 1.0
    edit_everything(scene)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, running = tmp_path_factory.mktemp("saved") / "state.npz", dem.Solver(plant(), "cpu")
    running.run(seconds=0.01)
    running.gravity = (0, 0, -5)
    running.save(path)
    return path


@pytest.mark.parametrize(
    "statement",
    [
        "scene.dt /= 2",
        "scene.steps_per_frame = 10",
        "scene.particles = dem.Spheres([[0, 0, 1]], 0.005, mass=1)",
        "scene.particles.velocity = (1, 0, 0)",
        "scene.walls[0].velocity = (0, 0, 1)",
        "scene.walls[1].vertices[0, 0] = 0.5",
        "scene.walls.pop()",
        "scene.sources[0].mass_rate = 1",
        "scene.reports[0].start = 0.005",
        "scene.contact = STIFF",
    ],
)
def test_a_resumed_scene_refuses_what_its_past_depends_on(saved, statement):
    scene = dem.read_state(saved)
    with pytest.raises(InputError, match="To start anew"):
        exec(statement, {"scene": scene, "dem": dem, "STIFF": STIFF})
        dem.Solver(scene, "cpu")


def test_a_resumed_scene_takes_what_bears_on_its_future_and_can_start_anew(saved):
    scene = dem.read_state(saved)
    assert dem.Solver(scene, "cpu").gravity == (0, 0, -5)
    scene.gravity, scene.contact, scene.duration = (0, 0, -9.81), replace(GRAIN, friction=0.1), 1.0
    scene.walls[0].motion = [dem.Motion(0.011, velocity=(0, 0, -1))]
    resumed = dem.Solver(scene, "cpu")
    assert (resumed.gravity, resumed.time) == ((0, 0, -9.81), pytest.approx(0.01, abs=resumed.dt))
    anew = dem.Solver(dem.Scene(scene.particles, STIFF, materials=scene.materials), "cpu")
    assert anew.time == 0 and np.array_equal(anew.snapshot()["material"], resumed.snapshot()["material"])
    resumed.run(seconds=0.011)
    assert resumed.walls["floor"].center[2] == pytest.approx(-0.01, abs=1e-4)


def test_a_report_that_is_added_on_a_resume_must_lie_ahead(saved):
    scene = dem.read_state(saved)
    scene.reports.append(dem.Report("power", wall="floor"))
    with pytest.raises(InputError, match=r"a reading at 0 s, which has passed.* from ([.\d]+) s on") as refusal:
        dem.Solver(scene, "cpu")
    scene.reports[-1].start = float(str(refusal.value).split()[-3])
    assert "power (floor)" in dem.Solver(scene, "cpu").results()


@pytest.mark.parametrize("in_a_list", [False, True])
@pytest.mark.parametrize(
    "edit", ["scene.materials[0].density = 7800", "scene.materials = [dem.Material('a', type=1, density=7800)]"]
)
def test_a_density_that_a_files_masses_came_from_cannot_be_edited_in_silence(tmp_path, edit, in_a_list):
    (tmp_path / "a.csv").write_text("x,y,z,r\n0,0,0,0.005\n")
    law = "\n".join(f"{key} = 1" for key in ("kn", "kt", "gamma_n", "gamma_t", "friction"))
    text = f'material = [{{name = "a", type = 1, density = 1000}}]\n[contact]\nlaw = "hooke"\n{law}'
    (path := tmp_path / "a.toml").write_text(text)
    scene = dem.read_scene(path, tmp_path / "a.csv")
    mass = scene.particles.mass
    if in_a_list:
        scene.particles = [scene.particles]
    exec(edit, {"scene": scene, "dem": dem})
    with pytest.raises(InputError, match=r"came from the density that 'a' had.*overrides=\{'material.a.density'"):
        dem.Solver(scene, "cpu")
    heavier = dem.read_scene(path, tmp_path / "a.csv", overrides={"material.a.density": 7800})
    assert heavier.particles.mass == pytest.approx(7.8 * mass)


def test_a_built_in_scenes_seed_may_be_edited():
    edited, made = (dem.Solver(scene, "cpu").snapshot() for scene in (replace(dem.bed(9), seed=4), dem.bed(9, seed=4)))
    assert differing(edited, made) == [] != differing(edited, dem.Solver(dem.bed(9), "cpu").snapshot())


def test_a_new_gravity_acts_from_the_instant_of_the_save_as_it_does_on_a_running_solver(tmp_path):
    running = dem.Solver(dem.Scene(dem.Spheres([[0, 0, 0]], 0.005, density=2500), GRAIN, dt=1e-4), "cpu")
    running.step()
    running.save(tmp_path / "state.npz")
    scene = dem.read_state(tmp_path / "state.npz")
    scene.gravity = running.gravity = (5, 0, 0)
    for solver in (running, dem.Solver(scene, "cpu")):
        solver.step()
        assert solver.snapshot()["velocity"][0] == pytest.approx([0.05, 0, -0.0981], abs=1e-6)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda scene: pickle.loads(pickle.dumps(scene))])
def test_a_copy_of_a_resumed_scene_goes_on_with_the_same_bits(saved, copied):
    solvers = [dem.Solver(scene, "cpu") for scene in (dem.read_state(saved), copied(dem.read_state(saved)))]
    for solver in solvers:
        solver.step()
    assert differing(*(solver.state() for solver in solvers)) == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (lambda state: {"report_0_start": np.zeros(1)}, "report_0_start is not a report's reading"),
        (lambda state: {"report_0_peak": np.zeros(2)}, "report_0_peak is not a report's reading"),
        (lambda state: {"scene": np.array(str(state["scene"]).replace('"outlet"', '"x"'))}, "lost its outlet"),
    ],
)
def test_a_state_that_has_lost_a_part_is_refused(saved, tmp_path, changes, cause):
    with np.load(saved) as state:
        np.savez(tmp_path / "damaged.npz", **{**state, **changes(state)})
    with pytest.raises(InputError, match=cause):
        dem.read_state(tmp_path / "damaged.npz")
