import re
import subprocess
import warnings

import numpy as np
import pytest
from lammps_runs import NEEDED, lammps_program
from samples import CLEAN, DATA, DUMP, DUMP_HEADER, POSITIONS, RADII, written
from scripted import play

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE as DEM
from warp_examples.errors import InputError
from warp_examples.files.particles import Reading, read_particles
from warp_examples.nbody.__main__ import EXAMPLE as NBODY

pytestmark = pytest.mark.filterwarnings("error")
ROWS = CLEAN.partition("\n")[2]
IN_MM = "500,-1500,2000,250\n3000,4000,5500,125\n"
BOX = "pp pp ff\n-2 8\n-2 8\n-2 8"
BOUNDS = "-2 8 xlo xhi\n-2 8 ylo yhi\n-2 8 zlo zhi"
EDGES = "10 0 0 avec\n0 10 0 bvec\n0 0 10 cvec\n-2 -2 -2 abc origin"


def read(tmp_path, content, columns=None):
    return read_particles(written(tmp_path / "grains", content), Reading(columns))


def assert_is_the_sample(table):
    assert table.columns["position"] == pytest.approx(np.array(POSITIONS))
    assert table.columns["radius"].tolist() == RADII
    assert table.bounds in (None, [(-2, 8)] * 3)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , ").replace("-", "\u2212"),
        CLEAN.replace("\n", ",,\n,,,,,\n"),
        "Größe, run 3\n\n".encode("cp1252") + CLEAN.encode(),
        "# the columns are x y z radius\n" + CLEAN.replace("0.25", "0.25 # big\n# next"),
        "# " + CLEAN,
        'sep=,\n"X","Y","Z","Radius"\n"0,5","-1,5",2,"0,25"\n3,4,"5,5","0,125"\n',
        "Diameter [mm];Z (m);ID;Y;X\n250;5.5;9;4;3\n500;2;4;-1.5;0.5\n",
        "x_mm,y_mm,z_mm,radius_mm,frozen\n500,-1500,2000,250,True\n3000,4000,5500,125,False\n",
        DATA,
        DATA.replace("\n", "\r"),
        DATA.replace("\n", "\r\n").encode("utf-8-sig"),
        "x,y,z,radius\n[mm],[mm],[mm],[mm]\n" + IN_MM,
        "x,y,z,radius\n\n# (mm), (mm), (mm), (mm)\n" + IN_MM,
        "x y z radius id\nmm mm mm mm -\n500 -1500 2000 250 1\n3000 4000 5500 125 2\n",
        "x;y;z;radius\nm;m;m;µm\n0,5;-1,5;2;250000\n3;4;5,5;125000\n".encode("cp1252"),
        "x,y,z,radius\n-,-,-,-\n" + ROWS,
        "x,y,z,radius\n# from the sieve\n# mm,mm,mm,mm\n" + IN_MM,
        "x,y,z,radius,density [kg/m³]\r0.5,-1.5,2,0.25,1\r3,4,5.5,0.125,1\r".replace("\r", "\r\n").encode("cp1252"),
        "Größe\rx,y,z,r [µm]\r0.5,-1.5,2,250000\r3,4,5.5,125000".encode("mac-roman"),
        CLEAN.replace("\n3", "\n# x, y, z, as measured\n3"),
        "# x,y,z,radii\n" + ROWS.replace(",", " "),
        "x,y,z,radius\n# all lengths are in m\n" + ROWS,
        "x,y,z,radius\nmm,mm,mm,mm\n500,-1500,2000,250\nx,y,z,radius\nmm,mm,mm,mm\n3000,4000,5500,125\n",
        '"Points:0","Points:1","Points:2","radius"\n' + ROWS,
        "Points_0,Points_1,Points_2,Radius\n" + ROWS,
        "Position.X,Position.Y,Position.Z,Radius\n" + ROWS,
        "X Y Z of the grains\n" + CLEAN,
        "a title" + " " * 40_000 + "of z\n" + CLEAN,
        DATA.replace("# sphere", "# sphere/kk"),
        DATA.replace("# sphere", "#granular"),
        DATA.replace("# sphere", "# id type diameter density x y z"),
        DATA.replace("Velocities", "Velocities # of 2 atoms"),
        DATA.upper().rstrip(),
        DATA.replace("zhi", "zhi\n0.0 0 -0 xy xz yz\n0 bonds"),
        DATA.replace(BOUNDS, EDGES),
        DATA.replace("Atoms", "Atom Type Labels\n\n1 sand\n\nAtoms").replace("7 1 0", "7 sand 0"),
        DUMP,
        DUMP.lower(),
        f"{DUMP_HEADER}x y z radius type\n0.5 -1.5 2 0.25 1\n3 4 5.5 0.125 1",
        DUMP.encode("utf-16"),
        f"ITEM: UNITS\nsi\nITEM: TIME\n0.5\n{DUMP_HEADER}x y z\n0 0 0\n1 1 1\nITEM: TIME\n1.0\n{DUMP}",
        DUMP.replace(BOX, "xy xz yz pp pp ff\n-2 8 0\n-2 8 0\n-2 8 0"),
        DUMP.replace(BOX, "abc origin ff ff ff\n10 0 0 -2\n0 10 0 -2\n0 0 10 -2"),
        DUMP.replace(" pp pp ff", ""),
        DUMP.replace(f"ITEM: BOX BOUNDS {BOX}\n", ""),
        f"{DUMP_HEADER}xs ys zs diameter\n.25 .05 .4 .5\n.5 .6 .75 .25\n",
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert_is_the_sample(read(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{DUMP_HEADER}id radius x y z ix c_k[1]\n2 .125 3 4 5.5 1 0\n1 .25 .5 -1.5 2 0 0\n", r"'ix', 'c_k\[1\]' are"),
        (f"{DUMP_HEADER}x y z radius element\n.5 -1.5 2 .25 Si\n3 4 5.5 .125 Si\n", "'element' is not used"),
        (f"{DUMP_HEADER}xu yu zu x y z radius\n9 9 9 .5 -1.5 2 .25\n9 9 9 3 4 5.5 .125\n", "'xu', 'yu', 'zu' are"),
        (DUMP.replace("ITEM: BOX", "ITEM: ENERGY\n5\nITEM: BOX"), "item 'ENERGY' is not used"),
        (DATA.replace("Velocities", "Velocity"), "section 'Velocity' is not used"),
        (DATA + "\nBonds\n\n1 1 2 7\n\nExtra2 # a fix's\n\n2 0\n", "sections 'Bonds', 'Extra2' are not used"),
        (DATA.replace("5.5 0 0 0", "5.5 1 0 -2"), "image flags"),
        (DATA.replace("zhi", "zhi\n0 1 wlo whi"), "header line '0 1 wlo whi'"),
        (CLEAN + "\nContacts\nslots 2\n0 0\n", "line 5: the table ends here, and 'Contacts' is not read"),
        ("x,y,z,r,Points:0,Points:1,Points:2\n0.5,-1.5,2,0.25,0,0,0\n3,4,5.5,0.125,0,0,0\n", "'Points:0', "),
        (",x,y,z,r\n0,0.5,-1.5,2,0.25\n1,3,4,5.5,0.125\n", "nameless column 'number 1'"),
        ('tag,x,y,z,r\na#1,0.5,-1.5,2,0.25\n#2,1,1,1,1\n"#3",3,4,5.5,0.125\n', "line 3 is taken for a comment"),
        (DUMP + "ITEM: TIMES", "item 'TIMES' is not used"),
        ("x y z r heat\n0.5 -1.5 2 0.25 9\n3 4 5.5 0.125\n", "line 3: a value is missing"),
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_what_is_not_used_is_named(tmp_path, content, message):
    with pytest.warns(UserWarning) as said:
        assert_is_the_sample(read(tmp_path, content))
    assert any(re.search(message, str(warning.message)) for warning in said)


@pytest.mark.parametrize(
    "header",
    [
        "x,y,z,vx,vy,vz,wx,wy,wz,fixed",
        "X,Y,Z,v_x,v_y,v_z,w_x,w_y,w_z,Fixed",
        "Points:0,Points:1,Points:2,v:0,v:1,v:2,omega:0,omega:1,omega:2,frozen",
        "Points_0,Points_1,Points_2,velocity_0,velocity_1,velocity_2,spin_0,spin_1,spin_2,frozen",
        "x,y,z,Velocity.X,Velocity.Y,Velocity.Z,Angular Velocity.X,Angular Velocity.Y,Angular Velocity.Z,frozen",
    ],
)
def test_other_programs_names_for_motion(tmp_path, header):
    columns = read(tmp_path, f"{header}\n0,1,2,3,4,5,6,7,8,1\n").columns
    assert [columns[name][0].tolist() for name in ("velocity", "spin", "frozen")] == [[3, 4, 5], [6, 7, 8], 1]


def test_units_and_switches(tmp_path):
    header = "x [cm],y [um],z,vx [mm/s],vy [cm/s],vz,mass [g],density (g/cm^3),frozen\n"
    columns = read(
        tmp_path, header + "".join(f"1,1,1,1,1,1,1,1,{word}\n" for word in ("TRUE", "no", "yes", "False"))
    ).columns
    assert columns["position"][0].tolist() == [0.01, 1e-6, 1] and columns["velocity"][0].tolist() == [0.001, 0.01, 1]
    assert (columns["mass"][0], columns["density"][0], columns["frozen"].tolist()) == (0.001, 1000, [1, 0, 1, 0])


def test_points_that_may_mark_thousands_draw_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="read as decimal marks"):
        assert read(tmp_path, "x;y;z\n12.500;0;4.000\n").columns["position"].tolist() == [[12.5, 0, 4]]


def test_labels_with_no_numbers_are_numbered_in_alphabetical_order(tmp_path):
    with pytest.warns(UserWarning, match="'rock' is 1, 'steel' is 2"):
        table = read(tmp_path, f"{DUMP_HEADER}type x y z\nsteel 0 0 0\nrock 1 1 1\n")
    assert table.columns["type"].tolist() == [2, 1]


def test_a_file_too_large_for_the_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("warp_examples.files.compressed.free_host_memory", lambda: 100)
    with pytest.raises(InputError, match="100 B is free"):
        read(tmp_path, CLEAN)


def test_ovitos_spins_and_the_box_that_lammps_assumes(tmp_path):
    names = "x y z AngularVelocityX AngularVelocityY AngularVelocityZ"
    assert read(tmp_path, f"{DUMP_HEADER}{names}\n0 0 0 1 2 3\n1 1 1 0 0 0\n").columns["spin"][0].tolist() == [1, 2, 3]
    assert read(tmp_path, DATA.replace("-2 8 ylo yhi\n", "")).bounds == [(-2, 8), (-0.5, 0.5), (-2, 8)]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (ROWS.replace(",", " "), ["x", "y", "z", "r"]),
        ("#format x_y_z_r\n" + ROWS.replace(",", "\t"), ["x", "y", "z", "r"]),
        ("# x y z are in mm\n" + IN_MM, ["x [mm]", "y [mm]", "z [mm]", "radius [mm]"]),
        ("a;0,5;-1,5;2;0,5\nb;3;4;5,5;0,25\n", ["", "x", "y", "z", "diameter"]),
    ],
)
def test_the_user_names_the_columns_of_a_table_with_no_header(tmp_path, content, columns):
    assert_is_the_sample(read(tmp_path, content, columns))


