"""What walls with ends, the stress servo and the stresses on faces cost: python -m benchmarks.parts"""

from collections.abc import Iterator
from dataclasses import replace

import warp as wp

from benchmarks.harness import Row, main, seconds
from warp_examples import dem


def _count(device: wp.Device) -> int:
    return 1_000_000 if device.is_cuda else 2000


def _step_time(scene: dem.Scene, device: wp.Device, with_stresses: bool = False) -> str:
    """Time the steps from 0.25 s on, when the particles lie on the walls."""
    solver = dem.Solver(scene, device, threads=1)
    if with_stresses and (measure := solver.scenery().measure_stresses):
        measure()
    solver.run(seconds=0.25)
    solver.step()
    frame = min(seconds(solver.step, 1, device) for _ in range(15))
    return f"{1e6 * frame / solver.steps_per_frame:.1f} µs a step"


def vessels(device: wp.Device) -> Iterator[Row]:
    bed, drum = dem.bed(_count(device)), dem.drum(_count(device))
    planes = {wall.name: wall for wall in (*bed.walls, *drum.walls) if isinstance(wall, dem.Plane)}
    side, shell = planes["x high"].point[0], drum.walls[0]
    size = side, side, 2 * float(bed.resolved().bounds[1, 2])
    box = dem.BoxWall((side / 2, side / 2, size[2] / 2), size)
    yield "`bed` in five planes", _step_time(bed, device)
    yield "`bed` in a closed box", _step_time(replace(bed, walls=[box]), device)
    yield "`bed` in an open box", _step_time(replace(bed, walls=[replace(box, open=["z high"])]), device)
    assert isinstance(shell, dem.Cylinder)
    yield "`drum` in a cylinder and two planes", _step_time(drum, device)
    capped = replace(shell, length=planes["back"].point[1])
    yield "`drum` in a capped cylinder", _step_time(replace(drum, walls=[capped]), device)


def servos(device: wp.Device) -> Iterator[Row]:
    bed = dem.bed(_count(device))
    (_, (side, _, top)), radius = bed.resolved().bounds, bed.resolved().largest_radius
    for name, load in (("force", 100 * side**2), ("stress", 100)):
        stage = dem.Motion(servo={name: load, "max_speed": 1.0})  # type: ignore[arg-type]
        lid = dem.Plane((0, 0, top + 2 * radius), (0, 0, -1), motion=[stage])
        yield f"`bed` under a lid that holds a {name}", _step_time(replace(bed, walls=[*bed.walls, lid]), device)


def faces(device: wp.Device) -> Iterator[Row]:
    hopper = dem.hopper(_count(device))
    yield "`hopper`", _step_time(hopper, device)
    yield "`hopper`, with the stress on each face", _step_time(hopper, device, with_stresses=True)
    eroding = [replace(wall, erosion=1e-9) for wall in hopper.walls]
    yield "`hopper`, with erosion", _step_time(replace(hopper, walls=eroding), device)


if __name__ == "__main__":
    CASES = {"vessels": vessels, "servos": servos, "faces": faces}
    main(__doc__, CASES, CASES)
