"""The checks of a scene's heat, its user's values and their exchanges."""

from warp_examples.core.checks import OneOf
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.errors import InputError
from warp_examples.particles.columns import TEMPERATURE

HOTTEST = 1e4
"""The greatest temperature at the start [K]. The sums of heat flows have room for differences of this size."""


def _check_temperatures(scene: ResolvedScene) -> None:
    given = {f"the wall {name!r}": wall.temperature for name, wall in zip(scene.wall_names, scene.walls, strict=True)}
    for change, after in scene.changed:
        for name, wall in zip(scene.wall_names, after.walls, strict=True):
            given[f"from {change.start:g} s, the wall {name!r}"] = wall.temperature
    for name, source in zip(scene.source_names, scene.sources, strict=True):
        given[f"the source {name!r}"] = source.temperature
    if scene.heat_table and scene.spheres and TEMPERATURE in scene.spheres.extra_columns and not scene.earlier:
        temperatures = scene.spheres.temperature
        for row in int(temperatures.argmin()), int(temperatures.argmax()):
            given[scene.spheres.locate(row)] = temperatures[row]
    for holder, temperature in given.items():
        if temperature is not None and scene.heat_table is None:
            raise InputError(f"{holder} has a temperature; add [heat], with a conductivity and a specific_heat")
        if temperature is not None and not 0 < temperature <= HOTTEST:
            raise InputError(
                f"{holder} has a temperature of {temperature:g} K, which must be above 0 and at most {HOTTEST:g}"
            )


def _check_clumps(scene: ResolvedScene) -> None:
    spheres, grouping = scene.spheres, scene.grouping
    if spheres is None or grouping is None:
        return
    for column, numbers in spheres.extra_columns.items():
        differs = numbers != grouping.for_each_sphere(numbers[grouping.first_rows])
        if column in scene.columns and column.record == TEMPERATURE.record and differs.any():
            where = spheres.locate(int(differs.argmax()))
            raise InputError(f"{where}: {column.name} differs from that of its clump's first sphere; a clump has one")


def check_flows(scene: ResolvedScene) -> None:
    has_flows = scene.heat_table is not None or bool(scene.values)
    if has_flows and not scene.contact.spins:
        raise InputError(f"heat and values need a law with spin, such as hertz, and not {scene.contact.name}")
    if scene.exchanges and not has_flows:
        raise InputError("the exchanges have nothing to exchange; give the scene its values, or heat")
    for given in (*(source.values for source in scene.sources), scene.spheres.values if scene.spheres else {}):
        for name in given:
            OneOf(tuple(scene.values), "values")("values", name)
    _check_temperatures(scene)
    _check_clumps(scene)
    if scene.heat_table:
        scene.heat_table.require_complete(scene.kinds.materials, scene.walls)
