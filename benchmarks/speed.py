"""The solvers' speed and size, beside whichever peers are installed."""

import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import warp as wp

from benchmarks import dem_scenes, traffic
from benchmarks.harness import Row, main, run_example, seconds
from benchmarks.reference import warp_example
from benchmarks.user_laws import own_hertz
from benchmarks.validation.dosta import data_folder, drum_scene
from benchmarks.validation.dosta import drum as whole_drum
from timing.support.units import rate, size
from warp_examples import dem, nbody, sph
from warp_examples.core.simulation import Simulation

MILLION = 1_048_576


def _particle_steps(solver: Simulation, frames: int) -> float:
    """A second, after one untimed frame."""
    solver.step()
    took = seconds(solver.step, frames, solver.device)
    solver.check()
    return solver.count * solver.steps_per_frame * frames / took


def block(device: wp.Device) -> Iterator[Row]:
    for count in (1_048_576, 65_536) if device.is_cuda else (8192,):
        solver = dem.Solver(dem.block(count), device, threads=1)  # Warp's example has one CPU thread too.
        peer = warp_example(None, device, solver.positions.numpy().copy())
        peer.step()
        ours, theirs = _particle_steps(solver, 200), count * 64 * 200 / seconds(peer.step, 200, device)
        figure = f"{rate(ours)} particle-steps/s; Warp's example {rate(theirs)}: {ours / theirs:.1f} times"
        if device.is_cuda:
            figure += f"; {traffic.in_words(solver, ours)}"
        yield f"`block`, {count:,}, 200 frames", figure


def _settled(scene: dem.Scene, device: wp.Device, settling: int, timed: int) -> tuple[float, str]:
    """Particle-steps/s over `timed` frames after `settling` others, and that figure in words with the memory."""
    before = wp.get_mempool_used_mem_current(device)
    solver = dem.Solver(scene, device)
    for _ in range(settling):
        solver.step()
        wp.synchronize_device(device)  # so that the list has all the room that it asks for
    speed = _particle_steps(solver, timed)
    each = (wp.get_mempool_used_mem_current(device) - before) / solver.count
    contacts = solver.summary()["contacts_per_particle"]
    words = f"{rate(speed)} particle-steps/s, {1e6 * solver.count / speed:.1f} µs a step"
    words += f"; {contacts:.2f} contacts and {each:.0f} bytes a particle"
    return speed, f"{words}; {traffic.in_words(solver, speed)}"


def bed(device: wp.Device) -> Iterator[Row]:
    ours, figure = _settled(dem.bed(MILLION), device, 200, 30)
    yield "`bed`, 1,048,576", figure
    for count in (100_000, 10_000):
        yield f"`bed`, {count:,}", _settled(dem.bed(count), device, 200, 100)[1]
    if importlib.util.find_spec("deme") or "DEME_PYTHON" in os.environ:
        command = [os.environ.get("DEME_PYTHON", sys.executable), str(Path(__file__).with_name("dem_engine.py"))]
        theirs, height = map(float, subprocess.check_output(command, text=True).split()[-2:])
        figure = f"{rate(theirs)} particle-steps/s, mean height {height:.4f} m: ours is {ours / theirs:.1f} times"
        yield "`bed` in DEM-Engine", figure


def user_law(device: wp.Device) -> Iterator[Row]:
    scene = dem.bed(MILLION)
    built_in = _settled(scene, device, 200, 30)[0]
    ours, figure = _settled(replace(scene, contact=own_hertz(scene.contact), dt=float(scene.dt)), device, 200, 30)
    yield "`bed`, with Hertz as a user's law", f"{figure}; {ours / built_in:.1%} of the built-in law's speed"


def heat(device: wp.Device) -> Iterator[Row]:
    scene = dem.bed(MILLION)
    cold = _settled(scene, device, 200, 30)[0]
    ours, figure = _settled(dem_scenes.heated_bed(MILLION), device, 200, 30)
    yield "`bed`, with heat from its floor", f"{figure}; a step takes {cold / ours - 1:.1%} longer"


