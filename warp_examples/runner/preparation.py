"""From flags to a scene. Everything that can be refused is refused here, before any output is touched."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import warp as wp

from timing.units import size
from warp_examples.core.memory import free_host_memory, largest_count, require_memory, usable_memory
from warp_examples.errors import InputError
from warp_examples.files.atomic import require_writable
from warp_examples.files.particles import read_particles
from warp_examples.runner.example import Example

_SAMPLE = 1000  # a scene this small says what each particle of a large one needs
_SAVE_BYTES = 250  # of host memory for each particle, while a state is written


@dataclass(frozen=True)
class Job:
    scene: Any
    scene_name: str
    first_frame: int
    frames: int
    """The total, from the original start."""
    reserve: int
    """Device memory that the run needs beside the solver's [bytes a particle]."""


def _check_memory(example: Example, options: Namespace, device: wp.Device, like: Any, count: int, reserve: int) -> None:
    require_memory(count, lambda n: example.solver.footprint(like, n) + reserve * n, device)
    for flag, each in (
        ("--readback positions", 12 * (options.readback == "positions")),
        ("--save", _SAVE_BYTES * bool(options.save)),
    ):
        if each * count > (free := free_host_memory()):
            raise InputError(
                f"{flag} needs {size(each * count)} of host memory for {count:,} particles, and {size(free)} is free. "
                f"The largest count that fits is {free // each:,}."
            )


def _built_in(example: Example, options: Namespace, device: wp.Device, name: str, reserve: int) -> Any:
    if name not in example.scenes:
        known = ", ".join(example.scenes) + (", or a file that ends in .toml" if example.read_scene else "")
        raise InputError(f"there is no scene {name!r}; choose from {known}")
    make, seed = example.scenes[name], options.seed or 0
    if options.input:
        if example.with_particles is None:
            raise InputError(f"{example.name} does not take --input")
        table = read_particles(options.input)
        return example.with_particles(make(table.count, seed), table)
    sample = make(min(_SAMPLE, options.particles or _SAMPLE), seed)
    count = options.particles
    if count is None:
        fits = largest_count(lambda n: example.solver.footprint(sample, n) + reserve * n, usable_memory(device) // 2)
        count = max(1, min(fits, example.gpu_particles if device.is_cuda else example.cpu_particles))
    _check_memory(example, options, device, sample, count, reserve)
    return make(count, seed)


def prepare(example: Example, options: Namespace, device: wp.Device) -> Job:
    reserve = (12 if device.is_cuda else 24) * (options.readback == "positions") + 40 * bool(options.render)
    name = options.scene or next(iter(example.scenes))
    scene = _built_in(example, options, device, name, reserve)
    if options.particles not in (None, scene.count):
        raise InputError(
            f"--particles is {options.particles:,}, but there are {scene.count:,} particles; leave the flag out"
        )
    _check_memory(example, options, device, scene, scene.count, reserve)
    if options.save:
        require_writable(options.save)
    return Job(scene, name, 0, example.frames if options.frames is None else options.frames, reserve)
