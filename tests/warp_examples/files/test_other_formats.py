"""XYZ, VTK, compressed files, LAMMPS's molecules and units, and what spreadsheets add to a table."""

import bz2
import gzip
import locale
import lzma
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lammps_runs import NEEDED, lammps_program
from samples import CLEAN, DATA, DUMP, EXTENDED_XYZ, LEGACY_VTK, MOLECULE, POSITIONS, RADII, written
from scripted import play

from warp_examples import dem
from warp_examples.errors import InputError
from warp_examples.files import compressed
from warp_examples.files.particles import Reading, read_particles
from warp_examples.nbody.__main__ import EXAMPLE as NBODY

pytestmark = [
    pytest.mark.filterwarnings("error", "ignore:.*the columns? .*(is|are) not used"),
    pytest.mark.usefixtures("in_a_scratch_folder"),
]
SPHERES = [[*position, radius] for position, radius in zip(POSITIONS, RADII, strict=True)]
ROWS = CLEAN.partition("\n")[2]
LABELLED = "no,x,y,z,radius\n1,0.5,-1.5,2,0.25\n2,3,4,5.5,0.125\n"


def read(content, name="grains", **keys):
    if "vtk" in ascii(content[:100]).lower():
        pytest.importorskip("vtkmodules")
    return read_particles(written(Path(name), content), Reading(**keys))


def spheres(table):
    return np.column_stack([table.columns["position"], table.columns["radius"]]).tolist()


@pytest.mark.parametrize(
    "content", [CLEAN, DATA, DUMP + DUMP, EXTENDED_XYZ, LEGACY_VTK, MOLECULE], ids=lambda text: text[:9]
)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: bz2.compress(text.encode(), 1),
        lambda text: lzma.compress(text.encode()),
    ],
    ids=["plain", "windows", "powershell", "gzip", "bzip2", "xz"],
)
def test_every_format_reads_the_same_however_it_is_saved(content, saved):
    if content == LEGACY_VTK:
        pytest.importorskip("vtkmodules")
    assert spheres(read(saved(content))) == SPHERES


def test_a_compressed_trajectory_is_never_held_whole_and_keeps_its_line_numbers(monkeypatch):
    monkeypatch.setattr(compressed, "_CHUNK_BYTES", 50)
    monkeypatch.setattr(compressed, "free_host_memory", lambda: 24 * len(DUMP))
    table = read(gzip.compress((DUMP.replace("0.25", "0.75") * 99 + DUMP).encode()))
    assert spheres(table) == SPHERES and table.locate(1) == "grains, line 1100"
    with pytest.raises(InputError, match="of memory"):
        read(gzip.compress(CLEAN.encode() * 1000))


@pytest.mark.parametrize(
    "content",
    [
        EXTENDED_XYZ.replace("0.25", "0.75") + EXTENDED_XYZ + "\n",
        '2\npbc="F F F" properties=id:I:1:radius:R:1:pos:R:3 Time=1\n9 0.125 3 4 5.5\n4 0.25 0.5 -1.5 2',
        "2\nx y z radius\n" + ROWS.replace(",", " "),
        "2026\n" + CLEAN,
        "p_x; p_y; p_z; diameters;\n0.5; -1.5; 2; 0.5;\n3; 4; 5.5; 0.25;\n",
        '"x\n[m]",y,z,radius\n' + ROWS,
    ],
    ids=lambda text: ascii(text)[:40],
)
def test_more_layouts_read_like_a_clean_table(content):
    assert spheres(read(content)) == SPHERES