def sheared_cell(device: wp.Device) -> Iterator[Row]:
    yield "`scenes/shear.toml`, nine times as wide", _settled(dem_scenes.sheared_cell(9), device, 60, 4)[1]


def beyond_spheres(device: wp.Device) -> Iterator[Row]:
    scene = dem_scenes.clump_bed(MILLION)
    yield f"a bed of {scene.count:,} spheres in clumps of three", _settled(scene, device, 250, 30)[1]
    scene = dem.bed(MILLION)
    sticky = replace(scene.contact, surface_energy=0.5, rolling_friction=0.1, twisting=True)
    yield (
        "`bed`, with JKR, rolling and twisting",
        _settled(replace(scene, contact=sticky, dt=float(scene.dt)), device, 200, 30)[1],
    )
    yield "`bed`, bonded", _settled(dem_scenes.bonded_bed(MILLION), device, 200, 30)[1]


def drum(device: wp.Device) -> Iterator[Row]:
    yield "`drum`, 1,048,576", _settled(dem.drum(MILLION), device, 60, 8)[1]
    for shell, shape in (("200 triangles", (100, 1)), ("100,000", (500, 100)), ("20 meshes of 800", (200, 40, 20))):
        yield f"its shell as {shell}", _settled(dem_scenes.meshed_drum(MILLION, *shape), device, 60, 8)[1]


def hopper(device: wp.Device) -> Iterator[Row]:
    yield "`hopper`, 1,048,576", _settled(dem.hopper(MILLION), device, 80, 8)[1]
    yield "`hopper`, 100,000", _settled(dem.hopper(100_000), device, 80, 20)[1]


def two_sizes(device: wp.Device) -> Iterator[Row]:
    for ratio in (2, 5, 10):
        scene = dem_scenes.two_sizes(MILLION, ratio)
        mass = scene.particles.mass
        name = f"two sizes at 1:{ratio}, {scene.count:,}, {mass[mass > mass.min()].sum() / mass.sum():.0%} large"
        yield name, _settled(scene, device, 200, 10)[1]


def dosta(device: wp.Device) -> Iterator[Row]:
    if folder := data_folder():
        yield "Dosta's drum, 38,000", _settled(drum_scene(folder), device, 20, 5)[1]


def dosta_in_full(device: wp.Device) -> Iterator[Row]:
    if folder := data_folder():
        dem.Solver.compile(drum_scene(folder), device)
        began = time.perf_counter()
        verdict = "FAIL" if whole_drum(device, folder).misses else "pass"
        yield "Dosta's drum, its whole 5 s", f"{time.perf_counter() - began:.0f} s; its counts {verdict} the validation"


def fed_chute(device: wp.Device) -> Iterator[Row]:
    """Timed once it is full. A second's feed is about half of what it holds."""
    before = wp.get_mempool_used_mem_current(device)
    solver = dem.Solver(dem_scenes.fed_chute(), device)
    solver.run(seconds=2.6)
    counts, memory, frames, took = [solver.count], [wp.get_mempool_used_mem_current(device) - before], 30, 0.0
    fed_before = solver.snapshot()["id"][-1]
    for _ in range(4):
        took += seconds(solver.step, frames, device)
        counts.append(solver.count)
        memory.append(wp.get_mempool_used_mem_current(device) - before)
    speed = np.mean(counts) * 4 * frames * solver.steps_per_frame / took
    figure = (
        f"{rate(speed)} particle-steps/s; {size(memory[0])} before {solver.snapshot()['id'][-1] - fed_before:,} more "
        f"were fed, and at most {size(max(memory))} during that; {traffic.in_words(solver, speed)}"
    )
    yield f"a fed chute that holds {np.mean(counts):,.0f}", figure


