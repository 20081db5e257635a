"""From flags to the outputs that frames are handed to."""

from argparse import Namespace
from contextlib import ExitStack

import warp as wp

from warp_examples.render.output import Output


def _renderer(options: Namespace, title: str, device: wp.Device) -> Output:
    from warp_examples.render import files

    if options.render == "usd":
        from warp_examples.render.usd import Stage

        return Stage(options.output, options.color)
    if options.render == "window":
        from warp_examples.render.window import Window

        return Window(options.size, options.color, device, title)
    kind = files.Pictures if options.render == "png" else files.Video
    return kind(options.output, options.size, options.color, device)


def open_outputs(options: Namespace, title: str, device: wp.Device, closing: ExitStack) -> list[Output]:
    outputs = []
    if options.render:
        outputs.append(_renderer(options, title, device))
        outputs[-1].every = options.render_every
        closing.callback(outputs[-1].close)
    return outputs
