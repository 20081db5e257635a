"""CPU threads: the pool, and that no result depends on how many there are."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import reference_runs
import warp as wp
from grains import GRAIN, RADIUS, differing, grains, layout_with, stepped

from timing.log.reader import read_log
from warp_examples import dem, nbody, sph
from warp_examples.core.threads import atomics, cores
from warp_examples.core.threads.launches import Threads
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError, SimulationError
from warp_examples.particles import store
from warp_examples.runner import run

wp.set_module_options({"enable_backward": False})


@wp.kernel
def visit(share: Share, rounds: int, total: wp.array[wp.int32], visits: wp.array[wp.int32], by: wp.array[wp.int32]):
    task = task_of(share, wp.tid())
    visits[task] += 1
    by[task] = share.thread
    for _ in range(rounds):
        atomics.add(total, 0, 1)


def visited(threads, tasks, rounds=1, launches=1, **options):
    """The total, each task's visits, and the last thread to take each task."""
    arrays = [wp.zeros(length, wp.int32, device="cpu") for length in (1, tasks, tasks)]
    for _ in range(launches):
        threads.launch(visit, tasks, [rounds, *arrays], device="cpu", **options)
    return [array.numpy() for array in arrays]


@pytest.mark.parametrize("tasks", [0, 1, 7, 1000])
def test_every_task_runs_once_and_on_no_more_threads_than_were_asked_for(tasks):
    for count in (5, 2, 1):
        total, visits, by = visited(Threads(count), tasks, rounds=100, launches=30)
        assert total[0] == 3000 * tasks and (visits == 30).all() and (by < count).all()


def test_other_threads_wake_and_take_tasks_unless_the_launch_is_to_run_alone():
    threads = Threads(2)
    assert any(visited(threads, 100, rounds=20_000)[2].any() for _ in range(200))
    assert not visited(threads, 100, rounds=20_000, alone=True)[2].any()


def test_one_thread_takes_the_whole_of_each_given_range():
    starts = wp.array([0, 70, 70, 100], wp.int32, device="cpu")
    _, visits, by = visited(Threads(3), 100, rounds=20_000, starts=starts)
    assert (visits == 1).all() and len(set(by[:70])) == len(set(by[70:])) == 1