def test_named_columns_must_fit_and_give_way_to_a_header(tmp_path):
    with pytest.raises(InputError, match="line 1: this row does not have the 3 values"):
        read(tmp_path, ROWS, ["x", "y", "z"])
    with pytest.raises(InputError, match="Did you mean radius"):
        read(tmp_path, ROWS, ["x", "y", "z", "raduis"])
    for content in (CLEAN, DUMP):
        with pytest.warns(UserWarning, match="columns key is not used"):
            assert_is_the_sample(read(tmp_path, content, ["r", "x", "y", "z"]))


SCENE = """
[particles]
file = "grains"
density = 1000
{}
[contact]
law = "hertz"
youngs_modulus = 1e7
poisson_ratio = 0.3
restitution = 0.5
friction = 0.5
"""


def test_columns_reach_the_reader_from_a_scene_and_from_the_command_line(tmp_path):
    grains = written(tmp_path / "grains", "0.25 0.5 1.5 2\n0.125 3 4 5.5\n")
    scene = dem.read_scene(written(tmp_path / "a.toml", SCENE.format('columns = ["r", "x", "y", "z"]')))
    assert scene.particles.radius.tolist() == RADII
    flags = ["--input", grains, "--set", "particles.columns=r,x,y,z", "--frames", 0, "--save", tmp_path / "a.npz"]
    written(grains, "0.1 0.5 1.5 2\n0.1 3 4 5.5\n")
    assert play(*flags, "--quiet", example=DEM) == 0
    assert np.load(tmp_path / "a.npz")["position"] == pytest.approx(np.abs(POSITIONS))