def test_xyz_files_give_their_species_box_and_velocities():
    for content in (
        "2\n\nSi 0.5 -1.5 2\nSi 3 4 5.5\n",
        "2\nAtoms. Timestep: 0\n1 0.5 -1.5 2\n1 3 4 5.5\n",
        "0.5 -1.5 2\n3 4 5.5",
    ):
        assert read(content, "a.xyz").columns["position"].tolist() == POSITIONS
    comment = 'Lattice="10 0 0 0 10 0 0 0 10" Origin="-2 -2 -2" Properties=species:S:1:pos:R:3:velo:R:3:fixed:L:1'
    with pytest.warns(UserWarning, match="'rock' is 1, 'steel' is 2"):
        table = read(f"2\n{comment}\nsteel 0 0 0 1 2 3 F\nrock 1 1 1 0 0 0 T\n")
    assert (table.bounds, table.type_labels) == ([(-2, 8)] * 3, {1: "rock", 2: "steel"})
    assert (table.columns["velocity"][0].tolist(), table.columns["frozen"].tolist()) == ([1, 2, 3], [0, 1])
    plain = EXTENDED_XYZ.replace("Properties", "was")
    assert spheres(read(plain, columns=["", "x", "y", "z", "r"])) == SPHERES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXTENDED_XYZ.replace("Properties", "was"), "line 2: .*what its 5 columns are.*Properties="),
        ("2\n\n" + ROWS.replace(",", " "), "what its 4 columns are"),
        (EXTENDED_XYZ.replace("2\n", "1\n", 1), "line 4: .*follows the 1 particles"),
        (EXTENDED_XYZ.replace("2\n", "3\n", 1), "has 2 of its 3 particles"),
        (EXTENDED_XYZ.replace(" 0.125", ""), "line 4: 4 values"),
        (LEGACY_VTK[:-8], "cut off or damaged"),
        (LEGACY_VTK.replace("POINTS 2", "POINTS 90000000000000"), "cut off or damaged"),
        (LEGACY_VTK.replace("POINT_DATA", "LINES 1 3\n2 0 1\nPOINT_DATA").replace("radius", "id"), "lines or faces"),
        (LEGACY_VTK.replace("0.125", "-0.125"), "row 1: radius is -0.125"),
        (MOLECULE.replace("2 3 4", "3 3 4"), "Coords must have each id from 1 to 2"),
        (gzip.compress(DUMP.encode(), mtime=0)[:-12], "compressed, and is cut off"),
        ("ITEM: UNITS\nfurlong\n" + DUMP, "furlong units, which are unknown"),
        (CLEAN + "1,1,1,0.5\n\n4.5,3.5,8.5,0.875\n", "line 6: the row is the sum of those above"),
        (LABELLED + "3,0,0,0,1\nBlend,1,1,1,1\n", "line 5: the row is labelled 'Blend'"),
        (LABELLED.replace("\n2,", "\nSubtotal,1,1,1,1\n2,"), "line 3: the row is labelled 'Subtotal'"),
        ("x,y,z,r,note\n0,0,0,1,\n5,5,5,1,\n2,2,2,1,Mean\n", "line 4: the row is labelled 'Mean'"),
        ('x,y,z,r,note\n0,0,0,1,"open\n5,5,5,1,\n9,9,9,1,shut"\n', "line 2: a cell's quotes take in the row"),
    ],
    ids=lambda text: ascii(text)[:40],
)
def test_a_wrong_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=f"grains.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "rows",
    [
        "Mean,1.75,1.25,3.75,0.1875\n",
        "\nTOTAL:,3.5,2.5,7.5,0.375\nStd. Dev,1,1,1,1\n",
        "Summe,,,,0.375\n",
        "Total (2),1,1,1,1\n",
    ],
)
@pytest.mark.parametrize("first_column", ["no", "id"])
def test_rows_that_sum_up_a_table_are_left_out_by_name(rows, first_column):
    with pytest.warns(UserWarning, match="sums up the table"):
        assert spheres(read(LABELLED.replace("no", first_column) + rows)) == SPHERES


def test_notes_may_have_line_breaks_and_any_words():
    first = 'average,0.5,-1.5,2,0.25,"a ""big"",\r\n\n# 1, 2\nthing"'
    table = read(f'size,x,y,z,radius,note\n{first}\naverage,3,4,5.5,0.125,5" sieve\n')
    assert spheres(table) == SPHERES and table.locate(1) == "grains, line 6"


