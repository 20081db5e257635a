"""States in parts, as files. Threads stand in for the ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from warp_examples.errors import InputError
from warp_examples.files import archives
from warp_examples.files.particles import read_particles
from warp_examples.files.parts import first_clump_from, rows_of
from warp_examples.files.states import read_arrays, write_parts, write_state

WHOLE = {
    "position": np.arange(30.0).reshape(10, 3),
    "contact_particle": np.array([0, 2, 2, 9], np.int32),
    "contact_key": np.array([-5, -5, 9, 2], np.int32),
    "contact_spring": np.arange(12, dtype=np.float32).reshape(4, 3),
}
SERIALS = 2**33 + 7 * np.arange(10)


def save(path, owners, size):
    key = WHOLE["contact_key"]
    named = {
        "contact_particle": SERIALS[WHOLE["contact_particle"]],
        "contact_key": np.where(key < 0, key, SERIALS[key]),
    }
    barrier, board = threading.Barrier(size, timeout=30), [None] * size

    def write(rank):
        def allgather(item, name=""):
            board[rank] = item
            barrier.wait()
            items = list(board)
            barrier.wait()
            return items

        ranks = SimpleNamespace(rank=rank, size=size, allgather=allgather, bcast=lambda item: allgather(item)[0])
        write_parts(path, {"example": "dem"}, rows_of(WHOLE | named | {"serial": SERIALS}, owners == rank), ranks)

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(write, range(size)))


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "state.npz", np.array([2, 0, 0, 2, 2, 0, 2, 2, 0, 2]), 3)  # rank 1 has no particle
    return tmp_path / "state.npz"


def test_one_process_reads_it_whole_and_older_releases_refuse_it(path):
    arrays = read_arrays(path)
    assert sorted(arrays) == sorted([*WHOLE, "example", "format"])
    assert all(arrays[name].tobytes() == values.tobytes() for name, values in WHOLE.items())
    assert np.array_equal(read_particles(path).columns["position"], WHOLE["position"])
    assert np.load(path)["format"] == 5


@pytest.mark.parametrize("size", [2, 3, 4, 13])
def test_the_shares_of_any_number_of_ranks_have_everything_once(path, size):
    shares = [read_arrays(path, SimpleNamespace(rank=rank, size=size, on_machine=1)) for rank in range(size)]
    assert sorted(np.concatenate([share["serial"] for share in shares])) == SERIALS.tolist()
    assert sum(len(share["contact_key"]) for share in shares) == 4
    for share in shares:
        assert np.isin(share["contact_particle"], share["serial"]).all()
        assert np.array_equal(share["position"], WHOLE["position"][np.searchsorted(SERIALS, share["serial"])])


def test_a_part_is_cut_only_between_clumps():
    part = {"serial": SERIALS, "body_serial": SERIALS[[0, 4, 5]]}
    assert [first_clump_from(part, row) for row in (0, 1, 4, 5, 6, 12)] == [0, 4, 4, 5, 10, 12]
    assert rows_of(part, slice(4, 10))["body_serial"].tolist() == SERIALS[[4, 5]].tolist()


def test_a_later_save_removes_the_earlier_parts_and_nothing_else(path):
    (notes := path.with_suffix(".parts") / "save-notes.txt").write_text("mine")
    save(path, np.arange(10) % 2, 2)
    assert len(list(path.with_suffix(".parts").glob("*/*.npz"))) == 2
    write_state(path, WHOLE)
    assert list(path.with_suffix(".parts").iterdir()) == [notes]


def test_states_whose_names_differ_only_at_the_end_keep_their_own_parts(path):
    others = [path.with_name(name) for name in ("state", "state.bak", "state.bak.npz", "mu0.3", "mu0.5")]
    for other in others:
        save(other, np.arange(10) % 2, 2)
    assert all(len(read_arrays(each)["position"]) == 10 for each in [path, *others])


def test_the_ranks_of_a_machine_must_all_have_room_to_read(tmp_path, monkeypatch):
    write_state(tmp_path / "whole.npz", {"position": np.zeros((1000, 3))})
    monkeypatch.setattr(archives, "free_host_memory", lambda: 100_000)
    assert "position" in read_arrays(tmp_path / "whole.npz", SimpleNamespace(rank=0, size=8, on_machine=2))
    with pytest.raises(InputError, match="on each of this machine's 4 ranks"):
        read_arrays(tmp_path / "whole.npz", SimpleNamespace(rank=0, size=8, on_machine=4))


def test_a_missing_cut_off_or_swapped_part_is_named(path):
    first, _second, third = sorted(path.with_suffix(".parts").glob("*/*.npz"))
    third.write_bytes(first.read_bytes())
    with pytest.raises(InputError, match=r"part2\.npz is damaged, or is a part of another state"):
        read_arrays(path)
    first.write_bytes(first.read_bytes()[:100])
    with pytest.raises(InputError, match=r"part0\.npz is cut off"):
        read_arrays(path)
    with pytest.raises(InputError, match=r"moved\.parts.* is missing"):
        read_arrays(path.rename(path.with_name("moved.npz")))
