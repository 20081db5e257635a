"""`--input` of our own states, dumps and ParaView files keeps their materials, clumps and bonds, or is refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from grains import GRAIN, differing
from samples import written
from scripted import play

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE as DEM
from warp_examples.errors import InputError

LAW = '[contact]\nlaw = "hertz"\nyoungs_modulus = 1e7\npoisson_ratio = 0.3\nrestitution = 0.5\nfriction = 0.5\n'
NAMES = ("rock & sand--dry #1", "stål")
MATERIALS = [f'[[material]]\nname = "{name}"\nfriction = {0.1 + 0.8 * at}\n' for at, name in enumerate(NAMES)]
CEMENT = {"youngs_modulus": 1e7, "shear_modulus": 4e6, "tensile_strength": 9e3, "shear_strength": 2e4, "gap": 1e-4}
BONDS = "[bonds]\n" + "".join(f"{key} = {value}\n" for key, value in CEMENT.items())
PERIOD = '[domain]\nperiodic = ["x"]\nbounds = [[0, 0.06]]\n'
OUTPUTS = ["a.npz", "a.dump", "a.pvd"]
HOOK = dem.Clump(
    "hook", [[0, 0, 0, 0.003], [0.004, 0, 0, 0.002], [0.004, 0.003, 0, 0.002], [0.004, 0.003, 0.003, 0.0015]]
)
MIRRORED = dem.Clump("mirrored", np.array(HOOK.spheres) * (1, 1, -1, 1))
PAIR = dem.Clump("pair", [[0, 0, 0, 0.004], [0.004, 0, 0, 0.003]])

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def write_outputs(scene, device="cpu"):
    """The solver at the end of a run that wrote all the `OUTPUTS`."""
    dem.Solver(scene, device).save("start.npz")
    flags = f"--resume start.npz --frames 3 --device {device} --save a.npz --dump a.dump --output a.pvd --quiet"
    assert play(*flags.split(), example=DEM) == 0
    return dem.Solver(dem.read_state("a.npz"), device)


def skip_without_vtk(name):
    if name.endswith((".pvd", ".vtu")):
        pytest.importorskip("vtkmodules")


def started_from(name, text="", device="cpu", **overrides):
    skip_without_vtk(name)
    overrides = {f"particles.{key}": value for key, value in overrides.items()}
    return dem.Solver(dem.read_scene(written(Path("b.toml"), text + LAW), name, overrides=overrides), device)


def mixture():
    materials = [dem.Material(name, friction=0.1 + 0.8 * at) for at, name in enumerate(NAMES)]
    spheres = dem.Spheres(
        np.outer(range(4), [0.02, 0, 0]), 0.005, density=2500, material=[*NAMES, "", NAMES[0]], frozen=np.arange(4) == 3
    )
    return dem.Scene(spheres, GRAIN, materials=materials, pairs=[dem.Pair(NAMES, restitution=0.9)])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*OUTPUTS, "a_vtu/particles_00003.vtu"])
def test_materials_are_kept_by_name_and_frozen_spheres_stay_so(name):
    before = write_outputs(mixture()).snapshot()
    rows = started_from(name, "".join(MATERIALS[::-1])).snapshot()
    assert rows["material"].tolist() == [1, 0, 2, 1]
    for column in ("position", "velocity", "radius", "mass", "frozen", "id", "type"):
        assert rows[column] == pytest.approx(before[column], rel=1e-6, abs=1e-9), column


@pytest.mark.parametrize("name", OUTPUTS[1:])
def test_materials_that_the_scene_lacks_are_refused_with_advice_that_works(name, capsys):
    skip_without_vtk(name)
    write_outputs(mixture())
    flags = ["--scene", "bed", "--input", name, "--frames", 0, "--set", "wall=[]"]
    assert play(*flags, example=DEM) == 2
    assert 'set particles.ignore to "materials"' in " ".join(capsys.readouterr().err.split())
    assert play(*flags, "--set", "particles.ignore=materials", example=DEM) == 0


def test_a_state_brings_the_materials_that_the_scene_lacks():
    write_outputs(mixture())
    flags = "--scene bed --input a.npz --frames 0 --set wall=[] --save b.npz"
    assert play(*flags.split(), example=DEM) == 0
    scene = dem.read_state("b.npz")
    assert [(known.name, known.values["friction"]) for known in scene.materials] == [(NAMES[0], 0.1), (NAMES[1], 0.9)]
    assert scene.pairs[0].values == {"restitution": 0.9} and np.load("b.npz")["material"].tolist() == [0, 1, 2, 0]


def tumbling_clumps():
    """Some lie across the periodic face."""
    turns, motion = np.random.default_rng(0).normal(size=(3, 4)), {"spin": (30, -20, 10), "velocity": (0.1, 0, 0.2)}
    parts = [
        dem.Clumps(
            shape,
            [[x, 0.03 * row, 0] for x in (0, 0.02, 0.04)],
            orientation=turns,
            scale=[1, 0.7, 1],
            density=2500,
            **motion,
        )
        for row, shape in enumerate((HOOK, MIRRORED, PAIR))
    ]
    loose = dem.Spheres([[0, 0.1, 0], [0.02, 0.1, 0]], 0.004, density=2500, frozen=[False, True], ids=[100, 90])
    return dem.Scene([*parts, loose], GRAIN, periodic=((0, 0.06), None, None), dt=1e-5)


@pytest.mark.parametrize("domain", [PERIOD, ""], ids=["periodic", "open"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_clumps_are_kept_and_tumble_on_as_they_did(device, name, domain):
    resumed = write_outputs(tumbling_clumps(), device)
    started = started_from(name, "dt = 1e-5\n" + domain, device)
    for solver in (resumed, started):
        solver.run(seconds=0.02)
    before, after = resumed.clumps(), started.clumps()
    assert after["id"].tolist() == before["id"].tolist() and len(set(after["name"])) == 3
    for column in ("mass", "radius", "velocity", "spin"):
        assert after[column] == pytest.approx(
            before[column], rel=2e-3, abs=1e-4 * float(np.abs(before[column]).max())
        ), column
    old, new = (rows["position"][np.argsort(rows["id"])] for rows in (resumed.snapshot(), started.snapshot()))
    assert (new - old + 0.03) % 0.06 == pytest.approx(np.full(old.shape, 0.03), abs=2e-6)


def test_clumps_under_a_law_without_spin_are_refused_with_advice_that_works(capsys):
    write_outputs(tumbling_clumps())
    flags = ["--input", "a.npz", "--frames", 0, "--set", "wall=[]"]
    assert play(*flags, example=DEM) == 2
    assert "--scene bed" in " ".join(capsys.readouterr().err.split())
    assert play(*flags, "--scene", "bed", example=DEM) == 0


def test_a_state_keeps_its_clumps_names_and_orientations_unless_it_was_edited():
    scene = tumbling_clumps()
    scene.particles.pop()
    before = write_outputs(scene).clumps()
    after = started_from("a.npz", PERIOD).clumps()
    assert after["name"].tolist() == before["name"].tolist() and np.array_equal(
        after["orientation"], before["orientation"]
    )
    state = dict(np.load("a.npz"))
    np.savez(
        "cut.npz", **{key: value[4:] if value.shape[:1] == state["id"].shape else value for key, value in state.items()}
    )
    assert started_from("cut.npz", PERIOD).clumps()["name"].tolist() == before["name"][1:].tolist()


def test_a_table_may_name_clumps_whose_density_fills_their_union():
    written(Path("a.csv"), "clump,x,y,z,r\n7,0,0,0,0.004\n-1,1,0,0,0.004\n7,0.004,0,0,0.003\n-1,2,0,0,0.004\n")
    solver = started_from("a.csv", density=2500)
    assert solver.count == 4 and solver.clumps()["mass"] == pytest.approx([2500 * PAIR.volume], rel=1e-4)


def cracked_block():
    """A bonded block whose ids are out of order, and which lands so hard that some bonds break."""
    random = np.random.default_rng(1)
    position = (np.indices((4, 3, 2)).reshape(3, -1).T + 0.5) * 0.01 + random.uniform(0, 2e-5, (24, 3))
    spheres = dem.Spheres(
        position, 0.005, density=2500, velocity=random.uniform(-0.05, 0.05, (24, 3)), ids=random.permutation(24)
    )
    return dem.Scene(spheres, GRAIN, gravity=(0, 0, 0), bonds=dem.Bonds(**CEMENT), dt=1e-5)


def bonds_of(solver):
    contacts = solver.contacts()
    pairs = map(frozenset, contacts["ids"][contacts["bonded"]].tolist())
    return dict(zip(pairs, contacts["bond_load"][contacts["bonded"]].tolist(), strict=True))


def springs_by_ids(state, name):
    holds = state["contact_bond"][:, 0] == 1
    ids = (state["id"][state[end][holds]].tolist() for end in ("contact_particle", "contact_key"))
    return dict(zip(zip(*ids, strict=True), state[name][holds].tolist(), strict=True))


@pytest.mark.parametrize("name", ["a.npz", "a.pvd"])
def test_bonds_are_kept_and_cracks_stay_open(device, name):
    before = write_outputs(cracked_block(), device)
    after = started_from(name, "dt = 1e-5\ngravity = [0, 0, 0]\n" + BONDS, device)
    assert 5 < before.summary()["broken_bonds"] == after.summary()["broken_bonds"] < 40
    assert bonds_of(after).keys() == bonds_of(before).keys()
    assert np.array_equal(
        after.snapshot()["broken_bonds"], before.snapshot()["broken_bonds"][np.argsort(before.snapshot()["id"])]
    )
    if name == "a.npz":  # A state has the bonds' strains too.
        for spring in ("contact_bond", "contact_bond_shear", "contact_bond_turn"):
            old, new = (springs_by_ids(solver.state(), spring) for solver in (before, after))
            assert new == old and np.abs(list(old.values())).max() > 0
    after.step()
    after.save("b.npz")
    resumed = dem.Solver(dem.read_state("b.npz"), device)
    for solver in (after, resumed):
        solver.step()
    assert bonds_of(after).keys() <= bonds_of(before).keys() and differing(after.state(), resumed.state()) == []


def test_a_state_brings_its_bonds_values_and_the_other_files_are_refused_without_them():
    before = write_outputs(cracked_block())
    with pytest.warns(UserWarning, match=r"no \[bonds\], so it takes the values"):
        assert bonds_of(started_from("a.npz")).keys() == bonds_of(before).keys()
    for name, text, words in (("a.pvd", "", "how stiff and strong"), ("a.dump", BONDS, "which spheres are bonded")):
        with pytest.raises(InputError, match=f'{words}.*set particles.ignore to "bonds"'):
            started_from(name, text)
        assert started_from(name, BONDS, ignore="bonds").summary()["bonds"] > len(bonds_of(before))
    with pytest.raises(InputError, match="the particles are bonded"):
        dem.Scene(before.scene.particles, GRAIN)
    with pytest.raises(InputError, match="the particles are bonded"):
        replace(before.scene, bonds=None)


def test_bonds_that_the_new_scene_could_not_reach_are_refused():
    write_outputs(replace(cracked_block(), periodic=((0, 0.04), None, None)))
    with pytest.raises(InputError, match=r"the bond between .* spans"):
        started_from("a.npz", BONDS)


def test_an_output_does_not_remove_the_frame_that_its_run_starts_from(capsys):
    skip_without_vtk("a.pvd")
    write_outputs(dem.bed(5))
    assert play("--scene", "bed", "--input", "a_vtu/particles_00003.vtu", "--output", "a.pvd", example=DEM) == 2
    assert "could remove" in capsys.readouterr().err and Path("a_vtu/particles_00003.vtu").exists()
