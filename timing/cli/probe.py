"""The probe command."""

import os
from argparse import Namespace

import warp as wp

from timing.benchmark import probes
from timing.cli.parser import FAILED
from timing.clocks.devices import select_device
from timing.report.blocks import Note
from timing.report.terminal import complain, show


def probe(options: Namespace) -> int:
    device = select_device(options.device)
    wp.config.log_level = wp.LOG_WARNING
    if options.what == "idle":
        if not options.longest >= 0:
            raise ValueError(f"--longest is a pause in seconds, not {options.longest}")
        probes.idle_latency(device, options.longest, options.log)
    elif device.is_cpu:
        show([Note("The CPU has no launch queue: each launch runs at once. Examples take --emulate-queue DEPTH.")])
    elif (depth := probes.queue_depth(device)) is None:
        complain(f"the queue of {device.name} did not fill within half a second, or launches block")
        return FAILED
    else:
        scale = os.environ.get("CUDA_SCALE_LAUNCH_QUEUES", "not set")
        queued = f"{depth:,} launches are queued before the host blocks"
        show([Note(f"{device.name}: {queued} (CUDA_SCALE_LAUNCH_QUEUES: {scale}).")])
    return 0
