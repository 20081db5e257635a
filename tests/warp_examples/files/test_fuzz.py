"""Each parser meets seeded damage. It must refuse it in one short line, or read what is really there.

Set FUZZ_ROUNDS for a longer run.
"""

import gzip
import io
import os
import random
import re
import warnings
from contextlib import suppress

import numpy as np
import pytest
from released import FORMAT_1_LOG
from samples import CLEAN, DATA, DUMP, EXTENDED_XYZ, MOLECULE, OBJ, binary_stl, ply, text_stl, written

import timing
from timing.support.errors import LogError
from warp_examples import dem
from warp_examples.errors import InputError
from warp_examples.files.meshes import read_mesh
from warp_examples.files.particles import Reading, read_particles

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 250))
SCENE = """dt = 1e-5
steps_per_frame = 10
gravity = [0, 0, -9.81]
[contact]
law = "hertz"
youngs_modulus = 1e7
poisson_ratio = 0.3
restitution = 0.5
friction = 0.5
[[material]]
name = "rock"
density = 2500
[[source]]
material = "rock"
box = [[0, 1], [0, 1], [0.5, 1]]
count = 5
diameters = [0.01]
[[wall]]
shape = "plane"
point = [0, 0, 0]
normal = [0, 0, 1]
[[wall.motion]]
start = 0.5
servo = { force = 2, max_speed = 1 }
[domain]
periodic = ["x"]
bounds = [[0, 1]]
"""
ODD_WORDS = [
    *b'0 -1 1e308 -1e308 1e-320 nan inf 1.5 true "" "a" [] {} [[]] [0] x # , ; " \\ / ( [ - . e mm 1979-05-27'.split(),
    *(b"9" * digits for digits in (20, 90, 400, 5000)),
    *(b"\0", b"\xff", b"\xff\xfe", b"\n", b"\n\n", b"\r", b"\t", b" ", b"\x1f", "²٣\u2028".encode()),
]


def archive(save):
    save(file := io.BytesIO(), position=np.array([[0.5, 1, 2], [3, 4, 5]]), radius=np.array([0.25, 0.125]))
    return file.getvalue()


def particles(path):
    return {name: values.tolist() for name, values in read_particles(path).columns.items()}


def triangles(path):
    vertices, faces = read_mesh(path)
    return vertices[faces].tolist()


SAMPLES = {
    "table.csv": (CLEAN, particles),
    "units.csv": ('Title\n"x";y;z;d [mm];fixed\nm;m;m;mm;\n0,5;1;2;500;no\n3;4;5,5;250;yes\n', particles),
    "bare.txt": ("0.5 1 2 0.25\n3 4 5 0.125\n", lambda path: read_particles(path, Reading(list("xyzr"))).count),
    "a.data": (DATA, particles),
    "a.dump": (DUMP + DUMP, particles),
    "a.dump.gz": (gzip.compress(DUMP.encode(), mtime=0), particles),
    "a.xyz": (EXTENDED_XYZ, particles),
    "a.mol": (MOLECULE, particles),
    "text.ply": (ply(), triangles),
    "binary.ply": (ply(order="<"), triangles),
    "a.obj": (OBJ + "f 4 3 2 1\n", triangles),
    "text.stl": (text_stl(), triangles),
    "binary.stl": (binary_stl(), triangles),
    "a.npz": (archive(np.savez), particles),
    "packed.npz": (archive(np.savez_compressed), particles),
    "a.toml": (SCENE, lambda path: dem.read_scene(path).count),
}


def damaged(data, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        pieces = chance.choice([re.split(rb"([\w.+-]+)", data), data.splitlines(True), [*map(bytes, zip(data))]])
        pieces = pieces or [b""]
        at, other = chance.randrange(len(pieces)), chance.choice(pieces)
        odd, any_byte = chance.choice(ODD_WORDS), chance.randbytes(1)
        pieces[at] = chance.choice([b"", odd, odd, odd + pieces[at], 2 * pieces[at], other, any_byte])
        data = b"".join(pieces[: at + 1] if chance.random() < 0.1 else pieces)
    return data


def outcome(read, path, content):
    """What was read, or None if it was refused or drew a warning."""
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            result = read(written(path, content))
        except (InputError, LogError) as error:
            assert path.name in str(error) and len(str(error)) < 1600, content
            return None
        except Exception as error:
            raise AssertionError(content) from error
    assert [str(warning) for warning in said if warning.category is not UserWarning] == [], content
    return None if said else result


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_is_never_a_traceback(tmp_path, name):
    (content, read), chance = SAMPLES[name], random.Random(name)
    data = content.encode() if isinstance(content, str) else content
    assert outcome(read, tmp_path / name, data) is not None
    results = [outcome(read, tmp_path / name, damaged(data, chance)) for _ in range(ROUNDS)]
    assert None in results


@pytest.mark.parametrize("name", ["a.dump", "text.stl", "binary.stl", "a.npz", "a.dump.gz", "text.ply", "binary.ply"])
def test_a_file_that_is_cut_off_anywhere_never_reads_as_something_else(tmp_path, name):
    content, read = SAMPLES[name]
    whole = read(written(tmp_path / name, content))
    assert all(outcome(read, tmp_path / name, content[:end]) in (None, whole) for end in range(len(content)))


@pytest.mark.parametrize(
    "name", ["table.csv", "units.csv", "a.data", "a.dump", "a.obj", "text.stl", "a.mol", "text.ply"]
)
def test_a_stray_letter_never_changes_the_result_in_silence(tmp_path, name):
    content, read = SAMPLES[name]
    whole = read(written(tmp_path / name, content))
    for at in range(len(content)):
        changed = content[:at] + "q" + content[at:]
        assert outcome(read, tmp_path / name, changed) in (None, whole), changed


def test_a_damaged_log_or_state_is_never_a_traceback(tmp_path):
    lines = FORMAT_1_LOG.read_bytes().splitlines(True)
    log, chance = b"".join(lines[:10] + lines[-3:]), random.Random(1)
    results = [outcome(timing.read, tmp_path / "a.jsonl", damaged(log, chance)) for _ in range(ROUNDS)]
    assert None in results

    dem.Solver(dem.bed(20), "cpu").save(tmp_path / "a.npz")
    state, chance = dict(np.load(tmp_path / "a.npz")), random.Random(2)
    for _ in range(ROUNDS // 2):
        with suppress(UnicodeError):
            scene = damaged(str(state["scene"]).encode(), chance).decode()
            np.savez(file := io.BytesIO(), **state | {"scene": scene})
            results.append(outcome(dem.read_state, tmp_path / "b.npz", file.getvalue()))
    assert None in results[ROUNDS:]
