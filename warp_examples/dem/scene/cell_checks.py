"""What a scene must be like if its periodic cell deforms."""

from itertools import pairwise

from warp_examples.core.checks import within
from warp_examples.dem.scene.cell import LEAST_WIDTH, CellMotion
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.errors import InputError

_MOST_STRAIN_IN_A_STEP = 0.01


def _check_contents(scene: ResolvedScene) -> None:
    if not all(scene.periodic):
        raise InputError('a cell that deforms must be periodic along every axis; set periodic = ["x", "y", "z"]')
    if not scene.contact.spins:
        raise InputError(f"a cell that deforms needs a law with spin, such as hertz, and not {scene.contact.name}")
    if any(any(each.gravity) for each in (scene, *(after for _change, after in scene.changed))):
        raise InputError("nothing would hold the particles up in a periodic cell; set gravity = [0, 0, 0]")
    for part, is_there in (("walls", scene.walls), ("sinks", scene.sinks), ("clumps", scene.has_clumps)):
        if is_there:
            raise InputError(f"a cell that deforms cannot have {part}. Press the sample between servo walls instead")
    start = scene.cell_motion[0].start
    for name, source in zip(scene.source_names, scene.sources, strict=True):
        if source.start > start or (source.mass_rate is not None and (source.end is None or source.end > start)):
            raise InputError(f"the source {name!r} must have finished when the cell starts to deform, at {start:g} s")
    needed = LEAST_WIDTH * scene.largest_radius + 2 * scene.reach
    for axis, period in zip("xyz", scene.periodic, strict=True):
        if period and period[1] - period[0] < needed:
            raise InputError(f"the cell is {period[1] - period[0]:g} long in {axis}; to deform, it needs {needed:g}")


def check_cell(scene: ResolvedScene) -> None:
    if not scene.cell_motion:
        return
    with within("[[domain.motion]]"):
        _check_contents(scene)
    for number, (earlier, later) in enumerate(pairwise(scene.cell_motion), 2):
        if later.start <= earlier.start:
            raise InputError(
                f"[[domain.motion]] {number}: start is {later.start:g}, and must be after the {earlier.start:g} "
                "of the stage before. List the stages in order."
            )
    for number, (before, stage) in enumerate(pairwise([CellMotion(), *scene.cell_motion]), 1):
        if stage.stress and not (stage.max_strain_rate or stage.sets_a_pace or before.sets_a_pace):
            raise InputError(
                f"[[domain.motion]] {number}: every stress is 0, which gives the cell no pace; add a max_strain_rate"
            )
        fastest = max([*map(abs, stage.strain_rate.values()), stage.max_strain_rate or 0.0])
        if fastest * scene.dt > _MOST_STRAIN_IN_A_STEP:
            raise InputError(
                f"[[domain.motion]] {number}: the cell would strain by {fastest * scene.dt:.2g} in one step. "
                f"Check that its rates are in 1/s, or use dt = {0.9 * _MOST_STRAIN_IN_A_STEP / fastest:.2g}."
            )
