"""What a free body costs beside a driven wall, and a control step beside plain steps."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import trimesh
import warp as wp

from benchmarks.harness import Row, main, seconds
from warp_examples import dem

_CONTROL_STEPS = 50


def _settled_bed(count: int, frames: int, device: wp.Device) -> tuple[dem.Scene, np.ndarray]:
    """Return `bed` at rest, and the middle of its top [m]."""
    scene = dem.bed(count)
    solver = dem.Solver(scene, device)
    solver.run(seconds=frames * solver.steps_per_frame * solver.dt)
    rows = solver.snapshot()
    top = [*rows["position"][:, :2].mean(axis=0), (rows["position"][:, 2] + rows["radius"]).max()]
    return replace(scene, particles=dem.Spheres(rows["position"], rows["radius"], mass=rows["mass"])), np.array(top)


def _median_time(step: Callable[[], object], repeats: int, device: wp.Device) -> float:
    return statistics.median(seconds(step, repeats, device) for _ in range(5)) / repeats


def free_mesh(device: wp.Device) -> Iterator[Row]:
    """A ball sinks into the bed and comes to rest. Then it stays free, or is held where it is."""
    scene, top = _settled_bed(1_000_000, 200, device)
    shape = trimesh.creation.icosphere(3, 0.15)
    ball = dem.Mesh(shape.vertices, shape.faces, translate=top + np.array([0, 0, 0.151]), name="ball")
    solver = dem.Solver(replace(scene, walls=[*scene.walls, replace(ball, body=dem.Body(density=7800))]), device)
    solver.run(seconds=1.0)
    rows, transform = solver.snapshot(), solver.walls["ball"].transform
    scene.particles = dem.Spheres(rows["position"], rows["radius"], mass=rows["mass"])
    sunk = dem.Mesh(trimesh.transform_points(ball.placed_vertices, transform), shape.faces)
    times = {}
    for name, keys in (("driven", {"velocity": (0, 0, -1e-4)}), ("free", {"body": dem.Body(density=7800)})):
        solver = dem.Solver(replace(scene, walls=[*scene.walls, replace(sunk, **keys)]), device)
        solver.run(seconds=0.6)
        times[name] = _median_time(solver.step, 6, device) / solver.steps_per_frame
        ratio = f", {times[name] / times['driven'] - 1:+.1%}" * (name == "free")
        yield f"a {name} ball of 1,280 triangles in the 1M `bed`", f"{1e6 * times[name]:.1f} µs a step{ratio}"


@wp.kernel
def _press(force: wp.array[wp.vec3], velocity: wp.array[wp.vec3]) -> None:
    velocity[0] = wp.vec3(0.01, 0.0, wp.clamp(0.002 * (force[0].z - 10.0), -0.05, 0.05))


def control(device: wp.Device) -> Iterator[Row]:
    """A lid slides over 4,000 grains, while a controller holds its force."""
    scene, top = _settled_bed(4000, 100, device)

    def pressed(**keys: object) -> dem.Solver:
        lid = dem.Plane(top, (0, 0, -1), name="lid", **keys)
        return dem.Solver(replace(scene, walls=[*scene.walls, lid], steps_per_frame=_CONTROL_STEPS), device)

    def timed(step: Callable[[], object]) -> float:
        seconds(step, 400, device)
        return _median_time(step, 100, device)

    still, plain = timed(pressed().step), timed(pressed(velocity=(0.01, 0, 0)).step)
    yield "50 plain steps of 4,000 grains: the lid still; sliding", f"{1e3 * still:.3f} ms; {1e3 * plain:.3f} ms"

    def on_host(solver: dem.Solver) -> None:
        force = solver.summary()["wall_mean_forces"]["lid"][2]
        solver.walls["lid"].velocity = (0.01, 0, np.clip(0.002 * (force - 10), -0.05, 0.05))
        solver.step()

    def on_device(solver: dem.Solver, arrays: list[wp.array]) -> None:
        wp.launch(_press, 1, arrays)
        solver.step()

    hosted, solver = pressed(), pressed()
    arrays = [solver.walls["lid"].arrays.force, solver.walls["lid"].arrays.velocity]
    times = {
        "through properties": timed(lambda: on_host(hosted)),
        "through arrays": timed(lambda: on_device(solver, arrays)),
    }
    with wp.ScopedCapture() as capture:
        on_device(solver, arrays)
    times["captured"] = timed(lambda: wp.capture_launch(capture.graph))
    solver.check()
    for name, time in times.items():
        yield f"a control step {name}", f"{1e3 * time:.3f} ms, {time / plain - 1:+.1%}"


if __name__ == "__main__":
    main(__doc__, {"free_mesh": free_mesh, "control": control}, {"control": control})