def sizes(device: wp.Device) -> Iterator[Row]:
    """The same four frames of free fall at each size, checked against the exact fall."""
    for power in (22, 24, 26, 28, 29, 30):
        if dem.Solver.footprint(dem.block(8), 2**power) > device.free_memory:
            continue
        spare = max(0, device.free_memory - 80 * 10**9) * (power == 29)  # this size must fit an 80 GB card
        ballast = wp.empty((spare >> 20, 1 << 20), wp.uint8, device=device)
        wp.synchronize_device(device)
        run, host = run_example(f"dem --particles {2**power} --frames 4 --warmup 1 --device {device}")
        del ballast
        wp.synchronize_device(device)
        first, last = (run.frames.detail[index]["values"]["mean_position"] for index in (0, -1))
        fall = 9.8 / 3840**2 * (256 * 257 - 64 * 65) / 2
        error = np.abs(np.subtract(last, first) - (0, -fall, 15 * 3 / 60)).max()
        each = run.frames.measured.total("execute_ms") * 1e9 / (3 * 64 * 2**power)
        memory = run.last("summary")["peak_memory_bytes"]
        figure = (
            f"{each:.1f} ps a particle-step; {size(memory)}, {memory / 2**power:.0f} bytes each "
            f"({run.parameters['layout']}); host {size(host)}; {error * 1e6:.1f} µm off free fall"
        )
        yield f"`block`, {2**power:,}" + ", with 80 GB free" * (power == 29), figure


def start(device: wp.Device) -> Iterator[Row]:
    def until_printed(word: str, *arguments: str) -> float:
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, "-u", *arguments], stdout=subprocess.PIPE, text=True) as job:
            next(line for line in job.stdout or () if line.startswith(word))
            took = time.perf_counter() - began
            job.communicate()
        return took

    flags = f"-m warp_examples.dem --particles 1M --frames 1 --device {device}".split()
    ours = min(until_printed("frame 1/", *flags) for _ in range(3))
    bare = f"import warp; warp.zeros(1, device='{device}').numpy(); print('ready')"
    floor = min(until_printed("ready", "-c", bare) for _ in range(2))
    yield "start to first frame, 1M, warm cache", f"{ours:.2f} s; starting Warp alone takes {floor:.2f} s"


def lean(device: wp.Device) -> Iterator[Row]:
    speed = _particle_steps(dem.Solver(dem.block(1_048_576), device, lean=True), 200)
    yield "`block`, 1,048,576, 200 frames, in the lean layout", f"{rate(speed)} particle-steps/s"


def fluid(device: wp.Device) -> Iterator[Row]:
    solver = sph.Solver(sph.dam_break(1_024_000), device)
    speed, neighbors = _particle_steps(solver, 40), solver.summary()["neighbors_per_particle"]
    figure = f"{rate(speed)} particle-steps/s, {neighbors:.0f} neighbours a particle; {traffic.in_words(solver, speed)}"
    yield "SPH `dam-break`, 1,024,000, 40 frames", figure


def gravity(device: wp.Device) -> Iterator[Row]:
    from warp.examples.tile.example_tile_nbody import Example

    count = 500_032  # Warp's example needs a multiple of 64
    ours = count * _particle_steps(nbody.Solver(nbody.plummer(count), device), 2)
    peer = Example(headless=True, num_bodies=count)
    peer.step()
    theirs = 3 * count**2 / seconds(peer.step, 3, device)
    yield f"N-body, {count:,}", f"{rate(ours)} interactions/s; Warp's example {rate(theirs)}"


if __name__ == "__main__":
    on_gpu = {
        "block": block,
        "bed": bed,
        "user-law": user_law,
        "heat": heat,
        "sheared-cell": sheared_cell,
        "beyond-spheres": beyond_spheres,
        "drum": drum,
        "hopper": hopper,
        "two-sizes": two_sizes,
        "dosta": dosta,
        "dosta-in-full": dosta_in_full,
        "fed-chute": fed_chute,
        "sph": fluid,
        "nbody": gravity,
        "start": start,
        "lean": lean,
        "sizes": sizes,
    }
    main(__doc__, on_gpu, {"block": block})