def test_two_of_a_programs_threads_can_launch_at_once():
    threads, totals = Threads(2), []
    visited(threads, 1)
    callers = [threading.Thread(target=lambda: totals.append(visited(threads, 50, 500, 100)[0][0])) for _ in range(2)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert totals == [50 * 500 * 100] * 2


@pytest.mark.parametrize("name", reference_runs.SCENES)
def test_dem_has_the_same_bits_on_three_threads(name, monkeypatch):
    monkeypatch.setattr(store, "ROWS_FOR_A_THREAD", 4)
    with layout_with(block_rows=4):
        assert reference_runs.hash_of(name, "cpu", threads=3) == reference_runs.one_thread_hash_of(name)


@pytest.mark.parametrize(("package", "scene"), [(sph, sph.dam_break), (nbody, nbody.plummer), (dem, dem.bed)])
def test_each_solver_has_the_same_bits_on_three_threads(package, scene):
    solvers = [package.Solver(scene(800), "cpu", threads=threads) for threads in (1, 3)]
    for solver in solvers:
        solver.step()
    assert [solver.threads for solver in solvers] == [1, 3]
    assert differing(*(solver.state() for solver in solvers)) == []
    with pytest.raises(InputError, match="threads must be a whole number from 1 to 256, not 0"):
        package.Solver(scene(8), "cpu", threads=0)


def test_the_parts_have_about_equal_work_and_a_small_scene_has_one():
    engine = stepped(dem.bed(3000), "cpu", 1, threads=3)._engine
    engine.rebuild()
    contact_list = engine.contacts.contact_list
    pairs = np.bincount(contact_list.part_of_block.numpy(), contact_list.segments.numpy()["pairs_end"])
    assert len(pairs) == 3 and pairs.max() < 1.3 * pairs.mean()
    for small in (dem.bed(100), reference_runs.fed()):
        assert dem.Solver(small, "cpu", threads=3)._engine.particles.threads.count == 1


def test_the_threads_of_a_scene_with_few_particles_get_equal_shares_too():
    contact_list = stepped(dem.bed(700), "cpu", 1, threads=2)._engine.contacts.contact_list
    blocks = np.bincount(contact_list.part_of_block.numpy())
    assert len(blocks) == 2 and blocks.max() < 1.5 * blocks.min()


@pytest.mark.parametrize("culprit", [0, 799])
def test_a_fault_in_any_threads_part_stops_the_run_with_the_same_words(culprit):
    position = np.indices((8, 10, 10)).reshape(3, -1).T * 2.5 * RADIUS
    velocity = np.zeros((800, 3))
    velocity[culprit] = -3000.0 * np.sign(position[culprit] - position.mean(axis=0))
    scene, errors = dem.Scene(grains(position, velocity=velocity), GRAIN, dt=2e-5), []
    for threads in (1, 3):
        with pytest.raises(SimulationError, match=f"particle {culprit} ") as raised:
            stepped(scene, "cpu", 1, threads=threads).summary()
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


@wp.struct
class Tally:
    calls: wp.array[wp.int32]


add_under_another_name = wp.atomic_add


@wp.func
def count_call(calls: wp.array[wp.float32]):
    pass


@wp.func
def count_call(calls: wp.array[wp.int32]):  # noqa: F811
    calls[0] = calls[0] + 1


@wp.func
def counts_in_an_overload(tally: Tally, particle: dem.Particle) -> wp.vec3:
    count_call(tally.calls)
    return wp.vec3()


@wp.func
def counts_by_atomic(tally: Tally, particle: dem.Particle) -> wp.vec3:
    add_under_another_name(tally.calls, 0, 1)
    return wp.vec3()


@wp.func
def only_reads(tally: Tally, particle: dem.Particle) -> wp.vec3:
    force = wp.vec3()
    force[0] = float(tally.calls[0])
    return force


@pytest.mark.parametrize("force", [counts_in_an_overload, counts_by_atomic, only_reads])
def test_a_force_that_may_write_to_its_arrays_is_noticed(force):
    written = dem.body_force(force, calls=wp.zeros(1, wp.int32, device="cpu")).written
    assert written.may_write_arrays == (force is not only_reads)


@pytest.mark.slow
def test_a_force_that_writes_to_its_arrays_loses_no_write():
    counts = []
    for threads in (1, 2):
        calls = wp.zeros(1, wp.int32, device="cpu")
        scene = replace(dem.block(4096), forces=[dem.body_force(counts_by_atomic, calls=calls)])
        assert stepped(scene, "cpu", 3, threads=threads).threads == 1
        counts.append(calls.numpy()[0])
    assert counts[0] == counts[1] > 0


def test_solvers_in_several_python_threads_give_the_bits_of_one_alone():
    """The sources make the solver grow, and so capture its graphs again, while the others are stepping."""

    def final_state(_):
        solver = stepped(reference_runs.fed(), "cpu", 4)
        return solver.state() | solver.contacts() | {"seen": solver.positions.numpy()}

    alone = final_state(None)
    with ThreadPoolExecutor(3) as pool:
        assert [differing(alone, state) for state in pool.map(final_state, range(6))] == [[]] * 6


def callers_of_warps_atomics(function):
    """The names of those among a kernel or function, and all that it calls, that use one of Warp's own atomics."""
    code = getattr(function, "native_snippet", None) or function.adj.source
    code = re.sub(r"#ifdef __CUDA_ARCH__.*?#else", "", code, flags=re.DOTALL)
    found = {function.func.__name__} if re.search(r"wp(\.|::)atomic_", code) else set()
    return found.union(*(callers_of_warps_atomics(callee) for callee in function.adj.get_references()[2]))


def test_a_kernel_on_threads_uses_warps_atomics_only_where_no_two_threads_meet(monkeypatch):
    """Such a race is too rare for a comparison of results to find."""
    kernels, launch = set(), Threads.launch
    monkeypatch.setattr(Threads, "launch", lambda *given, **named: kernels.add(given[1]) or launch(*given, **named))
    for name in ("cohesive_on_a_mesh", "belt_and_servo", "clumps", "bonded", "heated"):
        stepped(reference_runs.SCENES[name](), "cpu", 1).summary()
    for package, scene in ((sph, sph.dam_break), (nbody, nbody.plummer)):
        package.Solver(scene(100), "cpu").step()
    # A part saves only the history of its own rows, and the meshes' kernel sums the damping groups on one thread.
    # Each thread adds to its own copy of an accumulator.
    assert set().union(*map(callers_of_warps_atomics, kernels)) == {"save_history", "add_to_group", "_add_if_small"}


def test_the_default_is_the_usable_cores_but_one_for_each_rank(monkeypatch, tmp_path):
    cpu, quota = wp.get_device("cpu"), tmp_path / "cpu.max"
    monkeypatch.setattr(cores.psutil.Process, "cpu_affinity", lambda _: [0, 2, 4, 6, 8], raising=False)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    assert [cores.thread_limit(None, cpu), cores.thread_limit(None, cpu, 2), cores.thread_limit(3, cpu, 2)] == [5, 1, 3]
    for text, expected in (("max 100000", 5), ("250000 100000", 3), ("900000 100000", 5)):
        quota.write_text(text)
        assert cores.thread_limit(None, cpu) == expected
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    for text, expected in (("-1\n", 5), ("50000\n", 1)):
        (tmp_path / "cpu/cpu.cfs_quota_us").write_text(text)
        assert cores.thread_limit(None, cpu) == expected


def test_the_log_has_the_number_of_threads_and_the_kernels_own_names(log, capsys):
    flags = ["--device=cpu", "--particles=1000", "--frames=2", "--threads=2", "--kernels", f"--log={log}"]
    assert run(EXAMPLE, flags) == 0
    assert read_log(log).parameters["threads"] == 2
    printed = capsys.readouterr().out
    assert "dem_step" in printed and "(cpu), up to 2 threads, sync mode" in printed


FORKING = """
import os, threading, warnings
from warp_examples import dem
warnings.simplefilter("ignore", DeprecationWarning)
def energy_after_a_frame(solver):
    solver.step()
    return solver.summary()["kinetic_energy"]
solver = dem.Solver(dem.block(1000), "cpu", threads=3)
first = energy_after_a_frame(solver)
child = os.fork()
second = energy_after_a_frame(solver)
if child == 0:
    again = dem.Solver(dem.block(1000), "cpu", threads=3)
    assert [energy_after_a_frame(again), energy_after_a_frame(again)] == [first, second]
    assert threading.active_count() == 3
else:
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_an_inherited_solver_and_a_new_one_and_both_processes_exit():
    folder = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", FORKING], cwd=folder, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