def test_what_lammps_itself_writes_with_type_labels(need, tmp_path):
    need(lammps_program(), NEEDED)
    warnings.filterwarnings("ignore", ".*numbered in alphabetical order")
    script = """units si
        atom_style sphere
        region box prism -2 8 -2 8 -2 8 0 0 0
        create_box 2 box
        labelmap atom 1 steel 2 rock
        create_atoms 1 single 0.5 -1.5 2
        create_atoms 2 single 3 4 5.5
        set atom 1 diameter 0.5
        set atom 2 diameter 0.25
        set atom 2 omega 1 2 3
        write_data numbers.data
        write_data labels.data types labels
        write_dump all custom labels.dump id typelabel x y z radius omegax omegay omegaz modify time yes units yes
        write_dump all custom both.dump id type typelabel xs ys zs diameter omegax omegay omegaz
    """
    subprocess.run([lammps_program()], input=script, text=True, cwd=tmp_path, capture_output=True, check=True)
    materials = '[[material]]\nname = "rock"\n[[material]]\nname = "steel"'
    scene_file = written(tmp_path / "a.toml", SCENE.format(materials))
    for name in ("numbers.data", "labels.data", "labels.dump", "both.dump"):
        assert_is_the_sample(table := read_particles(tmp_path / name))
        assert table.columns["spin"].tolist() == [[0, 0, 0], [1, 2, 3]]
        assert dem.read_scene(scene_file, tmp_path / name).resolved().particle_materials.tolist() == [1, 0], name