@pytest.mark.parametrize(
    ("writer", "settings"),
    [
        *(("DataSet", {"FileType": kind, "FileVersion": version}) for kind, version in ((1, 51), (2, 42))),
        *(("XMLDataSet", {"DataMode": mode, "CompressorType": packing}) for mode, packing in ((0, 0), (2, 1))),
        ("XMLDataSet", {"EncodeAppendedData": 0, "ByteOrder": 0}),
    ],
)
@pytest.mark.parametrize("kind", ["vtkPolyData", "vtkUnstructuredGrid"])
def test_what_vtk_itself_writes_is_read(kind, writer, settings):
    vtk = pytest.importorskip("vtk")
    from vtkmodules.util.numpy_support import numpy_to_vtk

    grid, points = getattr(vtk, kind)(), vtk.vtkPoints()
    points.SetData(numpy_to_vtk(np.array(POSITIONS), deep=True))
    grid.SetPoints(points)
    for name, values in {"heat": [1.0, 2], "Diameter": 2 * np.array(RADII), "v": np.eye(3)[:2], "id": [1, 2]}.items():
        (array := numpy_to_vtk(np.array(values), deep=True)).SetName(name)
        grid.GetPointData().AddArray(array)
    writing = getattr(vtk, f"vtk{writer}Writer")()
    for name, value in {"InputData": grid, "FileName": "grains", **settings}.items():
        getattr(writing, f"Set{name}")(value)
    ours = locale.setlocale(locale.LC_ALL)
    was_written = writing.Write()
    locale.setlocale(locale.LC_ALL, ours)  # VTK 9.3's writer leaves the process reading all text as ASCII.
    assert was_written
    with pytest.warns(UserWarning, match="the array 'heat' is not used"):
        table = read_particles(Path("grains"))
    assert spheres(table) == SPHERES and table.columns["velocity"].tolist() == np.eye(3)[:2].tolist()


GRAM_PER_MOLE = 1e-3 / 6.02214076e23


@pytest.mark.parametrize(
    ("units", "length", "speed", "mass"),
    [
        ("cgs", 1e-2, 1e-2, 1e-3),
        ("micro", 1e-6, 1, 1e-15),
        ("nano", 1e-9, 1, 1e-21),
        ("real", 1e-10, 1e5, GRAM_PER_MOLE),
        ("metal", 1e-10, 100, GRAM_PER_MOLE),
        ("electron", 5.291772e-11, 5.291772e4, GRAM_PER_MOLE),
    ],
)
def test_lammps_units_are_converted(units, length, speed, mass, need):
    need(lammps_program(), NEEDED)
    script = f"""units {units}
        atom_style sphere
        region box block -2 8 -2 8 -2 8
        create_box 1 box
        create_atoms 1 single 0.5 -1.5 2
        set atom 1 diameter 0.5 mass 3 omega 1 2 3 vx 7
        write_data a.data
        write_dump all custom a.dump id x y z vx vy vz radius mass omegax omegay omegaz modify units yes
        write_dump all custom silent.dump id x y z vx vy vz radius mass omegax omegay omegaz
    """
    subprocess.run([lammps_program()], input=script, text=True, capture_output=True, check=True)
    for name, reading in (("a.data", Reading()), ("a.dump", Reading()), ("silent.dump", Reading(units=units))):
        table = read_particles(Path(name), reading)
        found = {name: column[0] for name, column in table.columns.items()}
        found.setdefault("mass", found.get("density", 0) * 4 / 3 * np.pi * found["radius"] ** 3)
        expected = [*np.multiply([*SPHERES[0], -2, 8], length), 7 * speed, speed / length, 3 * mass]
        actual = [*spheres(table)[0], *table.bounds[0], found["velocity"][0], found["spin"][0], found["mass"]]
        assert actual == pytest.approx(expected, rel=1e-6, abs=0), name
    assert spheres(read_particles(Path("a.data"), Reading(units="si"))) == SPHERES[:1]


@pytest.mark.parametrize(
    "content",
    [
        MOLECULE,
        "2\n" + ROWS.replace(",", " "),
        ROWS.replace(",", " "),
        "# x y z r\n" + ROWS.replace(",", "\t"),
        "# a pair\n" + ROWS.replace("0.5,", "5E-1,"),
    ],
)
def test_a_clumps_template_may_be_a_molecule_or_bare_columns(content):
    assert [list(row) for row in dem.Clump("pair", file=written(Path("a.txt"), content)).spheres] == SPHERES


def test_the_advice_for_a_table_with_no_header_works(capsys):
    with pytest.raises(InputError, match=r"Add one, such as x,y,z,radius$"):
        dem.Clump("pair", file=written(Path("a.txt"), "1 0 0 0 1\n"))
    flags = ["--input", written(Path("a.txt"), ROWS), "--frames", 0, "--quiet"]
    assert play(*flags, example=NBODY) == 2
    assert play(*flags, *capsys.readouterr().err.split()[-2:], example=NBODY) == 0


def test_the_momenta_that_ase_writes_give_velocities():
    content = "1\nProperties=species:S:1:pos:R:3:momenta:R:3:masses:R:1\nX 0 0 0 2 4 6 4\n"
    assert read(content).columns["velocity"].tolist() == [[0.5, 1, 1.5]]
    with pytest.raises(InputError, match="line 3"):
        read(content.replace("6 4", "6 0"))