def test_velocities_follow_their_ids(tmp_path):
    table = read(tmp_path, DATA)
    assert (table.columns["velocity"][0].tolist(), table.columns["spin"][0].tolist()) == ([1, 2, 3], [4, 5, 6])
    assert table.bounds == [(-2, 8)] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2,3\n", "no header row"),
        ("x,y,z\n", "has no particles"),
        (CLEAN.replace("radius", "raduis"), "line 1: .*Did you mean radius"),
        (CLEAN.replace("radius", "radius [ft]"), "line 1: the unit 'ft'"),
        (CLEAN.replace("radius", "vx"), "no column vy"),
        (CLEAN.replace("0.125", "-0.125"), "line 3: radius is -0.125"),
        (CLEAN.replace("5.5", "NaN"), "line 3: position .* finite"),
        (CLEAN.replace("5.5", ""), "line 3: z is empty"),
        (CLEAN.replace("5.5", "five"), "line 3: z is 'five'"),
        (CLEAN.replace("\n3,", "\n#DIV/0!,"), "line 3: x is '#DIV/0!'"),
        (CLEAN.replace("0.125", "#N/A"), "line 3: radius is '#N/A'"),
        (CLEAN.replace("radius\n", "radius\n[ft],[ft],[ft],[ft]\n"), "line 2: the unit 'ft' of x"),
        (CLEAN.replace("radius\n", "radius\nft,ft,ft,\n"), "line 2: the unit 'ft' of x"),
        (CLEAN.replace("radius\n", "radius [m]\nmm,mm,mm,mm\n"), "line 2: radius is in 'mm' here, and 'm' above"),
        ("id x y z\nmm mm mm\n1 0 0 0\n", "line 2: 3 units for 4 columns"),
        (CLEAN + "\nSecond batch\n1,1,1,0.1\n", "line 5: 'Second batch' is among the particles"),
        ("# id x y z r\n# mm mm mm mm\n1 0 0 0 1\n", "line 2: 4 units for 5 columns"),
        (CLEAN.replace("radius\n", "radius\n# [in],[in],[in],[in]\n"), "line 2: the unit 'in' of x"),
        (CLEAN.replace("radius", "radius_mm [m]"), "the unit 'mm and m' of radius"),
        ("# x y z r\n0 0 0 1\n# r x y z\n1 5 5 5\n", "line 3: the columns or their units change"),
        ("# x[m] y[m] z[m]\n0 0 0\n# x[mm] y[mm] z[mm]\n5 5 5\n", "line 3: the columns or their units change"),
        ("x y z\n0 0 0\n# mm mm mm\n5 5 5\n", "line 3: the columns or their units change"),
        (CLEAN.replace("5.5", "five" * 10_000), r"line 3: z is '(five){5} \.\.\. (five){5}', which"),
        (CLEAN.replace("5.5", '"' + "5" * 200_000 + '"'), "line 3: it has 200,012 characters"),
        ("x,y,z" + ",c" * 3000 + "\n", "3,003 columns"),
        (DATA.replace("2 atoms", "9" * 5000 + " atoms"), "line 3: inf is not a number of atoms"),
        (DATA.replace(BOUNDS, EDGES.replace("0 10 0", "3 10 0")), "line 5: the box is tilted"),
        (DATA.replace("sphere", "id type x y z diameter density"), "only sphere is read"),
        (DATA.replace("sphere", "bpm/sphere"), "only sphere is read"),
        (DATA.replace("7 1 0", "7 sand 0"), "line 11: type is 'sand'"),
        ("LAMMPS data file via write_data" + DATA[21:-1], "line 17: the file seems cut off"),
        (DATA[:-4], "line 17: the file is cut off"),
        (DUMP[:-2], "line 11: the file seems cut off"),
        (DUMP.replace(BOX, "xy xz yz pp pp ff\n-2 9 1\n-2 8 0\n-2 8 0"), "line 5: the box is tilted"),
        (DUMP.replace(BOX, "abc origin ff ff ff\n10 0 0 -2\n1 10 0 -2\n0 0 10 -2"), "line 5: the box is tilted"),
        (DUMP.replace(f"ITEM: BOX BOUNDS {BOX}\n", "").replace(" x ", " xs "), "the snapshot has no box"),
        ('x,y,z,density\n1,2,3,"2,500"\n', "line 2: its comma may mark"),
        (CLEAN[:-8], "line 3: 3 values.*cut off"),
        (CLEAN.replace(".", ","), "line 2: .*Decimal commas"),
        ("x;y;z;density\n0,5;1;1;2.500\n", "line 2 .*thousands"),
        ("id,x,y,z\n1,0,0,0\n1,1,1,1\n", "line 3: id 1 is also at .*line 2"),
        (DATA[:-16], "line 16: Velocities has 1 rows.*cut off"),
        (DATA.replace("2 atoms", "900000000000 atoms"), "header says 900,000,000,000"),
        (DATA.replace("sphere", "full"), "line 9: the atom style is full"),
        (DATA.replace("\n7 0", "\n8 0"), "line 17: no atom has this id"),
        (DATA.replace("zhi", "zhi\n0.5 0 0 xy xz yz"), "line 8: the box is tilted"),
        (f"{DUMP_HEADER}x y z\n1 1 1\n", "line 10: .*1 of its 2 atoms"),
        (b"\x1f\x8b\x08\0\0\0", "compressed, and is cut off"),
        (b"\x28\xb5\x2f\xfd\0\0", "not text"),
        (b"PK\x03\x04 and no more", "cut off"),
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_a_wrong_file_is_refused_by_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"grains.*{message}"):
        read(tmp_path, content)


def test_a_flat_system_is_dumped_in_a_box_with_a_volume(tmp_path):
    assert play("--quiet", "--scene", "figure-eight", "--frames", 1, "--dump", tmp_path / "a.dump", example=NBODY) == 0
    low, high = read_particles(tmp_path / "a.dump").bounds[2]
    assert low < 0 < high
